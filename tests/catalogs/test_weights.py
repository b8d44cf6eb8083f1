"""An unknown family, counted from the headers of its safetensors files."""

import json
import struct

import pytest

from llmplan.catalogs.readers.huggingface.config import model_from_json, read_config
from llmplan.engine import InputError
from llmplan.engine.model.counts import count_params, lora_params

H, F, V, LAYERS = 128, 384, 1000, 3
LLAMA = {"hidden_size": H, "intermediate_size": F, "vocab_size": V, "num_hidden_layers": LAYERS,
         "num_attention_heads": 4, "num_key_value_heads": 2}  # fmt: skip
CONFIG = LLAMA | {"model_type": "newcomer", "mystery_rank": 7}
ATTENTION = {"q_proj": (H, H), "k_proj": (H // 2, H), "v_proj": (H // 2, H), "o_proj": (H, H)}
MLP = {"gate_proj": (F, H), "up_proj": (F, H), "down_proj": (H, F)}
TOTAL = LAYERS * (3 * H * H + 3 * H * F + 2 * H) + 2 * V * H + H

# How each quantiser stores a matrix of o outputs and i inputs.
STORED = {
    "plain": lambda o, i: {"weight": ("BF16", [o, i])},
    "fp8": lambda o, i: {"weight": ("F8_E4M3", [o, i]), "weight_scale_inv": ("F32", [1, 3])},
    "bnb-8bit": lambda o, i: {"weight": ("I8", [o, i]), "SCB": ("F32", [o]), "weight_format": ("U8", [])},
    "bnb-4bit": lambda o, i: {
        "weight": ("U8", [o * i // 2, 1]),
        "weight.absmax": ("U8", [o * i // 64]),
        "weight.quant_map": ("F32", [16]),
        "weight.nested_absmax": ("F32", [2]),
        "weight.quant_state.bitsandbytes__nf4": ("U8", [170]),
    },
    "gptq": lambda o, i: {
        "qweight": ("I32", [i // 8, o]),
        "qzeros": ("I32", [i // 128, o // 8]),
        "scales": ("F16", [i // 128, o]),
        "g_idx": ("I32", [i]),
    },
    "awq": lambda o, i: {"qweight": ("I32", [i, o // 8]), "scales": ("F16", [i // 128, o])},
    "compressed-tensors": lambda o, i: {
        "weight_packed": ("I32", [o, i // 8]),
        "weight_scale": ("BF16", [o, i // 128]),
        "weight_shape": ("I64", [2]),
    },
    "nvfp4": lambda o, i: {
        "weight": ("U8", [o, i // 2]),
        "weight_scale": ("F8_E4M3", [o, i // 16]),
        "weight_scale_2": ("F32", []),
        "input_scale": ("F32", []),
    },
    "mlx": lambda o, i: {"weight": ("U32", [o, i // 8]), "scales": ("F16", [o, i // 64]), "biases": ("F16", [o, 2])},
}


def tensors(mlp=MLP, store=STORED["plain"], layers=LAYERS):
    found = {"model.embed_tokens.weight": [V, H], "model.norm.weight": [H], "lm_head.weight": [V, H]}
    found = {name: ("BF16", shape) for name, shape in found.items()}
    for layer in range(layers):
        prefix = f"model.layers.{layer}"
        found |= {f"{prefix}.{norm}_layernorm.weight": ("BF16", [H]) for norm in ("input", "post_attention")}
        found[f"{prefix}.self_attn.rotary_emb.inv_freq"] = ("F32", [16])
        for module, matrices in (("self_attn", ATTENTION), ("mlp", mlp)):
            for name, shape in matrices.items():
                parts = store(*shape) if len(shape) == 2 else {"": ("BF16", list(shape))}
                found |= {f"{prefix}.{module}.{name}.{part}".rstrip("."): entry for part, entry in parts.items()}
    return found


def safetensors(entries):
    header = {
        name: {"dtype": dtype, "shape": shape, "data_offsets": [0, 0]} for name, (dtype, shape) in entries.items()
    }
    text = json.dumps(header | {"__metadata__": {"format": "pt"}}).encode()
    return struct.pack("<Q", len(text)) + text


@pytest.fixture
def read(tmp_path):
    def read(files, **changes):
        (tmp_path / "config.json").write_text(json.dumps(CONFIG | changes))
        for name, data in (files if isinstance(next(iter(files.values())), bytes) else {"model": files}).items():
            (tmp_path / f"{name}.safetensors").write_bytes(data if isinstance(data, bytes) else safetensors(data))
        return read_config(tmp_path / "config.json")

    return read


@pytest.mark.parametrize("quantiser", STORED)
def test_quantised_weights_count_as_the_plain_ones(read, quantiser):
    model = read(tensors(store=STORED[quantiser]))
    assert count_params(model.shape).total == TOTAL
    assert lora_params(model.shape, rank=8, targets="q v down") == LAYERS * 8 * (2 * H + 3 * H // 2 + H + F)
    assert "headers" in model.caveats[0]


def test_a_llama_known_only_by_its_weights_is_planned_as_a_llama(read, tmp_path, llmplan):
    read(tensors())
    (tmp_path / "llama.json").write_text(json.dumps(LLAMA | {"model_type": "llama"}))
    command = "plan --json --seq-len 2048 --gpus 1 --framework hf --micro-batch 4 --recompute none --model"
    unknown, known = (llmplan(command, path).record for path in (tmp_path, tmp_path / "llama.json"))
    assert unknown["model"]["flops_per_token"] == known["model"]["flops_per_token"]
    assert unknown["memory"]["allocated_gib"] == pytest.approx(known["memory"]["allocated_gib"], rel=0.02)


def test_a_tied_output_layer_counts_once_whether_it_is_stored_or_not(read):
    without = {name: entry for name, entry in tensors().items() if name != "lm_head.weight"}
    assert count_params(read(without).shape).total == TOTAL - V * H
    assert count_params(read(tensors(), tie_word_embeddings=True).shape).total == TOTAL - V * H


@pytest.mark.parametrize(
    "experts",
    [
        {f"experts.{n}.{name}": shape for n in range(6) for name, shape in MLP.items()},
        {"experts.gate_up_proj": (6, H, 2 * F), "experts.down_proj": (6, F, H)},
    ],
    ids=["one by one", "stacked"],
)
def test_only_the_visited_experts_are_active(read, experts):
    mlp = experts | {"gate": (6, H)} | {f"shared_experts.{name}": shape for name, shape in MLP.items()}
    counts = count_params(read(tensors(mlp), num_experts_per_tok=2).shape)
    assert (counts.total, counts.active) == tuple(TOTAL + LAYERS * (n * 3 * H * F + 6 * H) for n in (6, 2))
    with pytest.raises(InputError, match="num_experts_per_tok"):
        read(tensors(mlp))


def test_towers_are_counted_apart_and_prediction_layers_not_at_all(read):
    extra = {"visual.blocks.0.fc.weight": ("BF16", [50, 60]), "mtp.fc.weight": ("BF16", [H, 2 * H])}
    counts = count_params(read(tensors(layers=LAYERS + 1) | extra).shape)
    assert (counts.total, counts.towers) == (TOTAL, 3000)


def test_a_known_language_model_gets_its_unknown_tower_from_the_weights(read):
    nested = {"text_config": LLAMA | {"model_type": "llama"}, "vision_config": {"width": 50}}
    counts = count_params(read(tensors() | {"vision_tower.fc.weight": ("BF16", [50, 60])}, **nested).shape)
    assert (counts.total, counts.towers) == (TOTAL, 3000)


def test_shards_are_joined_and_second_copies_ignored(read):
    entries = list(tensors().items())
    files = {f"model-0000{n + 1}-of-00002": safetensors(dict(entries[n::2])) for n in range(2)}
    other = safetensors({"layers.0.attention.wq.weight": ("BF16", [H, H])})
    assert count_params(read(files | {"consolidated": other, "adapter_model": other}).shape).total == TOTAL


def test_a_file_that_the_index_lists_must_be_there(read, tmp_path):
    (tmp_path / "model.safetensors.index.json").write_text('{"weight_map": {"a": "../other.safetensors"}}')
    with pytest.raises(InputError, match=r"other\.safetensors' is missing"):
        read(tensors())


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"model": b""}, "the file ends inside it"),
        ({"model": safetensors(tensors())[:500]}, "the file ends inside it"),
        ({"model": b"<!DOCTYPE html>"}, "above the format's limit"),
        ({"model": struct.pack("<Q", 2) + b"[]"}, "one JSON object"),
        ({"model": safetensors({"a": ("F32", [-1])})}, "not a list of sizes"),
        ({"model": safetensors({"a": ("F32", None)})}, "has no shape"),
        ({"model": safetensors({"a.weight": ("F32", [3, 3])})}, "no numbered layers"),
        ({"model": safetensors(tensors(layers=2))}, "have 2 layers"),
        ({"model": safetensors({"layers.0.a.codes": ("I16", [4, 4])})}, "packed in a way that is not understood"),
        ({"model-00001-of-00002": safetensors(tensors())}, "only 1 of its 2"),
        ({"model": b"version https://git-lfs.github.com/spec/v1\n"}, "not understood: mystery_rank"),
    ],
    ids=range(11),
)
def test_broken_or_missing_weights_get_a_clear_error(read, files, message):
    with pytest.raises(InputError, match=message):
        read(files)


def test_the_same_file_without_weights_is_refused():
    with pytest.raises(InputError, match=r"mystery_rank.*\.safetensors"):
        model_from_json(json.dumps(CONFIG), "mine")


def test_the_weights_say_what_the_files_own_words_do_not(read):
    own_words = dict.fromkeys(LLAMA) | {"width": H, "depth": LAYERS}
    assert count_params(read(tensors(), **own_words).shape).total == TOTAL


def test_experts_in_mxfp4_blocks(read):
    entries = tensors(mlp={})
    for layer in range(LAYERS):
        for name, (outputs, inputs) in {"gate_up_proj": (2 * F, H), "down_proj": (H, F)}.items():
            entries[f"model.layers.{layer}.mlp.experts.{name}_blocks"] = ("U8", [4, outputs, inputs // 32, 16])
            entries[f"model.layers.{layer}.mlp.experts.{name}_scales"] = ("U8", [4, outputs, inputs // 32])
    counts = count_params(read(entries, num_experts_per_tok=1).shape)
    assert (counts.total, counts.active) == (TOTAL + LAYERS * 3 * 3 * H * F, TOTAL)
