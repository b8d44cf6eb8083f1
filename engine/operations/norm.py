"""RMSNorm and LayerNorm."""

from dataclasses import dataclass
from typing import Literal

from llmplan.engine.operations.base import Cost, Operation, Weights
from llmplan.engine.operations.setting import FP32_BYTES, Adapters, Setting, Shard
from llmplan.engine.operations.work import MemoryTraffic

# "rms-fp32" applies its weight before casting down. "layer-plain" has no weights, and "layer-unbiased" no bias.
NormStyle = Literal["rms", "rms-fp32", "layer", "layer-unbiased", "layer-plain"]
_VECTORS = {"rms": 1, "rms-fp32": 1, "layer": 2, "layer-unbiased": 1, "layer-plain": 0}
# transformers' RMSNorm casts up, squares, takes the mean, scales, casts down and applies its weight.
_EAGER_BYTES_PER_VALUE = 6 + 8 + 4 + 8 + 6 + 4
_EAGER_LAUNCHES = 8


@dataclass(frozen=True)
class Norm(Operation):
    """y = w · x / rms(x) (Zhang and Sennrich 2019), or LayerNorm.

    One kernel reads x, writes y and saves x. Written out, as in transformers' LlamaRMSNorm, it saves x in
    FP32 and, if w is trained, the normalised x too. PyTorch's LayerNorm is always one kernel.
    """

    width: int
    style: NormStyle = "rms"
    weight_width: int | None = None  # where heads share one weight
    place: Literal["stream", "latent", "heads"] = "stream"

    def weights(self, adapters: Adapters | None) -> Weights:
        return Weights(_VECTORS[self.style] * (self.width if self.weight_width is None else self.weight_width))

    def cost(self, setting: Setting, shard: Shard) -> Cost:
        kernels = setting.kernels
        values = self.width * (1 / shard.tp if self.place == "heads" else shard.stream_share)
        input_bytes = kernels.stream_bytes if self.place == "stream" else kernels.value_bytes
        if kernels.fused or self.style.startswith("layer"):
            return Cost((MemoryTraffic("fused", 2 * values * input_bytes),), saved_bytes=values * input_bytes)
        normalised_bytes = FP32_BYTES if self.style == "rms-fp32" else input_bytes
        saved_bytes = FP32_BYTES + (normalised_bytes if setting.is_trained else 0)
        work = MemoryTraffic("eager", values * _EAGER_BYTES_PER_VALUE, launches=_EAGER_LAUNCHES)
        return Cost((work,), saved_bytes=values * saved_bytes)
