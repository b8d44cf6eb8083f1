import json
import shlex

import pytest

from llmplan.catalogs.exports.kinds import export
from llmplan.engine import InputError
from llmplan.engine.planning import pinned_to, rank_layouts
from support.plans import job, planned


def flag(words, name):
    return words[words.index(name) + 1]


def test_megatron_flags_state_the_plan():
    keys = {
        "model": "llama-3.1-70b",
        "gpus": 512,
        "seq_len": "32k",
        "global_batch": 128,
        "tp": 8,
        "pp": 4,
        "cp": 2,
        "vpp": 5,
    }
    result = export(job(**keys), "megatron")
    words = shlex.split(result.text)
    expected = {"num-layers": "80", "num-query-groups": "8", "seq-length": "32768", "global-batch-size": "128",
                "tensor-model-parallel-size": "8", "context-parallel-size": "2",
                "num-virtual-stages-per-pipeline-rank": "5"}  # fmt: skip
    assert {name: flag(words, f"--{name}") for name in expected} == expected
    assert {"--swiglu", "--bf16", "--sequence-parallel", "--untie-embeddings-and-output-weights"} <= set(words)
    assert any("CUDA_DEVICE_MAX_CONNECTIONS=1" in note for note in result.notes)


def test_unequal_stages_hold_every_layer():
    words = shlex.split(export(job(model="deepseek-v3", gpus=2048, pp=8, vpp=2), "megatron").text)
    stages = flag(words, "--pipeline-model-parallel-layout")
    assert (stages.count("t"), stages.count("|") + 1) == (61, 16)


def test_deepspeeds_batch_sizes_multiply_out():
    config = json.loads(
        export(job(framework="deepspeed", gpus=16, zero=3, offload="all", global_batch=128), "deepspeed").text
    )
    assert (
        config["train_micro_batch_size_per_gpu"] * config["gradient_accumulation_steps"] * 16
        == config["train_batch_size"]
        == 128
    )
    assert config["zero_optimization"]["offload_param"]["device"] == "cpu"


def test_both_names_give_the_recipe_for_the_torchtitan_that_pip_installs():
    first, second = (export(job(framework="torchtitan"), kind) for kind in ("torchtitan", "torchtitan-recipe"))
    assert first == second
    assert ("Trainer.Config(" in first.text, "torchtitan 0.4" in first.notes[0]) == (True, True)


def test_torchtitan_may_pipeline_qwen3():
    """0.4 can, and without a pipeline this run takes 18 days."""
    plan = planned(framework="torchtitan", model="qwen3-235b-a22b", gpus=1024, tokens="1T", global_batch=1024)
    assert plan.prediction.layout.pp > 1
    assert plan.prediction.time.seconds < 12 * 86_400
    assert "pipeline_parallel_degree" in export(plan.job, "torchtitan").text


@pytest.mark.parametrize("framework", ["megatron", "torchtitan"])
@pytest.mark.parametrize("model", ["llama-3.1-70b", "qwen3-30b-a3b"])
def test_what_the_search_offers_can_be_exported(framework, model):
    plan = planned(framework=framework, model=model, gpus=128, seq_len="16k")
    for row in rank_layouts(plan, 25).fastest:
        assert export(plan.job.changed(**pinned_to(plan.job, row.layout)), framework).text


@pytest.mark.parametrize(
    ("kind", "keys", "reason"),
    [
        ("deepspeed", {"tp": 2}, "tp = 2"),
        ("accelerate", {"framework": "megatron", "pp": 2, "tp": 1}, "pp = 2"),
        ("torchtitan", {"zero": 1}, "ZeRO-1"),
        ("torchtitan", {"gpus": 32, "tp": 16}, "KV heads"),
        ("megatron", {"method": "lora"}, "method = lora"),
        ("megatron", {"model": "gemma-2-9b"}, "of Gemma"),
        ("megatron", {"gpu": "v100", "model": "qwen3-30b-a3b"}, "before Ampere"),
        ("megatron", {"optimizer": "sgd", "zero": 1}, "sgd with a sharded optimizer"),
        ("megatron", {"cp": 2, "flash_attention": False}, "cp without flash"),
        ("megatron", {"model": "llama-4-scout", "seq_len": "32k"}, "chunks of 8,192"),
        ("torchtitan", {"model": "qwen3-4b", "pp": 2}, "tied embeddings"),
        ("torchtitan-recipe", {"model": "gpt-oss-20b", "tp": 2, "ep": 1}, "an ep that is a multiple"),
        ("torchtitan-recipe", {"precision": "fp8"}, "only MXFP8"),
        ("accelerate", {"zero": 3, "optimizer": "adafactor"}, "adafactor with FSDP"),
        ("megatron", {"objective": "dpo"}, "objective = dpo"),
        ("deepspeed", {"objective": "grpo"}, "objective = grpo"),
        ("sbatch", {"objective": "grpo", "framework": "hf"}, "objective = grpo"),
        ("sbatch", {"gpus": 12}, "8 or 16"),
        ("sbatch", {"partition": "a\n#SBATCH -N 9"}, "not a name"),
    ],
)
def test_what_cannot_be_expressed_is_refused(kind, keys, reason):
    with pytest.raises(InputError, match=reason):
        export(job(**keys), kind)


def test_a_pin_does_not_let_the_search_choose_what_cannot_be_exported():
    plan = planned(framework="torchtitan", model="qwen3-4b", tp=2)  # its embeddings are tied
    assert {row.layout.pp for row in rank_layouts(plan, 100).fastest} == {1}


def test_planning_for_another_framework_is_said():
    assert "planned for deepspeed" in export(job(), "deepspeed").notes[0]


def test_a_job_script_is_for_the_trainer_where_the_default_framework_lacks_an_option():
    result = export(job(optimizer="adamw-8bit", tokens="1B"), "sbatch")
    assert "optim: adamw_bnb_8bit" in result.text
    assert "-m trl.scripts.sft" in result.text


def options(kind, **keys):
    """Each flag with the words after it."""
    text = export(job(**keys), kind).text.splitlines()[-1].removeprefix("# ")
    return {name: " ".join(words) for name, *words in map(shlex.split, f" {text}".split(" --")[1:])}


# From each model's config.json, in the words of Megatron's arguments.py. None: the flag must be absent.
@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("llama-3.2-1b", {"rotary-base": "500000", "use-rope-scaling": "", "rope-scaling-factor": "32.0",
                          "untie-embeddings-and-output-weights": None, "num-experts": None}),
        ("qwen2.5-7b", {"rotary-base": "1000000", "norm-epsilon": "1e-06", "add-qkv-bias": ""}),
        ("qwen3-30b-a3b", {"moe-aux-loss-coeff": "0.001", "moe-router-score-function": "softmax",
                           "moe-router-pre-softmax": None, "moe-permute-fusion": ""}),
        ("deepseek-v3", {"moe-router-score-function": "sigmoid", "moe-router-topk-scaling-factor": "2.5",
                         "moe-router-num-groups": "8", "moe-router-group-topk": "4", "rope-type": "yarn",
                         "moe-router-enable-expert-bias": "", "rotary-scaling-factor": "40"}),
        ("deepseek-v3.2", {"experimental-attention-variant": "dsa", "dsa-indexer-topk": "2048"}),
        ("glm-4.5", {"rotary-percent": "0.5", "moe-router-score-function": "sigmoid"}),
        ("gpt-oss-20b", {"window-size": "127,0", "window-attn-skip-freq": "2", "softmax-type": "learnable",
                         "quick-geglu": "", "swiglu": None, "position-embedding-type": "yarn"}),
        ("qwen3.5-35b-a3b", {"linear-attention-freq": "[" + ",".join(["1,1,1,0"] * 10) + "]",
                             "linear-num-value-heads": "32", "attention-output-gate": "", "rotary-percent": "0.25"}),
        ("nemotron-3-nano-30b-a3b", {"squared-relu": "", "position-embedding-type": "none", "mamba-num-heads": "64"}),
        ("gpt2", {"position-embedding-type": None, "disable-bias-linear": None, "normalization": "LayerNorm"}),
    ],
)  # fmt: skip
def test_megatron_trains_the_same_model(model, expected):
    found = options("megatron", model=model, gpus=256, seq_len=1024)
    assert {name: found.get(name) for name in expected} == expected


@pytest.mark.parametrize("kept", [1, 3, 10])
def test_megatron_keeps_the_planned_checkpoints(kept):
    found = options("megatron", model="llama-3.1-70b", gpus=512, tokens="2T", checkpoints_kept=kept)
    steps, interval, retained = (int(found[name]) for name in ("train-iters", "save-interval", "save-retain-interval"))
    on_disk, most = [], 0
    for step in (*range(interval, steps, interval), steps):  # as its checkpointing.py does
        on_disk = [old for old in on_disk if old % retained == 0] + [step]
        most = max(most, len(on_disk))
    assert most == kept
    assert found["eval-iters"] == "0" and "eval-interval" in found


@pytest.mark.parametrize(("gpu", "lacks_multicast"), [("h100", False), ("a100-80gb", True), ("h100-nvl", True)])
def test_overlapping_tp_needs_multicast_or_a_setting(gpu, lacks_multicast):
    assert any("UB_SKIPMC=1" in note for note in export(job(gpu=gpu, tp=2), "megatron").notes) == lacks_multicast


def test_the_trainer_is_told_what_the_plan_assumed():
    found = options("accelerate", model="qwen3-32b", gpus=16, examples="100k", micro_batch=1, optimizer="adamw-8bit")
    assert json.loads(found["accelerator_config"]) == {"gradient_accumulation_kwargs": {"sync_each_batch": True}}
    assert (found["save_total_limit"], found["optim"]) == ("3", "adamw_torch_8bit")
    assert options("accelerate", precision="tf32")["tf32"] == "true"
    assert "use_liger_kernel" in options("accelerate", method="lora", fused_loss=True)


def test_an_export_says_what_the_objective_needs():
    assert "DPOTrainer, with a reference" in export(job(objective="dpo"), "accelerate").notes[0]


def test_torchtitan_converts_the_experts_to_fp8_and_not_the_output():
    text = export(job(model="qwen3-30b-a3b", gpu="b200", gpus=16, precision="fp8"), "torchtitan").text
    assert 'fqns=["attention", "feed_forward"]), MXFP8GroupedLinearConverter.Config()' in text


@pytest.mark.parametrize("kind", ["torchtitan", "torchtitan-recipe"])
def test_a_model_that_torchtitan_lacks_cannot_be_mistaken_for_its_default(kind):
    result = export(job(model="mistral-nemo-12b", framework="torchtitan"), kind)
    assert "your_model" in result.text
    assert "no built-in" in result.notes[1]
