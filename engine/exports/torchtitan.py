"""Flags for torchtitan. Its interface changes between releases, so they are for one."""

import math

from llmplan.engine.exports.common import Export, Flag, checkpoint_steps, flags_if, quoted_flags, refuse_any
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.jobs.legality import END_SLOTS
from llmplan.engine.prediction import Prediction

RELEASE = "v0.2.2"
FLAVORS = {
    "llama-3.1-8b": ("llama3", "8B"),
    "llama-3.1-70b": ("llama3", "70B"),
    "llama-3.1-405b": ("llama3", "405B"),
    "qwen3-0.6b": ("qwen3", "0.6B"),
    "qwen3-8b": ("qwen3", "8B"),
    "qwen3-32b": ("qwen3", "32B"),
    "qwen3-30b-a3b": ("qwen3", "30B-A3B"),
    "qwen3-235b-a22b": ("qwen3", "235B-A22B"),
    "deepseek-v2-lite": ("deepseek_v3", "16B"),
    "deepseek-v3": ("deepseek_v3", "671B"),
    "llama-4-scout": ("llama4", "17bx16e"),
    "llama-4-maverick": ("llama4", "17bx128e"),
    "gpt-oss-20b": ("gpt_oss", "20b"),
    "gpt-oss-120b": ("gpt_oss", "120b"),
}
_WITHOUT_CP = ("deepseek_v3", "gpt_oss")  # they use FlexAttention


def _slots(job: Job, layout: Layout) -> int:
    layers = job.shape.layers
    return layers if layers % (layout.pp * layout.vpp) == 0 else layers + END_SLOTS


def _shard_degree(layout: Layout) -> int:
    """FSDP always shards over cp too."""
    return layout.shard_size // layout.cp if layout.zero else 1


def _check(job: Job, layout: Layout) -> None:
    shape, recipe, chunks, slots = job.shape, job.recipe, layout.pp * layout.vpp, _slots(job, layout)
    family = FLAVORS.get(job.model.id, ("", ""))[0]
    obstacles = (
        (recipe.is_lora, f"method = {recipe.method}; export accelerate instead"),
        (job.scenario.examples and not job.scenario.packing, "padded examples; set packing = true"),
        (recipe.precision == "fp16", "fp16"),
        (recipe.optimizer != "adamw", f"the {recipe.optimizer} optimizer"),
        (not recipe.flash_attention, "flash_attention = false"),
        (recipe.offload == "optimizer", "offload = optimizer; it offloads all or nothing"),
        (layout.zero == 1, "ZeRO-1; set zero to 0, 2 or 3, or framework = torchtitan"),
        (shape.kv_heads % layout.tp, f"tp = {layout.tp} on {shape.kv_heads} KV heads"),
        (layout.tp > 1 and not layout.sequence_parallel, "tp without sequence_parallel"),
        (job.data.seq_len % (layout.tp * (2 * layout.cp if layout.cp > 1 else 1)), "this seq_len with this tp and cp"),
        (layout.pp > 1 and shape.tied_embeddings, "a pipeline with tied embeddings"),
        (layout.cp > 1 and (not layout.zero or layout.shard_size % layout.cp),
         "cp without sharding over it; set zero = 3"),
        (layout.cp > 1 and family in _WITHOUT_CP, "cp for this model; set cp = 1"),
        (layout.pp > 1 and layout.accumulation < layout.pp, "fewer micro-batches than pipeline stages"),
        (layout.vpp > 1 and layout.accumulation % layout.pp, "interleaving unless pp divides the micro-batches"),
        (layout.vpp > 1 and math.ceil(slots / math.ceil(slots / chunks)) != chunks,
         f"{chunks} chunks of {shape.layers} layers; choose another vpp"),
        (_shard_degree(layout) * layout.cp * layout.tp % (layout.ep * layout.expert_tp),
         f"ep = {layout.ep} beyond the GPUs that it shards over; set zero = 3"),
    )  # fmt: skip
    refuse_any(f"torchtitan {RELEASE}", obstacles)


def _pipeline_flags(job: Job, layout: Layout) -> list[Flag]:
    slots, prefix = _slots(job, layout), "--parallelism.pipeline_parallel_"
    end_slots = int(slots > job.shape.layers)
    return flags_if(
        layout.pp > 1,
        (f"{prefix}schedule", "Interleaved1F1B" if layout.vpp > 1 else "1F1B"),
        (f"{prefix}microbatch_size", layout.micro_batch),
        (f"{prefix}first_stage_less_layers", end_slots),
        (f"{prefix}last_stage_less_layers", end_slots),
        *flags_if(layout.vpp > 1, (f"{prefix}layers_per_stage", math.ceil(slots / (layout.pp * layout.vpp)))),
    )


def torchtitan_flags(job: Job, prediction: Prediction) -> list[Flag]:
    layout, recipe = prediction.layout, job.recipe
    _check(job, layout)
    name, flavor = FLAVORS.get(job.model.id, ("", ""))
    return [
        ("--job.description", f"planned-for-torchtitan-{RELEASE}"),
        *flags_if(name, ("--model.name", name), ("--model.flavor", flavor)),
        ("--training.seq_len", job.data.seq_len),
        ("--training.local_batch_size", layout.micro_batch * (layout.accumulation if layout.pp > 1 else 1)),
        ("--training.global_batch_size", job.data.global_batch),
        ("--training.steps", job.data.steps),
        ("--parallelism.data_parallel_replicate_degree", layout.dp // _shard_degree(layout)),
        ("--parallelism.data_parallel_shard_degree", _shard_degree(layout)),
        ("--parallelism.tensor_parallel_degree", layout.tp),
        ("--parallelism.pipeline_parallel_degree", layout.pp),
        ("--parallelism.context_parallel_degree", layout.cp),
        *flags_if(
            job.counts.is_sparse,
            ("--parallelism.expert_parallel_degree", layout.ep),
            ("--parallelism.expert_tensor_parallel_degree", layout.expert_tp),
        ),
        *_pipeline_flags(job, layout),
        *flags_if(layout.zero == 2, ("--parallelism.fsdp_reshard_after_forward", "never")),
        ("--activation_checkpoint.mode", layout.recompute),
        *flags_if(layout.recompute == "selective", ("--activation_checkpoint.selective_ac_option", "op")),
        ("--checkpoint.interval", checkpoint_steps(job, prediction)),
        *flags_if(recipe.compiled, ("--compile.enable",)),
        *flags_if(recipe.precision == "fp8", ("--model.converters", "quantize.linear.float8")),
        *flags_if(recipe.precision == "pure-bf16", ("--training.dtype", "bfloat16")),
        *flags_if(recipe.precision == "fp32", ("--training.mixed_precision_param", "float32")),
        *flags_if(recipe.offload == "all", ("--training.enable_cpu_offload",)),
    ]


def torchtitan_notes(job: Job) -> tuple[str, ...]:
    notes = [
        f"For torchtitan {RELEASE}; later versions name the batch options differently. Add your data and tokenizer."
    ]
    if job.model.id not in FLAVORS:
        notes.append(f"It has no built-in {job.model.name}: register one, and add --model.name and --model.flavor.")
    if job.recipe.fused_loss:
        notes.append("It has no flag for a fused loss, which this plan's memory counts on.")
    return tuple(notes)


def export_torchtitan(job: Job, prediction: Prediction) -> Export:
    text = " ".join(quoted_flags(torchtitan_flags(job, prediction)))
    return Export(text + "\n", "torchtitan.args", torchtitan_notes(job))
