"""The peak of a trainer's tensors, and the time of its steps."""

import time
import weakref
from collections.abc import Callable
from itertools import pairwise
from statistics import median
from typing import Any
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only
from transformers import Trainer, TrainerCallback
from trl.kernels import chunked_logprob

GIB = 2**30
_WARM_STEPS = 1  # in which kernels are compiled and the optimizer's state is made
# TRL's loss has Triton kernels for these, which need no temporaries. Its stand-ins for a CPU do.
_IN_PLACE_ON_GPU = ("_forward_tile", "_backward_tile", "_addmm_fp32")
_MATMULS = ("mm", "addmm", "bmm", "baddbmm", "convolution", "convolution_backward")
_ATTENTION = "_scaled_dot_product_flash_attention_for_cpu"


def _cast(tensors: Any, old: torch.dtype, new: torch.dtype) -> Any:
    return tree_map_only(torch.Tensor, lambda tensor: tensor.to(new) if tensor.dtype == old else tensor, tensors)


def _called(function: Any, args: Any, kwargs: Any) -> Any:
    """Most CPUs multiply BF16 a hundred times slower than FP32. What is made on the way here is not counted."""
    name = function.overloadpacket.__name__
    if not (name in _MATMULS or name.startswith(_ATTENTION)) or args[0].dtype != torch.bfloat16:
        return function(*args, **kwargs)
    wide_args, wide_kwargs = _cast((args, kwargs), torch.bfloat16, torch.float32)
    result = function(*wide_args, **wide_kwargs)
    if name == _ATTENTION:  # its log-sums are FP32 whatever the inputs are
        return result[0].bfloat16(), result[1]
    return _cast(result, torch.float32, torch.bfloat16)


class PeakBytes(TorchDispatchMode):
    """Counts every tensor that is made while it is on, until its storage is freed. A CPU keeps no such count."""

    def __init__(self) -> None:
        super().__init__()
        self._live: dict[int, int] = {}
        self.now = self.peak = 0

    def _free(self, address: int) -> None:
        self.now -= self._live.pop(address)

    def add(self, tensors: Any) -> None:
        for tensor in filter(torch.is_tensor, tree_leaves(tensors)):
            storage = tensor.untyped_storage()
            if (address := storage.data_ptr()) and address not in self._live:
                self._live[address] = storage.nbytes()
                self.now += storage.nbytes()
                weakref.finalize(storage, self._free, address)
        self.peak = max(self.peak, self.now)

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = _called(function, args, kwargs or {})
        self.add(result)
        return result


class _StepClock(TrainerCallback):
    def __init__(self) -> None:
        self.ends_s: list[float] = []

    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        torch.cuda.synchronize()
        self.ends_s.append(time.perf_counter())


def _uncounted(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        with _disable_current_modes():
            return function(*args, **kwargs)

    return call


def on_cpu(trainer: Trainer) -> dict[str, str]:
    models = filter(None, (getattr(trainer, name, None) for name in ("model", "ref_model", "teacher_model")))
    in_place = {name: _uncounted(getattr(chunked_logprob, name)) for name in _IN_PLACE_ON_GPU}
    with patch.multiple(chunked_logprob, **in_place), PeakBytes() as counter:
        counter.add([[*model.parameters(), *model.buffers()] for model in models])
        trainer.train()
    return {"memory_gib": f"{counter.peak / GIB:.4f}", "memory_kind": "allocated"}


def on_gpu(trainer: Trainer) -> dict[str, str]:
    clock = _StepClock()
    trainer.add_callback(clock)
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    trainer.train()
    ends_s = clock.ends_s[_WARM_STEPS - 1 :]
    step_s = median(later - earlier for earlier, later in pairwise(ends_s))
    return {
        "step_s": f"{step_s:.4f}",
        "memory_gib": f"{torch.cuda.max_memory_allocated() / GIB:.2f}",
        "memory_kind": "allocated",
        "reported_figure": f"{torch.cuda.max_memory_reserved() / GIB:.2f} GiB reserved",
    }
