"""Dense and MoE models for the same limits, side by side."""

from collections.abc import Sequence
from string import ascii_lowercase

from llmplan.engine import formatting as fmt
from llmplan.engine.money import sparse_law
from llmplan.engine.money.answers import Answer
from llmplan.engine.prediction import Prediction
from llmplan.tui.views import headline
from llmplan.tui.views.blocks import Apply, Block, Heading, Row, Span, Table, aside, columns, say

_NEAR_TIE = 0.01
_WEIGHT_BYTES = 2  # as served
EXTRAPOLATED = (
    f"* is an extrapolation: the law ({sparse_law.NAME}) was fitted up to "
    f"{fmt.compact(sparse_law.MOST_ACTIVE_PARAMS)} active parameters, {fmt.compact(sparse_law.MOST_PARAMS)} in all, "
    f"and {sparse_law.MOST_SPARSITY} experts."
)


def _experts(design: Answer) -> str:
    job = design.plan.job
    return f"{job.shape.experts_per_token} of {job.shape.experts}" if job.counts.is_moe else "dense"


def _row(design: Answer, prediction: Prediction, hotkey: str, *, is_best: bool) -> Row:
    job = design.plan.job
    cells: list[str | Span] = [
        _experts(design),
        fmt.compact(job.params),
        fmt.compact(job.active_params),
        fmt.compact(job.data.tokens),
        f"{design.score:.3f}{'*' if sparse_law.beyond_the_fit(job) > 1 else ' '}",
        f"{job.cluster.gpus:,}",
        headline.memory_cell(prediction.memory),
        fmt.percent(prediction.speed.mfu),
        fmt.size(_WEIGHT_BYTES * job.params),
        *([fmt.usd(design.serving.usd)] if design.serving else []),
    ]
    return Row(cells, Apply(design.changes), style="bold" if is_best else "", hotkey=hotkey)


def _verdict(designs: Sequence[Answer], best: Answer) -> str:
    job = best.plan.job
    if not job.counts.is_moe:
        return f"A dense model of {fmt.compact(job.params)} has the lowest expected loss."
    dense = next((design for design in designs if not design.plan.job.counts.is_moe), None)
    gain = f", {dense.score - best.score:.3f} below dense" if dense else ""
    if dense and dense.score - best.score < _NEAR_TIE:
        gain = ", in a near-tie with dense"
    size = f"{fmt.compact(job.params)} with {fmt.compact(job.active_params)} active"
    return f"{size} has the lowest expected loss{gain}."


def designs_view(designs: Sequence[Answer], best: Answer | None) -> list[Block]:
    if not designs:
        return []
    furthest = sparse_law.beyond_the_fit(min(designs, key=lambda design: design.score).plan.job)
    verdict = say(f"No winner is named: the lowest loss is {fmt.figure(furthest)} times beyond the law's data.", "warn")
    rows = [
        _row(design, design.plan.prediction, hotkey, is_best=design is best)
        for design, hotkey in zip(designs, ascii_lowercase, strict=False)
        if design.plan.prediction
    ]
    names = ["<Experts", "Size", "Active", "Tokens", "Loss ", "GPUs?", "GiB", "MFU?", "Weights?"]
    is_extrapolated = any(sparse_law.beyond_the_fit(design.plan.job) > 1 for design in designs)
    return [
        Heading(f"Dense or MoE, on the {designs[0].plan.job.cluster.gpu.label}, by one scaling law for both"),
        say(_verdict(designs, best), "accent") if best else verdict,
        Table(columns(*names, *(["Serving"] if designs[0].serving else [])), rows),
        *([say(EXTRAPOLATED, "warn")] if is_extrapolated else []),
        aside(
            "Each row is the best size for its sparsity, at its own predicted speed and memory; choose one to make it "
            f"the scenario. Losses within {_NEAR_TIE} are near-ties. They compare these rows only."
        ),
    ]
