"""Dense and sparse models for the same limits, side by side."""

from collections.abc import Sequence
from string import ascii_lowercase

from llmplan.engine import formatting as fmt
from llmplan.engine.money import sparse_law
from llmplan.engine.money.scaling_laws import CHINCHILLA_TOKENS_PER_PARAM
from llmplan.engine.money.solve import Answer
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
    return f"{job.shape.experts_per_token} of {job.shape.experts}" if job.counts.is_sparse else "dense"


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
    if not job.counts.is_sparse:
        return f"A dense model of {fmt.compact(job.params)} has the lowest expected loss."
    dense = next((design for design in designs if not design.plan.job.counts.is_sparse), None)
    gain = f", {dense.score - best.score:.3f} below dense" if dense else ""
    if dense and dense.score - best.score < _NEAR_TIE:
        gain = ", in a near-tie with dense"
    size = f"{fmt.compact(job.params)} with {fmt.compact(job.active_params)} active"
    return f"{size} has the lowest expected loss{gain}."


def _few_tokens(designs: Sequence[Answer]) -> str:
    """Far beyond its fit, the law's optimum drifts to models much larger than any other fit would train."""
    job = designs[0].plan.job
    ratio = job.data.tokens / job.params
    is_chosen = not job.counts.is_sparse and "tokens" in designs[0].changes
    if not is_chosen or ratio >= CHINCHILLA_TOKENS_PER_PARAM / 2:
        return ""
    return (
        f" It gives the dense row only {fmt.figure(ratio)} tokens a parameter, against the usual "
        f"{CHINCHILLA_TOKENS_PER_PARAM} or more; set tokens_per_param to compare at your own."
    )


def designs_view(designs: Sequence[Answer]) -> list[Block]:
    if not designs:
        return []
    best = min(designs, key=lambda design: design.score)
    job, furthest = best.plan.job, sparse_law.beyond_the_fit(best.plan.job)
    rows = [
        _row(design, design.plan.prediction, hotkey, is_best=design is best)
        for design, hotkey in zip(designs, ascii_lowercase, strict=False)
        if design.plan.prediction
    ]
    names = ["<Experts", "Size", "Active", "Tokens", "Loss ", "GPUs?", "GiB", "MFU?", "Weights?"]
    extrapolated = []
    if any(sparse_law.beyond_the_fit(design.plan.job) > 1 for design in designs):
        beyond = f" The best row is {fmt.figure(furthest)} times beyond that." if furthest > 1 else ""
        extrapolated = [say(EXTRAPOLATED + beyond + _few_tokens(designs), "warn")]
    return [
        Heading(f"Dense or sparse, on the {job.cluster.gpu.label}, by a law of their own"),
        say(_verdict(designs, best), "accent"),
        Table(columns(*names, *(["Serving"] if best.serving else [])), rows),
        *extrapolated,
        aside(
            "Each row is the best size for its sparsity, at its own predicted speed and memory; choose one to make it "
            f"the scenario. Losses within {_NEAR_TIE} are near-ties. They compare these rows only."
        ),
    ]
