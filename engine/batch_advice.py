"""Warnings about the batch: too large to train well, or too small to keep the GPUs busy."""

from collections.abc import Callable, Iterator

from llmplan.engine import formatting as fmt
from llmplan.engine.inputs.kinds import BatchTokens
from llmplan.engine.jobs import batch_sizes
from llmplan.engine.jobs.job import Job
from llmplan.engine.prediction import Prediction

_FEW_STEPS = 50  # this and the next are judgements, with no source
_STARVED_SHARE = 0.3  # of a step, spent waiting
_WAITING_CAUSES = ("launch", "bubble", "dp_traffic")


def _is_default(job: Job) -> bool:
    return not job.scenario.has("global_batch", "accumulation")


def _is_forced(job: Job) -> bool:
    """Whether so many GPUs left the default no choice but a far larger batch."""
    return _is_default(job) and job.data.global_batch >= 2 * job.data.usual_batch


def _about_size(job: Job) -> Iterator[str]:
    scenario, data = job.scenario, job.data
    has_whole_length = not scenario.steps and (scenario.examples or not scenario.example_count)
    if not has_whole_length or not job.objective.trains or (_is_default(job) and not _is_forced(job)):
        return
    batch = f"A batch of {fmt.compact(data.tokens_per_step)} tokens"
    critical, efficient = (
        batch_sizes.critical_batch_tokens(data.tokens),
        batch_sizes.efficient_batch_tokens(data.tokens),
    )
    if scenario.is_pretraining and data.tokens_per_step > critical:
        yield (
            f"{batch} is above this run's critical batch size, about {fmt.compact(critical)}: "
            "the same loss would take at least twice the tokens."
        )
    elif scenario.is_pretraining and not job.counts.is_moe and data.tokens_per_step > 2 * efficient:
        yield f"{batch} is large for this run: above about {fmt.compact(efficient)}, each token teaches less."
    elif data.steps < _FEW_STEPS:
        yield f"{batch} leaves only {fmt.counted(data.steps, 'step')}, which is too few to learn much."


def about_batch(job: Job) -> Iterator[str]:
    scenario, data = job.scenario, job.data
    if isinstance(scenario.global_batch, BatchTokens) and scenario.global_batch.tokens != data.positions_per_step:
        yield f"global_batch is rounded to {data.global_batch:,} whole sequences."
    if scenario.steps and _is_default(job) and not data.is_generated and data.global_batch != data.usual_batch:
        times = fmt.decimal(data.global_batch / data.usual_batch, 2)
        yield (
            f"{job.cluster.gpus:,} GPUs can't share the usual batch of {data.usual_batch:,}, so it is "
            f"{data.global_batch:,}, and the steps hold {times}× the data."
        )
    yield from _about_size(job)


def _gpus_kept_busy(job: Job) -> int:
    """By the batch that was given, or else the usual one. Whole nodes, or part of one."""
    data, node = job.data, job.cluster.gpus_per_node
    rows = data.usual_batch if _is_default(job) else data.global_batch
    gpus = float(rows)
    if job.scenario.is_pretraining:
        tokens_each = batch_sizes.busy_tokens_per_gpu(active_params=job.active_params, is_moe=job.counts.is_moe)
        gpus = rows * data.seq_len / tokens_each
    fewer = batch_sizes.power_of_two_within(min(gpus, job.cluster.gpus / 2))
    return fewer if fewer <= node else fewer // node * node


def about_starving(job: Job, prediction: Prediction, fewest_that_fit: Callable[[], int | None]) -> Iterator[str]:
    layout, speed, gpus = prediction.layout, prediction.speed, job.cluster.gpus
    if gpus == 1 or not job.objective.trains:
        return
    waiting = sum(speed.causes_s[cause] for cause in _WAITING_CAUSES) / speed.step_s
    is_waiting = waiting > _STARVED_SHARE and layout.accumulation <= 2 * layout.pp and not job.data.is_generated
    if _is_forced(job):
        why = f"it was raised to {fmt.decimal(job.data.global_batch / job.data.usual_batch)}× the usual size"
    elif is_waiting:
        each = fmt.compact(job.data.tokens_per_step / gpus)
        why = f"each gets {each} tokens a step, and waits {fmt.percent(waiting)} of the time"
    else:
        return
    fewer = max(_gpus_kept_busy(job), fewest_that_fit() or gpus)
    is_worth_trying = fewer < gpus and not job.scenario.has("deadline", "duration")
    yield f"The GPUs outgrow the batch: {why}." + (f" Try fewer GPUs, such as {fewer:,}." if is_worth_trying else "")
