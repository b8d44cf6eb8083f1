"""A layout's speed, with the range that measured runs back and the reason it is no faster."""

import math
from typing import NamedTuple

from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.speed.evidence import Evidence, evidence_for, log_widths, overhead_share
from llmplan.engine.speed.site import Correction, site_correction
from llmplan.engine.speed.step import StepModel
from llmplan.engine.speed.timeline import Timeline
from llmplan.engine.units import TERA

CAUSES = {
    "products": "matmuls",
    "attention": "attention",
    "elementwise": "norms, activations and loss",
    "recompute": "activation checkpointing",
    "uneven_routing": "MoE load imbalance",
    "tp_traffic": "tensor-parallel traffic",
    "cp_traffic": "context-parallel traffic",
    "ep_traffic": "traffic to the experts",
    "launch": "waiting for kernel launches",
    "pp_traffic": "pipeline-parallel traffic",
    "bubble": "pipeline bubble",
    "dp_traffic": "data-parallel traffic",
    "optimizer": "optimizer step",
    "offload": "offload to the host",
    "stragglers": "stragglers",
    "generation": "generation",
    "sync": "weight sync to the engines",
    "evaluation": "evaluation",
}


class Speed(NamedTuple):
    tokens_per_s_per_gpu: float  # padding included
    low: float
    high: float
    step_s: float
    mfu: float
    hfu: float  # counts the FLOPs of recomputation too
    causes_s: dict[str, float]
    evidence: Evidence
    factor: float  # over the built-in model's speed, by speed_factor, a measured speed or the site's runs
    timeline: Timeline
    site: Correction | None = None  # if the site's own runs corrected it

    @property
    def phases_s(self) -> dict[str, float]:
        return self.timeline.phases_s

    @property
    def site_runs(self) -> int:
        return len(self.site.runs) if self.site else 0

    @property
    def has_twin(self) -> bool:
        return self.site is not None and self.site.twin_width is not None

    @property
    def bottleneck(self) -> str:
        """The largest cause, unless that is useful arithmetic and something else takes a tenth."""
        lost = {cause: s for cause, s in self.causes_s.items() if cause not in ("products", "attention")}
        causes = lost if max(lost.values()) >= 0.1 * self.step_s else self.causes_s
        return max(causes, key=causes.__getitem__)


def most_mfu(job: Job) -> float:
    """MFU is against the 16-bit peak, which only FP8 can pass."""
    gpu = job.cluster.gpu
    return (gpu.fp8_tflops or 0) / gpu.training_tflops if job.recipe.precision == "fp8" else 1


def predict_speed(job: Job, layout: Layout, steps: StepModel) -> Speed:
    causes_s, scenario = steps.causes_s(layout), job.scenario
    per_gpu = job.data.processed_per_step(layout.micro_batch) / job.cluster.gpus
    built_in, measured = per_gpu / sum(causes_s.values()), scenario.measured_tokens_per_s_per_gpu
    evidence = evidence_for(job)
    below, above = (
        (0, 0) if measured else log_widths(job.catalog.calibration.spread, evidence, overhead_share(causes_s))
    )
    # What the user measured for this very job wins, and already holds whatever the site's runs would add.
    site = None if measured or scenario.speed_factor else site_correction(job, layout, causes_s, (below, above))
    if site:
        causes_s, (below, above) = site.applied_to(causes_s), site.widths(below, above)
    predicted = per_gpu / sum(causes_s.values())
    speed = measured or predicted * (scenario.speed_factor or 1)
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
        speed / built_in,
        steps.timeline(layout).stretched_to(per_gpu / speed),
        site,
    )
