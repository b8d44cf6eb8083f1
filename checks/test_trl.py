"""TRL's own DPO and distillation trainers, on a tiny model: their FLOPs and peak memory against the plan's."""

import weakref

import pyarrow
import pytest
import torch
from datasets import Dataset
from tokenizers import Tokenizer, models, pre_tokenizers
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast
from trl import DPOConfig, DPOTrainer
from trl.experimental.gkd import GKDConfig, GKDTrainer

from llmplan.catalogs import load_catalog
from llmplan.engine import Scenario, plan

# The vocabulary is large beside the width, as in real models, so that the logits set the peak.
VOCAB, HIDDEN, LAYERS, LENGTH, BATCH = 8192, 64, 2, 128, 2
SETTINGS = {
    "per_device_train_batch_size": BATCH,
    "max_length": LENGTH,
    "use_cpu": True,
    "bf16": False,
    "gradient_checkpointing": False,
    "report_to": "none",
}


class PeakBytes(TorchDispatchMode):
    """Of the tensors that are made while it is on."""

    def __init__(self):
        super().__init__()
        self.live, self.peak = {}, 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        given = {each.untyped_storage().data_ptr() for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)}
        result = function(*args, **(kwargs or {}))
        for storage in (each.untyped_storage() for each in tree_leaves(result) if torch.is_tensor(each)):
            if (address := storage.data_ptr()) not in given and address not in self.live:
                self.live[address] = storage.nbytes()
                weakref.finalize(storage, self.live.pop, address, None)
        self.peak = max(self.peak, sum(self.live.values()))
        return result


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
    recipe = {"framework": "hf", "precision": "fp32", "flash_attention": False, "recompute": "none"}
    batch = {"gpus": 1, "seq_len": LENGTH, "global_batch": BATCH, "micro_batch": BATCH}
    return plan(Scenario(objective=objective, **shape, **recipe, **batch), load_catalog([]))


def one_step(trainer):
    trainer.model.train()
    trainer.compute_loss(trainer.model, next(iter(trainer.get_train_dataloader()))).backward()


TRAINERS = pytest.mark.parametrize(("objective", "make"), [("dpo", dpo_trainer), ("distill", distilling_trainer)])


@TRAINERS
def test_the_passes_are_trls(objective, make, tmp_path):
    trainer, job = make(tmp_path), planned(objective).job
    with FlopCounterMode(display=False) as counter:
        one_step(trainer)
    # Eager attention computes the whole square, of which the plan counts the causal half: four passes of that.
    other_half = 4 * 2 * LAYERS * HIDDEN * LENGTH
    expected = (job.flops_per_token + other_half) * job.data.tokens_per_step
    assert counter.get_total_flops() == pytest.approx(expected, rel=0.02)


@TRAINERS
def test_the_peak_is_trls(objective, make, tmp_path):
    trainer, parts_gib = make(tmp_path), planned(objective).prediction.memory.parts_gib
    with PeakBytes() as tracker:
        one_step(trainer)
    assert tracker.peak / 2**30 == pytest.approx(parts_gib["activations"] + parts_gib["logits"], rel=0.1)
