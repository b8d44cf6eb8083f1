"""What to change after a run has run out of GPU memory."""

from collections.abc import Iterator

from llmplan.engine.jobs.data import divisors
from llmplan.engine.planning import Plan, pinned_to, plan_changed
from llmplan.engine.prediction import Prediction
from llmplan.engine.questions.remedies import (
    MORE_HARDWARE,
    OTHER_NUMERICS,
    OTHER_TRAINING,
    SAME_TRAINING,
    Remedy,
    remedies,
)

# The estimate is good to about a tenth, so a smaller saving is not worth another job.
_MOST_SHARE_OF_PEAK = 0.9


def _options(planned: Plan, prediction: Prediction) -> Iterator[tuple[int, dict[str, object]]]:
    job, layout = planned.job, prediction.layout
    if layout.micro_batch > 1:
        yield SAME_TRAINING, {"micro_batch": divisors(layout.micro_batch)[-2], "global_batch": job.data.global_batch}
    for change in ({"recompute": "full"}, {"fused_loss": True}, {"zero": 3}, {"tp": 2 * layout.tp}):
        yield SAME_TRAINING, dict(change)
    yield SAME_TRAINING, {"offload": "optimizer"}
    yield MORE_HARDWARE, {"gpus": 2 * job.cluster.gpus, "shard_size": None}
    yield OTHER_NUMERICS, {"optimizer": "adamw-8bit"}
    yield OTHER_TRAINING, {"method": "qlora" if job.recipe.is_lora else "lora"}
    yield OTHER_TRAINING, {"seq_len": job.data.seq_len // 2}


def ways_to_fit(planned: Plan) -> list[Remedy]:
    """The plan's own remedies. If it said that the run would fit, the changes that save most of what it counted."""
    prediction = planned.prediction
    if prediction is None or prediction.memory.verdict != "fits":
        return remedies(planned)
    found = []
    for effect, changes in _options(planned, prediction):
        # Held to the layout, or the search would spend the saving on a larger micro-batch.
        other = plan_changed(planned.job, **pinned_to(planned.job, prediction.layout) | changes)
        if (
            other
            and other.fitting
            and other.fitting.memory.peak_gib <= _MOST_SHARE_OF_PEAK * prediction.memory.peak_gib
        ):
            key = next(iter(changes))
            found.append(Remedy({key: changes[key]}, effect, other.fitting))
    return sorted(found, key=lambda remedy: (remedy.effect, remedy.prediction.time.gpu_hours))
