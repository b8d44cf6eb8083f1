"""Changes that leave a job's work as it is, although the defaults would move with them."""

from collections.abc import Iterator, Mapping

from llmplan.engine.inputs.keys import LENGTH_KEYS, rivals_of
from llmplan.engine.jobs.data import assumes_example_length
from llmplan.engine.jobs.job import Job

Changes = dict[str, object]
_SET_UP_WELL = ("base_precision", "fused_kernels")


def has_same_work(job: Job, other: Job) -> bool:
    """The same data and, where something is trained, the same batch and round."""
    ours, theirs = job.data, other.data
    if (ours.tokens, ours.seq_len) != (theirs.tokens, theirs.seq_len):
        return False
    if not job.objective.trains:
        return True
    return (ours.global_batch, ours.updates_per_step) == (theirs.global_batch, theirs.updates_per_step)


def _moved_lengths(job: Job, other: Job) -> Iterator[tuple[str, object]]:
    ours, theirs = job.data, other.data
    if ours.is_generated:
        return
    if job.scenario.example_count != other.scenario.example_count and not job.scenario.has(*LENGTH_KEYS):
        examples = job.scenario.example_count
        yield ("examples", examples) if examples else ("tokens", ours.tokens)
    if assumes_example_length(job.scenario) and ours.mean_example != theirs.mean_example:
        yield "tokens_per_example", ours.mean_example
    if ours.seq_len != theirs.seq_len:
        yield "seq_len", ours.seq_len


def _moved_round(job: Job, other: Job) -> Iterator[tuple[str, object]]:
    responses, sequences = job.objective.responses, round(job.data.sequences_per_step)
    matters = job.objective.trains or job.data.tokens != other.data.tokens
    if responses and matters and sequences != round(other.data.sequences_per_step):
        yield "prompts_per_step", max(1, sequences // responses.samples_per_prompt)


def _moved_batch(job: Job, other: Job) -> Iterator[tuple[str, object]]:
    """Other GPUs may be unable to share the batch, so there it is held only if the work hangs on it."""
    ours, theirs = job.data, other.data
    is_comparable = job.objective.trains and (ours.seq_len, ours.filling) == (theirs.seq_len, theirs.filling)
    may_move = job.cluster.gpus != other.cluster.gpus and ours.tokens == theirs.tokens
    if is_comparable and not may_move and ours.global_batch != theirs.global_batch:
        yield "global_batch", ours.global_batch


def keeping_work(job: Job, changes: Mapping[str, object]) -> tuple[Changes, Job]:
    """The changes, with the keys that hold still whatever they don't set themselves; and the changed job."""
    held, other = dict(changes), job.changed(**changes)
    for moved in (_moved_lengths, _moved_round, _moved_batch, _moved_round):
        if holds := {key: value for key, value in moved(job, other) if held.keys().isdisjoint((key, *rivals_of(key)))}:
            held |= holds
            other = job.changed(**held)
    return held, other


def under_framework(job: Job, name: str) -> Job:
    """A framework that is named is taken as it is when left alone, so what was set up well is then said outright."""
    scenario, recipe, responses = job.scenario, job.recipe, job.objective.responses
    other = job.changed(framework=name, sharding=scenario.sharding if job.catalog.frameworks[name].shardings else None)
    wanted: Changes = {}
    if recipe.method == "lora":
        wanted["base_precision"] = recipe.base_precision
    if responses and job.objective.trains:
        wanted["rollout_engine"] = responses.rollout_engine
    if other.recipe.framework.models.fused_model_types and job.objective.kind.is_plain and not scenario.framework:
        wanted |= {"fused_kernels": recipe.fused_kernels, "fused_loss": other.recipe.fused_loss or recipe.fused_kernels}
    kept = {key: value for key, value in wanted.items() if not scenario.has(key)}
    return keeping_work(job, {"framework": name, "sharding": other.scenario.sharding, **kept})[1]


def set_up_keys(job: Job) -> Changes:
    """The job's framework by name, with whatever it then no longer gets by default."""
    named = job.changed(framework=job.recipe.framework.name)
    keys: Changes = {"framework": job.recipe.framework.name}
    keys |= {
        key: getattr(job.recipe, key) for key in _SET_UP_WELL if getattr(job.recipe, key) != getattr(named.recipe, key)
    }
    ours, theirs = job.objective.responses, named.objective.responses
    return keys | ({"rollout_engine": ours.rollout_engine} if ours and theirs and ours != theirs else {})


def settled_keys(job: Job) -> Changes:
    """The defaults that decide a step, and that a later release or another length of run could change."""
    settled: Changes = {} if job.scenario.has("model", "params", "layers", "hidden") else {"model": job.model.id}
    settled |= {
        "gpu": job.cluster.gpu.id,
        "gpus": job.cluster.gpus,
        "gpus_per_node": job.cluster.gpus_per_node,
        "seq_len": job.data.seq_len,
        "global_batch": job.data.global_batch,
        **set_up_keys(job),
        "software_year": job.scenario.software_year,
        "precision": job.recipe.precision,
    }
    if responses := job.objective.responses:
        settled["prompts_per_step"] = max(1, round(job.data.sequences_per_step / responses.samples_per_prompt))
    elif assumes_example_length(job.scenario) or not job.scenario.is_pretraining:
        settled["tokens_per_example"] = job.scenario.tokens_per_example or job.data.mean_example
    return settled
