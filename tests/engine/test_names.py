"""Models and GPUs, by the names that people use."""

from pathlib import Path

import pytest

from llmplan.catalogs.data import builtin
from llmplan.engine import InputError
from llmplan.engine.facts.models import label_of
from support.plans import CATALOG, job


@pytest.mark.parametrize(
    ("text", "model"),
    [
        ("Qwen/Qwen2.5-7B-Instruct", "qwen2.5-7b"),
        ("/scratch/models/Meta-Llama-3.1-8B-Instruct/", "llama-3.1-8b"),
        ("C:\\models\\Qwen3-8B\\config.json", "qwen3-8b"),
        ("runs/Qwen3-8B/checkpoint-500", "qwen3-8b"),
        (f"hub/models--Qwen--Qwen3-8B/snapshots/{'0a' * 20}", "qwen3-8b"),
        ("https://huggingface.co/Qwen/Qwen3-4B-Thinking-2507", "qwen3-4b"),
        ("unsloth/gemma-3-4b-it-unsloth-bnb-4bit", "gemma-3-4b"),
        ("nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-Base-BF16", "nemotron-3-nano-30b-a3b"),
        ("RedHatAI/Meta-Llama-3.1-8B-Instruct-quantized.w4a16", "llama-3.1-8b"),
        ("Qwen/Qwen2.5-Coder-32B-Instruct-GPTQ-Int4", "qwen2.5-32b"),
        ("Qwen/Qwen3-Coder-480B-A35B-Instruct-FP8", "qwen3-coder-480b-a35b"),
        ("Qwen/Qwen2.5-VL-7B-Instruct", "qwen2.5-vl-7b"),
        ("Qwen3-8B-Q4_K_M.gguf", "qwen3-8b"),
        ("mistralai/Mistral-7B-Instruct-v0.3", "mistral-7b-v0.3"),
        ("mistralai/Mixtral-8x7B-Instruct-v0.1", "mixtral-8x7b"),
        ("meta-llama/Llama-2-13b-chat-hf", "llama-2-13b"),
        ("meta-llama/Llama-3.3-70B-Instruct", "llama-3.1-70b"),
        ("meta-llama/Llama-4-Scout-17B-16E-Instruct", "llama-4-scout"),
        ("deepseek-ai/DeepSeek-R1-Distill-Qwen-7B", "qwen2.5-7b"),
        ("deepseek-ai/DeepSeek-V3.2-Exp", "deepseek-v3.2"),
        ("allenai/OLMo-2-1124-7B-Instruct", "olmo-2-7b"),
        ("FacebookAI/roberta-base", "roberta-base"),
        ("qwen2_5_7b_instruct", "qwen2.5-7b"),
    ],
)
def test_a_variant_is_its_base_model_and_the_plan_says_so(text, model):
    found = job(model=text).model
    assert found.id == model
    assert f"is taken as the catalog's {model}." in found.caveats[0]


def test_a_models_own_name_needs_no_note():
    assert job(model="Llama 3.1 8B").model.caveats == ()


def test_a_quantised_variant_does_not_set_the_precision():
    found = job(model="Qwen/Qwen3-8B-FP8")
    assert found.recipe.precision == "bf16"
    assert "method and precision" in found.model.caveats[0]


@pytest.mark.parametrize(
    "text",
    ["qwen3-17b", "qwen2.5-15b", "llama-3.1-7b", "gemma-2-13b", "gpt2-large", "Qwen/Qwen2.5-VL-14B", "DeepSeek-V2"],
)
def test_a_model_of_another_size_is_neither_taken_nor_suggested(text):
    with pytest.raises(InputError) as refusal:
        CATALOG.model(text)
    assert "did you mean" not in str(refusal.value)


@pytest.mark.parametrize("text", ["a900", "a1000", "b100", "h10", "3050", "rtx-3080-ti", "a100-96gb"])
def test_a_gpu_of_another_class_is_not_suggested(text):
    with pytest.raises(InputError, match="gpus --all lists them"):
        CATALOG.gpu(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lama-3.1-8b", r"did you mean llama-3.1-8b\?"),
        ("llama-70b", r"did you mean llama-2-70b or llama-3.1-70b\?"),
        ("mixtral", r"did you mean mixtral-8x22b or mixtral-8x7b\?"),
        ("Qwen/Qwen3-235B-Instruct", r"did you mean qwen3-235b-a22b\?"),
        ("google/flan-t5-base", "is an encoder-decoder"),
        ("meta-llama/Llama-3.2-11B-Vision-Instruct", "cross-attention"),
        ("missing/qwen3-8b.json", "not a file"),
    ],
)
def test_a_name_that_is_not_known_gets_its_reason(text, message):
    with pytest.raises(InputError, match=message):
        CATALOG.model(text)


def test_every_name_in_the_catalog_finds_its_own_model():
    assert all(CATALOG.model(name).id == model.id for model in CATALOG.models.values() for name in model.names)


def test_what_the_lists_show_is_what_the_shapes_give():
    unloaded = builtin.builtin_catalog.__wrapped__().models
    assert [unloaded.label(name) for name in unloaded] == [label_of(model) for model in CATALOG.models.values()]


def test_finding_a_model_builds_no_other(monkeypatch):
    built, build = [], builtin.model_entry
    monkeypatch.setattr(builtin, "model_entry", lambda name, *rest: built.append(name) or build(name, *rest))
    assert builtin.builtin_catalog.__wrapped__().model("meta-llama/Llama-3.3-70B-Instruct").id == "llama-3.1-70b"
    assert built == ["llama-3.1-70b"]


def test_a_sites_table_for_another_release_leaves_ours_alone(llmplan, monkeypatch):
    Path("site.toml").write_text('[models."llama-3-8b"]\nbase = "llama-3.1-8b"\nlayers = 16')
    monkeypatch.setenv("LLMPLAN_CATALOG", "site.toml")
    params = [
        llmplan(f"plan --json --model {name}").record["model"]["params"] for name in ("llama-3.1-8b", "llama-3-8b")
    ]
    assert params == [8_030_261_248, 8_030_261_248 - 16 * 218_112_000]


@pytest.mark.parametrize(
    ("text", "sizes"), [("70B", (70e9, 70e9)), ("30B-A3B", (30e9, 3e9)), ("1t a32b", (1e12, 32e9))]
)
def test_a_size_typed_as_the_model(text, sizes):
    assert (job(model=text).params, job(model=text).active_params) == sizes


def test_two_active_sizes_are_refused():
    with pytest.raises(InputError, match="'30B-A3B' already sets it"):
        job(model="30B-A3B", active_params="5B")
