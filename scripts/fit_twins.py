"""Sets the ranges in catalogs/data/twin_fit.toml, and measures what a trial gains, in docs/tracking.md.

A shipped run is predicted from its lab's twin on the fewest GPUs, with constants and a range that were fitted without
that lab. Run this after scripts/fit.py.
"""

import argparse
import math
import re
from collections.abc import Iterator, Sequence
from statistics import mean, median
from typing import NamedTuple

import numpy as np
import tomlkit
from fit import DATA
from fit_site import DOC, Case, held_out_cases

from llmplan.catalogs.data.runs import all_shipped_runs
from llmplan.engine.speed.twins import Timed, are_twins, from_twins, reach_of

HELD_SHARE = 0.8
CUT_WIDTH = 0.2  # a judgement: nobody has published a cut trial beside its full run


class Pair(NamedTuple):
    lab: str
    reach: str
    before: float  # each is the log of measured over predicted step time
    after: float
    doublings: float


def pairs_in(cases: Sequence[Case]) -> Iterator[Pair]:
    timed = [
        (case.trial.run.lab, Timed("", each.point, each.log_step_ratio))
        for case in cases
        if (each := case.residual).log_step_ratio is not None
    ]
    for lab, run in timed:
        ours = run.point.work
        twins = [each for its_lab, each in timed if its_lab == lab and are_twins(ours, each.point.work)]
        whole = [each for each in twins if reach_of(ours, each.point.work) != "cut"]
        fewest = min(each.point.work.gpus for each in whole)
        given = [each for each in whole if each.point.work.gpus == fewest < ours.gpus]
        if found := from_twins(run.point, given):
            yield Pair(lab, found.reach, run.log_step_ratio, run.log_step_ratio - found.log_step_ratio, found.doublings)


def slowing_per_doubling(pairs: Sequence[Pair]) -> float:
    """The slope with the least absolute error."""
    slopes, weights = [pair.after / pair.doublings for pair in pairs], [pair.doublings for pair in pairs]
    return round(float(np.quantile(slopes, 0.5, weights=weights, method="inverted_cdf")), 4)


def with_unseen_slowing(pairs: Sequence[Pair]) -> Iterator[Pair]:
    for pair in pairs:
        slowing = slowing_per_doubling([other for other in pairs if other.lab != pair.lab])
        yield pair._replace(after=pair.after - slowing * pair.doublings)


def width_for(reach: str, pairs: Sequence[Pair]) -> float:
    return round(float(np.quantile([abs(pair.after) for pair in pairs if pair.reach == reach], HELD_SHARE)), 3)


def row(title: str, chosen: Sequence[Pair], pairs: Sequence[Pair]) -> str:
    widths = [width_for(each.reach, [pair for pair in pairs if pair.lab != each.lab]) for each in chosen]
    held = mean(abs(pair.after) <= width for pair, width in zip(chosen, widths, strict=True))
    cells = [title, f"{len(chosen)}, {len({pair.lab for pair in chosen})}"]
    for errors in ([pair.before for pair in chosen], [pair.after for pair in chosen]):
        middle, high = np.quantile(np.abs(np.expm1(errors)), [0.5, 0.9])
        cells.append(f"{100 * middle:.1f} / {high:.0%}")
    return f"| {' | '.join(cells)} | {held:.0%} | {math.sinh(median(widths)):.0%} |"


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    plain = list(pairs_in(held_out_cases(all_shipped_runs())))
    pairs = list(with_unseen_slowing(plain))
    widths = {reach: width_for(reach, pairs) for reach in ("near", "far")} | {"cut": CUT_WIDTH}
    heading = "# Written by scripts/fit_twins.py; engine/facts/site_runs.py says what each is.\n\n"
    (DATA / "twin_fit.toml").write_text(
        heading + tomlkit.dumps({"slowing_per_doubling": slowing_per_doubling(plain), **widths})
    )
    lines = [
        "| the job has | runs, labs | error before: median / p90 | after | the range holds | half-width |",
        "|---|--:|--:|--:|--:|--:|",
        row("more GPUs than its twin", pairs, pairs),
        row("under eight times as many", [pair for pair in pairs if pair.reach == "near"], pairs),
        row("eight times or more", [pair for pair in pairs if pair.reach == "far"], pairs),
    ]
    text = "\n".join(lines) + "\n"
    DOC.write_text(re.sub(r"(?s)(?<=<!-- twins -->\n).*(?=<!-- /twins -->)", lambda _: text, DOC.read_text()))
    print(text)


if __name__ == "__main__":
    main()
