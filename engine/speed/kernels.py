"""Time on one GPU for matrix products, attention and memory-bound operations."""

from collections.abc import Sequence
from typing import NamedTuple

from llmplan.engine.jobs.job import Job
from llmplan.engine.memory.activations import has_fp32_logits
from llmplan.engine.model.counts import adapted, attention_flops_per_token, mean_keys_attended
from llmplan.engine.model.shape import Matrix
from llmplan.engine.units import GB, TERA

# Flash attention's backward pass does five products to the forward pass's two (Dao 2023).
FLASH_BACKWARD = 2.5
# Architectures whose newer instructions the stock FlashAttention-2 kernel doesn't use.
_BEYOND_STOCK_ATTENTION = ("hopper", "blackwell", "cdna")
_QLORA_UNPACK_BYTES = 2.5  # read half a byte, write two


class Passes(NamedTuple):
    forward_s: float
    backward_s: float

    @property
    def total_s(self) -> float:
        return self.forward_s + self.backward_s


class Kernels:
    """A job's rates on its GPU. They start from the best product measured on that card."""

    def __init__(self, job: Job) -> None:
        self.job, self.constants = job, job.catalog.calibration.constants
        gpu, recipe, constants = job.cluster.gpu, job.recipe, self.constants
        is_data_centre = gpu.link != "pcie"  # workstation Blackwell has the older kind of tensor core
        architecture = gpu.architecture if is_data_centre or gpu.architecture == "hopper" else "other"
        best = job.cluster.training_tflops * TERA * gpu.matmul_share
        if recipe.precision == "fp32":
            best *= (gpu.tf32_tflops or gpu.fp32_tflops or gpu.training_tflops / 8) / gpu.training_tflops
        self.flops_per_s = best * getattr(constants, f"matmul_share_{architecture}", constants.matmul_share)
        self.block_flops_per_s = self.flops_per_s
        if recipe.precision == "fp8" and gpu.fp8_tflops:
            self.block_flops_per_s *= 1 + constants.fp8_gain * (gpu.fp8_tflops / gpu.training_tflops - 1)
        share = constants.attention_share
        if architecture in _BEYOND_STOCK_ATTENTION:
            is_vendor = recipe.framework.vendor_kernels
            share = constants.attention_share_vendor if is_vendor else constants.attention_share_stock
        if not job.shape.gated_mlp and not recipe.is_fused:
            share *= constants.attention_share_gpt
        self.attention_flops_per_s = best * share
        self.bytes_per_s = gpu.memory_bandwidth_gb_s * GB
        self._products: dict[tuple[tuple[Matrix, ...], float, int, float], Passes] = {}

    def product_s(self, rows: float, inputs: float, outputs: float, *, in_block: bool = True) -> float:
        """Arithmetic, plus moving the three operands: so narrow shapes and few tokens run below the best."""
        recipe, constants = self.job.recipe, self.constants
        values = rows * (inputs + outputs) + inputs * outputs
        moved = values * recipe.value_bytes * constants.matmul_operand_passes
        if in_block and recipe.precision == "fp8":
            moved += values * (
                constants.fp8_cast_bytes if recipe.framework.vendor_kernels else constants.fp8_cast_bytes_stock
            )
        rate = self.block_flops_per_s if in_block else self.flops_per_s
        return 2 * rows * inputs * outputs / rate + moved / self.bytes_per_s

    def products(self, matrices: tuple[Matrix, ...], tokens: float, tp: int, *, copies: float = 1) -> Passes:
        key = (matrices, tokens, tp, copies)
        if (known := self._products.get(key)) is None:
            known = self._products[key] = self._time_products(*key)
        return known

    def _time_products(self, matrices: Sequence[Matrix], tokens: float, tp: int, copies: float) -> Passes:
        """The last matrix is split by its inputs, and the others by their outputs. `copies` run as one call."""
        if not matrices:
            return Passes(0, 0)
        recipe, (*first, last) = self.job.recipe, matrices
        outputs_of: dict[int, float] = {}
        for matrix in first:  # those that read the same tensor run as one
            outputs_of[matrix.inputs] = outputs_of.get(matrix.inputs, 0) + matrix.outputs / tp
        shapes = [*outputs_of.items(), (last.inputs / tp, last.outputs)]
        forward_s = copies * sum(self.product_s(tokens, inputs, outputs) for inputs, outputs in shapes)
        # A call ends with a part-filled wave of tiles, each as long as the summed dimension.
        # That is a different one of the three in each of a matrix's three products.
        summed = sum(tokens + inputs + outputs for inputs, outputs in shapes) / 3
        forward_s += 2 * summed * self.constants.matmul_tail_outputs / self.block_flops_per_s
        if not recipe.is_lora:
            return Passes(forward_s, 2 * forward_s)
        if recipe.method == "qlora":
            weights = copies * sum(matrix.weights for matrix in matrices) / tp
            forward_s += weights * _QLORA_UNPACK_BYTES * self.constants.elementwise_passes / self.bytes_per_s
        adapters_s = self._adapters_s(matrices, tokens / tp) if copies == 1 else 0
        return Passes(forward_s + adapters_s, forward_s + 2 * adapters_s)  # frozen weights need no gradient

    def _adapters_s(self, matrices: Sequence[Matrix], tokens: float) -> float:
        """An adapter does little arithmetic, but reads the input and adds to the output again."""
        recipe = self.job.recipe
        width = sum(matrix.inputs + matrix.outputs for matrix in adapted(matrices, recipe.lora_targets))
        passes = 2 if recipe.is_fused else 2 * self.constants.eager_passes
        return tokens * width * (2 * recipe.lora_rank / self.flops_per_s + passes * 2 / self.bytes_per_s)

    def attention(self, tokens: float, tp: int, cp: int) -> Passes:
        job, shape, seq_len = self.job, self.job.shape, self.job.data.seq_len
        if not job.recipe.flash_attention:  # the whole square, written to memory and read back
            scores = tokens * seq_len * shape.heads / tp
            arithmetic_s = 2 * scores * (shape.query_width + shape.context_width) / shape.heads / self.flops_per_s
            passes = 1 if job.recipe.is_fused else self.constants.eager_passes
            forward_s = arithmetic_s + scores * self.constants.score_bytes * passes / self.bytes_per_s
            return Passes(forward_s, 2 * forward_s)
        # Short rows and small heads leave the kernel's fixed work for each tile exposed.
        ramp = 1 + self.constants.attention_ramp_keys / mean_keys_attended(shape, seq_len)
        ramp += self.constants.cp_attention_loss * (1 - 1 / cp)
        narrow = max(1.0, 128 / shape.head_dim) ** 0.25
        flops = tokens * attention_flops_per_token(shape, seq_len) / tp
        forward_s = flops * ramp * narrow / self.attention_flops_per_s
        return Passes(forward_s, FLASH_BACKWARD * forward_s)

    def elementwise(self, tokens: float, tp: int, sequence_parallel: bool, mlp_width: float) -> Passes:
        """Norms, residuals, rotary and the activation. FP8 doesn't speed these up."""
        shape, recipe = self.job.shape, self.job.recipe
        stream = (2 * shape.norms_per_layer + 6) * shape.hidden / (tp if sequence_parallel else 1)
        heads = (2 + 2 * (shape.qk_norm != "none")) * (shape.query_width + shape.key_width)
        inner = (heads + (3 if shape.gated_mlp else 2) * mlp_width) / tp
        passes = self.constants.elementwise_passes
        # LayerNorm and GELU are one kernel each, and transformers' fused loss comes with Liger's other kernels.
        has_liger = recipe.fused_loss and not recipe.framework.fused_logit_bytes
        if not (recipe.is_fused or has_liger or shape.norm.startswith("layer")):
            passes *= self.constants.eager_passes
        forward_s = tokens * (stream + inner) * recipe.value_bytes * passes / self.bytes_per_s
        return Passes(forward_s, 2 * forward_s)

    def accumulation_s(self, params: float) -> float:
        """Transformer Engine adds to a gradient inside the product that makes it; others take more passes."""
        if self.job.recipe.framework.vendor_kernels or self.job.recipe.is_lora:
            return 0
        return params * self.constants.accumulation_bytes / self.bytes_per_s

    def output_layer(self, tokens: float, tp: int) -> tuple[float, float]:
        """Seconds for its products, and for the loss."""
        shape, recipe, constants = self.job.shape, self.job.recipe, self.constants
        product_s = self.product_s(tokens, shape.embedding_dim or shape.hidden, shape.vocab / tp, in_block=False)
        loss_bytes = constants.fused_loss_bytes
        if not recipe.fused_loss and not recipe.compiled:
            loss_bytes = constants.eager_loss_bytes / (1 if has_fp32_logits(self.job) else 2)
        loss_s = tokens * shape.vocab / tp * loss_bytes / self.bytes_per_s
        return (2 if recipe.is_lora else 3) * product_s, loss_s + self.accumulation_s(shape.embedding_weights / tp)
