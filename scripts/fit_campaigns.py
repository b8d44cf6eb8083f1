"""Measures how far published campaigns ran past the slow end of our range. Run it after scripts/fit.py.

It rewrites catalogs/data/campaigns.toml, and the table of coverage in docs/money.md.
"""

import argparse
import csv
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median

import tomli_w

from llmplan.catalogs.data.builtin import builtin_catalog
from llmplan.catalogs.data.campaigns import shipped_campaigns
from llmplan.engine.facts.catalog import Catalog
from llmplan.engine.facts.constants import Constants, Overrun
from llmplan.engine.money.campaigns import Outcome, covered_unseen, enough_factor, outcome_of

ROOT = Path(__file__).parent.parent
DATA = ROOT / "catalogs" / "data" / "campaigns.toml"
PAGE = ROOT / "docs" / "money.md"
HELD_OUT_CONSTANTS = ROOT / "scripts" / "fitting" / "held_out_constants.csv"


def catalogs_without_each_lab() -> dict[str, Catalog]:
    catalog, catalogs = builtin_catalog(), {}
    for row in csv.DictReader(HELD_OUT_CONSTANTS.read_text().splitlines()):
        constants = Constants(*(float(row[name]) for name in Constants._fields))
        catalogs[row["lab"]] = replace(catalog, calibration=catalog.calibration._replace(constants=constants))
    return catalogs


def held_out_outcomes() -> list[Outcome]:
    """A lab with no runs in the fit is already left out of it."""
    catalogs = catalogs_without_each_lab()
    return [outcome_of(campaign, catalogs.get(campaign.lab, builtin_catalog())) for campaign in shipped_campaigns()]


def overrun_of(outcomes: Sequence[Outcome]) -> Overrun:
    return Overrun(enough_factor(outcomes), len(outcomes), len(covered_unseen(outcomes)))


def coverage_table(outcomes: Sequence[Outcome]) -> str:
    factor, unseen = enough_factor(outcomes), covered_unseen(outcomes)
    groups = {
        "all": outcomes,
        "dense": [each for each in outcomes if each.campaign.active_params == each.campaign.params],
        "MoE": [each for each in outcomes if each.campaign.active_params < each.campaign.params],
    }
    figures = {
        "Campaigns": len,
        "Labs": lambda group: len({each.campaign.lab for each in group}),
        "Median GPU-hours taken, over the prediction": lambda group: (
            f"{median(each.over_predicted for each in group):.2f}×"
        ),
        "Within the prediction": lambda group: sum(each.over_predicted <= 1 for each in group),
        "Within the slow end": lambda group: sum(each.over_slow_end <= 1 for each in group),
        f"Within the request, {factor:.2f} × the slow end": lambda group: sum(
            each.over_slow_end <= factor for each in group
        ),
        "**Within the request, with the factor set by the other labs alone**": lambda group: (
            f"**{(count := sum(each in unseen for each in group))} ({count / len(group):.0%})**"
        ),
    }
    rows = [["", *groups], ["---", *["--:"] * len(groups)]]
    rows += [[label, *(str(figure(group)) for group in groups.values())] for label, figure in figures.items()]
    worst = max(outcomes, key=lambda each: each.over_slow_end)
    overrun = f"The worst, {worst.campaign.name}, took {worst.over_slow_end / factor:.1f} times its request."
    return "\n".join(f"| {' | '.join(row)} |" for row in rows) + f"\n\n{overrun}"


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    outcomes = held_out_outcomes()
    DATA.write_text("# Written by scripts/fit_campaigns.py.\n" + tomli_w.dumps(overrun_of(outcomes)._asdict()))
    table = coverage_table(outcomes)
    before, after = re.split(r"(?s)(?<=<!-- coverage -->).*(?=<!-- /coverage -->)", PAGE.read_text("utf-8"))
    PAGE.write_text(f"{before}\n{table}\n{after}", "utf-8")
    print(table)


if __name__ == "__main__":
    main()
