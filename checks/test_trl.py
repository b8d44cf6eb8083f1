"""The current TRL's own trainers, on tiny models: their FLOPs and peak memory against the plan's."""

import csv
from pathlib import Path

import pyarrow
import pytest
from datasets import Dataset
from tokenizers import Tokenizer, models, pre_tokenizers
from torch.utils.flop_counter import FlopCounterMode
from trace_trainers import measured
from tracing.meters import PeakBytes
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast
from trl import DPOConfig, DPOTrainer
from trl.experimental.gkd import GKDConfig, GKDTrainer

from llmplan.catalogs import load_catalog
from llmplan.engine import Scenario, plan

# The vocabulary is large beside the width, as in real models, so that the logits set the peak.
VOCAB, HIDDEN, LAYERS, LENGTH, BATCH = 8192, 64, 2, 128, 2
TRACED = Path(__file__).parent.parent / "tests" / "data" / "traced"
SETTINGS = {
    "per_device_train_batch_size": BATCH,
    "max_length": LENGTH,
    "use_cpu": True,
    "bf16": False,
    "gradient_checkpointing": False,
    "report_to": "none",
}


def tiny_model():
    sizes = {"hidden_size": HIDDEN, "intermediate_size": 4 * HIDDEN, "num_hidden_layers": LAYERS}
    config = LlamaConfig(vocab_size=VOCAB, num_attention_heads=2, attn_implementation="eager", **sizes)
    return LlamaForCausalLM(config)


def tokenizer():
    words = Tokenizer(models.WordLevel({"<pad>": 0, "<eos>": 1, "a": 2}, unk_token="<pad>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    template = "{% for message in messages %}{{ message.content }}{% endfor %}"
    return PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", eos_token="<eos>", chat_template=template)


def dpo_trainer(folder):
    pair = {"prompt": "a ", "chosen": "a " * LENGTH, "rejected": "a " * LENGTH}
    data = Dataset(pyarrow.Table.from_pylist([pair] * BATCH), fingerprint="tiny")
    config = DPOConfig(folder, **SETTINGS)
    return DPOTrainer(tiny_model(), tiny_model(), args=config, train_dataset=data, processing_class=tokenizer())


def distilling_trainer(folder):
    messages = [{"role": "user", "content": "a "}, {"role": "assistant", "content": "a " * (LENGTH - 1)}]
    data = Dataset(pyarrow.Table.from_pylist([{"messages": messages}] * BATCH), fingerprint="tiny")
    config = GKDConfig(folder, lmbda=0, **SETTINGS)
    return GKDTrainer(tiny_model(), tiny_model(), args=config, train_dataset=data, processing_class=tokenizer())


def planned(objective):
    shape = {"layers": LAYERS, "hidden": HIDDEN, "heads": 2, "ffn": 4 * HIDDEN, "vocab": VOCAB}
    recipe = {"framework": "trl", "precision": "fp32", "flash_attention": False, "recompute": "none"}
    batch = {"gpus": 1, "seq_len": LENGTH, "global_batch": BATCH, "micro_batch": BATCH}
    return plan(Scenario(objective=objective, **shape, **recipe, **batch), load_catalog([]))


def one_step(trainer):
    trainer.model.train()
    trainer.compute_loss(trainer.model, next(iter(trainer.get_train_dataloader()))).backward()


@pytest.mark.parametrize(("objective", "make"), [("dpo", dpo_trainer), ("distill", distilling_trainer)])
def test_the_passes_are_trls(objective, make, tmp_path):
    trainer, job = make(tmp_path), planned(objective).job
    with FlopCounterMode(display=False) as counter:
        one_step(trainer)
    # Eager attention computes the whole square, of which the plan counts the causal half: four passes of that.
    other_half = 4 * 2 * LAYERS * HIDDEN * LENGTH
    # A tiled loss makes the logits again. Its two gradients are added up in place, which the counter doesn't see.
    by_tiles = (1 - 2) * 2 * HIDDEN * VOCAB if job.recipe.fused_loss else 0
    expected = (job.flops_per_token + other_half + by_tiles) * job.data.tokens_per_step
    assert counter.get_total_flops() == pytest.approx(expected, rel=0.02)


def test_distillation_on_text_holds_whole_logits(tmp_path):
    trainer, parts_gib = distilling_trainer(tmp_path), planned("distill").prediction.memory.parts_gib
    with PeakBytes() as counter:
        one_step(trainer)
    weights_gib = 2 * sum(each.nbytes for each in trainer.model.parameters()) / 2**30  # which it meets as views
    assert counter.peak / 2**30 - weights_gib == pytest.approx(parts_gib["activations"] + parts_gib["logits"], rel=0.1)


@pytest.mark.parametrize(
    "row", csv.DictReader((TRACED / "runs.csv").read_text().splitlines()), ids=lambda row: row["id"]
)
def test_the_traces_that_the_tests_keep_are_of_this_release(row):
    assert float(measured(row, TRACED)["memory_gib"]) == pytest.approx(float(row["memory_gib"]), rel=0.01)
