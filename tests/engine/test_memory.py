import pytest
from hypothesis import assume, given

from llmplan.engine.operations.setting import Shard
from llmplan.engine.planning import pinned_to
from llmplan.engine.questions.remedies import methods_side_by_side, remedies
from llmplan.engine.sharding.states import bytes_per_param
from llmplan.engine.step.activations import layer_bytes
from llmplan.engine.step.stages import chunk_layers, micro_batches_in_flight
from support.plans import FINE_TUNE, UNSPLIT, job, planned, predicted, scenarios

GIB = 2**30


def kept(autocast=False, tp=1, sequence_parallel=False, recompute="none", **keys):
    work = job(**keys)
    kernels, policy = work.recipe.kernels(autocast=autocast), work.recipe.policy(recompute)
    return layer_bytes(work.update.body[0], kernels, work.data.peak_length, Shard(tp, sequence_parallel), policy).kept


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"framework": "megatron"}, (2, 4, 12)),
        ({"framework": "deepspeed"}, (2, 2, 12)),
        ({"framework": "fsdp"}, (4, 4, 8)),
        ({"precision": "pure-bf16"}, (2, 2, 4)),
        ({"precision": "pure-bf16", "optimizer": "adamw-8bit"}, (2, 2, 2)),
    ],
)
def test_bytes_for_each_parameter(keys, expected):
    work = job(**keys)
    assert bytes_per_param(work, work.recipe.backend_name(0))[1:4] == expected


def test_what_transformers_saves():
    h, q, k, f, r = 4096, 4096, 1024, 14336, 16
    hf = {"framework": "hf", "precision": "pure-bf16"}
    assert kept(**hf) == pytest.approx(200_840, abs=8)
    assert kept(framework="hf", autocast=True) == pytest.approx(200_840 + 10 * h, abs=8)
    assert kept(**hf, method="lora") == 28 * h + 8 * q + 4 * k + 10 * f + 4 * 32 + 28 * r
    assert kept(framework="hf", method="lora") == 18 * h + 6 * q + 4 * k + 8 * f + 4 * 32 + 14 * r
    assert kept(**hf, recompute="full") == 2 * h


@pytest.mark.parametrize(
    ("model", "sizes", "measured"),
    [
        ("phi-3-mini-4k", {"kv_heads": 2}, 9208),
        ("olmo-2-7b", {"kv_heads": 2}, 11328),
        ("pythia-6.9b", {}, 5864),
        ("starcoder2-7b", {"kv_heads": 2}, 4712 + 2 * 192),  # its dropout masks, which were off
    ],
)
def test_other_families_against_autograds_saved_tensors(model, sizes, measured):
    """Measured with transformers 5.27 on blocks of this size."""
    small = {"hidden": 192, "heads": 4, "ffn": 500, **sizes}
    assert kept(model=model, framework="hf", precision="pure-bf16", **small) == pytest.approx(measured, rel=0.01)


def test_korthikantis_counts_for_a_gpt_block():
    h, a, s, gpt = 12288, 96, 2048, {"model": "gpt-3-175b", "flash_attention": False}
    assert kept(**gpt) == pytest.approx(34 * h + 5 * a * s, rel=0.001)
    assert kept(**gpt, tp=8) == pytest.approx(10 * h + 24 * h / 8 + 5 * a * s / 8, rel=0.001)
    assert kept(**gpt, tp=8, sequence_parallel=True) == pytest.approx((34 * h + 5 * a * s) / 8, rel=0.001)


def test_unequal_stages_leave_room_for_the_two_ends():
    assert chunk_layers(job(model="llama-3.1-405b"), 16, 1) == [7, *[8] * 14, 7]


def test_interleaving_holds_more_in_flight():
    """Korthikanti et al.: p × (1 + (p - 1) / (p × v)) micro-batches on the first stage."""
    assert micro_batches_in_flight(rank=0, pp=8, vpp=3, accumulation=64) == pytest.approx(8 * (1 + 7 / 24))


@given(scenarios)
def test_the_parts_sum_to_the_whole(keys):
    assume(prediction := predicted(**keys))
    memory = prediction.memory
    assert min(memory.parts_gib.values()) >= 0
    assert sum(memory.parts_gib.values()) == pytest.approx(memory.peak_gib)
    assert 0 < memory.allocated_gib <= memory.reserved_gib <= memory.peak_gib


@given(scenarios)
def test_a_longer_sequence_never_needs_less_and_recomputing_never_more(keys):
    assume((plan := planned(**keys)).prediction)
    pinned = keys | pinned_to(plan.job, plan.prediction.layout) | {"global_batch": plan.job.data.global_batch}
    longer = predicted(**pinned | {"seq_len": 2 * keys["seq_len"]})
    assert longer.memory.peak_gib >= plan.prediction.memory.peak_gib
    full, none = (predicted(**pinned | {"recompute": mode}).memory.peak_gib for mode in ("full", "none"))
    assert full <= none * (1 + 1e-9)


@given(scenarios)
def test_the_fewest_gpus_do_fit(keys):
    assume(fewest := planned(**keys).min_gpus)
    assert planned(**keys | {"gpus": fewest}).fitting


def test_offload_still_leaves_activations_on_the_gpu_and_shows_host_ram():
    memory = predicted(
        params="6.8B", framework="deepspeed", offload="all", gpus=1, **UNSPLIT | {"seq_len": 2048}
    ).memory
    assert memory.peak_gib > 10
    assert memory.host_gib_per_node == pytest.approx(18 * 6.8e9 / GIB, rel=0.02)


def test_70b_needs_two_nodes_though_the_rule_says_one():
    plan = planned(model="llama-3.1-70b")
    assert (plan.prediction.memory.verdict, plan.min_gpus, plan.rule.gpus_to_fit[1]) == ("no", 16, 8)


def test_8b_on_eight_3090s_is_never_a_plain_fit():
    assert predicted(gpu="rtx-3090", framework="deepspeed", zero=3, seq_len=512).memory.verdict != "fits"


def test_logits_sink_a_long_lora_and_the_fused_loss_is_offered_first():
    plan = planned(model="qwen2.5-7b", method="lora", seq_len="32k", gpus=1, framework="hf")
    assert not plan.fitting
    assert plan.prediction.memory.parts_gib["logits"] == pytest.approx(56, abs=0.5)
    assert remedies(plan)[0].changes == {"fused_loss": True}


def test_every_remedy_works_when_applied():
    found = remedies(planned(model="llama-3.1-70b"))
    assert {"gpus": 16} in [remedy.changes for remedy in found]
    assert all(planned(model="llama-3.1-70b", **remedy.changes).fitting for remedy in found)


def test_qlora_needs_less_than_lora_which_needs_less_than_full():
    plans = methods_side_by_side(job(**FINE_TUNE, zero=0, micro_batch=1, recompute="full"))
    full, lora, qlora = (plans[method][1].prediction.memory.peak_gib for method in ("full", "lora", "qlora"))
    assert qlora < lora < full


def test_the_least_memory_keeps_that_order_when_the_layouts_are_searched():
    plans = {method: plan for method, (_, plan) in methods_side_by_side(job(**FINE_TUNE)).items()}
    assert plans["qlora"].least_gib < plans["lora"].least_gib < plans["full"].least_gib
    leanest = predicted(**FINE_TUNE, method="lora", zero=3, sync_each_batch=True, micro_batch=1, recompute="full")
    assert plans["lora"].least_gib == pytest.approx(leanest.memory.peak_gib)


def test_the_students_full_fine_tune_is_at_the_edge():
    assert predicted(**FINE_TUNE).memory.verdict == "tight"


def test_fp8_saves_no_state():
    bf16, fp8 = (predicted(precision=name, zero=1, **UNSPLIT).memory.parts_gib for name in ("bf16", "fp8"))
    assert fp8["weights"] > bf16["weights"]
    assert fp8["optimizer"] == bf16["optimizer"]


def test_the_first_stage_is_judged_not_the_mean():
    memory = predicted(model="llama-2-70b", gpus=64, tp=4, pp=16, vpp=1, micro_batch=1, recompute="none").memory
    assert (memory.worst.stage.rank, memory.worst.activations.in_flight) == (0, 16)


@pytest.mark.parametrize("keys", [{"lora_rank": 8}, {"epochs": 2, "tokens": "1B"}, {"zero": 3, "gpus": 1}])
def test_an_input_with_no_effect_is_said_so(keys):
    assert any(warning.startswith(f"{next(iter(keys))} has no effect") for warning in planned(**keys).warnings)


def test_fsdp_holds_no_gathered_weights_at_the_optimizer_step():
    """IBM measured 33.74 GiB, which is five bf16 copies of 7.24B parameters over two GPUs."""
    keys = {"model": "mistral-7b-v0.1", "gpu": "a100-80gb", "gpus": 2, "framework": "hf", "software_year": 2024}
    layout = {"zero": 3, "micro_batch": 2, "global_batch": 4, "seq_len": 4096, "recompute": "full"}
    memory = predicted(**keys, **layout, precision="pure-bf16").memory
    assert memory.allocated_gib == pytest.approx(33.74, rel=0.01)


def changes_offered(**keys):
    return [remedy.changes for remedy in remedies(planned(**keys))]


def test_a_set_of_changes_may_go_on_to_qlora_and_leaves_room():
    keys = {"model": "qwen3.5-9b", "gpu": "4090", "gpus": 1, "method": "lora", "micro_batch": 4, "accumulation": 4}
    found = remedies(planned(**keys, examples=9000, recompute="full"))
    assert any(each.changes.get("method") == "qlora" and each.prediction.memory.verdict == "fits" for each in found)


def test_a_count_that_divides_badly_is_offered_the_whole_nodes_below_it():
    assert {"gpus": 96} in changes_offered(model="llama-3.1-70b", gpus=97)


def test_a_sequence_too_long_for_one_card_is_offered_more_cards_to_share_it():
    keys = {"model": "qwen2.5-7b", "method": "lora", "seq_len": "32k", "gpu": "a100-80gb", "examples": 1000}
    assert {"gpus": 2, "cp": 2} in changes_offered(**keys, gpus=1, framework="hf")


def test_unsloth_quantises_fused_experts_and_transformers_does_not():
    keys = {
        "model": "qwen3-30b-a3b",
        "method": "qlora",
        "gpu": "a100-40gb",
        "gpus": 1,
        "examples": 1000,
        "seq_len": 1024,
    }
    expert_params = 48 * 128 * 3 * 2048 * 768
    weights = {name: predicted(**keys, framework=name).memory.parts_gib["weights"] for name in ("unsloth", "hf")}
    assert weights["unsloth"] < 0.65 * expert_params / GIB and weights["hf"] > 2 * expert_params / GIB
    assert {"software_year": 2025} in changes_offered(**keys, framework="hf")
