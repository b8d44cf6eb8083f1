"""How far measured runs back a prediction, and so how wide its range is."""

from typing import NamedTuple

from llmplan.engine.facts.constants import Spread
from llmplan.engine.jobs.job import Job

_UNCERTAIN_CAUSES = (
    "tp_traffic",
    "cp_traffic",
    "ep_traffic",
    "launch",
    "pp_traffic",
    "dp_traffic",
    "offload",
)
# GPUs that the fitted runs were made on, with their close siblings. A test holds these to the runs.
WELL_MEASURED_GPUS = ("a100-40gb", "a100-80gb", "h100-sxm", "h100-96gb", "h200", "h800", "gh200")
THINLY_MEASURED_GPUS = ("b200", "gb200", "b300", "mi300x", "mi325x", "mi355x", "rtx-4090")
_MEASURED_FRAMEWORKS = ("megatron", "megatron-deepspeed", "torchtitan", "fsdp", "nanotron")
# Where no run speaks, the range for thin evidence is widened by this much. A judgement, not a fit.
NO_EVIDENCE_WIDENING = 1.5


class Evidence(NamedTuple):
    level: str  # good, thin or none
    subject: str = ""


def evidence_for(job: Job) -> Evidence:
    gpu, recipe = job.cluster.gpu, job.recipe
    checks = (
        ("none", gpu.id not in WELL_MEASURED_GPUS + THINLY_MEASURED_GPUS, f"the {gpu.label}"),
        ("none", recipe.offload != "none", "offload"),
        ("none", recipe.precision == "fp32", "FP32 training"),
        ("thin", gpu.id in THINLY_MEASURED_GPUS, f"the {gpu.label}"),
        ("thin", job.counts.is_sparse, "models with experts"),
        ("thin", recipe.is_lora, "LoRA"),
        ("thin", recipe.framework.name not in _MEASURED_FRAMEWORKS, f"the {recipe.framework.name} framework"),
    )
    return next((Evidence(level, subject) for level, applies, subject in checks if applies), Evidence("good"))


def overhead_share(causes_s: dict[str, float]) -> float:
    return sum(causes_s[cause] for cause in _UNCERTAIN_CAUSES) / sum(causes_s.values())


def log_widths(spread: Spread, evidence: Evidence, overhead: float) -> tuple[float, float]:
    """Below the prediction, and above it."""
    added = spread.per_overhead * overhead + spread.thin_evidence * (evidence.level != "good")
    widening = NO_EVIDENCE_WIDENING if evidence.level == "none" else 1
    return (spread.slower + added) * widening, (spread.faster + added) * widening
