import json
import os
import shlex
import signal
import subprocess
import time
from pathlib import Path

import pytest

from llmplan.engine import InputError
from llmplan.engine.exports.kinds import export
from llmplan.engine.planning import pinned_to, rank_layouts
from support.plans import job, planned, predicted

HOSTILE = 'it\'s "$(touch ran)" `touch ran`\ntouch ran\r#SBATCH --nodes=99 \\'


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


def test_torchtitan_names_its_release():
    assert "v0.2.2" in export(job(framework="torchtitan"), "torchtitan").text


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
        ("torchtitan", {"gpus": 16, "tp": 16}, "KV heads"),
        ("megatron", {"method": "lora"}, "method = lora"),
        ("megatron", {"model": "gemma-2-9b"}, "blocks of Gemma"),
        ("sbatch", {"gpus": 12}, "8 or 16"),
        ("sbatch", {"partition": "a\n#SBATCH -N 9"}, "not a name"),
    ],
)
def test_what_cannot_be_expressed_is_refused(kind, keys, reason):
    with pytest.raises(InputError, match=reason):
        export(job(**keys), kind)


def test_planning_for_another_framework_is_said():
    assert "planned for deepspeed" in export(job(), "deepspeed").notes[0]


def test_a_short_job_asks_for_its_time_with_margin():
    script = export(job(tokens="1B"), "sbatch").text
    hours, minutes, _ = map(int, script.partition("--time=")[2][:8].split(":"))
    assert 1 < (hours * 3600 + minutes * 60) / predicted(tokens="1B").time.high < 1.25
    assert "sbatch" not in script


@pytest.fixture
def run_script(program):
    """Runs a job script with stand-ins for Slurm. The training program is the given shell code."""
    program("scontrol", "echo node1")
    program("srun", 'while [[ $1 == --* ]]; do shift; done; exec "$@"')
    program("sbatch", 'echo "$LLMPLAN_JOB_NUMBER $*" >> submitted')

    def run(training, *, warn=False, number=1, **keys):
        program("worker", training)
        program("torchrun", 'printf "%s\\n" "$@" > arguments; trap "exit 143" TERM; worker & wait $!')
        Path("job.sbatch").write_text(export(job(job_limit="2d", **keys), "sbatch").text)
        slurm = {
            "SLURM_JOB_ID": str(os.getpid()),
            "SLURM_JOB_NODELIST": "n",
            "SLURM_NNODES": "1",
            "LLMPLAN_JOB_NUMBER": str(number),
        }
        with subprocess.Popen(["bash", "job.sbatch", "--data", "a b"], env=os.environ | slurm) as script:
            while warn and not Path("started").exists() and script.poll() is None:
                time.sleep(0.01)
            if warn:
                script.send_signal(signal.SIGUSR1)
        Path(f"/tmp/llmplan-{os.getpid()}.pid").unlink(missing_ok=True)
        return script.returncode, Path("submitted").read_text() if Path("submitted").exists() else ""

    return run


def until_signalled(status):
    return f"trap 'touch saved; exit {status}' TERM; touch started; for _ in $(seq 100); do sleep 0.05; done"


def test_out_of_time_it_checkpoints_and_resubmits(run_script):
    status, submitted = run_script(until_signalled(0), warn=True)
    assert (status, submitted[:2]) == (0, "2 ")
    assert "job.sbatch --data a b" in submitted
    assert Path("saved").exists()


def test_torchtitan_is_stopped_and_resubmitted(run_script):
    assert run_script(until_signalled(0), warn=True, framework="torchtitan")[1].startswith("2 ")


def test_it_never_resubmits_after_a_failure(run_script):
    assert run_script("exit 3") == (3, "")
    assert run_script(until_signalled(3), warn=True) == (3, "")


def test_it_stops_at_its_bound(run_script):
    assert run_script(until_signalled(0), warn=True, number=99) == (1, "")


def test_a_finished_run_ends_the_chain_and_typed_text_never_runs(run_script):
    assert run_script("true", name=HOSTILE, notes=HOSTILE) == (0, "")
    assert not Path("ran").exists()
    assert "\n#SBATCH --nodes=99" not in Path("job.sbatch").read_text()
    assert Path("arguments").read_text().endswith("--data\na b\n")
