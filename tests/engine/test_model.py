import pytest

from llmplan.engine import InputError
from llmplan.engine.model.counts import count_params, lora_params
from support.plans import CATALOG, job, rows


@pytest.mark.parametrize("row", rows("params.csv"), ids=lambda row: row["name"])
def test_counts_equal_transformers_and_peft(row):
    shape = CATALOG.models[row["name"]].shape
    counts = count_params(shape)
    assert (counts.total, counts.active) == (int(row["total"]), int(row["active"]))
    if row["towers"]:
        assert counts.towers == int(row["towers"])
    if row["lora_r16"]:
        assert lora_params(shape, rank=16, targets="all") == int(row["lora_r16"])


@pytest.mark.parametrize("row", rows("flops.csv"), ids=lambda row: f"{row['name']}-{row['seq_len']}")
def test_flops_equal_pytorchs_counter_or_less_under_a_window(row):
    shape, seq_len = CATALOG.models[row["name"]].shape, int(row["seq_len"])
    flops, counted = job(model=row["name"], seq_len=seq_len).flops_per_token, int(row["flops_per_token_causal"])
    assert flops < counted if 0 < shape.window < seq_len else flops == counted


def test_a_window_costs_what_its_mask_holds():
    flops = job(model="mistral-7b-v0.1", seq_len=8192).flops_per_token
    keys = sum(min(position + 0.5, 4096) for position in range(8192)) / 8192
    assert flops == pytest.approx(6 * 7110393856 + 12 * 32 * 4096 * keys)


def test_lora_on_some_matrices():
    assert job(method="lora", lora_rank=8, lora_targets="q v").trainable_params == 32 * 8 * (8192 + 5120)


@pytest.mark.parametrize("params", [1e5, 3e6, 125e6, 1e9, 7e9, 13e9, 70e9, 405e9, 2e12, 1e14])
def test_a_typical_shape_has_the_size_asked_for(params):
    assert job(params=params).counts.total == pytest.approx(params, rel=0.02)


@pytest.mark.parametrize(
    ("params", "active", "real_layers"),
    [(30.5e9, 3.3e9, 48), (47e9, 13e9, 32), (80e9, 3e9, 48), (106e9, 12e9, 46), (117e9, 5.1e9, 36), (671e9, 37e9, 61)],
)
def test_a_typical_sparse_shape_has_both_sizes_and_is_about_as_deep_as_a_real_one(params, active, real_layers):
    found = job(params=params, active_params=active)
    assert (found.counts.total, found.counts.active) == pytest.approx((params, active), rel=0.02)
    assert found.shape.layers == pytest.approx(real_layers, rel=0.4)
    assert found.shape.experts % 8 == found.shape.expert_ffn % 8 == 0


@pytest.mark.parametrize("keys", [{}, {"expert_ffn": 1024}, {"active_params": "10B"}, {"shared_experts": 1}])
def test_a_size_with_experts_is_as_deep_as_real_ones(keys):
    found = job(params="100B", experts=128, experts_per_token=8, **keys)
    assert 40 <= found.shape.layers <= 60
    assert found.counts.total == pytest.approx(100e9, rel=0.02)


@pytest.mark.parametrize("name", ["llama-2-13b", "llama-2-70b", "phi-3-mini-4k"])
def test_a_context_of_4096(name):
    assert CATALOG.models[name].shape.max_seq_len == 4096


def test_shape_keys_alone_inherit_nothing():
    own = job(layers=2, hidden=256, heads=4, ffn=512, vocab=1000)
    assert own.params == 2 * (4 * 256**2 + 3 * 256 * 512 + 2 * 256) + 2 * 1000 * 256 + 256


def test_shape_keys_change_a_named_model():
    assert job(model="llama-3.1-8b", layers=16).params == 8030261248 - 16 * 218112000


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"layers": 4}, "needs hidden"),
        ({"params": "8B", "active_params": "9B"}, "can't be more than params"),
        ({"params": "1T", "active_params": "1M"}, "no usual shape"),
        ({"model": "llama-3.1-8b", "kv_heads": 5}, "must divide heads"),
        ({"model": "gpt2", "experts": 8}, "experts_per_token"),
        ({"params": "8B", "layers": 2, "hidden": 64, "ffn": 64}, "the shape keys give"),
    ],
)
def test_a_shape_that_makes_no_sense_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        job(**keys)


@pytest.mark.parametrize("row", rows("more_params.csv"), ids=lambda row: row["name"])
def test_totals_and_towers_equal_transformers(row):
    counts = count_params(CATALOG.models[row["name"]].shape)
    assert (counts.total, counts.towers) == (int(row["total"]), int(row["towers"] or 0))
