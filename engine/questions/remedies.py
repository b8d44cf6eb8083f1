"""The changes that would make a job fit, least costly first."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from llmplan.engine.errors import InputError
from llmplan.engine.jobs.data import divisors
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.layout import ROLLOUT_KEYS, SEARCHED_KEYS
from llmplan.engine.jobs.objective_advice import idle_keys
from llmplan.engine.jobs.targets import target_of
from llmplan.engine.memory.peak import FITS_BELOW
from llmplan.engine.model.architecture import architecture_of
from llmplan.engine.planning import Plan, plan_changed, plan_job
from llmplan.engine.prediction import Prediction
from llmplan.engine.search.counts import whole_nodes
from llmplan.engine.search.searcher import Searcher

# What a change costs, beyond time. The order of the list follows this first.
SAME_TRAINING, MORE_HARDWARE, OTHER_NUMERICS, OTHER_TRAINING = range(4)
_LEAST_SEQ_LEN = 512
_MOST_CP_TRIES = 6
_SHARING_COUNTS = (2, 4, 8)
_LAST_YEAR_OF_SEPARATE_EXPERTS = 2025  # transformers 4, whose experts bitsandbytes can quantise
# Each is a decision of its own.
_NOT_COMBINED = {"framework", "gpus", "offload", "cp", "seq_len", "reference", "software_year"}
_ENGINE_SHARES = (0.4, 0.2)


Changes = dict[str, object]
Options = Sequence[tuple[int, list[Changes]]]


class Remedy(NamedTuple):
    changes: Changes
    effect: int
    prediction: Prediction


def unpinned(job: Job, keys: Sequence[str]) -> Changes:
    """With `accumulation` set, the batch follows the layout, so it is held where it is."""
    moves_batch = job.scenario.accumulation and not {"micro_batch", "tp", "pp", "cp"}.isdisjoint(keys)
    return {**dict.fromkeys(keys), **({"global_batch": job.data.global_batch} if moves_batch else {})}


def runnable(job: Job, changes: Changes) -> Job | None:
    """The changed job, unless the changes have no effect, contradict it, or are more than its launcher can run."""
    if not idle_keys(job).isdisjoint(changes):
        return None
    try:
        other = job.changed(**changes)
    except InputError:
        return None
    return None if target_of(other).in_job(other) and not target_of(job).in_job(job) else other


def other_frameworks(job: Job) -> Iterator[Changes]:
    """The one that people move to for this kind of job: Unsloth for adapters on one GPU, Megatron for many GPUs."""
    recipe, is_single = job.recipe, job.cluster.gpus == 1
    for_many = "megatron" if job.objective.name == "train" else "nemo-rl"
    if recipe.is_lora == is_single and job.objective.trains:
        other = job.catalog.frameworks["unsloth" if is_single else for_many]
        if other.name != recipe.framework.name and all(map(other.can_run, architecture_of(job.shape).kinds)):
            yield {"framework": other.name}


def _post_training_options(job: Job) -> Iterator[tuple[int, list[Changes]]]:
    objective = job.objective
    if objective.responses and objective.trains:
        shares = (share for share in _ENGINE_SHARES if share < (job.scenario.rollout_memory or 1))
        yield SAME_TRAINING, [{"rollout_memory": share} for share in shares]
    if objective.reference:
        yield OTHER_TRAINING, [{"reference": False}]
    if objective.responses and not objective.trains:
        yield OTHER_NUMERICS, [{"precision": "fp8"}, {"method": "qlora"}]


def _other_counts(planned: Plan) -> list[Changes]:
    job, fewest = planned.job, planned.min_gpus
    gpus, node = job.cluster.gpus, job.cluster.gpus_per_node
    if fewest is None:  # one sequence is too much for a card, so more of them help only by sharing it
        can_share = "cp" in job.recipe.framework.pinned_axes and not job.scenario.has("cp")
        return [{"gpus": count, "cp": count} for count in _SHARING_COUNTS if can_share and count > gpus]
    counts = [max(fewest, whole_nodes(gpus + 1, node)), 2 * gpus]
    if fewest < gpus and not planned.fitting:  # the count is enough, but divides badly
        counts.insert(0, max(fewest, (gpus - 1) // node * node))
    return [{"gpus": count} for count in counts]


def _options(planned: Plan) -> Iterator[tuple[int, list[Changes]]]:
    """Each a list of ever stronger changes of one key, of which the first that works is offered."""
    job, recipe = planned.job, planned.job.recipe
    yield from _post_training_options(job)
    for key in (*SEARCHED_KEYS, *ROLLOUT_KEYS, "sequence_parallel"):
        if job.scenario.has(key):
            yield SAME_TRAINING, [unpinned(job, [key])]
    for key in ("fused_loss", "flash_attention", "fused_kernels", "compiled", "sync_each_batch", "offload_activations"):
        if not getattr(recipe, key):
            yield SAME_TRAINING, [{key: True}]
    yield from ((SAME_TRAINING, [changes]) for changes in other_frameworks(job))
    if "cp" in recipe.framework.pinned_axes and not job.scenario.has("cp"):
        yield SAME_TRAINING, [{"cp": cp} for cp in divisors(job.cluster.gpus)[1:_MOST_CP_TRIES]]
    offloads = ("optimizer", "all") if 3 in recipe.framework.zero_stages else ("optimizer",)
    yield SAME_TRAINING, [{"offload": offload} for offload in offloads]
    yield MORE_HARDWARE, _other_counts(planned)
    if recipe.method == "qlora" and job.counts.is_sparse and not recipe.framework.quantises_experts:
        yield OTHER_NUMERICS, [{"software_year": _LAST_YEAR_OF_SEPARATE_EXPERTS}]
    if recipe.method == "qlora" and recipe.fp32_embeddings:
        yield OTHER_NUMERICS, [{"fp32_embeddings": False}]
    if recipe.optimizer == "adamw" and not recipe.is_lora:
        yield OTHER_NUMERICS, [{"optimizer": "adamw-8bit"}, {"optimizer": "paged-adamw-8bit"}]
    yield OTHER_NUMERICS, [{"precision": "bf16" if recipe.precision in ("fp32", "tf32") else "pure-bf16"}]
    if recipe.method != "qlora" and job.objective.trains:
        yield OTHER_TRAINING, [{"method": "lora"}, {"method": "qlora"}]
    shorter = (job.data.seq_len >> halvings for halvings in range(1, 5))
    yield OTHER_TRAINING, [{"seq_len": length} for length in shorter if length >= _LEAST_SEQ_LEN]


def _searcher_if_cured(job: Job, changes: Changes, most_share: float) -> Searcher | None:
    if (changed := runnable(job, changes)) is None:
        return None
    searcher = Searcher(changed)
    return searcher if searcher.smallest(changed, most_share=most_share, good_enough=most_share) else None


def _remedy(job: Job, effect: int, changes: Changes, most_share: float) -> Remedy | None:
    searcher = _searcher_if_cured(job, changes, most_share)
    fitting = searcher and plan_job(searcher.job, searcher).fitting
    return Remedy(changes, effect, fitting) if fitting else None


def _merged(steps: Sequence[tuple[int, Changes]]) -> Changes:
    return {key: value for _, changes in steps for key, value in changes.items()}


def _combined(job: Job, options: Options, most_share: float) -> Remedy | None:
    """The cheap changes are added one by one until it fits, and then those that it can do without are dropped."""
    rungs = [(effect, changes) for effect, ladder in options for changes in ladder if _NOT_COMBINED.isdisjoint(changes)]
    steps: list[tuple[int, Changes]] = []
    for effect, changes in sorted(rungs, key=lambda rung: rung[0]):
        if runnable(job, _merged(steps) | changes):
            steps.append((effect, changes))
            if _searcher_if_cured(job, _merged(steps), most_share):
                break
    else:
        return None
    for step in reversed(steps[:-1]):
        fewer = [other for other in steps if other is not step]
        if _searcher_if_cured(job, _merged(fewer), most_share):
            steps = fewer
    return _remedy(job, steps[-1][0], _merged(steps), most_share) if len(steps) > 1 else None


def _combinations(job: Job, options: Options, singles: Sequence[Remedy], most_share: float) -> list[Remedy]:
    """One where no single change leaves the run as it is, and one where none plainly fits without a larger decision."""
    cheapest = roomy = None
    if all(single.effect != SAME_TRAINING for single in singles):
        cheapest = _combined(job, options, most_share)
    simple = (each for each in (*singles, cheapest) if each and _NOT_COMBINED.isdisjoint(each.changes))
    if all(each.prediction.memory.verdict != "fits" for each in simple):
        roomy = _combined(job, options, FITS_BELOW)
    if cheapest and roomy and cheapest.effect == roomy.effect:
        return [roomy]
    return [each for each in (cheapest, roomy) if each]


def remedies(planned: Plan) -> list[Remedy]:
    """Single changes, and sets of several where those fall short."""
    if planned.prediction is None or planned.prediction.memory.verdict == "fits":
        return []
    job, options = planned.job, list(_options(planned))
    # A job that is over the card must come within it, and a tight one must get room.
    most_share = FITS_BELOW if planned.fitting else 1
    found: list[Remedy] = []
    for effect, ladder in options:
        tried = (_remedy(job, effect, changes, most_share) for changes in ladder)
        found += islice(filter(None, tried), 1)
    found += _combinations(job, options, found, most_share)
    return sorted(found, key=lambda remedy: (remedy.effect, remedy.prediction.time.gpu_hours))


def slowing_without_packing(planned: Plan) -> float | None:
    """None unless it packs short examples."""
    job, packed = planned.job, planned.prediction
    if not job.scenario.examples or job.data.filling != "packed" or job.data.mean_example >= job.data.seq_len:
        return None
    other = plan_changed(job, packing=False)
    return other.prediction.time.seconds / packed.time.seconds if packed and other and other.prediction else None


def methods_side_by_side(job: Job) -> dict[str, Plan | None]:
    return {method: plan_changed(job, method=method) for method in ("full", "lora", "qlora")}
