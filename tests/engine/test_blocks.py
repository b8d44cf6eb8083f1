"""Whole blocks and models, against transformers and against the published formulas for each kind."""

import json
import re
from pathlib import Path

import pytest
from pytest import approx

from llmplan.catalogs.readers.huggingface.config import model_from_json
from llmplan.engine import InputError, blocks
from llmplan.engine.model.architecture import architecture_of
from llmplan.engine.operations.setting import WHOLE, Kernels, Setting
from llmplan.engine.operations.work import Matmul
from support.plans import CATALOG, DATA, ROOT, job, planned

MEASURED = [json.loads(line) for line in (DATA / "blocks.jsonl").read_text().splitlines()]
S = 2**17


def costs(shape, kind, **setting):
    block = next(block for layer in architecture_of(shape).layers for block in layer.blocks if block.kind == kind)
    return [operation.cost(Setting(Kernels(), S, S, **setting), WHOLE) for operation in block.operations]


def block_flops(model, kind):
    return sum(cost.flops + cost.backward_flops for cost in costs(CATALOG.models[model].shape, kind))


def kv_cache_bytes(model):
    operations = (each for layer in architecture_of(CATALOG.models[model].shape).body for each in layer.operations)
    return sum(operation.cost(Setting(Kernels(), S, S), WHOLE).kv_cache_bytes for operation in operations)


def notes(**keys):
    return " ".join(planned(**keys).warnings)


@pytest.mark.parametrize("case", MEASURED, ids=lambda case: f"{case['kind']}-{case['config']['model_type']}")
def test_a_block_does_and_saves_what_transformers_does(case):
    found = costs(model_from_json(json.dumps(case["config"]), "one").shape, case["kind"], has_fast_kernel=False)
    products = [work for cost in found for work in cost.work if isinstance(work, Matmul)]
    assert sum(2 * work.amount * work.inputs * work.outputs for work in products) == case["product_flops"]
    rotary_bytes = 2 * 2 * 64 * (case["kind"] == "attention")  # the cosines and sines, which all layers share
    assert sum(cost.saved_bytes for cost in found) == approx(case["saved_bytes"] - rotary_bytes, rel=0.05)


def test_gated_delta_flops_are_megatrons():
    h, q, v, heads = 5120, 16 * 128, 48 * 128, 48
    expected = 6 * (h * (2 * q + 2 * v + 2 * heads) + 4 * (2 * q + v) + v * h) + 24 * heads * 128**2
    assert block_flops("qwen3.5-27b", "gated_delta") == expected


def test_kimi_delta_flops_are_megatron_bridges():
    h, heads, d, p = 2304, 32, 128, 4096
    expected = 6 * (4 * h * p + h * heads + 2 * (h * d + d * p) + 3 * 4 * p) + 24 * heads * d**2
    assert block_flops("kimi-linear-48b-a3b", "kimi_delta") == expected


def test_mamba_2_does_and_saves_what_its_fused_kernel_does():
    h, d, groups, n, heads = 2688, 4096, 8, 128, 64
    projected = 2 * d + 2 * groups * n + heads
    assert block_flops("nemotron-3-nano-30b-a3b", "mamba2") == approx(6 * (h * projected + d * h) + 21 * d * n, 1e-3)
    saved_bytes = sum(cost.saved_bytes for cost in costs(CATALOG.models["nemotron-3-nano-30b-a3b"].shape, "mamba2"))
    assert saved_bytes == 2 * (projected + d) + 2 * (h + d)  # and the two matrices' inputs


def test_mamba_1_and_short_convolution_flops():
    h, d, rank, n = 2560, 5120, 160, 16
    assert block_flops("mamba-2.8b", "mamba1") == 6 * (3 * h * d + d * (2 * rank + 2 * n) + 4 * d) + 27 * d * n
    assert block_flops("lfm2-1.2b", "short_convolution") == 6 * (4 * 2048**2 + 3 * 2048)


def test_latent_experts_work_at_the_latent_width():
    h, latent, k, f, shared = 4096, 1024, 22, 2688, 5376
    expected = 6 * (2 * h * latent + k * 2 * latent * f + 2 * h * shared + h * 512)
    assert block_flops("nemotron-3-super-120b-a12b", "experts") == expected


def test_deepseek_v3_2_at_128k_has_sparse_attentions_flops():
    dense, sparse = (job(model=name, seq_len=S).flops_per_token for name in ("deepseek-v3", "deepseek-v3.2"))
    keys = 2048 - 2048 * 2047 / (2 * S)
    indexer = 64 * 129 * S + (4 * 64 * 129 + 2 * 128 * 576) * keys + 4 * (1536 * 8192 + 7168 * (128 + 64))
    each_layer = 6 * 128 * keys * (2 * 512 + 64) + indexer - 3 * 128 * (192 + 128) * S
    assert sparse == approx(dense + 61 * each_layer, rel=1e-4)


def test_per_layer_embeddings_take_memory_and_no_flops():
    assert block_flops("gemma-4-e2b", "layer_embeddings") / 35 + block_flops("gemma-4-e2b", "layer_input") == (
        18 * 1536 * 256
    )


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("qwen3.5-27b", 16 * 2 * 2 * 4 * 256 * S + 48 * (4 * 48 * 128**2 + 2 * 4 * (2 * 2048 + 6144))),
        ("deepseek-v3.2", 61 * 2 * (512 + 64 + 128) * S),
        ("gemma-4-e2b", 3 * 2 * 2 * 512 * S + 12 * 2 * 2 * 256 * 512),  # only the 15 layers that have their own
        ("mamba-2.8b", 64 * (4 * 5120 * 16 + 2 * 4 * 5120)),
        ("bert-base-uncased", 0),
    ],
)
def test_what_generation_keeps_for_a_sequence(model, expected):
    assert kv_cache_bytes(model) == approx(expected)


def test_an_encoder_attends_to_the_whole_square():
    weights = 12 * 12 * 768**2 + 768**2 + 30522 * 768
    assert job(model="bert-base-uncased", seq_len=512).flops_per_token == 6 * weights + 12 * 12 * 768 * 512


def test_multi_token_prediction_adds_a_layer_a_projection_and_the_output_again():
    plain, extra = (job(model="llama-3.1-8b", seq_len=2048, mtp_layers=n).flops_per_token for n in (0, 1))
    assert extra - plain == 6 * (218_103_808 + 2 * 4096**2 + 4096 * 128256) + 6 * 4096 * 2048


def test_a_frozen_tower_costs_a_third_of_a_trained_one():
    keys = {"model": "qwen3-vl-8b", "seq_len": 4096}
    text, frozen = job(**keys).flops_per_token, job(**keys, images_per_example=1).flops_per_token
    trained = job(**keys, images_per_example=1, train_vision=True)
    w, f, patches = 1152, 4304, 4096
    each_patch = 27 * (6 * (4 * w**2 + 2 * w * f) + 12 * w * patches) + 6 * 3 * 2 * 16**2 * w
    each_image = patches * each_patch + 1024 * 4 * 6 * (16 * w**2 + 4 * w * 4096)
    assert (trained.flops_per_token - text, frozen - text) == approx((each_image / 4096, each_image / 4096 / 3))
    assert trained.trainable_params == 8_190_735_360 + 576_388_336


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model": "granite-4.0-tiny-preview", "tp": 2}, "must be 1 with one group of Mamba heads"),
        ({"model": "qwen3.5-27b", "tp": 4, "cp": 8}, "times tp must divide the 16 key heads"),
        ({"model": "kimi-linear-48b-a3b", "cp": 2}, "must be 1 with Kimi delta"),
        ({"model": "deepseek-v4-flash", "tp": 2}, "must be 1 with compressed attention"),
        ({"model": "gemma-4-e2b", "pp": 2}, "must be 1 with per-layer embeddings"),
    ],
)
def test_parallelism_that_a_block_cannot_have_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        job(gpus=64, **keys)


def test_the_search_keeps_to_a_blocks_rules():
    layout = planned(model="qwen3.5-27b", gpus=512, seq_len=2**18, global_batch=16).prediction.layout
    assert 16 % (layout.tp * layout.cp) == 0


@pytest.mark.parametrize(
    ("keys", "note"),
    [
        ({"model": "lfm2-1.2b", "framework": "megatron"}, "megatron can't run this model: it lacks short convolutions"),
        ({"model": "deepseek-v3.2", "framework": "hf"}, "hf has no fast kernel for sparse attention"),
        ({"model": "qwen3.5-4b", "framework": "hf"}, "Install flash-linear-attention and causal-conv1d"),
        (
            {"model": "minimax-m3", "gpus": 512},
            "so it is for a stack of your own",
        ),
        ({"model": "gemma-4-31b", "method": "lora"}, "FlashAttention can't take heads of 512"),
        ({"model": "falcon-h1-0.5b", "method": "lora"}, "peft refuses all-linear"),
        ({"model": "deepseek-v3"}, "mtp_layers = 1 adds it"),
        ({"model": "bert-base-uncased"}, "masked-language modelling"),
    ],
)
def test_the_plan_says_what_is_lacking(keys, note):
    assert note in notes(**keys)


def test_a_framework_that_has_the_kernels_gets_no_such_note():
    assert not re.search("can't run|kernel|Install", notes(model="nemotron-nano-12b-v2", framework="megatron"))


def test_the_manuals_new_kind_of_block_takes_one_file_and_one_table(llmplan, monkeypatch):
    example = (ROOT / "docs/models.md").read_text().partition("## Adding a kind of block")[2]
    module, table = re.findall(r"```(?:python|toml)\n(.*?)```", example, re.DOTALL)[:2]
    Path("bottleneck.py").write_text(module)
    Path("site.toml").write_text(table)
    monkeypatch.setattr(blocks, "__path__", [*blocks.__path__, str(Path.cwd())])
    monkeypatch.setenv("LLMPLAN_CATALOG", "site.toml")
    record = llmplan("plan --json --model our-llama").record
    assert record["model"]["params"] == 8_030_261_248 + 32 * 2 * 4096 * 256
    assert record["speed"]["step_s"] > 0
