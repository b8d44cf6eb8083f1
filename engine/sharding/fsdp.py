"""PyTorch's FSDP (Zhao et al. 2023), which casts FP32 weights as it gathers them."""

from llmplan.engine.sharding.zero import Backend


class Fsdp(Backend):
    weights_shard_from = 2  # what it calls ZeRO-2 shards them too, but keeps a gathered copy through the step
    has_master_weights = False
    frees_gradients = True
    can_defer_sync = True
    frees_buffers_before_step = True


BACKEND = Fsdp()
