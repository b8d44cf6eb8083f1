"""The exports, fed to the frameworks' own parsers. Run by `make check-launchers`; it needs no GPU."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from llmplan.catalogs.exports.kinds import export
from llmplan.catalogs.exports.probe import probing_of
from llmplan.catalogs.exports.sources import Origin
from llmplan.catalogs.trainers.megatron.models import has_rotary, is_hybrid, megatron_lacks
from llmplan.catalogs.trainers.megatron.writing import megatron_environment
from llmplan.catalogs.trainers.writing import quoted_flags
from support.exports import unpinned_plans
from support.plans import CATALOG, planned

RELEASES = Path(sys.prefix) / "releases"
MEGATRON_RELEASES = ("megatron-core==0.20.1", "megatron-core==0.21.0")
SWEEP = int(os.environ.get("SWEEP", "250"))  # exports for each release


def llmplan(*arguments):
    done = subprocess.run([sys.executable, "-m", "llmplan.tui.main", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def parsed_by(script, release, cases):
    """In a process of its own, as two releases of a package can't be imported together."""
    done = subprocess.run(
        [sys.executable, Path(__file__).parent / "parsers" / script],
        input=json.dumps(cases),
        env=os.environ | {"PYTHONPATH": str(RELEASES / release)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout.splitlines()[-1])


def assert_all_agree(plans, results, expected_of):
    """Lists every export that was refused, or read as another job."""
    faults = []
    for (keys, plan), result in zip(plans, results, strict=True):
        wrong = {
            name: (result.get(name), value) for name, value in expected_of(plan).items() if result.get(name) != value
        }
        if wrong:
            faults.append(f"{keys} {plan.prediction.layout.label}: {result.get('error') or wrong}")
    assert not faults, f"{len(faults)} of {len(plans)}:\n" + "\n".join(faults)


def megatron_case(plan):
    job = plan.job
    return {
        "words": shlex.split(export(job, "megatron").text),
        "environment": megatron_environment(job, plan.prediction.layout),
        "gpus": job.cluster.gpus,
        "architecture": job.cluster.gpu.architecture,
    }


def as_megatron_has_it(plan):
    job, layout, shape, settings = plan.job, plan.prediction.layout, plan.job.shape, plan.job.model.settings
    expected = {
        "tensor_model_parallel_size": layout.tp,
        "pipeline_model_parallel_size": layout.pp,
        "context_parallel_size": layout.cp,
        "expert_model_parallel_size": layout.ep,
        "virtual_pipeline_model_parallel_size": layout.vpp if layout.vpp > 1 else None,
        "data_parallel_size": layout.dp,
        "global_batch_size": job.data.global_batch,
        "train_iters": job.data.steps,
        "recompute_granularity": None if layout.recompute == "none" else layout.recompute,
        "num_layers": shape.layers * (shape.norms_per_layer if is_hybrid(shape) else 1),
        "hidden_size": shape.hidden,
        "gated_linear_unit": shape.gated_mlp,
        "num_moe_experts": shape.experts or None,
        "layernorm_epsilon": settings.get("norm_eps", 1e-5),
        "create_attention_mask_in_dataloader": False,
        "eval_iters": 0,
        "accumulate_allreduce_grads_in_fp32": job.recipe.is_mixed,
    }
    if "rope_theta" in settings and has_rotary(shape):
        expected["rotary_base"] = round(settings["rope_theta"])  # its flag takes only a whole number
    if shape.experts:
        expected["moe_router_score_function"] = settings.get("scoring_func", "softmax")
    return expected


@pytest.fixture(scope="module")
def megatron_plans():
    """The sweep, and then each model that Megatron can build."""
    built = [model.id for model in CATALOG.models.values() if not megatron_lacks(model, 1024, has_images=False)]
    each = [{"framework": "megatron", "model": model, "gpus": 256, "seq_len": 1024} for model in built]
    return [*unpinned_plans("megatron", SWEEP), *((keys, planned(**keys)) for keys in each)]


@pytest.mark.parametrize("release", MEGATRON_RELEASES)
def test_megatron(release, megatron_plans):
    results = parsed_by("megatron_lm.py", release, [megatron_case(plan) for _, plan in megatron_plans])
    assert_all_agree(megatron_plans, results, as_megatron_has_it)
    for result in results:
        assert result["eval_interval"] and result["save_retain_interval"] % result["save_interval"] == 0
        assert result["moe_aux_loss_coeff"] or not result["num_moe_experts"]


def test_the_megatron_check_can_fail():
    case = megatron_case(planned(framework="megatron", gpus=8, tp=2))
    broken = [case | {"words": [*case["words"], "--no-such-flag"]}, case | {"gpus": 7}, case | {"environment": {}}]
    assert ["error" in result for result in parsed_by("megatron_lm.py", MEGATRON_RELEASES[0], [case, *broken])] == [
        False, True, True, True,
    ]  # fmt: skip


def as_torchtitan_has_it(plan):
    job, layout = plan.job, plan.prediction.layout
    return {
        **{axis: getattr(layout, axis) for axis in ("tp", "pp", "cp", "ep", "dp")},
        "tokens": job.data.positions_per_step,
        "steps": job.data.steps,
        "kept": max(2, job.scenario.checkpoints_kept),
        "layers": job.shape.layers,
    }


def test_torchtitans_recipes():
    plans = list(unpinned_plans("torchtitan", SWEEP))
    cases = [{"text": export(plan.job, "torchtitan").text, "gpus": keys["gpus"]} for keys, plan in plans]
    results = parsed_by("torchtitan_recipe.py", "torchtitan==0.4.0", cases)
    assert_all_agree(plans, results, lambda plan: as_torchtitan_has_it(plan) | {"vpp": plan.prediction.layout.vpp})


def test_deepspeed():
    from deepspeed.runtime.config import DeepSpeedConfig

    for keys, plan in unpinned_plans("deepspeed", SWEEP // 5):
        layout, settings = plan.prediction.layout, json.loads(export(plan.job, "deepspeed").text)
        assert settings.pop("train_batch_size") == layout.micro_batch * layout.accumulation * keys["gpus"]
        config = DeepSpeedConfig(settings)  # for the one process that there is here
        assert config.train_batch_size * keys["gpus"] == plan.job.data.global_batch
        assert config.zero_config.stage == layout.zero
        assert (config.zero_config.offload_optimizer is not None) == ("offload" in keys)
        assert (config.zero_config.offload_param is not None) == (keys.get("offload") == "all")


PINNED = [
    {"framework": "hf", "gpus": 32, "zero": 3, "shard_size": 8},
    {"framework": "hf", "zero": 3, "cp": 2},
    {"framework": "deepspeed", "zero": 3, "cp": 4},
    {"framework": "hf", "gpus": 1, "method": "qlora", "optimizer": "paged-adamw-8bit", "precision": "tf32"},
]


def test_accelerate_and_the_trainer(tmp_path):
    from accelerate.commands.launch import _validate_launch_command, launch_command_parser
    from transformers import HfArgumentParser, TrainingArguments
    from transformers.training_args import OptimizerNames

    swept = (plan for name in ("hf", "fsdp", "deepspeed") for _, plan in unpinned_plans(name, SWEEP // 5))
    parser, path = HfArgumentParser(TrainingArguments), tmp_path / "accelerate.yaml"
    for plan in (*swept, *(planned(**keys) for keys in PINNED)):
        job, layout, text = plan.job, plan.prediction.layout, export(plan.job, "accelerate").text
        path.write_text(text)
        launch, *_ = _validate_launch_command(launch_command_parser().parse_args(["--config_file", str(path), "x.py"]))
        assert launch.num_processes == job.cluster.gpus
        assert launch.use_deepspeed == (job.recipe.backend_name(layout.zero) == "deepspeed")
        assert launch.use_fsdp == (layout.zero > 0 and not launch.use_deepspeed)
        assert (launch.parallelism_config_cp_size or 1) * (launch.parallelism_config_sp_size or 1) == layout.cp
        parsed = parser.parse_args([*shlex.split(text.splitlines()[-1].removeprefix("# ")), "--enable_jit_checkpoint"])
        assert (
            parsed.per_device_train_batch_size * parsed.gradient_accumulation_steps * layout.dp == job.data.global_batch
        )
        assert parsed.save_total_limit == job.scenario.checkpoints_kept
        assert OptimizerNames(parsed.optim)


WITH_ARGUMENTS = """
import sys, torch
from transformers import HfArgumentParser, LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

(arguments,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()
config = LlamaConfig(hidden_size=32, intermediate_size=64, num_hidden_layers=4, num_attention_heads=2, vocab_size=99)
data = [{"input_ids": ids, "labels": ids} for ids in torch.randint(99, (64, 16))]
trainer = Trainer(LlamaForCausalLM(config), arguments, train_dataset=data)
trainer.train()
layers = [bool(getattr(layer, "gradient_checkpointing", False)) for layer in trainer.model.model.layers]
print("\\n", trainer.accelerator.gradient_state.plugin_kwargs.get("sync_each_batch"), sum(layers))
"""


def test_the_trainer_keeps_the_planned_checkpoints_and_settings(tmp_path):
    keys = {"framework": "fsdp", "model": "gpt2", "gpus": 2, "zero": 3, "micro_batch": 1, "accumulation": 2, "steps": 5}
    plan = planned(**keys, recompute="selective", precision="fp32", checkpoints_kept=2)
    words = shlex.split(export(plan.job, "accelerate").text.splitlines()[-1].removeprefix("# "))
    own = ["--output_dir", tmp_path, "--use_cpu", "--save_steps", "1"]
    done = subprocess.run([sys.executable, "-c", WITH_ARGUMENTS, *words, *own], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    assert done.stdout.split()[-2:] == ["True", "2"]
    assert sorted(path.name for path in tmp_path.glob("checkpoint-*")) == ["checkpoint-4", "checkpoint-5"]


TRAIN = """
import sys, time, torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainerCallback, TrainingArguments

class Paced(TrainerCallback):
    def on_step_begin(self, *_, **__):
        self.began = time.monotonic()
    def on_step_end(self, *_, **__):
        time.sleep(max(0, 0.5 - (time.monotonic() - self.began)))

config = LlamaConfig(hidden_size=32, intermediate_size=64, num_hidden_layers=1, num_attention_heads=2, vocab_size=99)
model = LlamaForCausalLM(config)
data = [{"input_ids": ids, "labels": ids} for ids in torch.randint(99, (64, 16))]
arguments = TrainingArguments(sys.argv[1], max_steps=100, eval_strategy="steps", eval_steps=40, use_cpu=True)
Trainer(model, arguments, train_dataset=data, eval_dataset=data, callbacks=[Paced()]).train()
"""


def test_tracking_a_real_trainer_run(tmp_path):
    with (log := tmp_path / "train.log").open("w") as file:
        subprocess.run([sys.executable, "-c", TRAIN, tmp_path], stdout=file, stderr=file, check=True)
    flags = ["--model", "gpt2", "--gpus", "1", "--global-batch", "8", "--seq-len", "16", "--framework", "hf"]
    tracked = json.loads(llmplan("track", "--json", "--log", str(log), *flags))
    assert tracked["measured_tokens_per_s_per_gpu"] == pytest.approx(8 * 16 / 0.5, rel=0.05)
    assert (tracked["step"], tracked["remaining_seconds"]) == (100, 0)


def trials_of(framework):
    large = {"llama-3.1-8b": 64, "llama-3.1-70b": 1024, "llama-3.1-405b": 8192, "qwen3-235b-a22b": 1024}
    for model, gpus in (large | {"deepseek-v3": 2048, "qwen3-30b-a3b": 256}).items():
        keys = {"framework": framework, "model": model, "gpus": gpus}
        probing = probing_of(planned(**keys).job, Origin())
        for probe, launch in zip(probing.probes, probing.launches, strict=True):
            yield (keys, probe.planned), launch


@pytest.mark.parametrize("release", MEGATRON_RELEASES)
def test_megatrons_trials(release):
    plans, launches = zip(*trials_of("megatron"), strict=True)
    cases = [
        megatron_case(plan) | {"words": shlex.split(" ".join(quoted_flags(launch.flags))), "is_whole": True}
        for (_, plan), launch in zip(plans, launches, strict=True)
    ]
    results = parsed_by("megatron_lm.py", release, cases)
    assert_all_agree(plans, results, lambda plan: as_megatron_has_it(plan) | {"save": None, "mock_data": True})


def test_torchtitans_trials():
    plans, launches = zip(*trials_of("torchtitan"), strict=True)
    cases = [
        {"text": each.files["planned_recipe.py"], "gpus": plan.job.cluster.gpus, "rows": each.files["rows.jsonl"]}
        for (_, plan), each in zip(plans, launches, strict=True)
    ]
    results = parsed_by("torchtitan_recipe.py", "torchtitan==0.4.0", cases)
    assert_all_agree(plans, results, lambda plan: as_torchtitan_has_it(plan) | {"kept": None, "made_up_tokens": 4096})
