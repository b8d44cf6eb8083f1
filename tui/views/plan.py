"""The whole answer, as `llmplan plan` prints it."""

from typing import TYPE_CHECKING

from llmplan.engine.jobs.job import Job
from llmplan.engine.planning import Plan
from llmplan.engine.questions.placement import placements_side_by_side
from llmplan.engine.questions.remedies import methods_side_by_side
from llmplan.engine.questions.speedups import speedups
from llmplan.tui.views import headline
from llmplan.tui.views.blocks import Block, Heading, Text, facts, notes
from llmplan.tui.views.evidence import evidence_view
from llmplan.tui.views.fields import media_text, understood
from llmplan.tui.views.memory import memory_view, ranked_remedies
from llmplan.tui.views.money.cost import calendar_view
from llmplan.tui.views.money.request import request_view
from llmplan.tui.views.speed import step_view
from llmplan.tui.views.speedups import speedups_view
from llmplan.tui.views.timeline import placements_view, timeline_view

if TYPE_CHECKING:
    from llmplan.catalogs.trainers.reading import Imported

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


def plan_view(planned: Plan, title: str, imported: "Imported | None" = None) -> list[Block]:
    job, prediction = planned.job, planned.prediction
    blocks: list[Block] = [
        Heading(title),
        *(Text(line) for line in headline.prediction_lines(planned) if line),
        Text(headline.rule_line(job)),
        Heading("Understood as"),
        facts(
            ("Model", understood(job, "model")),
            ("Data", understood(job, "tokens")),
            *([("Images", media_text(job))] if job.media.tokens else []),
            ("Cluster", f"{understood(job, 'gpus')}: {job.cluster.gpu.name}, {headline.price_of(job)}"),
            ("Training", recipe_text(job)),
        ),
        *notes(planned.warnings),
    ]
    if prediction is None:
        return blocks
    methods = methods_side_by_side(job) if job.recipe.is_lora or job.scenario.example_count else {}
    return [
        *blocks,
        *timeline_view(planned),
        *placements_view(planned, placements_side_by_side(planned)),
        *memory_view(planned, ranked_remedies(planned, imported), methods),
        *step_view(job, prediction),
        *speedups_view(speedups(planned)),
        *calendar_view(prediction),
        *(request_view(job, prediction) if planned.fitting else ()),
        *evidence_view(job),
    ]
