"""Time on one GPU for each kind of work: matmuls, attention, scans and memory-bound operations."""

from typing import NamedTuple

from llmplan.engine.facts.hardware import Gpu
from llmplan.engine.jobs.workload import Workload
from llmplan.engine.operations.work import Flops, Matmul, MemoryTraffic
from llmplan.engine.units import GB, TERA

_USUAL_HEAD_DIM = 128
_NARROW_HEAD_EXPONENT = 0.25  # heads of 64 run at 84% of the rate of heads of 128; no source
_UNALIGNED_SHARE = 0.5  # of a product's rate, when 8 doesn't divide its width; no source
_FP32_SHARE_OF_PEAK = 1 / 16  # for a GPU with no FP32 figure: the A100's


class Seconds(NamedTuple):
    """For a micro-batch: so much for each token, and so much whatever their number."""

    per_token: float
    per_call: float = 0


class Rates:
    """A job's rates on its GPU. They start from the best product measured on that card."""

    def __init__(self, job: Workload) -> None:
        self.recipe, self.constants = job.recipe, job.constants
        gpu, constants = job.cluster.gpu, self.constants
        self._architecture = gpu.tensor_cores
        best = job.cluster.training_tflops * TERA * gpu.matmul_share
        if self.recipe.precision == "fp32":
            best = TERA * (gpu.fp32_tflops or gpu.training_tflops * _FP32_SHARE_OF_PEAK)
        elif self.recipe.precision == "tf32":
            best *= (gpu.tf32_tflops or 0) / gpu.training_tflops
        self.flops_per_s = best * self._sustained_share(gpu)
        rated_gain = (gpu.fp8_tflops or gpu.training_tflops) / gpu.training_tflops - 1
        is_power_limited = self._architecture in ("blackwell", "cdna")
        self._fp8_gain = rated_gain * (constants.fp8_gain_power_limited if is_power_limited else constants.fp8_gain)
        self.attention_flops_per_s = self.flops_per_s * self._attention_share()
        self.bytes_per_s = gpu.memory_bandwidth_gb_s * GB
        fuses_casts = self.recipe.framework.kernels.fuses_fp8_casts
        self._fp8_cast_bytes = constants.fp8_cast_bytes if fuses_casts else constants.fp8_cast_bytes_stock
        has_ep = job.pins.ep != 1 and (job.pins.ep or "ep" in self.recipe.framework.layouts.axes)
        fuses_routing = self.recipe.fused_kernels or (has_ep and self.recipe.expert_dispatch == "deepep")
        self._passes = {
            "fused": constants.elementwise_passes,
            "eager": constants.eager_passes,
            "scores": constants.score_passes,
            "routing": constants.routing_passes if fuses_routing else constants.routing_passes_stock,
            "loss": constants.eager_passes,
            "adapter": constants.eager_passes,
            "unpack": constants.eager_passes,
        }

    def _sustained_share(self, gpu: Gpu) -> float:
        """Of the best product, which is measured in short bursts."""
        constants = self.constants
        if self._architecture == "blackwell" and gpu.tdp_w:
            return min(1.0, constants.blackwell_tflops_per_w * gpu.tdp_w / (gpu.training_tflops * gpu.matmul_share))
        return getattr(constants, f"matmul_share_{self._architecture}", constants.matmul_share)

    def _attention_share(self) -> float:
        """FlashAttention-2 doesn't use the instructions that came with Hopper and Blackwell."""
        constants, kernel = self.constants, self.recipe.framework.kernels.attention
        if self._architecture not in ("hopper", "blackwell", "cdna"):
            share = constants.attention_share
        elif kernel == "vendor":
            is_blackwell = self._architecture == "blackwell"
            share = constants.attention_share_blackwell if is_blackwell else constants.attention_share_vendor
        else:
            share = constants.attention_share_stock
        return share * (constants.attention_share_first if kernel == "flash1" else 1)

    def matmul_s(self, product: Matmul) -> Seconds:
        """Arithmetic, plus moving the three operands: so narrow shapes and few tokens run below the best."""
        constants, inputs, outputs = self.constants, product.inputs, product.outputs
        rate = self.flops_per_s
        if product.in_fp8:
            rate *= 1 + self._fp8_gain * (constants.fp8_gain_experts if product.is_routed else 1)
        if product.is_routed:
            rate *= constants.expert_matmul_share
        if not product.is_aligned:
            rate *= _UNALIGNED_SHARE
        value_bytes = self.recipe.value_bytes * constants.matmul_operand_passes
        value_s = (value_bytes + (self._fp8_cast_bytes if product.in_fp8 else 0)) / self.bytes_per_s
        own_inputs = 0 if product.joins_previous else inputs
        row_s = 2 * inputs * outputs / rate + (own_inputs + outputs) * value_s
        weights_s = product.matrices * inputs * outputs * value_s
        # A call ends with a part-filled wave of tiles, each as long as the summed dimension. That is a different
        # one of the three in each of a matrix's three matmuls. A small product has fewer tiles than a wave.
        tail_s = 2 * min(constants.matmul_tail_outputs, inputs * outputs) / 3 / self.flops_per_s
        calls = 1 if self.recipe.framework.kernels.groups_experts else product.matrices
        rows_in_tail = 0 if product.joins_previous else calls / product.matrices
        return Seconds(
            product.amount * (row_s + rows_in_tail * tail_s), weights_s + calls * (own_inputs + outputs) * tail_s
        )

    def flops_s(self, work: Flops) -> Seconds:
        if work.kind == "plain":
            return Seconds(work.amount / self.flops_per_s)
        if work.kind == "scan":
            return Seconds(work.amount / (self.flops_per_s * self.constants.scan_share))
        # Short rows and small heads leave the kernel's fixed work for each tile exposed.
        ramp = 1 + self.constants.attention_ramp_keys / work.keys
        narrowness = max(1.0, _USUAL_HEAD_DIM / work.head_dim) ** _NARROW_HEAD_EXPONENT
        return Seconds(work.amount * ramp * narrowness / self.attention_flops_per_s)

    def moved_s(self, work: MemoryTraffic) -> Seconds:
        seconds = work.amount * self._passes[work.kind] / self.bytes_per_s
        return Seconds(0, seconds) if work.is_per_call else Seconds(seconds)
