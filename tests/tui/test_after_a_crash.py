"""From a notebook and the log of its failure to the lines to change."""

import ast
import json
from pathlib import Path

import pytest

from support.logs import TRACEBACK, bar

CELLS = [
    "from trl import SFTConfig, SFTTrainer\nfrom transformers import AutoModelForCausalLM\nfrom peft import LoraConfig",
    'model = AutoModelForCausalLM.from_pretrained("Qwen/Qwen2.5-7B", dtype="bfloat16")\n'
    "args = SFTConfig(per_device_train_batch_size=4, max_length=4096, gradient_checkpointing=False, bf16=True)\n"
    "SFTTrainer(model=model, args=args, peft_config=LoraConfig(r=16, target_modules='all-linear')).train()",
]
BANNER = "   \\\\   /|    NVIDIA L4. Num GPUs = 1. Max memory: 22.161 GB. Platform: Linux.\n"


def out_of_memory(gib):
    message = f"CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of {gib} GiB"
    return f"{TRACEBACK}torch.OutOfMemoryError: {message}\n"


@pytest.fixture(autouse=True)
def notebook(isolated):
    cells = [{"cell_type": "code", "source": text, "outputs": []} for text in CELLS]
    Path("train.ipynb").write_text(json.dumps({"cells": cells, "metadata": {}, "nbformat": 4}))


@pytest.mark.parametrize(
    ("gib", "key", "value"), [(39.49, "gpu", "a100-40gb"), (14.74, "gpu", "t4"), (4.75, "gpu_memory_gb", 5)]
)
def test_the_logged_memory_stands_for_the_card(llmplan, gib, key, value):
    Path("train.log").write_text(out_of_memory(gib))
    assert llmplan("track train.ipynb --log train.log --json").record["contradictions"] == [
        {"key": key, "value": value}
    ]


def test_the_first_fix_fits_that_card_and_leads_to_its_cell(llmplan):
    Path("train.log").write_text(out_of_memory(39.49))
    command = llmplan("track train.ipynb --log train.log").out.splitlines()[-1].partition("#")[0].split()[1:]
    assert "+++ train.ipynb, cell 2\n" in llmplan(" ".join(command)).out
    assert llmplan(" ".join(["plan", *command[2:-1], "--json"])).record["memory"]["peak_gib"] < 39.49


def test_a_card_that_the_log_names_is_taken_or_else_disputed(llmplan):
    Path("train.log").write_text(BANNER + bar(250, 30, last=20))
    assert "1 × L4" in llmplan("track train.ipynb --log train.log").out
    disputed = llmplan("track train.ipynb --log train.log --gpu h100 --remember")
    assert (disputed.status, "settle gpu first" in disputed.err) == (2, True)


def test_a_speed_is_not_remembered_for_a_card_that_was_only_assumed(llmplan):
    Path("train.log").write_text(bar(250, 30, last=20))
    result = llmplan("track train.ipynb --log train.log --remember")
    assert (result.status, "only assumed to be the H100" in result.err) == (2, True)


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("UserWarning: Transformer Engine and Apex are not installed. Falling back to Torch optimizers.", "Engine"),
        ("node1:77:77 [0] NCCL INFO Using network Socket", "TCP"),
        ("The fast path is not available because one of the required library is not installed.", "plain PyTorch"),
    ],
)
def test_a_slow_path_that_the_log_admits_is_the_cause(llmplan, line, named):
    Path("train.log").write_text(f"{line}\n{bar(250, 30, last=20)}")
    finding = llmplan("track train.ipynb --log train.log --json").record["findings"][0]
    assert "Its log says" in finding
    assert named in finding


def test_an_edit_imports_what_it_uses(llmplan):
    cells = json.loads(llmplan("export config train.ipynb --method qlora").out)["cells"]
    tree = ast.parse("\n".join("".join(cell["source"]) for cell in cells))
    imported = [node.name for node in ast.walk(tree) if isinstance(node, ast.alias)]
    assert sorted(imported) == [
        *("AutoModelForCausalLM", "BitsAndBytesConfig", "LoraConfig", "SFTConfig", "SFTTrainer", "torch")
    ]
