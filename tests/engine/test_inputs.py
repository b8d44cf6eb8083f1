from contextlib import suppress
from datetime import date

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from llmplan.engine import InputError, Scenario
from llmplan.engine.inputs.keys import KEYS
from llmplan.engine.inputs.scenario import parse_value
from support.plans import job, planned

DAY = 86400


@pytest.mark.parametrize(
    ("key", "typed", "value"),
    [
        ("params", "8B", 8e9),
        ("params", "8 b", 8e9),
        ("params", "8e9", 8e9),
        ("params", "1,5B", 1.5e9),
        ("tokens", "1.4T", 1.4e12),
        ("tokens", "1,400B", 1.4e12),
        ("tokens", "1.400.000", 1.4e6),
        ("tokens", "1\u00a0400\u00a0000", 1.4e6),
        ("tokens", "15_000", 15_000),
        ("examples", "32k", 32_000),
        ("seq_len", "32k", 32_768),
        ("mfu", "40%", 0.4),
        ("mfu", "0,400", 0.4),
        ("mfu", 40, 0.4),
        ("utilization", 1, 1),
        ("budget", "$250k", 250_000),
        ("budget", "1.234,50 USD", 1234.5),
        ("deadline", "6w", 42 * DAY),
        ("deadline", "2027-03-01", date(2027, 3, 1)),
        ("duration", "30 days", 30 * DAY),
        ("duration", "1h 30m", 5400),
        ("job_limit", "48:00:00", 2 * DAY),
        ("job_limit", "2-00:00:00", 2 * DAY),
        ("precision", "Pure_BF16", "pure-bf16"),
        ("lora_targets", "v_proj, q_proj", "q v"),
        ("zero", 0, 0),
        ("overhead_usd_per_gpu_hour", "0", 0),
    ],
)
def test_values_read_as_people_type_them(key, typed, value):
    assert parse_value(key, typed) == value


@pytest.mark.parametrize(
    ("key", "typed"),
    [
        ("params", 8),
        ("mfu", 1),
        ("duration", "6m"),
        ("duration", 48),
        ("job_limit", "30:00"),
        ("gpus", "1.024"),
        ("global_batch", "4M"),
    ],
)
def test_what_is_ambiguous_gets_a_question(key, typed):
    with pytest.raises(InputError, match=rf"{key}: .*\?"):
        parse_value(key, typed)


@pytest.mark.parametrize("typed", ["nan", float("inf"), -1, "1e999", True, [1], 10**5000, "10²"], ids=range(8))
@pytest.mark.parametrize("key", [name for name, key in KEYS.items() if key.kind.numeric])
def test_every_number_has_a_range(key, typed):
    with pytest.raises(InputError, match=key):
        parse_value(key, typed)


def test_a_misspelt_key_gets_a_suggestion():
    with pytest.raises(InputError, match="did you mean seq_len"):
        Scenario(seqlen=4096)


def test_rivals_are_an_error_together_and_cleared_by_an_edit():
    with pytest.raises(InputError, match="model and params"):
        Scenario(model="gpt2", params="8B")
    assert Scenario(model="gpt2", gpus=4).changed(params="8B").given() == {"params": 8e9, "gpus": 4}


@settings(max_examples=1500)
@given(st.sampled_from(list(KEYS)), st.text() | st.text("0123456789.,_ eEkKmMbBtT%$:-dhsw", max_size=12))
@example("duration", "1e-999s")
@example("mfu", "%")
def test_a_parser_answers_or_gives_its_own_error_and_what_it_writes_reads_back(key, text):
    value = None
    with suppress(InputError):
        value = parse_value(key, text)
    if value is not None:
        assert parse_value(key, KEYS[key].kind.text(value)) == value


def test_the_defaults():
    default = job()
    assert (default.model.id, default.cluster.gpu.id, default.cluster.gpus) == ("llama-3.1-8b", "h100-sxm", 8)
    assert (default.data.seq_len, default.data.positions_per_step) == (4096, 2**21)
    recipe = {"method": "full", "lora_rank": 16, "lora_targets": "all", "precision": "bf16", "optimizer": "adamw"}
    recipe |= {"flash_attention": True, "compiled": False, "fused_loss": True, "offload": "none"}
    assert {key: getattr(default.recipe, key) for key in recipe} == recipe
    assert job(model="gpt2").data.seq_len == 1024
    assert job(gpu="v100").recipe.precision == "fp16"
    assert (job(method="lora").recipe.framework.name, job(method="lora").data.seq_len) == ("trl", 2048)


def test_examples_become_tokens_and_steps():
    keys = {"examples": "50k", "tokens_per_example": 600, "epochs": 3, "seq_len": 2048, "global_batch": 64}
    packed, padded = job(**keys).data, job(**keys, packing=False).data
    assert packed.tokens == padded.tokens == 90_000_000
    assert (packed.steps, padded.steps) == (687, 2344)  # 90M / (64 × 2048), and 150,000 / 64, rounded up


def test_a_batch_in_tokens_is_binary():
    assert job(global_batch="4M tokens", seq_len="8k").data.global_batch == 512


def test_a_precision_that_the_gpu_lacks_is_refused():
    with pytest.raises(InputError, match="A100 80GB has no fp8; use bf16"):
        job(gpu="a100-80gb", precision="fp8")


def test_cutting_long_examples_lowers_their_mean():
    """A log-normal of mean 1,000 and spread 0.7, cut at its mean, keeps 2 × Φ(−0.35) = 72.6% of its tokens."""
    data = job(examples=1000, tokens_per_example=1000, longest_example=100_000, seq_len=1000, packing=False).data
    assert data.tokens == pytest.approx(726_300, rel=0.01)


def test_the_default_batch_stays_at_8m_tokens_where_cp_can_use_the_gpus():
    assert job(model="llama-3.1-70b", gpus=512, seq_len="128k").data.global_batch == 2**23 // 2**17


def test_a_run_of_few_steps_is_said_to_be_so():
    keys = {"method": "lora", "gpus": 1, "examples": 500, "tokens_per_example": 200}
    assert any("only 1 step" in warning for warning in planned(**keys, global_batch=64).warnings)
    assert not any("only" in warning for warning in planned(**keys).warnings)


@pytest.mark.parametrize("tp", [5, 8, 10])
def test_a_suggested_pin_suits_both_the_heads_and_the_gpus(tp):
    with pytest.raises(InputError, match=r"try 4$"):
        job(model="llama-3.1-70b", gpus=100, tp=tp)


def test_generation_counts_the_flops_of_its_prompts():
    keys = {"model": "qwen3-32b", "objective": "generate", "prompt_tokens": 2000, "response_tokens": 500}
    assert job(**keys).flops_per_token == pytest.approx(5 * 2 * 32.8e9, rel=0.05)
