"""Which layers, and so which parameters, each pipeline stage holds."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from llmplan.engine.jobs.legality import END_SLOTS
from llmplan.engine.jobs.phases import Part, Phase
from llmplan.engine.jobs.recipe import Recipe
from llmplan.engine.jobs.workload import Workload
from llmplan.engine.operations.setting import is_quantised, stored_bytes


class Params(NamedTuple):
    total: float  # without adapters
    trained: float  # with them
    frozen_bytes: float

    def in_use_bytes(self, value_bytes: int) -> float:
        """FP32 weights are cast as they are gathered."""
        return self.trained * value_bytes + min(self.frozen_bytes, self.total * value_bytes)


def _sum(counted: Iterable[tuple[Params, float]]) -> Params:
    total = trained = frozen_bytes = 0.0
    for params, count in counted:
        total += count * params.total
        trained += count * params.trained
        frozen_bytes += count * params.frozen_bytes
    return Params(total, trained, frozen_bytes)


class LayerParams(NamedTuple):
    dense: Params
    routed: Params


def _layer_params(part: Part, recipe: Recipe, *, holds_borrowed: bool = False) -> LayerParams:
    weights, mode = part.weights, part.mode
    dense = weights.dense + (weights.borrowed if holds_borrowed else 0)
    dense_bytes = stored_bytes(part.base, recipe.value_bytes)
    if mode.trains_copy:  # the copies are not tied
        copied = weights.dense + weights.borrowed
        return LayerParams(Params(dense, copied, dense * dense_bytes), Params(0, 0, 0))
    if mode.is_trained:
        return LayerParams(Params(dense, dense, 0), Params(weights.routed, weights.routed, 0))
    are_experts_whole = is_quantised(part.base) and not recipe.framework.states.quantises_experts
    routed_bytes = recipe.value_bytes if are_experts_whole else dense_bytes
    return LayerParams(
        Params(dense, weights.adapters, dense * dense_bytes),
        Params(weights.routed, weights.routed_adapters, weights.routed * routed_bytes),
    )


class PipelineStage(NamedTuple):
    rank: int
    is_first: bool
    is_last: bool
    parts: tuple[tuple[int, int], ...]  # each an index into the phase's parts, and how many there are of it
    layers: int  # without the model's two ends
    dense: Params
    routed: Params
    ends: Params  # of the dense ones: the embedding, the output layer or both
    largest_layer: LayerParams


def _split_by_work(job: Workload, chunks: int) -> list[int]:
    """A stage takes layers until it passes its share of the work, in which the output layer counts."""
    layers = job.shape.layers
    mean_layer_params = (job.counts.active - job.counts.ends) / layers
    work = layers + job.shape.embedding_weights / mean_layer_params
    ends = [min(layers, int(work * (chunk + 1) / chunks) + 1) for chunk in range(chunks)]
    return [end - start for start, end in zip([0, *ends], ends, strict=False)]


def chunk_layers(job: Workload, pp: int, vpp: int) -> list[int]:
    """Layers in each chunk, in the model's order. Chunk i runs on stage i mod pp."""
    layers, chunks = job.shape.layers, pp * vpp
    if job.recipe.framework.layouts.balances_stages:
        return _split_by_work(job, chunks)
    if layers % chunks == 0:
        return [layers // chunks] * chunks
    each, extra = divmod(layers + END_SLOTS, chunks)
    sizes = [each + (chunk < extra) for chunk in range(chunks)]
    sizes[0] -= 1
    sizes[-1] -= 1
    return sizes


class PipelineStages:
    """A phase's stages, for any depth of pipeline."""

    def __init__(self, job: Workload, phase: Phase) -> None:
        self.job, self.parts = job, tuple(phase.parts)
        index_of = {part: index for index, part in enumerate(self.parts)}
        self._first, self._body, self._last = (
            [index_of[part] for part in parts] for parts in (phase.first, phase.body, phase.last)
        )
        self._params = [_layer_params(part, job.recipe) for part in self.parts]
        # Tied weights are held twice when the two ends are on different stages.
        self._piped_params = self._params.copy()
        self._piped_params[self._last[0]] = _layer_params(phase.last[0], job.recipe, holds_borrowed=True)
        self._known: dict[tuple[int, int], tuple[PipelineStage, ...]] = {}

    def _stage(self, rank: int, pp: int, body: tuple[int, ...]) -> PipelineStage:
        is_first, is_last = rank == 0, rank == pp - 1
        counts = Counter([*(self._first if is_first else ()), *body, *(self._last if is_last else ())])
        params = self._params if pp == 1 else self._piped_params
        inner = [index for index in counts if not self.parts[index].layer.is_end]
        nothing = LayerParams(Params(0, 0, 0), Params(0, 0, 0))
        return PipelineStage(
            rank,
            is_first,
            is_last,
            tuple(counts.items()),
            sum(counts[index] for index in inner),
            _sum((params[index].dense, count) for index, count in counts.items()),
            _sum((params[index].routed, count) for index, count in counts.items()),
            _sum((params[index].dense, count) for index, count in counts.items() if index not in inner),
            max(
                (params[index] for index in inner), key=lambda one: one.dense.total + one.routed.total, default=nothing
            ),
        )

    def distinct(self, pp: int, vpp: int) -> tuple[PipelineStage, ...]:
        """Of stages that hold the same, only the earliest: it has the most micro-batches in flight."""
        if (pp, vpp) not in self._known:
            bodies: list[list[int]] = [[] for _ in range(pp)]
            start = 0
            for chunk, size in enumerate(chunk_layers(self.job, pp, vpp)):
                bodies[chunk % pp] += self._body[start : start + size]
                start += size
            ranks = {(tuple(sorted(bodies[rank])), rank == 0, rank == pp - 1): rank for rank in reversed(range(pp))}
            self._known[pp, vpp] = tuple(self._stage(rank, pp, body) for (body, _, _), rank in ranks.items())
        return self._known[pp, vpp]

    @property
    def whole(self) -> PipelineStage:
        return self.distinct(1, 1)[0]


def micro_batches_in_flight(*, rank: int, pp: int, vpp: int, accumulation: int) -> float:
    """Whose activations a stage holds at once, under 1F1B or its interleaved form."""
    if vpp == 1:
        return min(pp - rank, accumulation)
    return min((2 * (pp - rank - 1) + (vpp - 1) * pp + 1) / vpp, accumulation)
