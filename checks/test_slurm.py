"""Against a real Slurm controller with EnforcePartLimits=ALL. Run by `make check-slurm`."""

import json
import subprocess
import sys

import pytest


def run(*command, stdin=None):
    return subprocess.run(command, input=stdin, capture_output=True, text=True)


def llmplan(*arguments):
    done = run(sys.executable, "-m", "llmplan.tui.main", *arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_partitions_are_read():
    rows = {(r["partition"], r["gres_type"]): r for r in map(json.loads, llmplan("cluster", "--json").splitlines())}
    h100, untyped = rows["gpu", "h100"], rows["gpu", ""]
    assert (h100["gpus_per_node"], h100["nodes_idle"], h100["limit_s"]) == (8, 4, 2 * 86400)
    assert "h100-sxm" in h100["candidates"]
    assert untyped["candidates"] == ["a100-80gb", "a100-80gb-pcie"]
    assert rows["debug", "h100"]["limit_s"] == 1800
    assert rows["mixed", "nvidia_h100_80gb_hbm3"]["gpu"] == "h100-sxm"
    assert not rows["closed", "nvidia_h100_80gb_hbm3"]["is_up"]
    assert not any(partition == "cpu" for partition, _ in rows)


@pytest.mark.parametrize(
    "flags",
    [
        "--partition gpu --gpu h100 --gpus 32",
        "--partition gpu --gpu h100 --gpus 16 --tokens 1B --framework torchtitan",
        "--partition gpu --gpu h100 --gpus 16 --framework torchtitan",
        "--partition gpu --gpu a100-80gb --gpus 8 --method lora --examples 50k --tokens-per-example 600",
        "--partition debug --gpu h100 --gpus 2 --model llama-3.2-1b --framework deepspeed",
        "--partition mixed --gpus 8 --framework nanotron --job-limit 10d",
        "--partition mixed --gpu v100 --gpus 2 --model gpt2 --framework hf",
        "--gpus 8 --job-limit 1d",
    ],
)
def test_scripts_are_accepted_and_pass_shellcheck(flags):
    script = llmplan("export", "sbatch", *flags.split(), "--name", 'it\'s "$(mine)"\n#SBATCH --nodes=99')
    accepted = run("sbatch", "--test-only", stdin=script)
    assert accepted.returncode == 0, accepted.stderr
    checked = run("shellcheck", "-", stdin=script)
    assert checked.returncode == 0, checked.stdout


def test_the_controller_does_refuse_a_job_beyond_the_limit():
    script = llmplan("export", "sbatch", "--job-limit", "3d")
    assert "time limit is invalid" in run("sbatch", "--test-only", stdin=script).stderr
