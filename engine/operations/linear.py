"""A product with a weight matrix, and the LoRA adapter that may wrap it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from llmplan.engine.operations.base import Cost, Divides, Operation, Weights
from llmplan.engine.operations.setting import FP32_BYTES, Adapters, Setting, Shard, is_quantised
from llmplan.engine.operations.work import Collective, Matmul, MemoryTraffic, Work

FP8_BYTES = 1
_ALIGNMENT = 8
_NF4_UNPACK_BYTES = 2.5  # for each weight: half a byte is read, and two are written
_INT8_UNPACK_BYTES = 7  # going back, bitsandbytes' MatMul8bitLt copies each weight to 16 bits, and then scales it
_INT8_INPUT_BYTES = 11  # for each value: a cast to FP16, a search for outliers, and its quantisation
_INT8_OUTPUT_BYTES = 12  # its INT32 sum is written, scaled to FP16 and cast back
_INT8_LAUNCHES = 12
_EAGER_ADAPTER_LAUNCHES = 4  # beside its two products: a cast in, the scaling, the addition and a cast out
_FUSED_ADAPTER_LAUNCHES = 3  # casts of its two FP32 weights, and the addition


@dataclass(frozen=True)
class Linear(Operation):
    """y = xW. Forward 2·i·o FLOPs; backward as much for x, and again for W if it is trained (Kaplan et al. 2020).

    It saves x only for W's gradient. Tensor parallelism splits a block's first matrices by their outputs and
    its last by its inputs, which ends in an all-reduce (Shoeybi et al. 2019).
    An adapter of rank r adds x·A·B: r·(i + o) trained weights, which save x and x·A (Hu et al. 2021).
    """

    inputs: int
    outputs: int
    targets: tuple[str, ...] = ("other",)  # the lora_targets that select it; with none, not even "all" does
    bias: bool = False
    split: Literal["outputs", "inputs", "none"] = "outputs"
    follows: tuple["Linear", ...] = ()  # the earlier matrices that read the same tensor
    is_input_saved: bool = False  # by the operation that made it
    is_tied: bool = False
    is_exact: bool = False  # never in FP8, and never quantised
    makes_logits: bool = False

    def _is_adapted(self, adapters: Adapters | None) -> bool:
        if adapters is None or not self.targets:
            return False
        return adapters.targets == "all" or not set(adapters.targets.split()).isdisjoint(self.targets)

    def _adapter_params(self, adapters: Adapters | None) -> int:
        """A fused projection gets one adapter, as in peft."""
        return adapters.rank * (self.inputs + self.outputs) if adapters and self._is_adapted(adapters) else 0

    def weights(self, adapters: Adapters | None) -> Weights:
        matrix, bias = self.inputs * self.outputs, self.outputs if self.bias else 0
        if self.is_tied:
            return Weights(dense=bias, borrowed=matrix)
        return Weights(dense=matrix + bias, adapters=self._adapter_params(adapters))

    def _sizes(self, shard: Shard) -> tuple[float, float, float]:
        """Rows for each token, inputs and outputs, on one GPU."""
        if self.split == "outputs":
            return 1, self.inputs, self.outputs / shard.tp
        if self.split == "inputs":
            return 1, self.inputs / shard.tp, self.outputs
        return shard.stream_share, self.inputs, self.outputs

    def _saved_input_bytes(self, setting: Setting) -> float:
        kernels, adapters = setting.kernels, setting.adapters
        if adapters and self._is_adapted(adapters):
            is_shared = self.is_input_saved or any(other._is_adapted(adapters) for other in self.follows)
            return 0 if is_shared and kernels.fuses_adapters else adapters.value_bytes * self.inputs
        if self.makes_logits and kernels.tiles_logits:  # a copy of it, and its gradient in FP32
            return (kernels.stream_bytes + FP32_BYTES) * self.inputs
        if not setting.is_trained or self.is_input_saved or (self.follows and not kernels.recasts_inputs):
            return 0
        in_fp8 = kernels.saves_fp8_inputs and not self.is_exact
        return (FP8_BYTES if in_fp8 else kernels.value_bytes) * self.inputs

    def _adapter_work(self, setting: Setting, adapters: Adapters, shard: Shard) -> list[Work]:
        """It does little arithmetic, but reads the input again and adds to the output."""
        rows, inputs, outputs = self._sizes(shard)
        products: list[Work] = [Matmul(inputs, adapters.rank, rows), Matmul(adapters.rank, outputs, rows)]
        if setting.kernels.fuses_adapters:
            return [
                *products,
                MemoryTraffic("fused", rows * outputs * adapters.value_bytes, launches=_FUSED_ADAPTER_LAUNCHES),
            ]
        # peft casts the input to its FP32 weights' type, and the sum back, even under autocast.
        moved_bytes = rows * (inputs + outputs) * (FP32_BYTES + setting.kernels.value_bytes)
        return [*products, MemoryTraffic("adapter", moved_bytes, launches=_EAGER_ADAPTER_LAUNCHES)]

    def _unpacking(self, setting: Setting, shard: Shard) -> list[Work]:
        """Of a quantised matrix: 4-bit (Dettmers et al. 2023) or LLM.int8 (Dettmers et al. 2022)."""
        rows, inputs, outputs = self._sizes(shard)
        if self.is_exact or not is_quantised(setting.base):
            return []
        if setting.base == "nf4":
            weight_bytes = inputs * outputs * _NF4_UNPACK_BYTES
            return [MemoryTraffic("unpack", weight_bytes, backward=1, launches=2, is_per_call=True)]
        value_bytes = rows * (inputs * _INT8_INPUT_BYTES + outputs * _INT8_OUTPUT_BYTES)
        return [
            MemoryTraffic("adapter", value_bytes, backward=0, launches=_INT8_LAUNCHES),
            MemoryTraffic("unpack", inputs * outputs * _INT8_UNPACK_BYTES / 2, backward=1, is_per_call=True),
        ]

    def _work(self, setting: Setting, shard: Shard) -> list[Work]:
        kernels = setting.kernels
        rows, inputs, outputs = self._sizes(shard)
        joins_previous = bool(self.follows) and kernels.fused
        gradients = 2 if setting.is_trained else 1
        is_made_again = self.makes_logits and kernels.tiles_logits
        work: list[Work] = [
            Matmul(
                inputs,
                outputs,
                rows,
                backward=gradients + is_made_again,
                launches=0 if joins_previous else 1,
                in_fp8=kernels.fp8 and not self.is_exact,
                joins_previous=joins_previous,
                is_aligned=self.outputs % _ALIGNMENT == 0 or kernels.pads_vocabulary,
            )
        ]
        work += self._unpacking(setting, shard)
        if setting.adapters and self._is_adapted(setting.adapters):
            work += self._adapter_work(setting, setting.adapters, shard)
        if self.split == "inputs" and shard.tp > 1:
            work.append(Collective("tp", self.outputs * kernels.value_bytes))
        return work

    def cost(self, setting: Setting, shard: Shard) -> Cost:
        rows, inputs, outputs = self._sizes(shard)
        input_share = 1 / shard.tp if self.split == "inputs" else shard.stream_share
        output_share = 1 / shard.tp if self.split == "outputs" else shard.stream_share
        saved_input_bytes = input_share * self._saved_input_bytes(setting)
        matrix_flops = 2 * rows * inputs * outputs
        adapter_flops = low_rank_bytes = 0.0
        if setting.adapters and self._is_adapted(setting.adapters):
            adapter_flops = 2 * rows * setting.adapters.rank * (inputs + outputs)
            low_rank_bytes = input_share * setting.adapters.rank * setting.adapters.value_bytes
        return Cost(
            tuple(self._work(setting, shard)),
            flops=matrix_flops + adapter_flops,
            backward_flops=(2 if setting.is_trained else 1) * matrix_flops + 2 * adapter_flops,
            saved_bytes=saved_input_bytes + low_rank_bytes,
            saved_input_bytes=saved_input_bytes,
            output_bytes=output_share * self.outputs * setting.kernels.value_bytes,
        )

    def rules(self) -> Iterable[Divides]:
        if self.split == "inputs":
            yield Divides(("tp",), self.inputs, "inputs of a block's last matrix", binds_pins=False)


def projections(
    inputs: int,
    outputs: Iterable[tuple[str, int]],
    *,
    bias: bool = False,
    reads: str = "",
    split: Literal["outputs", "none"] = "outputs",
) -> tuple[Linear, ...]:
    """Matrices that read one tensor. Each is its LoRA targets, with spaces between, and its width."""
    group: tuple[Linear, ...] = ()
    for targets, width in outputs:
        group += (Linear(inputs, width, tuple(targets.split()), bias, split, follows=group, reads=reads),)
    return group
