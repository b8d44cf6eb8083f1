"""Prints every option of a trainer's own config classes, with its default. It runs in that trainer's environment.

python checks/trainers/inside/options.py TRAINER
"""

import ast
import dataclasses
import enum
import importlib.util
import json
import sys
import typing
from pathlib import Path

TRL_CONFIGS = ("SFTConfig", "DPOConfig", "GRPOConfig", "RLOOConfig", "KTOConfig", "RewardConfig", "DistillationConfig")


def plain(value):
    value = value.value if isinstance(value, enum.Enum) else value
    return value if isinstance(value, bool | int | float | str) else None


def of_dataclasses(*classes):
    """Where two classes disagree, the first's default is given."""
    fields = (field for each in reversed(classes) for field in dataclasses.fields(each) if field.init)
    return {field.name: plain(field.default) for field in fields}


def of_source(path):
    """For dataclasses that can't be imported without a GPU."""
    classes = (node for node in ast.parse(path.read_text()).body if isinstance(node, ast.ClassDef))
    fields = (node for each in classes for node in each.body if isinstance(node, ast.AnnAssign))
    return {node.target.id: node.value.value if isinstance(node.value, ast.Constant) else None for node in fields}


def folder_of(package):
    return Path(importlib.util.find_spec(package).origin).parent


def trl():
    import trl as package
    from trl.experimental.gkd import GKDConfig

    configs = [getattr(package, name) for name in TRL_CONFIGS]
    scripts = [importlib.import_module(f"trl.scripts.{name}") for name in ("grpo", "rloo")]
    own = [value for script in scripts for name, value in vars(script).items() if name.endswith("ScriptArguments")]
    return of_dataclasses(*configs, GKDConfig, package.ModelConfig, package.DatasetMixtureConfig, *own)


def trainer():
    from transformers import TrainingArguments

    return of_dataclasses(TrainingArguments)


def llamafactory():
    from llamafactory.hparams import parser
    from llamafactory.v1.config import data_args, model_args, training_args

    first_schema = (model_args.ModelArguments, data_args.DataArguments, training_args.TrainingArguments)
    return of_dataclasses(*parser._TRAIN_ARGS, *first_schema)


def swift():
    from swift.arguments import RLHFArguments, SftArguments

    return of_dataclasses(SftArguments, RLHFArguments)


def swift_megatron():
    return of_source(folder_of("swift") / "megatron/arguments/megatron_args.py")


def axolotl():
    from axolotl.utils.schemas.config import AxolotlInputConfig
    from pydantic import BaseModel

    def of_model(model, prefix=""):
        for name, field in model.model_fields.items():
            yield prefix + name, plain(field.default)
            for inner in typing.get_args(field.annotation):
                if isinstance(inner, type) and issubclass(inner, BaseModel):
                    yield from of_model(inner, f"{prefix}{name}.")

    return dict(of_model(AxolotlInputConfig))


def verl():
    from hydra import compose, initialize_config_dir
    from omegaconf import OmegaConf

    def leaves(tree, prefix=""):
        for name, value in tree.items():
            if isinstance(value, dict) and value:
                yield from leaves(value, f"{prefix}{name}.")
            else:
                yield prefix + name, None if "${" in str(value) else plain(value)

    variants = (
        ("sft_trainer_engine", ["engine=megatron", "optim=megatron"]),
        ("sft_trainer_engine", []),
        ("ppo_trainer", ["model_engine=megatron"]),
        ("ppo_trainer", []),
    )
    with initialize_config_dir(str(folder_of("verl") / "trainer/config"), version_base=None):
        return dict(leaf for name, more in variants for leaf in leaves(OmegaConf.to_container(compose(name, more))))


def megatron():
    import argparse

    import typing_extensions

    typing.override = typing_extensions.override  # from Python 3.12
    from megatron.training.arguments import add_megatron_arguments

    actions = add_megatron_arguments(argparse.ArgumentParser(add_help=False))._actions
    return {
        flag.lstrip("-").replace("-", "_"): False if action.nargs == 0 else plain(action.default)
        for action in actions
        for flag in action.option_strings
    }


def torchtitan():
    from unittest import mock

    from torch.distributed import pipelining

    for name in ("analyze_pipeline_activation_liveness", "PipelineStageInfo"):  # of a nightly PyTorch
        vars(pipelining).setdefault(name, mock.Mock())
    from torchtitan.trainer import Trainer

    def of_config(config, prefix=""):
        for field in dataclasses.fields(config):
            made = field.default_factory
            yield prefix + field.name, plain(field.default)
            if dataclasses.is_dataclass(made):
                yield from of_config(made, f"{prefix}{field.name}.")

    return dict(of_config(Trainer.Config))


def deepspeed():
    from deepspeed.runtime import constants, precision_config
    from deepspeed.runtime.zero.config import DeepSpeedZeroConfig

    models = {
        "zero_optimization": DeepSpeedZeroConfig,
        "bf16": precision_config.DeepSpeedBF16Config,
        "fp16": precision_config.DeepSpeedFP16Config,
    }
    fields = ((table, name, field) for table, model in models.items() for name, field in model.model_fields.items())
    found = {f"{table}.{field.alias or name}": plain(field.default) for table, name, field in fields}
    source = (folder_of("deepspeed") / "runtime/config.py").read_text()
    for name, value in vars(constants).items():
        if f"get_scalar_param(param_dict, {name}," in source:
            found[value] = plain(getattr(constants, f"{name}_DEFAULT", None))
    return found


def accelerate():
    from accelerate.commands.config.config_args import ClusterConfig
    from accelerate.commands.launch import launch_command_parser

    tables = {"fsdp_": "fsdp_config", "dynamo_": "dynamo_config", "parallelism_config_": "parallelism_config"}
    found = of_dataclasses(ClusterConfig)
    for action in launch_command_parser()._actions:
        for start, table in tables.items():
            if action.dest.startswith(start):
                found[f"{table}.{action.dest}"] = plain(action.default)
    return found


if __name__ == "__main__":
    print("\n" + json.dumps(globals()[sys.argv[1].replace("-", "_")]()))
