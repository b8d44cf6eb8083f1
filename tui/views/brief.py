"""The answer in one screen, as `llmplan plan` prints it."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from llmplan.engine import formatting as fmt
from llmplan.engine.jobs.job import Job
from llmplan.engine.planning import Plan
from llmplan.engine.prediction import Prediction
from llmplan.engine.questions.speedups import speedups
from llmplan.tui.views import headline
from llmplan.tui.views.blocks import Block, Heading, Table, Text, aside, facts
from llmplan.tui.views.fields import media_text, understood
from llmplan.tui.views.speedups import speedups_view

if TYPE_CHECKING:
    from llmplan.catalogs.trainers.reading import Imported

_MOST_CHANGES = 3
_OVERLAPPING = 1.01
_SWITCHES = (
    "flash_attention",
    "compiled",
    "fused_loss",
    "fused_kernels",
    "cuda_graphs",
    "offload_activations",
    "expandable_segments",
)


def recipe_text(job: Job) -> str:
    recipe, objective = job.recipe, job.objective
    if not objective.trains:
        return f"generation alone, {'4-bit weights' if recipe.method == 'qlora' else recipe.precision}"
    method = f"{recipe.method} (rank {recipe.lora_rank}, {recipe.lora_targets})" if recipe.is_lora else "full training"
    switches = [name.replace("_", " ") for name in _SWITCHES if getattr(recipe, name)]
    if recipe.method == "lora" and recipe.base_precision != "bf16":
        switches.append(f"{recipe.base_precision} base")
    if recipe.is_lora and recipe.train_embeddings:
        switches.append("trained embeddings")
    if job.counts.is_moe:
        switches += [f"{recipe.routing} routing", recipe.expert_dispatch]
    if recipe.offload != "none":
        switches.append(f"offload {recipe.offload}")
    aims = [] if objective.kind.is_plain else [objective.kind.name]
    if objective.teacher:
        aims.append(f"from {objective.teacher.name}")
    if objective.reference:
        aims.append("with a reference")
    if objective.reward_model:
        aims.append(f"scored by {objective.reward_model.name}")
    if responses := objective.responses:
        aims.append(f"on {responses.rollout_engine if responses.has_engine else 'model.generate'}")
    parts = [" ".join(aims), recipe.framework.name, method, recipe.precision, recipe.optimizer, *switches]
    return ", ".join(filter(None, parts))


def answer_view(planned: Plan, title: str) -> list[Block]:
    return [Heading(title), *(Text(line) for line in headline.prediction_lines(planned) if line)]


def _step_text(prediction: Prediction) -> str:
    speed = prediction.speed
    phases = [f"{name} {fmt.percent(seconds / speed.step_s)}" for name, seconds in speed.phases_s.items() if seconds]
    phases += ["which overlap"] * (sum(speed.phases_s.values()) > _OVERLAPPING * speed.step_s)
    return fmt.duration(speed.step_s) + (f": {', '.join(phases)}" if len(phases) > 1 else "")


def _basis(planned: Plan) -> Iterator[tuple[str, str]]:
    job, prediction = planned.job, planned.prediction
    yield "Model", understood(job, "model")
    yield "Data", understood(job, "tokens")
    if job.media.tokens:
        yield "Images", media_text(job)
    partition = f" in {job.scenario.partition}" if job.scenario.partition else ""
    yield "Cluster", f"{understood(job, 'gpus')}{partition}: {job.cluster.gpu.name}, {headline.price_of(job)}"
    yield "Training", recipe_text(job)
    if prediction:
        yield "A step", f"{_step_text(prediction)}; {headline.batch_text(job, prediction)}"
    if prediction and job.queue_wait_s:
        yield "Queue", f"{fmt.duration(job.queue_wait_s)} before each job"
    if job.scenario.is_pretraining:
        sum_text = "".join(span.text for span in headline.rule_line(job)[1:])
        yield "The rule", f"{sum_text}, {fmt.amount(planned.rule.gpu_hours)} GPU-hours"


def basis_view(planned: Plan) -> list[Block]:
    return [Heading("It rests on"), facts(*_basis(planned))]


def first_rows(blocks: Sequence[Block], count: int = _MOST_CHANGES) -> list[Block]:
    """Without their hotkeys, which are the app's."""
    return [
        each._replace(rows=[row._replace(hotkey="") for row in each.rows[:count]]) if isinstance(each, Table) else each
        for each in blocks
    ]


def advice_view(planned: Plan, imported: "Imported | None") -> list[Block]:
    if planned.prediction and planned.prediction.memory.verdict != "fits":
        from llmplan.tui.views.memory import ranked_remedies, remedies_view

        return first_rows(remedies_view(planned, ranked_remedies(planned, imported)))
    return first_rows(speedups_view(speedups(planned, is_quick=True), is_quick=True))


def cut_short(blocks: Sequence[Block], count: int, noun: str) -> list[Block]:
    """A heading and the first `count` of its items."""
    left = len(blocks) - 1 - count
    return (
        [*blocks[: count + 1], aside(f"{fmt.counted(left, f'more {noun}')}, with --full.")] if left > 1 else [*blocks]
    )
