import copy
import json
import math
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llmplan.catalogs.readers.huggingface.config import model_from_json
from llmplan.catalogs.readers.huggingface.families import family_names, family_of
from llmplan.engine import InputError
from llmplan.engine.model.counts import count_params, lora_params
from support.plans import DATA


def cases(name):
    return [json.loads(line) for line in (DATA / name).read_text().splitlines()]


CASES = cases("random_configs.jsonl") + cases("family_configs.jsonl")
LLAMA = {"model_type": "llama", "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32,
         "num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256}  # fmt: skip


def read(config):
    return model_from_json(json.dumps(config), "mine")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["config"]["model_type"])
def test_counts_equal_transformers_for_any_sizes(case):
    shape = read(case["config"]).shape
    counts = count_params(shape)
    assert (counts.total, counts.active) == (case["total"], case["active"])
    assert counts.towers == case.get("towers", counts.towers)
    assert case["lora_r16"] in (None, lora_params(shape, rank=16, targets="all"))


def test_every_family_has_such_a_case():
    configs = [config for case in CASES for config in (case["config"], case["config"].get("text_config", {}))]
    untested = set(family_names()) - {config.get("model_type") for config in configs}
    assert [name for name in untested if family_of(name).name == name and not family_of(name).refused] == []


@pytest.mark.parametrize("case", cases("default_configs.jsonl"), ids=lambda case: case["config"]["model_type"])
def test_no_default_config_of_transformers_is_answered_5_percent_off(case):
    with suppress(InputError):
        assert count_params(read(case["config"]).shape).total == pytest.approx(case["total"], rel=0.05)


@pytest.mark.parametrize("family", ["apertus", "mpt", "ernie4_5_moe"])
def test_defaults_that_the_usual_keys_get_wrong_are_exact(family):
    (case,) = [case for case in cases("default_configs.jsonl") if case["config"]["model_type"] == family]
    assert count_params(read(case["config"]).shape).total == case["total"]


def test_a_config_that_is_nearly_all_quantization_config(llmplan):
    layers = {
        f"model.layers.{n}.mlp.experts.{n}.down_proj": {"quant_algo": "NVFP4", "group_size": 16} for n in range(50_000)
    }
    Path("big.json").write_text(json.dumps(LLAMA | {"quantization_config": layers, "time_step_limit": [0, math.inf]}))
    assert Path("big.json").stat().st_size > 4e6
    assert llmplan("plan --json --model big.json").record["model"]["params"] == 8_030_261_248


@pytest.mark.parametrize(
    "rope",
    [
        {"rope_theta": 5e5, "rope_scaling": {"rope_type": "llama3", "factor": 8}},
        {"rope_parameters": {"rope_theta": 5e5, "rope_type": "llama3", "factor": 8}},
    ],
)
def test_settings_are_the_same_however_the_file_spells_them(rope):
    scaling = {"rope_type": "llama3", "factor": 8}
    expected = {"rope_theta": 5e5, "rope_scaling": scaling, "norm_eps": 1e-5, "hidden_act": "silu"}
    assert read(LLAMA | rope | {"rms_norm_eps": 1e-5}).settings == expected


def test_a_multimodal_file_leaves_keys_to_the_familys_defaults():
    text = {"model_type": "gemma3_text", "hidden_size": 5376, "intermediate_size": 21504, "num_hidden_layers": 62,
            "num_attention_heads": 32, "num_key_value_heads": 16, "head_dim": 128}  # fmt: skip
    assert count_params(read({"model_type": "gemma3", "text_config": text}).shape).total == 27_009_346_304


def test_an_unknown_family_is_estimated_with_a_warning():
    model = read(LLAMA | {"model_type": "newcomer"})
    assert count_params(model.shape).total == 8_030_261_248
    assert "estimated" in model.caveats[0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "t5"}, "encoder-decoder"),
        ({"model_type": "new", "layer_types": ["linear_attention"]}, "not understood: layer_types"),
        ({"model_type": "new", "state_size": 16, "ssm": {"heads": 8}}, "not understood: state_size and ssm"),
        ({"model_type": "new", "hidden_act": "relu2"}, "hidden_act .*is the MLP gated"),
        ({"model_type": "new", "num_experts": 8}, "without num_experts_per_tok"),
        ({"model_type": "qwen3_next", "layer_types": ["rwkv"] * 32}, "'rwkv', which qwen3_next doesn't build"),
        ({"model_type": "qwen3_next", "layer_types": ["full_attention"]}, "1 entries for 32 layers"),
        ({"model_type": "qwen2_vl", "vision_config": {"depth": 0}}, "vision_config: num_hidden_layers is missing"),
        ({"num_hidden_layers": 10**8}, "above the limit"),
        ({"model_type": "mllama"}, "cross-attention"),
        ({"hidden_size": "wide"}, "hidden_size wants a whole number"),
        ({"num_attention_heads": 0}, "num_attention_heads is missing"),
    ],
)
def test_refusals_name_the_cause(changes, message):
    with pytest.raises(InputError, match=message):
        read(LLAMA | changes)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "line 1"),
        ("[1]", "one JSON object"),
        ('{"name": "npm"}', "no hidden_size"),
        ("[" * 9999, "nested"),
    ],
    ids=range(4),
)
def test_broken_and_foreign_files(text, message):
    with pytest.raises(InputError, match=message):
        model_from_json(text, "mine")


@settings(max_examples=400)
@given(st.sampled_from(CASES), st.data())
def test_any_value_in_a_config_gives_a_model_or_our_own_error(case, data):
    junk = st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
        lambda inner: st.lists(inner, max_size=3),
    )
    config = copy.deepcopy(case["config"])
    part = data.draw(
        st.sampled_from([config, *(value for value in config.values() if value and isinstance(value, dict))])
    )
    part |= data.draw(st.dictionaries(st.sampled_from(sorted(part)), junk, max_size=3))
    with suppress(InputError):
        assert count_params(read(config).shape).total > 0


def test_a_path_is_relative_to_the_scenario(llmplan):
    Path("runs/mine").mkdir(parents=True)
    Path("runs/mine/config.json").write_text(json.dumps(LLAMA), "utf-16")
    Path("runs/a.toml").write_text('model = "mine"')
    assert llmplan("plan --json runs/a.toml").record["model"]["params"] == 8_030_261_248


def test_a_hub_id_is_found_in_the_local_cache(llmplan):
    snapshot = Path("hf_hub_cache/models--lab--ours/snapshots/abc")
    snapshot.mkdir(parents=True)
    (snapshot / "config.json").write_text(json.dumps(LLAMA))
    assert llmplan("plan --json --model lab/ours").record["model"]["params"] == 8_030_261_248
    assert "Hugging Face cache" in llmplan("plan --model lab/other").err


def test_a_folder_says_more_than_its_name_unless_it_has_no_config(llmplan):
    Path("qwen3-4b").mkdir()
    Path("Qwen3-4B-Instruct").mkdir()
    Path("qwen3-4b/config.json").write_text(json.dumps(LLAMA))
    assert llmplan("plan --json --model qwen3-4b").record["model"]["params"] == 8_030_261_248
    assert llmplan("plan --json --model ./Qwen3-4B-Instruct").record["model"]["params"] == 4_022_468_096
