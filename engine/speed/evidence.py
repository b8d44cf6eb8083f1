"""How far measured runs back a prediction, and so how wide its range is."""

import math
from typing import NamedTuple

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
# These two are not set on the shipped runs, which test them. The model that the engine's constants come from missed
# decoding by a median of 19% on a source left out, and the middle 80% of whole steps took 0.5 to 1.5 times its figure.
_GENERATION_WIDTHS = (math.log(1.36), math.log(1.36))
_ROUND_WIDTHS = (math.log(1.5), math.log(2))


class Evidence(NamedTuple):
    level: str  # good, thin or none
    subject: str = ""
    log_widths: tuple[float, float] | None = None  # where the objective has a range of its own


def traits_of(job: Job) -> dict[str, str]:
    """What a measured run must have in common with this one to speak for it, each with its words for a message."""
    gpu, recipe = job.cluster.gpu, job.recipe
    cards = f"gpu {gpu.tensor_cores}{' on pcie' if gpu.link == 'pcie' else ''}"
    if job.objective.responses:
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
    if job.scenario.images_per_example:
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
    kind, widths = job.objective.kind, None
    if job.objective.responses:
        widths = _ROUND_WIDTHS if kind.trains else _GENERATION_WIDTHS
    if kind.evidence == "derived":
        return Evidence("none", f"{kind.name}, whose passes are derived from training's, not measured", widths)
    measured = _of_rarest_trait(job)
    if kind.evidence == "thin" and measured.level != "none":
        measured = Evidence("thin", "reinforcement learning" if kind.is_reinforcement else kind.name)
    return measured._replace(log_widths=widths)


def overhead_share(causes_s: dict[str, float]) -> float:
    return sum(causes_s[cause] for cause in _UNCERTAIN_CAUSES) / sum(causes_s.values())


def log_widths(spread: Spread, evidence: Evidence, overhead: float) -> tuple[float, float]:
    """Below the prediction, and above it."""
    added = spread.thin_evidence * (evidence.level != "good")
    below = spread.slower + spread.slower_per_overhead * overhead + added
    above = spread.faster + spread.faster_per_overhead * overhead + added
    below, above = evidence.log_widths or (below, above)
    widening = NO_EVIDENCE_WIDENING if evidence.level == "none" else 1
    return below * widening, above * widening
