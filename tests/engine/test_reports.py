"""Cases from public reports of real runs, and behaviour that a formula once got wrong."""

import pytest

from llmplan.engine.questions.remedies import remedies
from llmplan.engine.questions.speedups import speedups
from support.plans import job, planned, predicted, speed

SWIFT = {"model": "qwen2.5-7b", "gpu": "a100-80gb", "micro_batch": 1, "recompute": "full"}


def test_a_micro_batch_of_one_has_no_padding():
    """ms-swift reports 3.5 hours. The mean length is a guess."""
    data = {"seq_len": 8192, "global_batch": 8, "examples": 9900, "epochs": 5, "tokens_per_example": 1500}
    plan = planned(**SWIFT, **data, gpus=4, framework="deepspeed", zero=3, packing=False)
    time = plan.prediction.time
    assert time.low < 3.5 * 3600 < time.high
    assert time.seconds == pytest.approx(3.5 * 3600, rel=0.25)
    assert not any("Padding" in warning for warning in plan.warnings)


def test_the_headline_says_when_pure_bf16_fits(llmplan):
    """ms-swift ran this in 76 GiB."""
    command = "plan --model qwen2.5-7b --gpu a100-80gb --gpus 1 --seq-len 2048 --micro-batch 1 --examples 1500"
    assert "; fits in pure-bf16" in llmplan(f"{command} --recompute full").out.splitlines()[2]
    assert "pure-bf16" not in llmplan(f"{command} --gpu a10").out.splitlines()[2]


def test_experts_in_a_loop_under_zero_3_are_slower_than_a_dense_model():
    """hiyouga/LlamaFactory#7921 found the sparse one 1.6 times slower."""
    keys = {"method": "lora", "framework": "deepspeed", "zero": 3, "gpu": "a100-80gb", "seq_len": 2048}
    dense, sparse = (speed(model=name, software_year=2025, **keys) for name in ("qwen2.5-32b", "qwen3-30b-a3b"))
    assert dense > 1.3 * sparse


def test_qlora_leaves_fused_experts_in_16_bits():
    plan = planned(model="qwen3-30b-a3b", method="qlora", gpu="rtx-4090", gpus=1)
    assert plan.prediction.memory.parts_gib["weights"] > 2 * 29e9 / 2**30
    assert any("fuses the experts" in warning for warning in plan.warnings)


@pytest.mark.parametrize(
    "keys",
    [
        {"model": "llama-2-13b"},
        pytest.param(
            {"model": "llama-3.1-70b", "gpu": "h200", "gpus": 48, "seq_len": 1024},
            marks=pytest.mark.xfail(reason="a known miss: 1.452 times", strict=True),
        ),
    ],
)
def test_fp8_gains_what_is_reported(keys):
    assert 1.3 <= speed(precision="fp8", **keys) / speed(**keys) <= 1.45


@pytest.mark.xfail(reason="a known miss: its many small launches make it 21% slower", strict=True)
def test_lora_on_a_small_model_is_about_as_fast_as_full_training():
    """huggingface/peft#664."""
    keys = {"model": "gpt2", "gpu": "a100-80gb", "gpus": 1, "framework": "hf", "seq_len": 512, "micro_batch": 8}
    assert speed(method="lora", global_batch=64, **keys) == pytest.approx(speed(global_batch=64, **keys), rel=0.2)


def test_the_kind_of_mlp_says_nothing_about_the_software():
    keys = {"model": "llama-3.2-1b", "seq_len": "32k", "framework": "fsdp", "zero": 3, "recompute": "full"}
    gated, ungated = predicted(**keys), predicted(gated_mlp=False, ffn=12288, **keys)
    assert ungated.speed.causes_s["attention"] == pytest.approx(gated.speed.causes_s["attention"])
    assert ungated.memory.peak_gib == pytest.approx(gated.memory.peak_gib, rel=0.02)


def test_selective_recomputation_of_the_latent_up_projection_costs_its_flops():
    keys = {"model": "deepseek-v3", "gpus": 1024, "tp": 1, "pp": 8, "vpp": 1, "cp": 1, "ep": 64, "micro_batch": 1}
    plain, selective = (predicted(recompute=mode, zero=1, **keys) for mode in ("none", "selective"))
    assert selective.memory.worst.activations.saved < plain.memory.worst.activations.saved
    recomputed = (selective.speed.hfu / selective.speed.mfu - 1) * job(**keys).flops_per_token
    assert recomputed == pytest.approx(61 * 2 * 128 * (1536 * 192 + 512 * 256))


def test_frozen_experts_get_no_adapters_even_one_to_a_gpu():
    keys = {"model": "mixtral-8x7b", "method": "lora", "framework": "generic", "tp": 1, "pp": 1, "cp": 1, "zero": 0}
    attention_adapters = 32 * 16 * (2 * (4096 + 4096) + 2 * (4096 + 1024))
    assert predicted(ep=8, **keys).memory.worst.share.trained == attention_adapters


def test_the_search_tries_every_micro_batch_that_divides_the_batch():
    keys = {"model": "gpt2", "framework": "fsdp"}
    assert speed(gpus=24, global_batch=480, **keys) >= speed(gpus=24, global_batch=480, micro_batch=20, **keys) / 1.02
    assert predicted(gpus=24, **keys).time.seconds < predicted(gpus=16, **keys).time.seconds


def test_the_default_batch_keeps_a_round_count_of_gpus_busy():
    more, fewer = (predicted(model="llama-3.1-70b", gpus=gpus) for gpus in (512, 504))
    assert more.time.gpu_hours < 1.05 * fewer.time.gpu_hours


def test_what_would_make_it_faster_is_ranked_and_true():
    keys = {"model": "qwen3-235b-a22b", "gpus": 256, "tokens": "1T", "ep": 32}
    plan = planned(**keys)
    found = speedups(plan)
    assert {"expert_dispatch": "deepep"} in [each.changes for each in found]
    assert [each.gain for each in found] == sorted((each.gain for each in found), reverse=True)
    for each in found:
        assert speed(**keys | each.changes) == pytest.approx((1 + each.gain) * speed(**keys))


def test_packing_is_offered_with_its_gain_in_real_tokens():
    keys = {"method": "lora", "gpus": 1, "examples": 10_000, "tokens_per_example": 300, "padding": "max"}
    gains = {next(iter(each.changes)): each.gain for each in speedups(planned(packing=False, seq_len=2048, **keys))}
    assert gains["packing"] == pytest.approx(2048 / 300 - 1, rel=0.15)


def test_two_harmless_changes_are_offered_together_and_keep_the_batch():
    keys = {"model": "qwen3-8b", "method": "qlora", "gpu": "rtx-4090", "gpus": 1, "seq_len": 4096}
    plan = planned(micro_batch=8, accumulation=2, recompute="none", fp32_embeddings=False, fused_loss=True, **keys)
    (cure,) = (each for each in remedies(plan) if "recompute" in each.changes)
    assert len(cure.changes) > 1
    assert plan.job.changed(**cure.changes).data.global_batch == 16
    assert cure.prediction.is_within_capacity


def test_nothing_is_offered_that_the_launcher_would_refuse():
    assert {"precision": "fp8"} in [each.changes for each in speedups(planned())]
    assert {"precision": "fp8"} not in [each.changes for each in speedups(planned(framework="hf"))]


def test_a_part_filled_node_and_a_much_larger_batch_are_offered():
    assert {"gpus": 128} in [each.changes for each in speedups(planned(model="llama-3.1-70b", gpus=129))]
    offered = speedups(planned(model="deepseek-v3", gpu="h800", gpus=2048, global_batch=1024, tokens="14.8T"))
    assert max(each.changes.get("global_batch", 0) for each in offered) >= 8192  # DeepSeek's own was 15,360


def test_megatron_has_no_multi_token_prediction_under_yarn():
    """Its validate_args asserts so, in 0.20 and 0.21; latent attention's YaRN is another option."""
    warnings = planned(model="gpt-oss-20b", mtp_layers=1, framework="megatron").warnings
    assert any("mtp_layers with YaRN" in warning for warning in warnings)
    assert not any("YaRN" in warning for warning in planned(model="deepseek-v2-lite", mtp_layers=1).warnings)


def test_k_bit_preparation_doubles_fused_experts():
    """bitsandbytes-foundation/bitsandbytes#1780: out of memory on 80 GB."""
    keys = {"model": "qwen3-vl-30b-a3b", "method": "qlora", "gpu": "a100-80gb", "gpus": 1, "framework": "hf"}
    assert not planned(**keys).fitting
    assert planned(fp32_embeddings=False, **keys).fitting
