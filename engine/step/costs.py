"""The costs of a layer's operations, worked out once for each distinct block."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from llmplan.engine.jobs.lengths import Length
from llmplan.engine.jobs.phases import Part
from llmplan.engine.model.architecture import BuiltBlock
from llmplan.engine.operations.base import Cost
from llmplan.engine.operations.recomputation import Policy, Recomputed, recomputed
from llmplan.engine.operations.setting import Kernels, Setting, Shard


class BlockUse(NamedTuple):
    """Everything that a block's cost depends on."""

    block: BuiltBlock
    setting: Setting
    shard: Shard


def uses_of(part: Part, kernels: Kernels, length: Length, shard: Shard) -> Iterator[BlockUse]:
    """A tower has no sequence parallelism, and a block without experts is the same for any ep."""
    dense_shard = Shard(shard.tp, shard.sequence_parallel and not part.patches)
    for block in part.layer.blocks:
        yield BlockUse(block, part.setting(block, kernels, length), shard if block.weights.routed else dense_shard)


@lru_cache(maxsize=2048)
def costs_of(use: BlockUse) -> tuple[Cost, ...]:
    return tuple(operation.cost(use.setting, use.shard) for operation in use.block.operations)


@lru_cache(maxsize=2048)
def recomputed_of(use: BlockUse, policy: Policy) -> Recomputed:
    return recomputed(policy, use.block.operations, costs_of(use), use.setting.kernels)


def policy_for(part: Part, policy: Policy) -> Policy:
    return policy if part.mode.has_backward and not part.layer.is_end else "none"
