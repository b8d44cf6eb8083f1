"""A layout's speed, with the range that measured runs back and the reason it is no faster."""

import math
from typing import NamedTuple

from llmplan.engine.facts.constants import Spread
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.speed.step import StepModel
from llmplan.engine.units import TERA

CAUSES = {
    "products": "matrix products",
    "attention": "attention",
    "elementwise": "norms, activations and loss",
    "recompute": "recomputation",
    "uneven_routing": "waiting for the busiest experts",
    "tp_traffic": "tensor-parallel traffic",
    "cp_traffic": "context-parallel traffic",
    "ep_traffic": "expert all-to-all",
    "launch": "waiting for kernel launches",
    "pp_traffic": "pipeline hand-overs",
    "bubble": "pipeline bubble",
    "dp_traffic": "data-parallel traffic",
    "optimizer": "optimizer step",
    "offload": "offload to the host",
    "stragglers": "waiting for the slowest GPU",
}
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


class Speed(NamedTuple):
    tokens_per_s_per_gpu: float  # padding included
    low: float
    high: float
    step_s: float
    mfu: float
    hfu: float  # counts the FLOPs of recomputation too
    causes_s: dict[str, float]
    evidence: Evidence
    factor: float  # the user's correction, by speed_factor or a measured speed

    @property
    def bottleneck(self) -> str:
        """The largest cause, unless that is useful arithmetic and something else takes a tenth."""
        lost = {cause: s for cause, s in self.causes_s.items() if cause not in ("products", "attention")}
        causes = lost if max(lost.values()) >= 0.1 * self.step_s else self.causes_s
        return max(causes, key=causes.__getitem__)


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


def predict_speed(job: Job, layout: Layout, steps: StepModel) -> Speed:
    causes_s, scenario = steps.causes_s(layout), job.scenario
    per_gpu = job.data.processed_per_step(layout.micro_batch) / job.cluster.gpus
    predicted, measured = per_gpu / sum(causes_s.values()), scenario.measured_tokens_per_s_per_gpu
    speed = measured or predicted * (scenario.speed_factor or 1)
    evidence = evidence_for(job)
    spread = job.catalog.calibration.spread
    below, above = (0, 0) if measured else log_widths(spread, evidence, overhead_share(causes_s))
    share_of_peak = speed / (job.cluster.training_tflops * TERA)
    return Speed(
        speed,
        speed * math.exp(-below),
        speed * math.exp(above),
        per_gpu / speed,
        share_of_peak * job.flops_per_token,
        share_of_peak * (job.flops_per_token + steps.recomputed_flops_per_token(layout)),
        {cause: seconds * predicted / speed for cause, seconds in causes_s.items()},
        evidence,
        speed / predicted,
    )
