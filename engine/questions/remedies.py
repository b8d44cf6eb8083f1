"""The changes that would make a job fit, least costly first."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from llmplan.engine.errors import InputError
from llmplan.engine.jobs.batch_sharing import divisors
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.layout import ROLLOUT_KEYS, SEARCHED_KEYS
from llmplan.engine.jobs.responses import Responses
from llmplan.engine.jobs.same_work import Changes, keeping_work, set_up_keys
from llmplan.engine.memory.peak import FITS_BELOW
from llmplan.engine.planning import Plan, plan_changed, plan_job
from llmplan.engine.prediction import Prediction
from llmplan.engine.questions.changes import (
    Effect,
    Variant,
    is_another_trainer,
    other_frameworks,
    packed,
    side_effect,
    variant_of,
)
from llmplan.engine.search.counts import whole_nodes
from llmplan.engine.search.searcher import Searcher

_LEAST_SEQ_LEN = 512
_MOST_CP_TRIES = 6
_SHARING_COUNTS = (2, 4, 8)
_LAST_YEAR_OF_SEPARATE_EXPERTS = 2025  # transformers 4, whose experts bitsandbytes can quantise
# Each is a decision of its own.
_NOT_COMBINED = {"framework", "gpus", "offload", "cp", "seq_len", "reference", "software_year", "packing"}
_ENGINE_SHARES = (0.6, 0.4, 0.2)
_SWITCHES = (
    "fused_loss",
    "flash_attention",
    "linear_attention_kernels",
    "fused_kernels",
    "compiled",
    "sync_each_batch",
    "offload_activations",
)

Ladder = tuple[Effect, list[Changes]]  # ever stronger changes of one key


class Remedy(NamedTuple):
    changes: Changes
    effect: Effect
    side_effect: str
    job: Job
    prediction: Prediction
    is_another_trainer: bool

    @property
    def is_roomy(self) -> bool:
        return self.prediction.memory.verdict == "fits"


def remedy_of(job: Job, variant: Variant, prediction: Prediction) -> Remedy:
    moves = is_another_trainer(job, variant.job)
    found = prediction.layout.pins()  # what the search makes of a key that is unset says more than "unset" does
    changes = {key: found.get(key) if value is None else value for key, value in variant.changes.items()}
    return Remedy(changes, variant.effect, side_effect(job, variant), variant.job, prediction, moves)


def best_first(found: Sequence[Remedy]) -> list[Remedy]:
    """Those that plainly fit in the job's own trainer, and among them the least costly."""

    def order(remedy: Remedy) -> tuple[float, ...]:
        return not remedy.is_roomy, remedy.is_another_trainer, remedy.effect, remedy.prediction.time.gpu_hours

    return sorted(found, key=order)


def _engine_options(job: Job, responses: Responses) -> Iterator[list[Changes]]:
    smaller: list[Changes] = [
        {"rollout_memory": each} for each in _ENGINE_SHARES if each < (responses.rollout_memory or 1)
    ]
    # Unset, the share is raised to what the engine needs.
    unset: list[Changes] = [{"rollout_memory": None}] if responses.rollout_memory else []
    yield [*smaller, *unset] if job.objective.trains else unset
    if not responses.rollout_sleeps:
        yield [{"rollout_sleeps": True}]
    if responses.rollout_offload != "all" and job.recipe.framework.post_training.offers_rollout_offload:
        yield [{"rollout_offload": "optimizer"}, {"rollout_offload": "all"}]


def _post_training_options(job: Job) -> Iterator[Ladder]:
    objective = job.objective
    if (responses := objective.responses) and responses.has_engine:
        yield from ((Effect.SAME_TRAINING, ladder) for ladder in _engine_options(job, responses))
    if (objective.score_micro_batch or 1) > 1:
        yield Effect.SAME_TRAINING, [{"score_micro_batch": 1}]
    if objective.reference:
        yield Effect.OTHER_TRAINING, [{"reference": False}]
    if objective.responses and not objective.trains:
        yield Effect.OTHER_NUMERICS, [{"precision": "fp8"}, {"method": "qlora"}]


def _other_counts(planned: Plan) -> list[Changes]:
    job, fewest = planned.job, planned.min_gpus
    gpus, node = job.cluster.gpus, job.cluster.gpus_per_node
    if fewest is None:  # one sequence is too much for a card, so more of them help only by sharing it
        can_share = "cp" in job.recipe.framework.layouts.pinned_axes and not job.scenario.has("cp")
        return [{"gpus": count, "cp": count} for count in _SHARING_COUNTS if can_share and count > gpus]
    counts = [max(fewest, whole_nodes(gpus + 1, node)), 2 * gpus]
    if fewest < gpus and not planned.fitting:  # the count is enough, but divides badly
        counts.insert(0, max(fewest, (gpus - 1) // node * node))
    return [{"gpus": count} for count in counts]


def _harmless_options(job: Job) -> Iterator[list[Changes]]:
    recipe = job.recipe
    for key in (*SEARCHED_KEYS, *ROLLOUT_KEYS, "sequence_parallel"):
        if job.scenario.has(key):
            yield [{key: None}]
    if job.data.eval_every:
        yield [{"eval_micro_batch": 1}]
    if budget := job.data.micro_batch_tokens:
        yield [{"micro_batch_tokens": budget // times} for times in _SHARING_COUNTS if budget >= times]
    for key in _SWITCHES:
        if not getattr(recipe, key):
            yield [{key: True}]
    if not recipe.expandable_segments and not job.objective.responses:  # vLLM's sleep mode refuses them
        yield [{"expandable_segments": True}]
    yield list(other_frameworks(job))
    if "cp" in recipe.framework.layouts.pinned_axes and not job.scenario.has("cp"):
        yield [{"cp": cp} for cp in divisors(job.cluster.gpus)[1:_MOST_CP_TRIES]]
    offloads = ("optimizer", "all") if 3 in recipe.framework.layouts.zero_stages else ("optimizer",)
    yield [{"offload": offload} for offload in offloads]


def _other_numerics(job: Job) -> Iterator[list[Changes]]:
    recipe = job.recipe
    if recipe.method == "qlora" and job.counts.is_moe and not recipe.framework.states.quantises_experts:
        yield [{"software_year": _LAST_YEAR_OF_SEPARATE_EXPERTS}]
    if recipe.method == "qlora" and recipe.fp32_embeddings:
        yield [{"fp32_embeddings": False}]
    if recipe.base == "fp32":
        yield [{"base_precision": "bf16"}]
    if recipe.optimizer == "adamw" and not recipe.is_lora:
        yield [{"optimizer": "adamw-8bit"}, {"optimizer": "paged-adamw-8bit"}]
    if recipe.method == "lora" and job.objective.trains:
        yield [{"method": "qlora"}]
    yield [{"precision": "bf16" if recipe.precision in ("fp32", "tf32") else "pure-bf16"}]


def _options(planned: Plan) -> Iterator[Ladder]:
    job = planned.job
    yield from _post_training_options(job)
    yield from ((Effect.SAME_TRAINING, ladder) for ladder in _harmless_options(job))
    yield Effect.OTHER_HARDWARE, _other_counts(planned)
    yield from ((Effect.OTHER_NUMERICS, ladder) for ladder in _other_numerics(job))
    if not job.scenario.packing and not job.data.is_generated:
        yield Effect.OTHER_TRAINING, [packed(job)]
    if job.recipe.is_lora and job.recipe.train_embeddings:
        yield Effect.OTHER_TRAINING, [{"train_embeddings": False}]
    if job.recipe.method == "full" and job.objective.trains:
        yield Effect.OTHER_TRAINING, [{"method": "lora"}, {"method": "qlora"}]
    shorter = (job.data.seq_len >> halvings for halvings in range(1, 5))
    yield Effect.SHORTER_CONTEXT, [{"seq_len": length} for length in shorter if length >= _LEAST_SEQ_LEN]


def _searcher_if_cured(variant: Variant | None, most_share: float) -> Searcher | None:
    if variant is None:
        return None
    searcher = Searcher(variant.job)
    return searcher if searcher.smallest(variant.job, most_share=most_share, good_enough=most_share) else None


def _remedy(job: Job, variant: Variant | None, most_share: float) -> Remedy | None:
    searcher = _searcher_if_cured(variant, most_share)
    fitting = variant and searcher and plan_job(variant.job, searcher).fitting
    return remedy_of(job, variant, fitting) if variant and fitting else None


def _first_that_works(job: Job, ladder: Ladder, most_share: float) -> Remedy | None:
    """The first that plainly fits or, failing that, the first that is within the card."""
    effect, rungs = ladder
    tight = None
    for changes in rungs:
        remedy = _remedy(job, variant_of(job, effect, changes), FITS_BELOW if tight else most_share)
        if remedy and remedy.is_roomy:
            return remedy
        tight = tight or remedy
    return tight


def _together(job: Job, steps: Sequence[tuple[Effect, Changes]]) -> Variant | None:
    merged = {key: value for _, changes in steps for key, value in changes.items()}
    return variant_of(job, max(effect for effect, _ in steps), merged)


def _combined(job: Job, options: Sequence[Ladder], most_share: float) -> Remedy | None:
    """The cheap changes are added one by one until it fits, and then those that it can do without are dropped."""
    rungs = [(effect, changes) for effect, ladder in options for changes in ladder if _NOT_COMBINED.isdisjoint(changes)]
    steps: list[tuple[Effect, Changes]] = []
    for rung in sorted(rungs, key=lambda rung: rung[0]):
        if variant := _together(job, [*steps, rung]):
            steps.append(rung)
            if _searcher_if_cured(variant, most_share):
                break
    else:
        return None
    for step in reversed(steps[:-1]):
        fewer = [other for other in steps if other is not step]
        if _searcher_if_cured(_together(job, fewer), most_share):
            steps = fewer
    return _remedy(job, _together(job, steps), most_share) if len(steps) > 1 else None


def _combinations(job: Job, options: Sequence[Ladder], singles: Sequence[Remedy], most_share: float) -> list[Remedy]:
    """One that plainly fits, unless a harmless single change does; and a tight one, if that costs less."""
    harmless = [each for each in singles if each.effect == Effect.SAME_TRAINING and not each.is_another_trainer]
    if any(each.is_roomy and _NOT_COMBINED.isdisjoint(each.changes) for each in harmless):
        return []
    roomy = _combined(job, options, FITS_BELOW)
    if harmless or most_share == FITS_BELOW or (roomy and roomy.effect == Effect.SAME_TRAINING):
        return [roomy] if roomy else []
    tight = _combined(job, options, most_share)
    if roomy and tight and tight.effect == roomy.effect:
        return [roomy]
    return [each for each in (roomy, tight) if each]


def remedies(planned: Plan) -> list[Remedy]:
    """Single changes, and sets of several where those fall short."""
    if planned.prediction is None or planned.prediction.memory.verdict == "fits":
        return []
    job, options = planned.job, list(_options(planned))
    # A job that is over the card must come within it, and a tight one must get room.
    most_share = FITS_BELOW if planned.fitting else 1
    singles = [remedy for ladder in options if (remedy := _first_that_works(job, ladder, most_share))]
    return best_first([*singles, *_combinations(job, options, singles, most_share)])


def slowing_without_packing(planned: Plan) -> float | None:
    """None unless it packs short examples."""
    job, now = planned.job, planned.prediction
    if not job.scenario.example_count or job.data.filling != "packed" or job.data.mean_example >= job.data.seq_len:
        return None
    other = plan_changed(job, packing=False)
    return other.prediction.time.seconds / now.time.seconds if now and other and other.prediction else None


def _with_method(job: Job, method: str, more: Changes) -> tuple[Changes, Job] | None:
    try:
        return keeping_work(job, {"method": method, **more})
    except InputError:
        return None


def methods_side_by_side(job: Job) -> dict[str, tuple[Changes, Plan]]:
    """On the same work and, where it can, under the same trainer. Each comes with the changes that give it."""
    found = {method: each for method in ("full", "lora", "qlora") if (each := _with_method(job, method, {}))}
    if found.keys() >= {"full", "lora"} and is_another_trainer(found["full"][1], found["lora"][1]):
        alike = _with_method(job, "full", set_up_keys(found["lora"][1]) | {"base_precision": None})
        found["full"] = alike if alike and not alike[1].limits.in_job(alike[1]) else found["full"]
    return {method: (changes, plan_job(other)) for method, (changes, other) in found.items()}
