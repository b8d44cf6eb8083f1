"""Loads and validates configs with a trainer's own code, and prints the values that it would train with.

    python checks/trainers/inside/load.py TRAINER CASES.json TINY_MODEL

Each case gives a `config` and its `gpus`. There is no GPU here, so the tests for one and for GPU-only packages are
answered with yes, and DeepSpeed's file is left to checks/test_launchers.py.
"""

import importlib
import importlib.metadata
import inspect
import json
import os
import sys
import traceback
from contextlib import ExitStack, chdir
from pathlib import Path
from unittest import mock

import transformers
import yaml


def of_arguments(args, **more):
    """From the Trainer's arguments, or any that extend them."""
    return {
        "micro_batch": args.per_device_train_batch_size,
        "accumulation": args.gradient_accumulation_steps,
        "learning_rate": args.learning_rate,
        "recomputes": bool(args.gradient_checkpointing),
        "epochs": args.num_train_epochs if args.max_steps < 1 else None,
        **more,
    }


def settings_in(case):
    settings = yaml.safe_load(Path(case["config"]).read_text())
    return {name: value for name, value in settings.items() if name != "deepspeed"}


def trl(case):
    script = importlib.import_module(f"trl.scripts.{case['script']}")
    Path("loaded.yaml").write_text(yaml.safe_dump(settings_in(case)))
    _, args, model, *_ = script.make_parser().parse_args_and_config(["--config", "loaded.yaml"])
    return of_arguments(args, lora_rank=model.lora_r if model.use_peft else None, is_4_bit=model.load_in_4bit)


def llamafactory(case):
    from llamafactory.hparams import parser
    from transformers.training_args import ParallelMode

    as_launched = mock.patch.object(transformers.TrainingArguments, "parallel_mode", ParallelMode.DISTRIBUTED)
    settings = settings_in(case)
    if isinstance(settings.get("learning_rate"), str):  # it reads YAML 1.2, in which 1e-4 is a number
        settings["learning_rate"] = float(settings["learning_rate"])
    with as_launched, mock.patch.object(parser, "_check_extra_dependencies"):
        model, data, args, tuning, _ = parser.get_train_args(settings)
    rank = {"lora": tuning.lora_rank, "oft": 8}.get(tuning.finetuning_type)  # OFT is planned as LoRA, and says so
    own = {
        "recomputes": not model.disable_gradient_checkpointing,
        "seq_len": data.cutoff_len + (bool(data.packing) and tuning.stage != "pt"),
    }
    return of_arguments(args, lora_rank=rank, is_4_bit=model.quantization_bit == 4) | own


def axolotl(case):
    from axolotl.integrations.base import PluginManager
    from axolotl.utils.config import validate_config
    from axolotl.utils.dict import DictDefault

    config, manager = DictDefault(yaml.safe_load(Path(case["config"]).read_text())), PluginManager.get_instance()
    manager.plugins.clear()
    for plugin in config.plugins or ():
        manager.register(plugin)
    card = {"bf16": True, "tf32": True, "fp8": True, "n_gpu": case["gpus"], "compute_capability": "sm_90"}
    with mock.patch.dict(os.environ, WORLD_SIZE=str(case["gpus"])):
        config = validate_config(config, capabilities=card, env_capabilities={"torch_version": "2.13.0"})
    return {
        "micro_batch": config.micro_batch_size,
        "accumulation": config.gradient_accumulation_steps,
        "learning_rate": config.learning_rate,
        "recomputes": bool(config.gradient_checkpointing or (config.fsdp_config or {}).get("activation_checkpointing")),
        "lora_rank": config.lora_r if config.adapter else None,
        "is_4_bit": bool(config.load_in_4bit),
    }


def ms_swift(case):
    from swift.arguments import RLHFArguments, SftArguments
    from swift.utils import parse_args

    settings = settings_in(case) | {"model_type": "qwen2", "template": "qwen2_5", "external_plugins": None}
    for role in ("", "teacher_", "reward_"):
        settings |= {f"{role}model": sys.argv[3], f"{role}model_type": "qwen2"} if f"{role}model" in settings else {}
    given = {
        name: value if isinstance(value, list) else [value] for name, value in settings.items() if value is not None
    }
    words = [str(word) for name, values in given.items() for word in (f"--{name}", *values)]
    version = importlib.metadata.version
    has_liger = mock.patch("importlib.metadata.version", lambda name: "0.8.4" if "liger" in name else version(name))
    with has_liger, mock.patch("swift.trainers.arguments.TrainArgumentsMixin._init_liger"):
        args, unknown = parse_args(RLHFArguments if "rlhf_type" in settings else SftArguments, words)
    assert not unknown, unknown
    rank = args.lora_rank if args.tuner_type == "lora" else None
    return of_arguments(args, lora_rank=rank, is_4_bit=args.quant_bits == 4)


def unsloth(case):
    """The script runs with Unsloth's own configs. The model's loader only checks its arguments."""
    import trl as package
    from unsloth import FastLanguageModel

    calls = {}

    def checking(name, result):
        signature = inspect.signature(getattr(FastLanguageModel, name))

        def call(*arguments, **keywords):
            signature.bind(*arguments, **keywords)
            calls.update(keywords)
            return result

        return mock.patch.object(FastLanguageModel, name, call)

    with ExitStack() as patches:
        for name in ("SFTTrainer", "DPOTrainer", "GRPOTrainer"):
            patches.enter_context(mock.patch.object(package, name))
        patches.enter_context(checking("from_pretrained", (None, None)))
        patches.enter_context(checking("get_peft_model", None))
        patches.enter_context(mock.patch("datasets.load_dataset"))
        patches.enter_context(mock.patch.multiple(sys, argv=["train.py"], path=[str(Path.cwd()), *sys.path]))
        exec(Path(case["config"]).read_text(), names := {})
    own = {"recomputes": bool(calls["use_gradient_checkpointing"])}
    return of_arguments(names["args"], lora_rank=calls.get("r"), is_4_bit=calls["load_in_4bit"]) | own


def verl(case):
    sys.modules["verl.workers.rollout.vllm_rollout.utils"] = mock.MagicMock()  # which imports vLLM
    from hydra import compose, initialize_config_dir
    from omegaconf import OmegaConf
    from verl.trainer.ppo.utils import need_critic, need_reference_policy
    from verl.utils.config import omega_conf_to_dataclass, validate_config

    def known(name):
        with initialize_config_dir(str(Path.cwd()), version_base=None):
            return compose(name)

    config, text = known("train"), Path(case["config"]).read_text()
    Path("base.yaml").write_text(text[: text.index("_self_]") + len("_self_]")])
    own = {name: value for name, value in yaml.safe_load(text).items() if name not in ("hydra", "defaults")}
    base = known("base")
    for engine in ("engine", "actor_rollout_ref.actor.megatron", "critic.megatron"):  # these take any of Megatron's
        if (free := OmegaConf.select(base, f"{engine}.override_transformer_config")) is not None:
            OmegaConf.set_struct(free, False)
    OmegaConf.merge(base, own)  # Hydra itself lets a file add options that nothing reads
    if "actor_rollout_ref" not in config:
        for part in (config.engine, config.optim):
            omega_conf_to_dataclass(part)
        model, rate, batch = config.model, config.optim.lr, config.data.train_batch_size
    else:
        actor, rollout, model = (config.actor_rollout_ref[part] for part in ("actor", "rollout", "model"))
        if need_critic(config):
            config.critic.model.path = sys.argv[3]
        model.path = sys.argv[3]
        validate_config(config, need_reference_policy(config), need_critic(config))
        omega_conf_to_dataclass(rollout)
        rate, batch = actor.optim.lr, actor.ppo_mini_batch_size * rollout.n
    return {"global_batch": batch, "learning_rate": rate, "lora_rank": model.lora_rank or None}


def loaded(load, case):
    on_gpus = mock.patch.object(transformers.TrainingArguments, "world_size", case["gpus"])
    has_bf16 = mock.patch("transformers.training_args.is_torch_bf16_gpu_available", return_value=True)
    try:
        with chdir(Path(case["config"]).parent), on_gpus, has_bf16:
            return load(case)
    except (Exception, SystemExit):
        return {"error": traceback.format_exc()[-600:]}


if __name__ == "__main__":
    if sys.argv[1] == "unsloth":
        importlib.import_module("unsloth")
    load = globals()[sys.argv[1].replace("-", "_")]
    print("\n" + json.dumps([loaded(load, case) for case in json.loads(Path(sys.argv[2]).read_text())]))
