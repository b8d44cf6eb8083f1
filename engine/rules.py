"""The rules of thumb: the arithmetic that everybody quotes, checkable on a napkin."""

import math
from typing import NamedTuple

from llmplan.engine.facts.hardware import Gpu
from llmplan.engine.jobs.job import Job
from llmplan.engine.model.shape import Model
from llmplan.engine.units import GB, HOUR_S, TERA

RULE_BYTES_PER_PARAM = (4, 8)
CHINCHILLA_CLUSTER_GPUS = 1024
# Vendors' FP32 figures agree with cores × clock × 2 to within this, for every NVIDIA card in the catalog.
PEAK_TOLERANCE = 0.03
TABLE_GPUS = ("rtx-3060", "rtx-4060-ti", "rtx-3090", "rtx-4090", "rtx-5090", "a100-40gb", "a100-80gb",
              "h100-sxm", "h200", "b200", "mi300x")  # fmt: skip
TABLE_MODELS = ("llama-3.1-8b", "llama-3.1-70b", "llama-3.1-405b", "qwen2.5-7b", "qwen2.5-72b",
                "mistral-7b-v0.1")  # fmt: skip


def training_flops(params: float, tokens: float) -> float:
    """6PT: a multiply-add for each weight going forward, and two coming back (Kaplan et al. 2020)."""
    return 6.0 * params * tokens


def rule_seconds(flops: float, *, tflops: float, mfu: float, gpus: int = 1) -> float:
    return flops / (tflops * TERA * mfu * gpus)


class Rule(NamedTuple):
    flops: float
    seconds: float
    gpu_hours: float
    usd: float | None
    memory_gb: tuple[float, float]
    gpus_to_fit: tuple[int, int]


def rule_of(job: Job) -> Rule:
    cluster = job.cluster
    flops = training_flops(job.active_params, job.data.tokens)
    seconds = rule_seconds(flops, tflops=cluster.rule_tflops, mfu=job.scenario.mfu, gpus=cluster.gpus)
    gpu_hours = seconds * cluster.gpus / HOUR_S
    low, high = (job.params * size / GB for size in RULE_BYTES_PER_PARAM)
    cards = math.ceil(low / cluster.gpu.memory_gb), math.ceil(high / cluster.gpu.memory_gb)
    return Rule(flops, seconds, gpu_hours, job.rent_usd(gpu_hours), (low, high), cards)


class GpuRow(NamedTuple):
    gpu: Gpu
    tflops: float
    seconds: float


def per_gpu_table(job: Job, *, everything: bool = False) -> list[GpuRow]:
    """One card's time for this job: the usual cards, and the chosen one if it is not among them."""
    chosen, flops = job.cluster.gpu.id, training_flops(job.active_params, job.data.tokens)
    rows = []
    for name in job.catalog.gpus if everything else dict.fromkeys((*TABLE_GPUS, chosen)):
        gpu = job.catalog.gpus[name]
        tflops = job.cluster.rule_tflops if name == chosen else gpu.rule_tflops
        rows.append(GpuRow(gpu, tflops, rule_seconds(flops, tflops=tflops, mfu=job.scenario.mfu)))
    return rows


class ChinchillaRow(NamedTuple):
    model: Model
    tokens: float
    single_seconds: float
    cluster_seconds: float  # wall-clock time on 1,024 GPUs


def chinchilla_table(job: Job) -> list[ChinchillaRow]:
    """It uses the size in each model's name, as the quoted table does."""
    rows = []
    for name in TABLE_MODELS:
        model = job.catalog.models[name]
        params = model.nominal_params or 0
        tokens = params * job.scenario.tokens_per_param
        seconds = rule_seconds(training_flops(params, tokens), tflops=job.cluster.rule_tflops, mfu=job.scenario.mfu)
        rows.append(ChinchillaRow(model, tokens, seconds, seconds / CHINCHILLA_CLUSTER_GPUS))
    return rows


class ShaderPeak(NamedTuple):
    cores: int
    clock_mhz: float
    ops_per_cycle: float
    tflops: float
    vendor_tflops: float | None

    @property
    def agrees(self) -> bool | None:
        return None if self.vendor_tflops is None else abs(self.tflops / self.vendor_tflops - 1) <= PEAK_TOLERANCE


def shader_peak(job: Job) -> ShaderPeak | None:
    """cores × clock × operations, from the user's figures or the chosen GPU's."""
    scenario, gpu = job.scenario, job.cluster.gpu
    cores, clock_mhz = scenario.cores or gpu.fp32_cores, scenario.clock_mhz or gpu.boost_mhz
    if not cores or not clock_mhz:
        return None
    ops = scenario.ops_per_cycle if scenario.has("ops_per_cycle") else gpu.ops_per_cycle
    # A chip described from scratch has no vendor's figure to be checked against.
    is_own_chip = scenario.has("cores") and scenario.has("clock_mhz") and not scenario.has("gpu")
    tflops = cores * clock_mhz * 1e6 * ops / TERA
    return ShaderPeak(cores, clock_mhz, ops, tflops, None if is_own_chip else gpu.fp32_tflops)
