"""A short causal convolution along the sequence, one filter for each channel."""

from dataclasses import dataclass

from llmplan.engine.operations.base import Cost, Operation, Weights
from llmplan.engine.operations.setting import Adapters, Setting, Shard
from llmplan.engine.operations.work import MemoryTraffic

_EAGER_LAUNCHES = 4  # a transpose, the convolution, its activation and a transpose back


@dataclass(frozen=True)
class Convolution(Operation):
    """y[t] = Σ w[i]·x[t − i] over c positions: 2·c FLOPs for each channel (Gu and Dao 2023).

    causal-conv1d's kernel saves only x. PyTorch's saves y too, for the activation that follows.
    Generation keeps the last c inputs.
    """

    channels: int
    width: int
    bias: bool = False
    has_activation: bool = True

    def weights(self, adapters: Adapters | None) -> Weights:
        return Weights(self.channels * self.width + (self.channels if self.bias else 0))

    def cost(self, setting: Setting, shard: Shard) -> Cost:
        channels = self.channels / shard.tp
        tensor_bytes = channels * setting.kernels.value_bytes
        flops = 2 * self.width * channels
        work = MemoryTraffic("fused", 2 * tensor_bytes)
        if not setting.has_fast_kernel:
            work = MemoryTraffic("eager", 2 * _EAGER_LAUNCHES * tensor_bytes, launches=_EAGER_LAUNCHES)
        saved_tensors = 2 if self.has_activation and not setting.has_fast_kernel else 1
        return Cost(
            (work,),
            flops=flops,
            backward_flops=(2 if setting.is_trained else 1) * flops,
            saved_bytes=saved_tensors * tensor_bytes,
            kv_cache_bytes=self.width * tensor_bytes,
        )
