import json
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llmplan.catalogs.huggingface.config import model_from_json
from llmplan.engine import InputError
from llmplan.engine.model.counts import count_params, lora_params
from support.plans import DATA

CASES = [json.loads(line) for line in (DATA / "random_configs.jsonl").read_text().splitlines()]
LLAMA = {"model_type": "llama", "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32,
         "num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256}  # fmt: skip


def read(config):
    return model_from_json(json.dumps(config), "mine")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["config"]["model_type"])
def test_counts_equal_transformers_for_any_sizes(case):
    shape = read(case["config"]).shape
    counts = count_params(shape)
    assert (counts.total, counts.active) == (case["total"], case["active"])
    assert case["lora_r16"] in (None, lora_params(shape, rank=16, targets="all"))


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
    changes = data.draw(st.dictionaries(st.sampled_from(sorted(case["config"])), junk, max_size=3))
    with suppress(InputError):
        assert count_params(read(case["config"] | changes).shape).total > 0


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
