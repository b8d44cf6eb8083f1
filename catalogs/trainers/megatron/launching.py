"""How Megatron-LM is started."""

from llmplan.catalogs.trainers.launching import Launch, Setup
from llmplan.catalogs.trainers.megatron.model_options import model_notes
from llmplan.catalogs.trainers.megatron.writing import (
    megatron_entry,
    megatron_environment,
    megatron_flags,
    megatron_notes,
)
from llmplan.catalogs.trainers.values import FILL_IN
from llmplan.catalogs.trainers.writing import Flag, flags_if, flags_of
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.learning_rate import WARMUP_SHARE, learning_rate_of
from llmplan.engine.prediction import Prediction

_CHECKPOINT = '  cat "$CHECKPOINTS/latest_checkpointed_iteration.txt" 2>/dev/null || true'


_DATA = '--data-path "$DATA_PATH" --split 100 --tokenizer-type HuggingFaceTokenizer --tokenizer-model "$TOKENIZER"'
_MOST_WARMUP_STEPS = 2000
_LAST_RATE_SHARE = 0.1


def _starting_points(job: Job) -> list[Flag]:
    """As DeepSeek-V3, OLMo and SmolLM3 were trained."""
    rate, warmup_steps = learning_rate_of(job), min(_MOST_WARMUP_STEPS, int(WARMUP_SHARE * job.data.steps))
    schedule = {"lr": rate, "min_lr": f"{_LAST_RATE_SHARE * rate:.3g}", "lr_decay_style": "cosine"}
    adam = {"adam_beta1": 0.9, "adam_beta2": 0.95, "weight_decay": 0.1, "clip_grad": 1.0}
    return flags_of({**schedule, "lr_warmup_iters": warmup_steps, **adam, "log_interval": 10}, "-")


def _as_trial(flags: list[Flag], steps: int) -> list[Flag]:
    """It makes up its own tokens, and needs no tokenizer."""
    kept = [flag for flag in flags if not str(flag[0]).startswith(("--save", "--train-iters", "--lr-warmup", "--log"))]
    own = {"train_iters": steps, "log_interval": 1, "mock_data": True, "split": 100, "tokenizer_type": "NullTokenizer"}
    return kept + flags_of(own, "-")


def launch(job: Job, prediction: Prediction, setup: Setup) -> Launch:
    started = Launch(
        f'"${{TRAIN_SCRIPT:-{megatron_entry(job)}}}"',
        megatron_flags(job, prediction) + flags_if(setup.is_chain, ("--exit-signal-handler",)),
        '--save "$CHECKPOINTS" --load "$CHECKPOINTS"',
        megatron_environment(job, prediction.layout),
        ("Run it from a Megatron-LM checkout.", *megatron_notes(job)),
        _CHECKPOINT,
        packages=("megatron-core>=0.20,<0.22", "transformer-engine[pytorch]", "transformers"),
        seed_option="--seed ",
    )
    if not setup.is_in_folder:
        return started
    started = started._replace(
        entry=f'"$MEGATRON_LM/{megatron_entry(job)}"',
        flags=started.flags + _starting_points(job),
        notes=("The learning rate, its schedule and Adam's settings are starting points.", *model_notes(job.model)),
        variables=(("MEGATRON_LM", FILL_IN, "the folder of your Megatron-LM checkout"),),
    )
    if setup.trial_steps:
        return started._replace(flags=_as_trial(started.flags, setup.trial_steps), extra_arguments="")
    data = (
        ("DATA_PATH", FILL_IN, "your data as tools/preprocess_data.py wrote it, without .bin"),
        ("TOKENIZER", setup.sources.model, "the tokenizer that it was given"),
    )
    return started._replace(extra_arguments=f"{started.extra_arguments} {_DATA}", variables=started.variables + data)
