"""Warnings: what was assumed, what has no effect, and what the figures alone would hide."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from llmplan.engine import formatting as fmt
from llmplan.engine.batch_advice import about_batch, about_starving
from llmplan.engine.inputs.keys import ADAPTER_KEYS, KEYS
from llmplan.engine.jobs.data import assumes_example_length
from llmplan.engine.jobs.framework_choice import axes_lacking
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.model_advice import about_model
from llmplan.engine.jobs.objective_advice import about_objective, idle_keys
from llmplan.engine.prediction import Prediction, site_notes
from llmplan.engine.search.counts import nearest_legal_counts
from llmplan.engine.search.placements import trainer_of
from llmplan.engine.search.space import Space
from llmplan.engine.units import GIB

FITS_IN_PURE_BF16 = "It fits with precision = pure-bf16, which keeps no FP32 states and is some trainers' default."
_KEYS_OF_EXPERTS = (
    "experts_per_token",
    "expert_ffn",
    "shared_experts",
    "dense_layers",
    "routing",
    "expert_dispatch",
    "lora_experts",
)


def has_frozen_base(job: Job) -> bool:
    """One whose type base_precision decides."""
    return job.recipe.method == "lora" or (job.recipe.method == "full" and job.objective.reference)


def _about_base(job: Job) -> Iterator[str]:
    recipe = job.recipe
    if has_frozen_base(job) and recipe.base == "fp32" and job.scenario.framework and not job.scenario.base_precision:
        yield f"Left alone, {recipe.framework.name} loads frozen weights in FP32; base_precision = bf16 halves them."


def _without_effect(job: Job) -> Iterator[str]:
    scenario, recipe = job.scenario, job.recipe
    has_no_tp = scenario.tp == 1 or (scenario.tp is None and "tp" not in recipe.framework.layouts.axes)
    has_no_ep = scenario.ep == 1 or (scenario.ep is None and "ep" not in recipe.framework.layouts.axes)
    is_already_fused = not recipe.framework.kernels.compile_helps
    has_lengths = scenario.has("tokens_per_example", "longest_example")
    ignores_max = scenario.padding == "max" and job.data.filling in ("longest", "unpadded")
    has_full_rows = job.data.mean_example >= job.data.seq_len and not job.data.is_generated
    marks_a_fine_tune = scenario.has("steps") and scenario.epochs == 1
    unsaid = {*idle_keys(job), *job.site_keys}  # the first have a note of their own
    for keys, is_idle, reason in (
        (ADAPTER_KEYS, not recipe.is_lora, "unless method is lora or qlora"),
        (("epochs",), scenario.example_count is None and not marks_a_fine_tune, "without examples"),
        (("packing",), has_full_rows and not has_lengths, "without tokens_per_example"),
        (("padding",), job.data.filling == "packed", "while packing is on"),
        (_KEYS_OF_EXPERTS, not job.counts.is_moe, "on a dense model"),
        (("expert_dispatch",), job.counts.is_moe and has_no_ep, "without ep"),
        (("padding",), ignores_max, "here, where no row is padded to seq_len"),
        (("image_tokens", "image_size"), not scenario.images_per_example, "without images_per_example"),
        (("video_size",), not scenario.video_frames, "without video_frames"),
        (("base_precision",), not has_frozen_base(job), "without method = lora or a reference model"),
        (("sharding",), not recipe.framework.shardings, f"under {recipe.framework.name}, which has one way to shard"),
        (("tool_time",), scenario.turns == 1, "without turns"),
        (("fp32_embeddings",), recipe.method != "qlora" and recipe.fp32_embeddings, "unless method is qlora"),
        (("fp32_logits",), recipe.fused_loss, "with a fused loss"),
        (("offload_activations",), recipe.offload_activations and scenario.recompute == "none", "without recompute"),
        (("sequence_parallel",), has_no_tp and bool(scenario.sequence_parallel), "without tp"),
        (("shard_size",), scenario.zero == 0, "with zero = 0"),
        (("zero",), bool(scenario.zero) and job.cluster.gpus == 1 and recipe.offload == "none", "on one GPU"),
        (("compiled",), recipe.compiled and is_already_fused, "on this framework's fused kernels"),
        (("network_gbit_per_gpu",), job.cluster.nodes == 1, "on one node"),
    ):  # fmt: skip
        if is_idle and (given := [key for key in keys if scenario.has(key) and key not in unsaid]):
            yield f"{fmt.listed(given, 'and')} {'has' if len(given) == 1 else 'have'} no effect {reason}."


def _beyond_framework(job: Job) -> Iterator[str]:
    scenario, recipe, framework = job.scenario, job.recipe, job.recipe.framework
    lacks = axes_lacking(framework, scenario)
    zero = 3 if recipe.offload == "all" else scenario.zero
    if zero is not None and zero not in framework.layouts.zero_stages:
        lacks.append(f"ZeRO-{zero}")
    if scenario.recompute == "selective" and not framework.layouts.selective:
        lacks.append("selective recompute (taken as every other layer)")
    if scenario.shard_size and scenario.shard_size < job.cluster.gpus and not framework.layouts.hybrid_sharding:
        lacks.append("hybrid sharding")
    if recipe.method == "qlora" and not framework.states.offers_qlora:
        lacks.append("QLoRA")
    if lacks:
        yield f"{framework.name} doesn't usually offer {fmt.listed(lacks)}; it is estimated all the same."
    elif scenario.objective_kind.trains and (obstacle := job.limits.in_job(job)):
        yield f"The export for {job.limits.label} can't express {obstacle}."


def _about_data(job: Job) -> Iterator[str]:
    scenario, data = job.scenario, job.data
    if job.shape.max_seq_len and data.seq_len > job.shape.max_seq_len:
        yield f"seq_len is beyond this model's limit of {job.shape.max_seq_len:,}."
    if scenario.example_count and not scenario.examples:
        yield f"The size of the data is not known, so this is for {scenario.example_count:,} examples; set examples."
    if data.is_generated:
        return
    if assumes_example_length(scenario):
        yield f"tokens_per_example is not set, so a typical {data.mean_example:,.0f} tokens an example are assumed."
    if scenario.example_count and (scenario.tokens_per_example or 0) > data.seq_len:
        yield f"Examples are longer than seq_len, so they are {'split' if data.filling == 'packed' else 'cut short'}."
    if (unique := scenario.unique_tokens) and data.tokens > unique:
        yield f"This is {fmt.decimal(data.tokens / unique)} epochs of the {fmt.compact(unique)} unique tokens."


def _about_partition(job: Job) -> Iterator[str]:
    cluster, partition = job.cluster, job.partition
    if partition is None:
        if job.scenario.partition and ("partition" not in job.site_keys or job.catalog.cluster_problem):
            why = f" ({job.catalog.cluster_problem})" if job.catalog.cluster_problem else ""
            rest = "only the site's catalog describes it" if job.site_keys else "it fills in nothing"
            yield f"The partition could not be read from Slurm here{why}, so {rest}."
        return
    if cluster.nodes > (most := partition.most_nodes):
        yield f"This needs {cluster.nodes:,} nodes, but a job in {partition.name} can have only {most:,}."
    elif cluster.nodes > partition.nodes_up:
        yield f"This needs {cluster.nodes:,} nodes, but {partition.name} has only {partition.nodes_up:,} up."
    if cluster.gpus_per_node > partition.gpus_per_node:
        yield f"gpus_per_node is more than the {partition.gpus_per_node} that nodes in {partition.name} have."
    if not partition.gpu and not partition.candidates:
        yield (
            f"The GPUs in {partition.name} ({partition.gres_type or 'untyped'}) are taken to be the "
            f"{cluster.gpu.label}."
        )
    if not partition.is_up:
        yield f"The partition {partition.name} is not taking jobs."
    if partition.limit_s and (job.scenario.job_limit or 0) > partition.limit_s:
        yield f"{partition.name} allows only {fmt.duration(partition.limit_s)}, so that replaces job_limit."


def _about_hardware(job: Job) -> Iterator[str]:
    cluster, gpu = job.cluster, job.cluster.gpu
    if cluster.nodes > 1 and not job.scenario.network_gbit_per_gpu and not gpu.network_gbit_per_gpu:
        yield (
            f"Assuming {cluster.nodes:,} nodes of {cluster.gpus_per_node}, with {cluster.network_gbit_per_gpu:g} "
            "Gbit/s a GPU between them: set gpus_per_node and network_gbit_per_gpu."
        )
    if cluster.nodes > 1 and cluster.gpus % cluster.gpus_per_node:
        yield f"{cluster.gpus:,} GPUs is not a whole number of {cluster.gpus_per_node}-GPU nodes."
    if gpu.trains_at_half_rate and job.scenario.is_pretraining and not job.scenario.tflops:
        yield f"The {gpu.label} trains at {gpu.training_tflops:g} TFLOPS, half of the figure that the rule uses."
    if job.recipe.precision == "fp8" and job.objective.trains:
        yield "FP8 speeds up only the matmuls, and keeps the high-precision states, so it saves little memory."
    if job.recipe.precision == "fp32" and gpu.tf32_tflops:
        yield "fp32 uses no tensor cores. precision = tf32 does, with the same memory."


def about_inputs(job: Job) -> Iterator[str]:
    yield from _about_partition(job)
    yield from about_objective(job)
    yield from _without_effect(job)
    yield from _beyond_framework(job)
    yield from _about_base(job)
    yield from _about_data(job)
    yield from about_batch(job)
    yield from _about_hardware(job)
    yield from about_model(job)
    if job.recipe.is_lora and job.counts.is_moe and not job.recipe.lora_experts:
        yield "Routed experts get no adapters; they stay frozen. lora_experts adds them."


class NoLayout(NamedTuple):
    reason: str
    hint: str

    def __str__(self) -> str:
        return f"{self.reason} {self.hint}"


def why_no_layout(job: Job) -> NoLayout:
    gpus = fmt.counted(job.cluster.gpus, "GPU")
    if not job.objective.trains:
        return NoLayout(f"No layout is legal on {gpus}.", "Unset rollout_tp.")
    space = Space(trainer_of(job, job.scenario.rollout_gpus))
    list(space.splits())
    rule = "".join(f" ({rule})" for rule, _ in space.illegal.most_common(1))
    counts = nearest_legal_counts(job)
    hint = f"The nearest GPU counts that work: {fmt.listed(counts, 'and')}." if counts else "Unset a layout key."
    return NoLayout(f"No layout is legal on {gpus} with a batch of {job.data.global_batch:,}{rule}.", hint)


def _about_limits(job: Job, prediction: Prediction) -> Iterator[str]:
    time, budget, deadline_s = prediction.time, job.budget, job.deadline_s
    if deadline_s and time.finish_s > deadline_s:
        yield f"This misses the deadline of {KEYS['deadline'].kind.echo(job.scenario.deadline)}."
    elif deadline_s and time.finish_high_s > deadline_s:
        yield f"The slow end of the range, {fmt.duration(time.finish_high_s)}, misses the deadline."
    if budget and (tariff := job.budget_tariff):
        request = tariff.of(time.request_gpu_hours, job.cluster)
        if tariff.of(time.gpu_hours, job.cluster) > budget:
            yield f"This is over the budget of {tariff.text(budget)}."
        elif request > budget:
            yield f"What to ask for, {tariff.text(request)}, is over the budget."
    if job.job_limit_s and time.jobs > 1:
        queue = "queue time is not counted until you set queue_wait"
        if job.queue_wait_s:
            queue = f"with the waits in the queue, it ends after {fmt.duration(time.finish_s)}"
        yield f"This is a chain of {time.jobs:,} jobs of {fmt.duration(job.job_limit_s)}; {queue}."
        if time.reliability.handover_s >= job.job_limit_s:
            yield "A job would end before it had restarted and written a checkpoint; raise job_limit."
    if time.reliability.useful_share < 0.5:
        yield "Failures take most of the time at this size, and the formula for them is then only rough."


def _about_padding(job: Job, prediction: Prediction) -> Iterator[str]:
    data = job.data
    if (waste := data.padding_factor(prediction.layout.micro_batch)) > 1.05:
        padded_to = f"{data.seq_len:,} tokens" if data.filling == "max" else "each micro-batch's longest example"
        yield f"Padding to {padded_to} makes {fmt.decimal(waste)}× as many tokens as packing would."


def about_prediction(job: Job, prediction: Prediction, fewest_that_fit: Callable[[], int | None]) -> Iterator[str]:
    layout, memory, speed = prediction.layout, prediction.memory, prediction.speed
    if memory.refusal:
        yield f"The engine would refuse to start: {memory.refusal}."
    yield from _about_limits(job, prediction)
    yield from site_notes(job, speed)
    if speed.evidence.level == "none" and not (job.scenario.measured_tokens_per_s_per_gpu or speed.site):
        yield f"No measured run backs the speed for {speed.evidence.subject}; the range is a guess. Time a short run."
    if speed.mfu > 1:
        yield f"An MFU of {fmt.percent(speed.mfu)} is impossible: check the measured speed, the GPU and the model."
    yield from _about_padding(job, prediction)
    yield from about_starving(job, prediction, fewest_that_fit)
    if speed.causes_s["dp_traffic"] > 0.3 * speed.step_s and job.cluster.nodes > 1:
        yield "The network holds this back: fewer nodes or a larger batch may be as fast."
    node_mb = job.partition and job.partition.memory_mb_per_node
    if node_mb and memory.host_gib_per_node * GIB > node_mb * 2**20:
        yield f"Offload needs {memory.host_gib_per_node:,.0f} GiB of host RAM, more than these nodes have."
    if layout.vpp > 1 and layout.accumulation % layout.pp:
        yield f"Interleaving usually needs the {layout.accumulation} micro-batches to be a multiple of pp."
