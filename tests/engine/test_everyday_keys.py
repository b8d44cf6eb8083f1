"""Heads, evaluation, kernels, the base's type, and the frameworks that are built on the Trainer."""

import pytest

from llmplan.engine import InputError, Scenario
from llmplan.engine.questions.remedies import remedies
from support.plans import job, planned, predicted, speed

GIB = 2**30
LLAMA_8B, EMBEDDING = 8_030_261_248, 128_256 * 4096
TUNE = {"model": "llama-3.1-8b", "gpus": 1, "framework": "hf", "method": "lora", "examples": 8000, "seq_len": 2048}
TUNE |= {"tokens_per_example": 2048, "global_batch": 8, "micro_batch": 1, "recompute": "full"}


def test_sft_and_pretrain_are_train():
    assert Scenario(objective="SFT").objective == Scenario(objective="pretrain").objective == "train"


@pytest.mark.parametrize(("objective", "rows"), [("reward", 2), ("classify", 1), ("embed", 2)])
def test_an_objective_with_its_own_head_has_no_logits(objective, rows):
    plan = planned(**TUNE | {"method": "full", "gpu": "b300", "precision": "pure-bf16"}, objective=objective)
    assert plan.job.trainable_params == LLAMA_8B - EMBEDDING + 4096
    assert plan.job.data.tokens == 8000 * rows * 2048
    assert plan.prediction.memory.worst.activations.logits == 0


def test_evaluation_has_its_own_peak_and_its_own_remedy():
    plan = planned(**TUNE, gpu="rtx-4090", eval_examples=200)
    memory = plan.prediction.memory
    assert (memory.verdict, memory.moment) == ("no", "evaluation")
    assert memory.parts_gib["logits"] == pytest.approx(8 * 2048 * 128_256 * (2 + 4 + 4) / GIB)
    assert {"eval_micro_batch": 1} in [remedy.changes for remedy in remedies(plan)]


def test_evaluation_takes_a_forward_pass_for_each_example():
    keys = TUNE | {"method": "full", "gpu": "b300", "recompute": "none", "eval_micro_batch": 1}
    phases = predicted(**keys, eval_examples=80, eval_every=10).speed.phases_s
    assert phases["evaluate"] == pytest.approx(phases["update"] / 3, rel=0.2)
    assert predicted(**keys, eval_examples="1%", eval_every=10).speed.phases_s == phases
    assert predicted(**keys, eval_examples=80).speed.phases_s["evaluate"] == pytest.approx(phases["evaluate"] / 100)
    assert predicted(**keys, eval_examples=0).speed.phases_s["evaluate"] == 0


@pytest.mark.parametrize(("base", "layer_bytes", "end_bytes"), [("bf16", 2, 2), ("fp32", 4, 4), ("int8", 1, 2)])
def test_the_bases_type(base, layer_bytes, end_bytes):
    frozen_bytes = predicted(**TUNE, base_precision=base).memory.worst.share.frozen_bytes
    assert frozen_bytes == pytest.approx(layer_bytes * (LLAMA_8B - 2 * EMBEDDING) + end_bytes * 2 * EMBEDDING, rel=1e-4)


def test_trl_and_verl_load_the_base_in_fp32_unless_deepspeed_casts_it():
    bases = [job(**TUNE | keys).recipe.base_precision for keys in ({"framework": "trl"}, {"framework": "verl"}, {})]
    assert bases == ["fp32", "fp32", "bf16"]
    assert job(**TUNE | {"framework": "trl", "sharding": "deepspeed"}).recipe.base_precision == "bf16"


def test_trained_embeddings_are_untied_copies():
    keys = TUNE | {"model": "llama-3.2-1b"}
    added = job(**keys, train_embeddings=True).trainable_params - job(**keys).trainable_params
    assert added == pytest.approx(2 * 128_256 * 2048, rel=1e-5)


@pytest.mark.parametrize("framework", ["trl", "llamafactory", "axolotl", "ms-swift"])
def test_sharding_names_the_back_end(framework):
    keys = {"model": "qwen3-8b", "zero": 3, "micro_batch": 1, "recompute": "full", "fused_loss": False}
    keys |= {"expandable_segments": False, "sync_each_batch": True, "attention_kernel": "flash2"}
    for library in ("deepspeed", "fsdp"):
        own, plain = predicted(**keys, framework=framework, sharding=library), predicted(**keys, framework=library)
        assert own.memory.parts_gib["optimizer"] == plain.memory.parts_gib["optimizer"]
        assert own.speed.step_s == pytest.approx(plain.speed.step_s)


def test_flash_attention_2_is_slow_only_from_hopper_on():
    keys = TUNE | {"seq_len": 32_768, "tokens_per_example": 32_768, "fused_loss": True}

    def ratio(gpu):
        return speed(**keys, gpu=gpu, attention_kernel="flash2") / speed(**keys, gpu=gpu, attention_kernel="sdpa")

    assert ratio("b200") < ratio("h100") < 0.85 < ratio("a100-80gb") == 1


def test_the_kernel_and_its_older_switch_never_disagree():
    assert not job(attention_kernel="eager").recipe.flash_attention
    assert Scenario(attention_kernel="flash2").changed(flash_attention=False).given() == {"flash_attention": False}
    with pytest.raises(InputError, match="disagree"):
        Scenario(attention_kernel="eager", flash_attention=True)


@pytest.mark.parametrize("seq_len", [1024, 8192])
def test_linear_attention_without_its_kernels(seq_len):
    """Public runs of Qwen3.5 were 1.7 to 7.9 times slower."""
    keys = TUNE | {"model": "qwen3.5-4b", "gpu": "a100-80gb", "seq_len": seq_len, "tokens_per_example": seq_len}
    assert 1.7 < speed(**keys) / speed(**keys, linear_attention_kernels=False) < 7.9


def test_a_card_with_other_memory():
    assert predicted(gpu="rtx-4090", gpu_memory_gb=48).memory.capacity_gib == 47.5


def test_a_share_that_is_evaluated_is_not_trained_on():
    keys = {"method": "lora", "examples": 20_000, "epochs": 3, "packing": False, "global_batch": 8}
    data = planned(eval_examples=0.1, **keys).job.data
    assert (data.steps, data.evaluated_rows) == (3 * 18_000 // 8, 2000)
