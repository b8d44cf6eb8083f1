"""The single changes that would make a job fit, least costly first."""

from collections.abc import Iterator
from typing import NamedTuple

from llmplan.engine.jobs.data import divisors
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.layout import ROLLOUT_KEYS, SEARCHED_KEYS
from llmplan.engine.jobs.objective_advice import idle_keys
from llmplan.engine.model.architecture import architecture_of
from llmplan.engine.planning import Plan, plan_changed
from llmplan.engine.prediction import Prediction
from llmplan.engine.search.counts import whole_nodes

# What a change costs, beyond time. The order of the list follows this first.
SAME_TRAINING, MORE_HARDWARE, OTHER_NUMERICS, OTHER_TRAINING = range(4)
_LEAST_SEQ_LEN = 512
_MOST_CP_TRIES = 6
_ENGINE_SHARES = (0.4, 0.2)


class Remedy(NamedTuple):
    changes: dict[str, object]
    effect: int
    prediction: Prediction


def other_frameworks(job: Job) -> Iterator[dict[str, object]]:
    """The one that people move to for this kind of job: Unsloth for adapters on one GPU, Megatron for many GPUs."""
    recipe, is_single = job.recipe, job.cluster.gpus == 1
    for_many = "megatron" if job.objective.name == "train" else "nemo-rl"
    if recipe.is_lora == is_single and job.objective.trains:
        other = job.catalog.frameworks["unsloth" if is_single else for_many]
        if other.name != recipe.framework.name and all(map(other.can_run, architecture_of(job.shape).kinds)):
            yield {"framework": other.name}


def _post_training_options(job: Job) -> Iterator[tuple[int, list[dict[str, object]]]]:
    objective = job.objective
    if objective.responses and objective.trains:
        shares = (share for share in _ENGINE_SHARES if share < (job.scenario.rollout_memory or 1))
        yield SAME_TRAINING, [{"rollout_memory": share} for share in shares]
    if objective.reference:
        yield OTHER_TRAINING, [{"reference": False}]
    if objective.responses and not objective.trains:
        yield OTHER_NUMERICS, [{"precision": "fp8"}, {"method": "qlora"}]


def _options(planned: Plan) -> Iterator[tuple[int, list[dict[str, object]]]]:
    """Each a list of ever stronger changes of one key, of which the first that works is offered."""
    job, recipe = planned.job, planned.job.recipe
    yield from _post_training_options(job)
    for key in ("fused_loss", "flash_attention", "fused_kernels", "compiled", "sync_each_batch", "offload_activations"):
        if not getattr(recipe, key):
            yield SAME_TRAINING, [{key: True}]
    for key in (*SEARCHED_KEYS, *ROLLOUT_KEYS, "sequence_parallel"):
        if job.scenario.has(key):
            yield SAME_TRAINING, [{key: None}]
    yield from ((SAME_TRAINING, [changes]) for changes in other_frameworks(job))
    if "cp" in recipe.framework.pinned_axes and not job.scenario.has("cp"):
        yield SAME_TRAINING, [{"cp": cp} for cp in divisors(job.cluster.gpus)[1:_MOST_CP_TRIES]]
    offloads = ("optimizer", "all") if 3 in recipe.framework.zero_stages else ("optimizer",)
    yield SAME_TRAINING, [{"offload": offload} for offload in offloads]
    if planned.min_gpus:
        fewest = max(planned.min_gpus, whole_nodes(job.cluster.gpus + 1, job.cluster.gpus_per_node))
        yield MORE_HARDWARE, [{"gpus": planned.min_gpus}, {"gpus": fewest}, {"gpus": 2 * job.cluster.gpus}]
    if recipe.method == "qlora" and recipe.fp32_embeddings:
        yield OTHER_NUMERICS, [{"fp32_embeddings": False}]
    if recipe.optimizer == "adamw" and not recipe.is_lora:
        yield OTHER_NUMERICS, [{"optimizer": "adamw-8bit"}, {"optimizer": "paged-adamw-8bit"}]
    yield OTHER_NUMERICS, [{"precision": "bf16" if recipe.precision in ("fp32", "tf32") else "pure-bf16"}]
    if recipe.method != "qlora" and job.objective.trains:
        yield OTHER_TRAINING, [{"method": "lora"}, {"method": "qlora"}]
    shorter = (job.data.seq_len >> halvings for halvings in range(1, 5))
    yield OTHER_TRAINING, [{"seq_len": length} for length in shorter if length >= _LEAST_SEQ_LEN]


def remedies(planned: Plan) -> list[Remedy]:
    """For a job that is over the card, changes that bring it within; for a tight one, those that give room."""
    if planned.prediction is None or planned.prediction.memory.verdict == "fits":
        return []
    found = []
    for effect, ladder in _options(planned):
        for changes in filter(idle_keys(planned.job).isdisjoint, ladder):
            other = plan_changed(planned.job, **changes)
            if other and other.fitting and (not planned.fitting or other.fitting.memory.verdict == "fits"):
                found.append(Remedy(changes, effect, other.fitting))
                break
    return sorted(found, key=lambda remedy: (remedy.effect, remedy.prediction.time.gpu_hours))


def methods_side_by_side(job: Job) -> dict[str, Plan | None]:
    return {method: plan_changed(job, method=method) for method in ("full", "lora", "qlora")}
