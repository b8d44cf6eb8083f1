"""The exports, fed to the frameworks' own parsers. Run by `make check-launchers`; it needs no GPU."""

import json
import re
import shlex
import subprocess
import sys
from dataclasses import fields
from types import SimpleNamespace

import pytest


def llmplan(*arguments):
    done = subprocess.run([sys.executable, "-m", "llmplan.tui.main", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def exported(kind, flags):
    return llmplan("export", kind, *flags.split()), json.loads(llmplan("plan", "--json", *flags.split()))


@pytest.mark.parametrize("flags", ["--zero 3", "--zero 2 --offload optimizer", "--offload all --precision fp16"])
def test_deepspeed(flags):
    from deepspeed.runtime.config import DeepSpeedConfig

    text, plan = exported("deepspeed", f"--framework deepspeed --gpus 1 --model llama-3.2-1b {flags}")
    config = DeepSpeedConfig(json.loads(text))
    assert config.zero_config.stage == plan["layout"]["zero"]
    assert config.train_batch_size == plan["data"]["global_batch"]
    assert (config.zero_config.offload_optimizer is not None) == ("offload" in flags)


@pytest.mark.parametrize(
    ("flags", "kind"),
    [
        ("--gpus 1 --method lora", "NO"),
        ("--method lora --zero 0", "MULTI_GPU"),
        ("--zero 3 --precision pure-bf16", "FSDP"),
        ("--gpus 32 --zero 3 --shard-size 8", "FSDP"),
        ("--zero 2 --offload optimizer", "DEEPSPEED"),
    ],
)
def test_accelerate_and_the_trainer(flags, kind, tmp_path):
    from accelerate.commands.config.config_args import load_config_from_file
    from accelerate.commands.launch import _validate_launch_command, launch_command_parser
    from transformers import HfArgumentParser, TrainingArguments

    text, plan = exported("accelerate", f"--framework hf {flags}")
    (path := tmp_path / "accelerate.yaml").write_text(text)
    assert load_config_from_file(str(path)).distributed_type.value == kind
    launch, *_ = _validate_launch_command(launch_command_parser().parse_args(["--config_file", str(path), "x.py"]))
    assert launch.num_processes == plan["cluster"]["gpus"]
    words = [*shlex.split(text.splitlines()[-1].removeprefix("# ")), "--enable_jit_checkpoint"]
    parsed = HfArgumentParser(TrainingArguments).parse_args(words)
    batch = parsed.per_device_train_batch_size * parsed.gradient_accumulation_steps * launch.num_processes
    assert batch == plan["data"]["global_batch"]


@pytest.mark.parametrize(
    "flags",
    [
        "--gpus 64 --precision fp8 --recompute selective",
        "--model llama-3.1-70b --gpus 512 --seq-len 32k",
        "--model llama-3.1-405b --gpus 1024 --tp 8 --pp 8 --vpp 4",
        "--model llama-3.1-70b --gpus 256 --pp 4 --vpp 5 --zero 2",
        "--model qwen3-30b-a3b --gpus 512",
    ],
)
def test_torchtitan(flags):
    from torchtitan.config import ConfigManager
    from torchtitan.distributed import ParallelDims
    from torchtitan.protocols.train_spec import get_train_spec

    text, plan = exported("torchtitan", f"--framework torchtitan {flags}")
    config, layout = ConfigManager().parse_args(shlex.split(text)), plan["layout"]
    given = config.parallelism
    dims = ParallelDims(
        dp_replicate=given.data_parallel_replicate_degree,
        dp_shard=given.data_parallel_shard_degree,
        cp=given.context_parallel_degree,
        tp=given.tensor_parallel_degree,
        pp=given.pipeline_parallel_degree,
        ep=given.expert_parallel_degree,
        etp=given.expert_tensor_parallel_degree,
        world_size=plan["cluster"]["gpus"],
    )
    assert (dims.tp, dims.pp, dims.cp, dims.dp_replicate * dims.dp_shard) == tuple(
        layout[k] for k in ("tp", "pp", "cp", "dp")
    )
    assert config.training.global_batch_size % (config.training.local_batch_size * layout["dp"]) == 0
    assert config.model.flavor in get_train_spec(config.model.name).model_args


# Megatron-LM's own parser is not on PyPI. These flags belong to it; the rest are its configuration's fields.
TRAINING_FLAGS = {
    "seq_length", "max_position_embeddings", "vocab_size", "position_embedding_type",
    "untie_embeddings_and_output_weights", "overlap_grad_reduce", "use_distributed_optimizer", "overlap_param_gather",
    "micro_batch_size", "global_batch_size", "train_iters", "save_interval",
    "group_query_attention", "swiglu", "disable_bias_linear", "fp8_format",
}  # fmt: skip
FIELD_OF_FLAG = {
    "num_experts": "num_moe_experts",
    "num_virtual_stages_per_pipeline_rank": "virtual_pipeline_model_parallel_size",
}


def megatron_values(text):
    values = {}
    for group in re.split(r"(?:^| )--", text.strip())[1:]:
        name, *words = shlex.split(group)
        name = FIELD_OF_FLAG.get(name.replace("-", "_"), name.replace("-", "_"))
        parsed = [json.loads(word) if re.fullmatch(r"[\d\[\],]+", word) else word for word in words]
        values[name] = parsed if name == "recompute_modules" else parsed[0] if parsed else True
    return values


@pytest.mark.parametrize(
    "flags",
    [
        "--model llama-3.1-70b --gpus 512 --seq-len 32k",
        "--model llama-3.1-405b --gpus 8192 --pp 16 --vpp 8 --tp 8",
        "--model qwen3-30b-a3b --gpus 512 --recompute full",
        "--model deepseek-v3 --gpus 2048 --pp 8 --vpp 2 --tp 1",
        "--model gpt-3-175b --gpus 1024 --recompute selective",
    ],
)
def test_megatron(flags, monkeypatch):
    import torch
    from megatron.core.transformer import transformer_config as module

    text, plan = exported("megatron", flags)
    values = megatron_values(text)
    kind = module.MLATransformerConfig if "multi_latent_attention" in values else module.TransformerConfig
    names = {field.name for field in fields(kind)}
    assert set(values) <= names | TRAINING_FLAGS
    monkeypatch.setattr(module, "is_te_min_version", lambda *_: True)  # Transformer Engine needs a GPU
    config = kind(
        **{name: value for name, value in values.items() if name in names},
        pipeline_dtype=torch.bfloat16,
        gated_linear_unit="swiglu" in values,
        add_bias_linear="disable_bias_linear" not in values,
    )
    layout = SimpleNamespace(**plan["layout"])
    assert (config.tensor_model_parallel_size, config.pipeline_model_parallel_size) == (layout.tp, layout.pp)
    assert (config.virtual_pipeline_model_parallel_size or 1) == layout.vpp


TRAIN = """
import sys, time, torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainerCallback, TrainingArguments

class Paced(TrainerCallback):
    def on_step_begin(self, *_, **__):
        self.began = time.monotonic()
    def on_step_end(self, *_, **__):
        time.sleep(max(0, 0.5 - (time.monotonic() - self.began)))

config = LlamaConfig(hidden_size=32, intermediate_size=64, num_hidden_layers=1, num_attention_heads=2, vocab_size=99)
model = LlamaForCausalLM(config)
data = [{"input_ids": ids, "labels": ids} for ids in torch.randint(99, (64, 16))]
arguments = TrainingArguments(sys.argv[1], max_steps=100, eval_strategy="steps", eval_steps=40, use_cpu=True)
Trainer(model, arguments, train_dataset=data, eval_dataset=data, callbacks=[Paced()]).train()
"""


def test_tracking_a_real_trainer_run(tmp_path):
    with (log := tmp_path / "train.log").open("w") as file:
        subprocess.run([sys.executable, "-c", TRAIN, tmp_path], stdout=file, stderr=file, check=True)
    flags = ["--model", "gpt2", "--gpus", "1", "--global-batch", "8", "--seq-len", "16", "--framework", "hf"]
    tracked = json.loads(llmplan("track", "--json", "--log", str(log), *flags))
    assert tracked["measured_tokens_per_s_per_gpu"] == pytest.approx(8 * 16 / 0.5, rel=0.05)
    assert (tracked["step"], tracked["remaining_seconds"]) == (100, 0)
