"""Which layers, and so which parameters, each pipeline stage holds."""

from typing import NamedTuple

from llmplan.engine.jobs.job import Job
from llmplan.engine.layout.legality import END_SLOTS


class Stage(NamedTuple):
    rank: int
    dense_layers: int
    expert_layers: int
    is_first: bool
    is_last: bool
    block_params: int  # without routed experts
    routed_params: int
    outer_params: int  # the embedding, the output layer or both

    @property
    def layers(self) -> int:
        return self.dense_layers + self.expert_layers


def _split_by_work(job: Job, chunks: int) -> list[int]:
    """A stage takes layers until it passes its share of the work, in which the output layer counts."""
    layers = job.shape.layers
    work = layers + job.shape.embedding_weights / job.counts.dense_layer
    ends = [min(layers, int(work * (chunk + 1) / chunks) + 1) for chunk in range(chunks)]
    return [end - start for start, end in zip([0, *ends], ends, strict=False)]


def chunk_layers(job: Job, pp: int, vpp: int) -> list[int]:
    """Layers in each chunk, in the model's order. Chunk i runs on stage i mod pp."""
    layers, chunks = job.shape.layers, pp * vpp
    if job.recipe.framework.balances_stages:
        return _split_by_work(job, chunks)
    if layers % chunks == 0:
        return [layers // chunks] * chunks
    each, extra = divmod(layers + END_SLOTS, chunks)
    sizes = [each + (chunk < extra) for chunk in range(chunks)]
    sizes[0] -= 1
    sizes[-1] -= 1
    return sizes


def distinct_stages(job: Job, pp: int, vpp: int) -> tuple[Stage, ...]:
    """Of stages that hold the same, only the earliest: it has the most micro-batches in flight."""
    shape, counts = job.shape, job.counts
    dense, sparse, start = [0] * pp, [0] * pp, 0
    for chunk, size in enumerate(chunk_layers(job, pp, vpp)):
        with_experts = sum(shape.has_experts[start : start + size]) if shape.experts else 0
        sparse[chunk % pp] += with_experts
        dense[chunk % pp] += size - with_experts
        start += size
    # Tied weights are held twice when the two ends are on different stages.
    output = counts.output + (shape.embedding_weights if shape.tied_embeddings and pp > 1 else 0)
    ranks = {(dense[rank], sparse[rank], rank == 0, rank == pp - 1): rank for rank in reversed(range(pp))}
    return tuple(
        Stage(
            rank,
            dense[rank],
            sparse[rank],
            is_first,
            is_last,
            dense[rank] * counts.dense_layer + sparse[rank] * counts.expert_layer,
            sparse[rank] * counts.routed_experts,
            is_first * counts.embedding + is_last * output,
        )
        for (_, _, is_first, is_last), rank in ranks.items()
    )


def micro_batches_in_flight(*, rank: int, pp: int, vpp: int, accumulation: int) -> float:
    """Whose activations a stage holds at once, under 1F1B or its interleaved form."""
    if vpp == 1:
        return min(pp - rank, accumulation)
    return min((2 * (pp - rank - 1) + (vpp - 1) * pp + 1) / vpp, accumulation)
