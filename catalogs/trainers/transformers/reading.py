"""accelerate's YAML and DeepSpeed's JSON, opened by themselves."""

from llmplan.catalogs.trainers.readers import ConfigFile, ConfigReader
from llmplan.catalogs.trainers.reading import ConfigReading
from llmplan.catalogs.trainers.transformers.common import read_sharding
from llmplan.catalogs.trainers.transformers.options import TRAINER
from llmplan.catalogs.trainers.transformers.sharding_files import read_accelerate, read_deepspeed, trainer_arguments_in

_DEEPSPEED_KEYS = ("zero_optimization", "train_batch_size", "train_micro_batch_size_per_gpu")
_ACCELERATE_KEYS = ("distributed_type", "compute_environment")


def _read_accelerate(reading: ConfigReading, config: ConfigFile) -> None:
    reading.tool, reading.may_pretrain = "accelerate", True
    read_accelerate(reading, config.settings)
    source = reading.sources[0]
    if arguments := trainer_arguments_in(config.text):
        source = reading.take(TRAINER, arguments, "flags", "the Trainer's arguments")
        reading.fill_defaults(TRAINER.label, {key: TRAINER.defaults[key] for key in ("recompute", "fused_loss")})
    read_sharding(reading, source)


def _read_deepspeed(reading: ConfigReading, config: ConfigFile) -> None:
    reading.tool, reading.may_pretrain = "deepspeed", True
    read_deepspeed(reading, config.settings)


READERS = (
    ConfigReader("accelerate", lambda config: config.has(*_ACCELERATE_KEYS), _read_accelerate, rank=4),
    ConfigReader("DeepSpeed", lambda config: config.has(*_DEEPSPEED_KEYS), _read_deepspeed, rank=5),
)
