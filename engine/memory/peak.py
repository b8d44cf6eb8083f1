"""The peak is a maximum over stages and over moments of the step, not a sum."""

from typing import NamedTuple

from llmplan.engine.jobs.job import Job
from llmplan.engine.layout.layout import Layout
from llmplan.engine.layout.stages import Stage, distinct_stages, micro_batches_in_flight
from llmplan.engine.memory import buffers
from llmplan.engine.memory.activations import LayerBytes, layer_bytes, logit_bytes
from llmplan.engine.memory.states import (
    Held,
    StateBytes,
    checkpoint_bytes,
    held_by_gpu,
    left_on_gpu,
    state_bytes,
    state_sizes,
)
from llmplan.engine.units import GIB

# The estimate is good to about a tenth, so within a tenth of the card nothing is promised either way.
FITS_BELOW = 0.9
TIGHT_BELOW = 1.1
PARTS = ("weights", "gradients", "optimizer", "activations", "logits", "buffers", "slack", "runtime")


class Moment(NamedTuple):
    """Bytes in tensors. The order is that of PARTS."""

    weights: float
    gradients: float
    optimizer: float
    activations: float
    logits: float
    buffers: float


MOMENTS = (
    "the end of the forward pass",
    "the start of the backward pass",
    "the end of the backward pass",
    "the optimizer step",
)


class Basis(NamedTuple):
    """The figures behind a peak, kept so that it can be explained."""

    stage: Stage
    held: Held
    each: StateBytes
    tokens: float
    in_flight: float
    kept_bytes_per_token: float
    logit_bytes: float
    message_bytes: float
    slack_share: float
    moments: tuple[Moment, ...]

    @property
    def slack_bytes(self) -> float:
        """The allocator can't reuse every hole that short-lived tensors leave."""
        loss, backward = self.moments[:2]
        return self.slack_share * (max(loss.activations + loss.logits, backward.activations) + loss.buffers)


class Memory(NamedTuple):
    parts_gib: dict[str, float]
    allocated_gib: float
    reserved_gib: float
    peak_gib: float
    capacity_gib: float
    verdict: str
    moment: str
    host_gib_per_node: float
    checkpoint_bytes: float
    basis: Basis


def verdict_of(share_of_capacity: float) -> str:
    return "fits" if share_of_capacity <= FITS_BELOW else "tight" if share_of_capacity <= TIGHT_BELOW else "no"


class MemoryModel:
    """Memory for any layout of one job, on any number of GPUs. It keeps what layouts have in common."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.each = [state_bytes(job, zero) for zero in range(4)]
        self.capacity_bytes = job.cluster.gpu.capacity_gib * GIB
        self._stages: dict[tuple[int, int], tuple[Stage, ...]] = {}
        self._layers: dict[tuple[int, bool, str, bool], tuple[LayerBytes, LayerBytes]] = {}

    def stages(self, pp: int, vpp: int) -> tuple[Stage, ...]:
        if (pp, vpp) not in self._stages:
            self._stages[pp, vpp] = distinct_stages(self.job, pp, vpp)
        return self._stages[pp, vpp]

    def layer_bytes(self, tp: int, sequence_parallel: bool, recompute: str, autocast: bool) -> tuple[LayerBytes, ...]:
        """For a dense layer, and for one with experts."""
        key = (tp, sequence_parallel, recompute, autocast)
        if key not in self._layers:
            dense, sparse = (
                layer_bytes(
                    self.job, has_experts=has_experts, autocast=autocast, tp=tp,
                    sequence_parallel=sequence_parallel, recompute=recompute,
                )
                for has_experts in (False, bool(self.job.shape.expert_layers))
            )  # fmt: skip
            self._layers[key] = dense, sparse
        return self._layers[key]

    def _autocasts(self, zero: int) -> bool:
        """FP32 weights that are cast as they are used. FSDP casts them as it gathers them instead."""
        recipe = self.job.recipe
        return recipe.is_mixed and not recipe.is_lora and zero < 2 and self.each[zero].style == "torch"

    def _weight_copy_bytes(self, layout: Layout, stage: Stage, held: Held) -> float:
        """Low-precision copies that live from the forward pass to the backward pass."""
        recipe, blocks = self.job.recipe, held.params - stage.outer_params / layout.tp
        copies = 0.0
        if recipe.precision == "fp8":
            live = 1 if layout.zero < 3 or layout.pp > 1 else 2 / max(2, stage.layers)
            copies += blocks * live
        if self._autocasts(layout.zero):
            output = stage.is_last * self.job.shape.embedding_weights / layout.tp
            copies += 2 * (output + blocks * (layout.recompute != "full"))
        return copies

    def _step_copy_bytes(self, layout: Layout, held: Held, each: StateBytes) -> float:
        """DeepSpeed makes an FP32 copy of its gradients to step with. Fused AdamW needs none."""
        if each.style != "deepspeed" or each.gradient == 4 or self.job.recipe.offload != "none":
            return 0
        owned = held.trained_shard if layout.zero else held.trained
        copy_bytes = 4 if self.job.recipe.is_mixed else 0
        return copy_bytes * (min(owned, buffers.DEEPSPEED_LIVE_PARAMS) if layout.zero == 3 else owned)

    def _gradient_bytes(self, layout: Layout, stage: Stage, held: Held, whole: float) -> tuple[float, ...]:
        """At the loss, after the output layer, before the embedding, and at the end of the backward pass."""
        job, each, is_tied = self.job, self.each[layout.zero], self.job.shape.tied_embeddings
        # PyTorch frees gradients after a step, so without accumulation they appear while going back.
        are_fresh = each.style == "torch" and layout.accumulation == 1
        embedding = 0 if job.adapter_params else job.shape.embedding_weights / layout.tp
        embedding_share = whole * embedding / held.trained if held.trained else 0
        # A new gradient for the embedding exists beside the one it is added to; twice over when tied.
        copies = 2 if is_tied and layout.pp == 1 else not are_fresh
        size = each.gradient if self._autocasts(layout.zero) else job.recipe.value_bytes
        at_end = whole + stage.is_first * (each.style != "megatron") * copies * embedding * size
        if not are_fresh:
            return whole, whole, whole, at_end
        return 0, stage.is_last * embedding_share, whole - (stage.is_first and not is_tied) * embedding_share, at_end

    def basis(self, layout: Layout, stage: Stage) -> Basis:
        job, shape, zero, tp = self.job, self.job.shape, layout.zero, layout.tp
        each, size = self.each[zero], job.recipe.value_bytes
        held = held_by_gpu(job, layout, stage, each)
        weights, gradients, optimizer = left_on_gpu(job.recipe, state_sizes(held, each, zero), zero)
        tokens = layout.micro_batch * job.data.seq_len / layout.cp
        dense, sparse = self.layer_bytes(tp, layout.sequence_parallel, layout.recompute, self._autocasts(zero))
        in_flight = micro_batches_in_flight(
            rank=stage.rank, pp=layout.pp, vpp=layout.vpp, accumulation=layout.accumulation
        )
        kept = stage.dense_layers * dense.kept + stage.expert_layers * sparse.kept
        saved = tokens * kept * in_flight
        rebuilt = tokens * max(dense.rebuilt * (stage.dense_layers > 0), sparse.rebuilt * (stage.expert_layers > 0))
        per_logit = logit_bytes(job, tokens) if stage.is_last else 0
        final_norm = stage.is_last * tokens * shape.hidden * 4 * size / (tp if layout.sequence_parallel else 1)
        working = buffers.weight_buffer_bytes(job, layout, stage, held, each)
        messages = tokens * buffers.message_bytes_per_token(job, layout)
        busy = working + messages
        in_use = weights + self._weight_copy_bytes(layout, stage, held)

        early, after_output, before_embedding, at_end = self._gradient_bytes(layout, stage, held, gradients)
        logits = tokens * per_logit * shape.vocab / tp
        step_copy = self._step_copy_bytes(layout, held, each)
        moments = (
            Moment(in_use, early, optimizer, saved + final_norm, logits, busy),
            Moment(in_use, after_output, optimizer, saved + rebuilt, 0, busy),
            Moment(weights, before_embedding, optimizer, rebuilt, 0, busy)
            if before_embedding + rebuilt > at_end
            else Moment(weights, at_end, optimizer, 0, 0, busy),
            Moment(weights, gradients + step_copy, optimizer, 0, 0, working),
        )
        return Basis(
            stage,
            held,
            each,
            tokens,
            in_flight,
            kept,
            per_logit,
            messages,
            self._slack_share(layout),
            moments,
        )

    def _slack_share(self, layout: Layout) -> float:
        """Blocks that were used on another stream, as tp's collectives use them, come back late."""
        constants = self.job.catalog.calibration.constants
        is_late = layout.tp > 1 and not self.job.recipe.framework.vendor_kernels
        return constants.allocator_slack + is_late * constants.allocator_slack_tp

    def _worst(self, layout: Layout) -> tuple[float, Basis]:
        worst = None
        for stage in self.stages(layout.pp, layout.vpp):
            basis = self.basis(layout, stage)
            reserved = max(map(sum, basis.moments)) + basis.slack_bytes
            if worst is None or reserved > worst[0]:
                worst = reserved, basis
        assert worst is not None
        return worst

    def share_of_capacity(self, layout: Layout) -> float:
        return (self._worst(layout)[0] + buffers.runtime_bytes(layout)) / self.capacity_bytes

    def _host_bytes(self, layout: Layout, basis: Basis) -> float:
        """Offloaded states, with FP32 gradients for the CPU's optimizer to read."""
        recipe, held = self.job.recipe, basis.held
        if recipe.offload == "none":
            return 0
        weights, _, optimizer = state_sizes(held, basis.each, layout.zero)
        gradients = 4 * (held.trained_shard if layout.zero else held.trained)
        return optimizer + gradients + (weights if recipe.offload == "all" else 0)

    def estimate(self, layout: Layout) -> Memory:
        reserved, basis = self._worst(layout)
        moment, cluster = max(basis.moments, key=sum), self.job.cluster
        runtime = buffers.runtime_bytes(layout)
        sizes = (*moment, basis.slack_bytes, runtime)
        gpus_on_node = min(layout.replicas * layout.tp * layout.pp, cluster.gpus_per_node)
        return Memory(
            {part: size / GIB for part, size in zip(PARTS, sizes, strict=True)},
            sum(moment) / GIB,
            reserved / GIB,
            (reserved + runtime) / GIB,
            self.capacity_bytes / GIB,
            verdict_of((reserved + runtime) / self.capacity_bytes),
            "the loss" if moment.logits else MOMENTS[basis.moments.index(moment)],
            gpus_on_node * self._host_bytes(layout, basis) / GIB,
            checkpoint_bytes(self.job, layout.zero),
            basis,
        )
