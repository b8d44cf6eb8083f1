"""What a pipeline stage holds at each moment of a phase. The peak is their maximum, not their sum.

The moments are those at which PyTorch's tensors peak in 42 tracked transformers steps (catalogs/data/hf_memory.csv).
The states are sharded as in Rajbhandari et al. 2020, and micro-batches are in flight as in Korthikanti et al. 2022.
"""

from operator import attrgetter
from typing import NamedTuple

from llmplan.engine.jobs.layout import Layout
from llmplan.engine.memory import buffers
from llmplan.engine.memory.allocator import (
    fixed_fragmentation_bytes,
    fragmentation_under_pressure,
    working_fragmentation_bytes,
)
from llmplan.engine.objectives.base import EVALUATION_LOGITS
from llmplan.engine.operations.setting import FP32_BYTES, Shard
from llmplan.engine.sharding.placed import PlacedPhase, share_of
from llmplan.engine.sharding.states import (
    BytesPerParam,
    GpuShare,
    States,
    owned_states,
    resident_states,
    resting_states,
)
from llmplan.engine.step.activations import LayerBytes, layer_bytes
from llmplan.engine.step.stages import PipelineStage, micro_batches_in_flight

MOMENTS = (
    "the end of the forward pass",
    "the start of the backward pass",
    "the end of the backward pass",
    "the optimizer step",
)
_FP8_BYTES = 1
_LIVE_LAYERS = 2  # the one that runs, and the one on its way in or out


class Moment(NamedTuple):
    """Each field is the bytes in live tensors."""

    weights: float
    gradients: float
    optimizer: float
    activations: float
    logits: float
    buffers: float


class Activations(NamedTuple):
    """The bytes that a pipeline stage holds."""

    tokens: float  # in a micro-batch
    in_flight: float  # micro-batches
    kept_per_token: float
    saved: float
    saved_by_ends: float  # freed as soon as the backward pass starts
    rebuilt: float
    offloaded: float
    logits: float
    messages: float


class StagePeak(NamedTuple):
    """With the figures behind it, so that it can be explained."""

    stage: PipelineStage
    share: GpuShare
    per_param: BytesPerParam
    activations: Activations
    moments: tuple[Moment, ...]  # in the order of MOMENTS
    fragmentation_bytes: float
    reserved_bytes: float


class _Gradients(NamedTuple):
    at_loss: float
    after_output: float
    before_embedding: float
    at_end: float


class PhaseMemory:
    def __init__(self, placed: PlacedPhase, capacity_bytes: float) -> None:
        self.placed, self.job = placed, placed.job
        self._trains = placed.phase.name == "update"
        self._capacity_bytes = capacity_bytes
        self._tiles_logits = self.job.recipe.kernels().tiles_logits
        self._output_weights = self.job.shape.embedding_weights if placed.phase.has_language_head else 0
        self._trains_ends = self._trains and placed.phase.first[-1].mode.is_trained
        self._layers: dict[tuple[int, bool, str, bool], tuple[LayerBytes, ...]] = {}

    def layers(self, tp: int, sequence_parallel: bool, recompute: str, autocast: bool) -> tuple[LayerBytes, ...]:
        """For each of the phase's parts. A GPU's experts get as many tokens whatever ep is."""
        key = (tp, sequence_parallel, recompute, autocast)
        if key not in self._layers:
            recipe, length = self.job.recipe, self.job.data.peak_length
            kernels, shard = recipe.kernels(autocast=autocast), Shard(tp, sequence_parallel)
            self._layers[key] = tuple(
                layer_bytes(part, kernels, length, shard, recipe.policy(recompute)) for part in self.placed.parts
            )
        return self._layers[key]

    def _autocasts(self, zero: int, per_param: BytesPerParam) -> bool:
        """FP32 weights that are cast as they are used. FSDP casts them as it gathers them instead."""
        recipe = self.job.recipe
        if not self._trains:
            return False
        if recipe.method == "qlora":
            has_shards = self.job.cluster.gpus > 1 or recipe.offload != "none"
            is_sharded = has_shards and zero >= per_param.backend.weights_shard_from
            return recipe.fp32_embeddings and recipe.value_bytes < FP32_BYTES and not is_sharded
        has_fp32_weights = not recipe.is_lora or recipe.base == "fp32"
        return recipe.is_mixed and has_fp32_weights and per_param.backend.autocasts

    def activations(self, layout: Layout, stage: PipelineStage, autocast: bool) -> Activations:
        layers = self.layers(layout.tp, layout.sequence_parallel, layout.recompute, autocast)
        tokens = self.job.data.peak_tokens(layout.micro_batch, layout.cp)
        kept = kept_input = by_ends = rebuilt = logits = messages = 0.0
        for index, count in stage.parts:
            layer, part = layers[index], self.placed.parts[index]
            copies = layout.cp if part.patches else 1  # cp doesn't split a tower's work
            if layer.logits:
                by_ends += count * layer.kept
                logits += self.placed.phase.logit_share * count * layer.logits * min(tokens, layer.logit_tokens)
                continue
            kept += count * copies * layer.kept
            kept_input += count * copies * layer.kept_input
            rebuilt = max(rebuilt, copies * layer.rebuilt)
            if layer.messages:
                messages = max(messages, buffers.message_bytes_per_token(self.job, layout, layer.messages))
        in_flight = micro_batches_in_flight(
            rank=stage.rank, pp=layout.pp, vpp=layout.vpp, accumulation=layout.accumulation
        )
        offloaded = 0.0
        if self.job.recipe.offload_activations and stage.layers > _LIVE_LAYERS:
            offloaded = tokens * in_flight * kept_input * (1 - _LIVE_LAYERS / stage.layers)
        if self.job.recipe.is_lora and layout.zero == 3 and self.job.recipe.framework.states.keeps_frozen_inputs:
            kept += kept_input
        saved = tokens * in_flight * kept - offloaded
        return Activations(
            tokens, in_flight, kept, saved, tokens * by_ends, tokens * rebuilt, offloaded, logits, tokens * messages
        )

    def _weight_copy_bytes(self, layout: Layout, stage: PipelineStage, share: GpuShare, autocast: bool) -> float:
        """Low-precision copies that live from the forward pass to the backward pass."""
        job, copies = self.job, 0.0
        in_layers = share.params - stage.ends.total / layout.tp
        if job.recipe.precision == "fp8":
            are_all_live = layout.zero < 3 or layout.pp > 1
            copies += _FP8_BYTES * in_layers * (1 if are_all_live else _LIVE_LAYERS / max(_LIVE_LAYERS, stage.layers))
        if autocast and job.recipe.is_mixed:
            in_output = self._output_weights / layout.tp if stage.is_last and not self._tiles_logits else 0
            are_layers_copied = layout.recompute != "full" and job.recipe.method != "qlora"
            copies += job.recipe.value_bytes * (in_output + (in_layers if are_layers_copied else 0))
        return copies

    def _with_cached_casts(
        self, at_loss: Moment, layout: Layout, stage: PipelineStage, share: GpuShare, autocast: bool
    ) -> Moment:
        """Just before the loss. Autocast keeps its copies of trained weights until then, even with checkpointing."""
        recipe = self.job.recipe
        if not autocast or recipe.is_lora or layout.recompute != "full":
            return at_loss
        cached_bytes = recipe.value_bytes * (share.params - stage.ends.total / layout.tp)
        logits = at_loss.logits * (1 if recipe.fused_loss else EVALUATION_LOGITS)
        return at_loss._replace(weights=at_loss.weights + cached_bytes, logits=logits)

    def _gradients(
        self,
        layout: Layout,
        stage: PipelineStage,
        share: GpuShare,
        per_param: BytesPerParam,
        whole: float,
        autocast: bool,
    ) -> _Gradients:
        job = self.job
        is_tied = job.shape.tied_embeddings and self._output_weights > 0 and not job.recipe.is_lora
        are_fresh = per_param.backend.frees_gradients and layout.accumulation == 1
        embedding = job.shape.embedding_weights / layout.tp if self._trains_ends else 0
        at_end = whole
        if stage.is_first and not per_param.backend.accumulates_in_place:
            # A new gradient for the embedding exists beside the one it is added to; twice over when tied.
            copies = 2 if is_tied and layout.pp == 1 else 0 if are_fresh else 1
            at_end += copies * embedding * (per_param.gradient if autocast else job.recipe.value_bytes)
        if self._trains and (unsynced := buffers.unsynced_gradient_bytes(job, layout, share, per_param)):
            whole = max(whole, unsynced)
        if not are_fresh or not share.trained:
            return _Gradients(whole, whole, whole, at_end)
        of_embedding = whole * embedding / share.trained
        after_output = of_embedding if stage.is_last and self._output_weights else 0
        before_embedding = whole - of_embedding if stage.is_first and not is_tied else whole
        return _Gradients(0, after_output, before_embedding, at_end)

    def _states(self, layout: Layout, share: GpuShare, per_param: BytesPerParam) -> States:
        if self.placed.phase.holding in ("shared", "swapped"):
            return States(0, 0, 0)
        return resident_states(self.job.recipe, share, per_param, layout.zero)

    def _stage_peak(self, layout: Layout, stage: PipelineStage, beside_bytes: float) -> StagePeak:
        job, share = self.job, share_of(stage, layout)
        per_param = self.placed.bytes_per_param(layout.zero, layout.tp * layout.pp)
        autocast = self._autocasts(layout.zero, per_param)
        weights, whole_gradients, optimizer = self._states(layout, share, per_param)
        if autocast and job.recipe.method == "qlora":  # all that is not quantised is raised to FP32
            weights += stage.ends.frozen_bytes
            if not job.recipe.framework.states.quantises_experts:
                weights += stage.routed.frozen_bytes / layout.ep
        in_use = weights + self._weight_copy_bytes(layout, stage, share, autocast)
        gradients = self._gradients(layout, stage, share, per_param, whole_gradients, autocast)
        held = self.activations(layout, stage, autocast)
        working = buffers.weight_buffer_bytes(job, layout, stage, share, per_param)
        busy = working + held.messages
        at_loss = Moment(in_use, gradients.at_loss, optimizer, held.saved + held.saved_by_ends, held.logits, busy)
        before_loss = self._with_cached_casts(at_loss, layout, stage, share, autocast)
        if self._tiles_logits and self._trains_ends and stage.is_last:  # it adds up the output's gradient in FP32
            at_loss = at_loss._replace(gradients=at_loss.gradients + FP32_BYTES * self._output_weights / layout.tp)
        at_loss = max(at_loss, before_loss, key=sum)
        going_back = Moment(in_use, gradients.after_output, optimizer, held.saved + held.rebuilt, 0, busy)
        at_end = Moment(weights, gradients.at_end, optimizer, 0, 0, busy)
        if gradients.before_embedding + held.rebuilt > gradients.at_end:
            at_end = Moment(weights, gradients.before_embedding, optimizer, held.rebuilt, 0, busy)
        backend, stepping_gradients = per_param.backend, whole_gradients
        if job.recipe.offload == "none":
            stepping_gradients += backend.step_copy_bytes(job.recipe, layout.zero, share.owned(layout.zero), per_param)
        stepping = Moment(
            weights, stepping_gradients, optimizer, 0, 0, 0 if backend.frees_buffers_before_step else working
        )
        moments = (at_loss, going_back, at_end, stepping)
        tensor_bytes = max(map(sum, moments))
        slack = working_fragmentation_bytes(job, layout, max(at_loss.activations, going_back.activations), held.logits)
        slack += fixed_fragmentation_bytes(job, layout)
        room_bytes = self._capacity_bytes - buffers.runtime_bytes(layout) - beside_bytes - tensor_bytes
        slack = fragmentation_under_pressure(slack, room_bytes=room_bytes)
        return StagePeak(stage, share, per_param, held, moments, slack, tensor_bytes + slack)

    def worst_stage(self, layout: Layout, beside_bytes: float) -> StagePeak:
        """`beside_bytes` are what else is on the card."""
        layout, stages = self.placed.own_layout(layout), self.placed.stages.distinct(layout.pp, layout.vpp)
        return max(
            [self._stage_peak(layout, stage, beside_bytes) for stage in stages], key=attrgetter("reserved_bytes")
        )

    def resting(self, layout: Layout) -> States:
        """What its model keeps on the fullest stage during the other phases."""
        if self.placed.phase.holding != "resident":
            return States(0, 0, 0)
        per_param = self.placed.bytes_per_param(layout.zero, layout.tp * layout.pp)
        stages = self.placed.stages.distinct(layout.pp, layout.vpp)
        each = [resting_states(self._states(layout, share_of(stage, layout), per_param), per_param) for stage in stages]
        return max(each, key=sum)

    def host_bytes(self, layout: Layout, peak: StagePeak) -> float:
        """For one GPU. Offloaded states come with FP32 gradients for the CPU's optimizer to read."""
        offload, owned = self.job.recipe.offload, peak.share.owned(layout.zero)
        states = owned_states(peak.share, peak.per_param, layout.zero)
        if not self._trains:
            holding = self.placed.phase.holding
            return (
                states.weights if holding in ("swapped", "parked") or (holding, offload) == ("resident", "all") else 0
            )
        if offload == "none":
            return peak.activations.offloaded + peak.per_param.paged * owned
        weights = states.weights if offload == "all" else 0
        return peak.activations.offloaded + states.optimizer + FP32_BYTES * owned + weights
