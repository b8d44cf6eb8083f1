"""How Megatron-LM is started."""

from llmplan.catalogs.trainers.launching import Launch
from llmplan.catalogs.trainers.megatron.writing import (
    megatron_entry,
    megatron_environment,
    megatron_flags,
    megatron_notes,
)
from llmplan.catalogs.trainers.writing import flags_if
from llmplan.engine.jobs.job import Job
from llmplan.engine.prediction import Prediction

_CHECKPOINT = '  cat "$CHECKPOINTS/latest_checkpointed_iteration.txt" 2>/dev/null || true'


def launch(job: Job, prediction: Prediction, is_chain: bool) -> Launch:
    return Launch(
        f'"${{TRAIN_SCRIPT:-{megatron_entry(job)}}}"',
        megatron_flags(job, prediction) + flags_if(is_chain, ("--exit-signal-handler",)),
        '--save "$CHECKPOINTS" --load "$CHECKPOINTS"',
        megatron_environment(job, prediction.layout),
        ("Run it from a Megatron-LM checkout.", *megatron_notes(job)),
        _CHECKPOINT,
        takes_seed=True,
    )
