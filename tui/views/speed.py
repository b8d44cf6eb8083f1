"""Where a step's time goes, the best layouts, and the evidence behind them."""

import math
from collections.abc import Sequence

from llmplan.engine import formatting as fmt
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.layout import ROLLOUT_KEYS, SEARCHED_KEYS
from llmplan.engine.planning import Layouts, Plan, pinned_to
from llmplan.engine.prediction import Prediction
from llmplan.engine.search.placements import NEAR_TIE
from llmplan.engine.speed.throughput import CAUSES
from llmplan.tui.views import headline
from llmplan.tui.views.blocks import (
    Apply,
    Block,
    Curve,
    Heading,
    Plot,
    Row,
    Span,
    Table,
    aside,
    columns,
    facts,
    say,
)

_BAR_CELLS = 30
_LEAST_SHARE_SHOWN = 0.001
_EVIDENCE = {
    "good": "Meant to hold 80% of real runs.",
    "thin": "Meant to hold 80% of real runs; few labs have timed {}.",
    "none": "A guess: there is no measured run for {}.",
}


def _padding_facts(job: Job, prediction: Prediction) -> list[tuple[str, str]]:
    real_share = 1 / job.data.padding_factor(prediction.layout.micro_batch)
    real = fmt.figure(real_share * prediction.speed.tokens_per_s_per_gpu)
    return [("Padding", f"That speed counts padding; {real} of those tokens are real.")] if real_share < 0.99 else []


def step_view(job: Job, prediction: Prediction) -> list[Block]:
    speed = prediction.speed
    causes = sorted(speed.causes_s.items(), key=lambda cause: -cause[1])
    rows = [
        Row(
            [
                CAUSES[cause],
                f"{seconds:.3g}" if seconds < 1000 else f"{seconds:,.0f}",
                fmt.percent(share),
                Span("█" * round(_BAR_CELLS * share), "cyan"),
            ]
        )
        for cause, seconds in causes
        if (share := seconds / speed.step_s) >= _LEAST_SHARE_SHOWN
    ]
    rate = f"{fmt.figure(speed.tokens_per_s_per_gpu)} tokens/s per GPU"
    if job.scenario.measured_tokens_per_s_per_gpu:
        rate += f", as measured: {speed.factor:.2f}× the prediction."
    else:
        corrected = f", with speed_factor {speed.factor:g}" if job.scenario.speed_factor else ""
        rate += f" ({fmt.figure(speed.low)}–{fmt.figure(speed.high)}){corrected}. "
        if speed.site:
            rate += f"Corrected by {fmt.counted(speed.site_runs, 'run')} measured here."
        else:
            rate += _EVIDENCE[speed.evidence.level].format(speed.evidence.subject)
    bottleneck = CAUSES[speed.bottleneck]
    if speed.bottleneck != causes[0][0]:
        bottleneck += ", beyond the useful arithmetic"
    return [
        Heading(f"One step: {fmt.duration(speed.step_s)}"),
        Table(columns("<Cause", "Seconds", "Share", "<?"), rows),
        facts(
            ("Speed", rate),
            *_padding_facts(job, prediction),
            ("MFU", f"{headline.mfu_text(job, speed.mfu)}; {fmt.percent(speed.hfu)} HFU, which counts recomputation"),
            ("Bottleneck", bottleneck),
            ("Batch", f"{headline.batch_text(job, prediction)}; {fmt.counted(job.data.steps, 'step')}"),
        ),
    ]


def is_chosen(planned: Plan, other: Prediction) -> bool:
    return planned.prediction is not None and other.layout == planned.prediction.layout


def with_chosen(planned: Plan, fastest: Sequence[Prediction]) -> list[Prediction]:
    """The plan takes the simplest near-tie, which need not be among the fastest few."""
    if planned.prediction is None or any(is_chosen(planned, other) for other in fastest):
        return list(fastest)
    return sorted([*fastest, planned.prediction], key=lambda each: each.speed.step_s)


def _gain(other: Prediction, base: Prediction) -> str:
    """By the time of a step, as a layout that pads more processes more tokens and is no faster."""
    return headline.change(base.speed.step_s, other.speed.step_s)


def _against_best(other: Prediction, best: Prediction) -> str:
    if other is best:
        return "fastest"
    if best.speed.step_s <= other.speed.step_s <= best.speed.step_s * (1 + NEAR_TIE):
        return "near-tie"
    return _gain(other, best)


def _layout_row(planned: Plan, other: Prediction, best: Prediction, hotkey: str) -> Row:
    is_planned = is_chosen(planned, other)
    cells: list[str | Span] = [
        other.layout.split_label,
        other.layout.recompute,
        fmt.figure(other.speed.tokens_per_s_per_gpu),
        "chosen" if is_planned else _against_best(other, best),
        headline.memory_cell(other.memory),
        fmt.percent(other.speed.mfu),
        fmt.duration(other.time.seconds),
    ]
    return Row(cells, Apply(pinned_to(planned.job, other.layout)), is_planned, hotkey=hotkey)


def layouts_view(planned: Plan, layouts: Layouts) -> list[Block]:
    job = planned.job
    if not layouts.fastest:
        return [say(str(planned.no_layout), "warn")]
    shown = with_chosen(planned, layouts.fastest)
    shown += [layouts.faster_but_tight] if layouts.faster_but_tight else []
    rows = [_layout_row(planned, other, shown[0], str(n) if n < 10 else "") for n, other in enumerate(shown, 1)]
    rejected = "; ".join(f"{count:,} {reason}" for reason, count in layouts.rejected.items())
    remark = f"The plan takes the simplest of the near-ties (within {NEAR_TIE:.0%}) that plainly fit."
    if rejected:
        remark += f" Rejected: {rejected}."
    blocks: list[Block] = [
        Heading(
            f"The best of {fmt.counted(layouts.considered, 'layout')} for {job.recipe.framework.name}, "
            f"batch {job.data.global_batch:,}"
        ),
        Table(columns("<Layout", "<Recompute", "tok/s/GPU?", "", "GiB", "MFU?", "Time"), rows),
        aside(remark),
    ]
    if (other := layouts.faster_but_too_big) and planned.fitting:
        gain = _gain(other, shown[0])
        blocks.append(
            aside(f"Memory rules out {other.layout.label} ({gain}): it needs {other.memory.peak_gib:,.0f} GiB.")
        )
    if not planned.fitting:
        fewest = (
            f"The nearest GPU count that fits is {planned.min_gpus:,}." if planned.min_gpus else "No GPU count fits."
        )
        blocks.append(say(f"Nothing fits; this layout needs the least memory. {fewest}", "warn"))
    if pins := [key for key in (*SEARCHED_KEYS, *ROLLOUT_KEYS) if job.scenario.has(key)]:
        blocks.append(
            say(f"Unset {fmt.listed(pins, 'and')}, to search more widely.", "dim", Apply(dict.fromkeys(pins)))
        )
    return blocks


def scaling_rows(plans: Sequence[Plan]) -> list[tuple[Plan, Prediction, float]]:
    """Each with its efficiency: speed per GPU, over the best among them."""
    pairs = [(other, other.prediction) for other in plans if other.prediction]
    gpu_s = [other.job.cluster.gpus * prediction.speed.step_s for other, prediction in pairs]
    return [(*pair, min(gpu_s) / each) for pair, each in zip(pairs, gpu_s, strict=True)]


def scaling_table(plans: Sequence[Plan]) -> Table:
    rows = [
        Row(
            [
                f"{other.job.cluster.gpus:,}",
                fmt.compact(prediction.speed.tokens_per_s_per_gpu * other.job.cluster.gpus),
                fmt.percent(efficiency),
                fmt.duration(prediction.time.seconds),
                fmt.amount(prediction.time.gpu_hours),
                prediction.layout.label,
            ],
            Apply({"gpus": other.job.cluster.gpus, "global_batch": other.job.data.global_batch}),
        )
        for other, prediction, efficiency in scaling_rows(plans)
    ]
    return Table(columns("GPUs", "Tokens/s", "Efficiency", "Time", "GPU-hours", "<Layout?"), rows)


def scaling_view(plans: Sequence[Plan]) -> list[Block]:
    rows = scaling_rows(plans)
    if len(rows) < 2:
        return []
    counts = [other.job.cluster.gpus for other, _, _ in rows]
    x, totals = [math.log2(n) for n in counts], [n * row[2] for n, row in zip(counts, rows, strict=True)]
    series = [
        Curve("total speed", x, [100 * total / max(totals) for total in totals]),
        Curve("efficiency", x, [100 * efficiency for _, _, efficiency in rows]),
    ]
    ticks = {at: f"{n:,}" for at, n in zip(x, counts, strict=True)}
    return [
        Heading("Scaling, with the same global batch"),
        Plot(series, "GPUs", "% of the best", ticks),
        scaling_table(plans),
    ]
