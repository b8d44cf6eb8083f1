"""How far measured runs back a prediction, and so how wide its range is."""

from typing import Literal, NamedTuple

from llmplan.engine.blocks.base import block_class
from llmplan.engine.facts.constants import Spread
from llmplan.engine.jobs.job import Job
from llmplan.engine.model.architecture import architecture_of

_UNCERTAIN_CAUSES = (
    "tp_traffic",
    "cp_traffic",
    "ep_traffic",
    "launch",
    "pp_traffic",
    "dp_traffic",
    "offload",
)
_LABS_FOR_GOOD_EVIDENCE = 3
# Where no run speaks, the range for thin evidence is widened by this much. A judgement, not a fit.
NO_EVIDENCE_WIDENING = 1.5


class Evidence(NamedTuple):
    level: str  # good, thin or none
    subject: str = ""
    work: Literal["tuned", "untuned", "round", "untuned round", "generation"] = "tuned"  # each has its own range


def traits_of(job: Job) -> dict[str, str]:
    """What a measured run must have in common with this one to speak for it, each with its words for a message."""
    gpu, recipe = job.cluster.gpu, job.recipe
    cards = f"gpu {gpu.tensor_cores}{' on pcie' if gpu.link == 'pcie' else ''}"
    if responses := job.objective.responses:
        if not responses.has_engine:
            return {"plain generation": "model.generate"}
        work = "rounds" if job.objective.trains else "generation"
        return {f"{work} on {cards}": f"generating on the {gpu.label}"}
    traits = {
        cards: f"the {gpu.label}",
        f"framework {recipe.framework.measured_as}": f"the {recipe.framework.name} framework",
        f"precision {recipe.precision}": f"{recipe.precision} training",
        f"method {recipe.method}": f"the {recipe.method} method",
    }
    if gpu.link == "pcie" and job.cluster.nodes > 1:
        traits["nodes of pcie cards"] = "several nodes of cards that have no fast link"
    if recipe.offload != "none":
        traits["offload"] = "offload"
    if job.counts.is_moe:
        traits[f"experts under {recipe.framework.measured_as}"] = f"MoE models under {recipe.framework.name}"
    if not job.objective.kind.is_plain:
        traits[f"objective {job.objective.kind.name}"] = f"objective = {job.objective.kind.name}"
    if recipe.is_lora and recipe.base == "int8":
        traits["base int8"] = "an 8-bit base"
    if job.media.tokens:
        traits["images"] = "images"
    kinds = architecture_of(job.shape).kinds
    return traits | {f"block {kind}": f"models with {block_class(kind).title}" for kind in kinds}


def _of_rarest_trait(job: Job) -> Evidence:
    labs_by_trait, traits = job.catalog.calibration.labs_by_trait, traits_of(job)
    rarest = min(traits, key=lambda trait: labs_by_trait.get(trait, 0))
    labs = labs_by_trait.get(rarest, 0)
    if labs >= _LABS_FOR_GOOD_EVIDENCE:
        return Evidence("good")
    return Evidence("thin" if labs else "none", traits[rarest])


def evidence_for(job: Job) -> Evidence:
    """By the trait that the fewest labs have timed."""
    kind, evidence = job.objective.kind, _of_rarest_trait(job)
    if kind.is_reinforcement and evidence.level == "good":
        evidence = Evidence("thin", "reinforcement learning")
    is_untuned = job.recipe.framework.is_for_fine_tuning
    if not kind.trains:
        return evidence._replace(work="generation")
    if job.objective.responses:
        return evidence._replace(work="untuned round" if is_untuned else "round")
    return evidence._replace(work="untuned" if is_untuned else "tuned")


def overhead_share(causes_s: dict[str, float]) -> float:
    return sum(causes_s[cause] for cause in _UNCERTAIN_CAUSES) / sum(causes_s.values())


def log_widths(spread: Spread, evidence: Evidence, overhead: float) -> tuple[float, float]:
    """Below the prediction, and above it."""
    below, above = {
        "tuned": (spread.slower, spread.faster),
        "untuned": (spread.untuned_slower, spread.untuned_faster),
        "round": (spread.round_slower, spread.round_faster),
        "untuned round": (spread.untuned_round_slower, spread.untuned_round_faster),
        "generation": (spread.generation_slower, spread.generation_faster),
    }[evidence.work]
    if evidence.work in ("tuned", "untuned"):
        added = spread.thin_evidence * (evidence.level != "good")
        below += spread.slower_per_overhead * overhead + added
        above += spread.faster_per_overhead * overhead + added
    widening = NO_EVIDENCE_WIDENING if evidence.level == "none" else 1
    return below * widening, above * widening
