"""Fragmentation: memory that PyTorch's caching allocator reserves but can't reuse.

Its shares are fitted to the reserved memory of the runs in catalogs/data/runs.csv; fit.toml has their priors.
"""

from llmplan.engine.jobs.layout import Layout
from llmplan.engine.jobs.recipe import HALF_BYTES
from llmplan.engine.jobs.workload import Workload
from llmplan.engine.units import GIB

# Added to both shares when micro-batches differ in length. ms-swift's 2023 memory benchmark reserved 0.3 to 2 times
# its activations and logits beyond its tensors; its runs don't give their lengths, so this is not fitted.
RAGGED_SHARE = 0.4
FLOOR_GIB = 0.5  # part-filled segments, whatever the job; no source
# On a full card the allocator gives back the blocks that are wholly free. A judgement, with no source.
STUCK_SHARE = 0.35
EXPANDABLE_SHARE = 0.25  # of the holes, that are left when segments can grow in place. A judgement, with no source


def working_fragmentation_bytes(job: Workload, layout: Layout, activation_bytes: float, logit_bytes: float) -> float:
    constants = job.constants
    ragged_share = RAGGED_SHARE if job.data.is_ragged else 0
    share = constants.allocator_slack + ragged_share
    if layout.tp > 1 and not job.recipe.framework.overlaps.tp:  # blocks used on another stream come back late
        share += constants.allocator_slack_tp
    fragmentation_bytes = share * activation_bytes + (constants.allocator_slack_logits + ragged_share) * logit_bytes
    return fragmentation_bytes * (EXPANDABLE_SHARE if job.recipe.expandable_segments else 1)


def fixed_fragmentation_bytes(job: Workload, layout: Layout) -> float:
    constants = job.constants
    embedding_bytes = HALF_BYTES * job.shape.embedding_weights / layout.tp
    fixed_gib = FLOOR_GIB + (constants.expert_buffer_gib if layout.ep > 1 else 0)
    return constants.allocator_slack_embeddings * embedding_bytes + fixed_gib * GIB


def fragmentation_under_pressure(slack: float, *, room_bytes: float) -> float:
    """What is left of the slack on a card with this much room beside its tensors. It still overflows if it did."""
    room_bytes = max(0, room_bytes)
    return slack if slack <= room_bytes else room_bytes + STUCK_SHARE * (slack - room_bytes)
