"""What to change after a run has run out of GPU memory."""

from collections.abc import Iterator

from llmplan.engine.inputs.keys import EVALUATION_KEYS
from llmplan.engine.jobs.batch_sharing import divisors
from llmplan.engine.jobs.same_work import Changes
from llmplan.engine.planning import Plan, pinned_to, plan_job
from llmplan.engine.prediction import Prediction
from llmplan.engine.questions.changes import Effect, variant_of
from llmplan.engine.questions.remedies import Remedy, best_first, remedies, remedy_of
from llmplan.engine.tracking.progress import Progress
from llmplan.engine.tracking.readings import IN_EVALUATION

# The estimate is good to about a tenth, so a smaller saving is not worth another job.
_MOST_SHARE_OF_PEAK = 0.9


def _options(planned: Plan, prediction: Prediction) -> Iterator[tuple[Effect, dict[str, object]]]:
    job, layout = planned.job, prediction.layout
    if layout.micro_batch > 1:
        yield Effect.SAME_TRAINING, {"micro_batch": divisors(layout.micro_batch)[-2]}
    for change in ({"recompute": "full"}, {"fused_loss": True}, {"zero": 3}, {"tp": 2 * layout.tp}):
        yield Effect.SAME_TRAINING, dict(change)
    yield Effect.SAME_TRAINING, {"offload": "optimizer"}
    yield Effect.OTHER_HARDWARE, {"gpus": 2 * job.cluster.gpus, "shard_size": None}
    yield Effect.OTHER_NUMERICS, {"optimizer": "adamw-8bit"}
    yield Effect.OTHER_TRAINING, {"method": "qlora" if job.recipe.is_lora else "lora"}
    yield Effect.SHORTER_CONTEXT, {"seq_len": job.data.seq_len // 2}


def _for_evaluation(progress: Progress) -> list[Remedy]:
    """Training had fitted, so nothing that saves its memory is worth the change."""
    evaluation = {key: getattr(progress.given.scenario, key) for key in EVALUATION_KEYS}
    job = progress.job.changed(**pinned_to(progress.job, progress.prediction.layout) | evaluation)
    option: Changes = {"eval_examples": 0} if evaluation["eval_micro_batch"] == 1 else {"eval_micro_batch": 1}
    variant = variant_of(job, Effect.SAME_TRAINING, option)
    prediction = variant and plan_job(variant.job).prediction
    return [remedy_of(job, variant, prediction)] if variant and prediction else []


def ways_to_fit(progress: Progress) -> list[Remedy]:
    """The plan's own remedies. If it said that the run would fit, the changes that save most of what it counted."""
    planned, prediction, ending = progress.planned, progress.prediction, progress.out_of_memory
    if ending is None:
        return []
    if ending.detail == IN_EVALUATION:
        return _for_evaluation(progress)
    if prediction.memory.verdict != "fits":
        return remedies(planned)
    job, found = planned.job, []
    # Held to the layout, or the search would spend the saving on a larger micro-batch.
    pinned = job.changed(**pinned_to(job, prediction.layout))
    for effect, changes in _options(planned, prediction):
        variant = variant_of(pinned, effect, changes)
        fitting = variant and plan_job(variant.job).fitting
        if variant and fitting and fitting.memory.peak_gib <= _MOST_SHARE_OF_PEAK * prediction.memory.peak_gib:
            shown = {key: value for key, value in variant.changes.items() if value is not None}
            found.append(remedy_of(pinned, variant._replace(changes=shown), fitting))
    return best_first(found)
