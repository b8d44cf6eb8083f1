"""Python scripts and notebooks, read as the run that they start."""

import json
from pathlib import Path

import pytest

from llmplan.catalogs.trainers.what_if import changes
from llmplan.engine import InputError, plan
from support.configs import assert_reads, imported
from support.plans import CATALOG

SECRET = "hf_" + "Zq7" * 12
SFT = """\
import argparse
from peft import LoraConfig
from trl import SFTConfig, SFTTrainer

parser = argparse.ArgumentParser()
parser.add_argument("--rows", type=int, default=2)
parser.add_argument("--rank", type=int, default=32)
args = parser.parse_args()
LENGTH = 512 * 3
config = SFTConfig(
    per_device_train_batch_size=args.rows,
    gradient_accumulation_steps=16 // args.rows,
    max_length=LENGTH,
    max_steps=100,
)
SFTTrainer("Qwen/Qwen3-4B", args=config, peft_config=LoraConfig(r=args.rank)).train()
"""
UNSLOTH = [
    "%pip install unsloth",
    "from unsloth import FastLanguageModel\nmodel, _ = FastLanguageModel.from_pretrained('unsloth/Qwen3-14B')",
    "model = FastLanguageModel.get_peft_model(model, r=64)",
    "from trl import *\nimport trl\nargs = trl.SFTConfig(\n  per_device_train_batch_size=8, max_steps=60)",
    "trl.SFTTrainer(model, args).train()",
]


def notebook(cells, output=""):
    outputs = [{"output_type": "stream", "text": [output]}]
    return json.dumps({"cells": [{"cell_type": "code", "source": cell, "outputs": outputs} for cell in cells]})


def test_constants_and_the_defaults_of_argparse():
    config = imported("sft.py", SFT)
    assert_reads(config, micro_batch=2, accumulation=8, seq_len=1536, steps=100, lora_rank=32, framework="trl", gpus=1)
    assert config.ignored == ()


def test_the_launcher_overrides_argparse():
    Path("sft.py").write_text(SFT)
    config = imported("run.sh", "torchrun --nproc_per_node 4 sft.py --rows 8")
    assert_reads(config, micro_batch=8, accumulation=2, lora_rank=32, gpus=4)


def test_a_file_that_it_loads():
    Path("job.yaml").write_text("length: 777")
    script = "import yaml\n" + SFT.replace("512 * 3", "yaml.safe_load(open('job.yaml'))['length']")
    assert_reads(imported("sft.py", script), seq_len=777)


def test_what_is_not_followed_is_unknown_and_said():
    config = imported("sft.py", "import tuner\n" + SFT.replace("512 * 3", "tuner.best_length()"))
    assert_reads(config, seq_len=None, micro_batch=2)
    assert any("`max_length`" in line and "could not be worked out" in line for line in config.ignored)


def test_it_is_never_run():
    imported("sft.py", "open('ran', 'w').write('x')\nimport os\nos.mkdir('made')\n" + SFT)
    assert [path.name for path in Path().iterdir()] == ["sft.py"]


def test_a_what_if_names_the_line():
    config = imported("sft.py", SFT)
    (change,) = changes(config, plan(config.scenario.changed(seq_len=1024), CATALOG))
    assert change == "at line 13, set `max_length=1024`; its value now comes from line 9"


def test_a_notebooks_output_names_its_gpu_and_a_what_if_its_cell():
    config = imported("a.ipynb", notebook(UNSLOTH, "Tesla T4. Num GPUs = 1. Max memory: 14.741 GB."))
    assert_reads(config, gpu="t4", method="qlora", lora_rank=64, framework="unsloth", optimizer="adamw-8bit")
    planned = plan(config.scenario.changed(micro_batch=2, accumulation=8), CATALOG)
    assert changes(config, planned)[0].startswith("at cell 4, line 4, set `")


def test_a_large_notebook_is_read(llmplan):
    Path("a.ipynb").write_text(notebook(UNSLOTH, "x" * 2**19))
    assert llmplan("plan a.ipynb --json").record["training"]["method"] == "qlora"


@pytest.mark.parametrize(("name", "text"), [
    ("a.py", SFT.replace("max_steps=100", f"hub_token='{SECRET}', optim='{SECRET}', odd='{SECRET}'")),
    ("a.py", f"token = '{SECRET}' oops"),
    ("a.sh", f"export HF_TOKEN={SECRET}\ntrl sft --model_name_or_path gpt2 --odd $HF_TOKEN --hub_token {SECRET}"),
    ("a.yaml", f"base_model: gpt2\nodd: {SECRET}\nwandb_key: {SECRET}"),
    ("a.yaml", f"base_model: gpt2\ntoken: {SECRET}: ["),
])  # fmt: skip
@pytest.mark.parametrize("command", ["import", "import --json", "plan"])
def test_no_secret_reaches_any_output(llmplan, name, text, command):
    Path(name).write_text(text)
    _, out, err = llmplan(f"{command} {name}")
    assert (out or err) and SECRET[3:] not in out + err


@pytest.mark.parametrize(("name", "text", "said"), [
    ("a.py", "def f(:\n", "line 1"),
    ("a.ipynb", '{"cells": [', "not a whole notebook"),
    ("a.py", "from openrlhf.trainer import SFTTrainer", "OpenRLHF"),
    ("a.sh", "python train.py --actor-num-nodes 1 --num-layers 4 --hidden-size 64", "slime"),
    ("a.sh", "python -m verl.trainer.main worker.actor.model.model_path=gpt2", "EasyR1"),
    ("a.yaml", "policy:\n  model_name: gpt2", "NeMo-RL"),
    ("a.py", "from megatron.bridge import AutoBridge", "Megatron-Bridge"),
])  # fmt: skip
def test_what_is_not_read_is_refused_by_name(name, text, said):
    with pytest.raises(InputError, match=said):
        imported(name, text)


@pytest.mark.parametrize(("name", "said"), [("a.log", "is a log"), ("a.jsonl", "llmplan data"), ("a.gguf", "weights")])
def test_another_kind_of_file_is_told_by_its_kind(llmplan, name, said):
    Path(name).write_text('{"a": 1}\n{"a": 2}\n')
    err = llmplan(f"plan {name}").err
    assert said in err and "TOML" not in err


@pytest.mark.parametrize("count", ["torch.cuda.device_count()", "int(os.environ.get('WORLD_SIZE', 1))"])
def test_what_it_works_out_from_the_gpus_follows_them_there_and_back(count):
    config = imported("sft.py", "import os, torch\n" + SFT.replace("16 // args.rows", f"64 // {count}"))
    for gpus, accumulation in ((8, 8), (2, 32), (8, 8), (1, 64)):
        assert config.settled(config.scenario.changed(gpus=gpus)).accumulation == accumulation


def test_what_it_works_out_from_the_card_follows_it():
    length = "4096 if torch.cuda.get_device_capability()[0] >= 8 else 1024"
    config = imported("sft.py", "import torch\n" + SFT.replace("512 * 3", length))
    for gpu, seq_len in (("t4", 1024), ("a100-80gb", 4096), ("t4", 1024)):
        assert config.settled(config.scenario.changed(gpu=gpu)).seq_len == seq_len


def test_a_what_if_leaves_the_next_reading_as_the_first():
    Path("job.yaml").write_text("length: 777")
    script = "import yaml\n" + SFT.replace("512 * 3", "yaml.safe_load(open('job.yaml'))['length']")
    config = imported("sft.py", script.replace("max_length=", "max_seq_length="))
    source = config.sources[0]
    assert config.reread({source.identity: source.settings | {"max_steps": 7}}, config.hardware).scenario.steps == 7
    again = config.reread({}, config.hardware)
    assert_reads(again, steps=100, seq_len=777)
    assert again.other_texts == {"job.yaml": "length: 777"}


@pytest.mark.parametrize("packing", [False, True])
def test_a_full_fine_tune_of_so_many_steps_is_no_pretraining(llmplan, packing):
    Path("sft.py").write_text(f"""
from datasets import load_dataset
from trl import SFTConfig, SFTTrainer
rows = load_dataset("lab/chats", split="train")
SFTTrainer("Qwen/Qwen3-0.6B", args=SFTConfig(max_steps=500, packing={packing}), train_dataset=rows).train()
""")
    answer = llmplan("plan sft.py --gpu h100").out
    assert "The rule" not in answer
    assert "no effect" not in answer
    assert "The rule" not in llmplan("plan sft.py --gpu h100 --packing").out
    llmplan("export job sft.py --gpu h100 --framework axolotl --out job")
    assert "learning_rate: 1.0e-05" in Path("job/train.yaml").read_text()
    assert "--form messages" in Path("job/run.sh").read_text()
    assert llmplan("plan sft.py --gpu h100 --json").record["data"]["steps"] == 500
    llmplan("import sft.py --out sft.toml")
    assert "The rule" not in llmplan("plan sft.toml --gpu h100").out
    assert "The rule" in llmplan("plan --model qwen3-0.6b --steps 500").out
