"""A gate on the output of attention or of a scan."""

from dataclasses import dataclass

from llmplan.engine.operations.base import Cost, Operation, Weights
from llmplan.engine.operations.setting import FP32_BYTES, Adapters, Setting, Shard
from llmplan.engine.operations.work import MemoryTraffic

_FUSED_TENSORS_MOVED = 3  # x and z are read, and y is written
_EAGER_NORM_TENSORS_SAVED = 4  # in FP32: x, z, f(z) and the normalised x
_EAGER_NORM_LAUNCHES = 11


@dataclass(frozen=True)
class Gate(Operation):
    """y = x · f(z) (Qiu et al. 2025), or rms(x) · f(z) with `norm_weights` (Dao and Gu 2024).

    It saves z, and x unless the operation that made x has. The norm's kernel comes with the scan's.
    """

    width: int
    norm_weights: int = 0
    is_input_saved: bool = True
    follows_attention: bool = False  # unfused, x is then copied out of its heads' layout, and that is saved

    def weights(self, adapters: Adapters | None) -> Weights:
        return Weights(self.norm_weights)

    def cost(self, setting: Setting, shard: Shard) -> Cost:
        values = self.width / shard.tp
        if self.norm_weights and not setting.has_fast_kernel:
            moved = MemoryTraffic(
                "eager", 2 * _EAGER_NORM_LAUNCHES * values * FP32_BYTES, launches=_EAGER_NORM_LAUNCHES
            )
            return Cost((moved,), saved_bytes=_EAGER_NORM_TENSORS_SAVED * values * FP32_BYTES)
        tensor_bytes = values * setting.kernels.value_bytes
        saves_input = not self.is_input_saved or (self.follows_attention and not setting.kernels.fused)
        saved_bytes = 2 * tensor_bytes if saves_input else tensor_bytes
        return Cost((MemoryTraffic("fused", _FUSED_TENSORS_MOVED * tensor_bytes),), saved_bytes=saved_bytes)
