import os
import signal
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import pytest

from llmplan.catalogs import load_catalog
from llmplan.catalogs.exports.kinds import export
from llmplan.catalogs.readers.cluster.sinfo import parse_sinfo
from llmplan.engine import InputError, Scenario
from llmplan.engine.jobs.job import resolve
from support.plans import CATALOG, job, predicted

HOSTILE = 'it\'s "$(touch ran)" `touch ran`\ntouch ran\r#SBATCH --nodes=99 \\'
SAVE = 'echo "$RANDOM$RANDOM" >"$CHECKPOINTS/latest_checkpointed_iteration.txt"'


def test_a_short_job_asks_for_its_time_with_margin():
    script = export(job(tokens="1B"), "sbatch").text
    hours, minutes, _ = map(int, script.partition("--time=")[2][:8].split(":"))
    assert 1 < (hours * 3600 + minutes * 60) / predicted(tokens="1B").time.high < 1.25
    assert "sbatch" not in script


def test_a_run_that_is_likely_to_fail_gets_retries_without_a_job_limit():
    assert "max_retries=" in export(job(gpus=512, tokens="2T"), "sbatch").text


def test_an_mi250x_is_two_devices():
    result = export(job(params="32B", gpu="mi250x", gpus=1024), "sbatch")
    assert {"#SBATCH --nodes=256", "#SBATCH --gres=gpu:8", "export GPUS_PER_NODE=8"} <= set(result.text.splitlines())
    assert "gpus = 2048" in result.notes[0]


def script_on(nodes, gpu):
    """`nodes` are pairs of GRES and features, in one partition."""
    sinfo = "".join(
        f"n{at}|p|{gres}|{features}|infinite|idle|up|64|512000|1-1K|48\n" for at, (gres, features) in enumerate(nodes)
    )
    catalog = replace(CATALOG, partitions=parse_sinfo(sinfo, CATALOG))
    return export(resolve(Scenario(model="gpt2", partition="p", gpu=gpu, gpus=4), catalog), "sbatch").text


@pytest.mark.parametrize(
    ("nodes", "gpu", "asked"),
    [
        ([("gpu:acme_16gb:4", "(null)")] * 2 + [("gpu:acme_24gb:4", "(null)")], "a10", "--gres=gpu:acme_24gb:4"),
        ([("gpu:acme:4", "(null)")], "a10", "--gres=gpu:acme:4"),
        ([("gpu:a100:4", "ib,a100-40gb"), ("gpu:a100:4", "ib,a100-80gb")], "a100-80gb", "--constraint=a100-80gb\n"),
        ([("gpu:4", "a100,40gb"), ("gpu:4", "a100,80gb")], "a100-80gb", "--constraint=a100&80gb\n"),
        ([("gpu:h100:4", "(null)")], "h100", "--cpus-per-task=48"),
    ],
)
def test_it_asks_for_the_nodes_that_were_planned(nodes, gpu, asked):
    assert asked in script_on(nodes, gpu)


@pytest.mark.parametrize(
    "nodes",
    [
        [("gpu:acme_16gb:4", "(null)")],
        [("gpu:turing:4", "(null)"), ("gpu:ampere:4", "(null)")],
        [("gpu:4", "(null)"), ("gpu:4", "t4")],
    ],
)
def test_it_never_asks_for_what_may_be_a_smaller_card(nodes):
    with pytest.raises(InputError, match="less memory"):
        script_on(nodes, "a10")


def test_what_sinfo_abbreviates():
    (row,) = parse_sinfo("n|p|gpu:nvidia_gh200_120gb:4|(null)|infinite|idle|up|288|1|1-1K|UNLIMITED", CATALOG)
    assert (row.gpu, row.max_nodes, row.cpus_per_node) == ("gh200", 1024, 288)


@pytest.fixture
def run_script(program):
    """Runs a job script with stand-ins for Slurm. The training program is the given shell code."""
    program("srun", 'while [[ $1 == --* ]]; do shift; done; exec "$@"')
    program("sbatch", 'echo "$LLMPLAN_JOB_NUMBER $LLMPLAN_RETRIES $*" > submitted')

    def run(training, *, warn=False, state="JobState=RUNNING PreemptTime=None", slurm=(), catalog=CATALOG, **keys):
        program("scontrol", f'if [[ $1 == requeue ]]; then echo requeued > submitted; else echo "{state}"; fi')
        program("worker", training)
        for launcher in ("torchrun", "accelerate"):
            program(launcher, 'printf "%s\\n" "$@" > arguments; trap "exit 143" TERM; worker & wait $!')
        for stale in ("started", "submitted"):
            Path(stale).unlink(missing_ok=True)
        planned = resolve(Scenario(job_limit="2d", **keys), catalog)
        Path("job.sbatch").write_text(export(planned, "sbatch").text)
        environment = {"SLURM_JOB_ID": "7", "SLURM_JOB_NODELIST": "n", "SLURM_NNODES": "1", "SLURM_NODEID": "0"}
        environment |= {"CHECKPOINTS": "saved", **dict(slurm)}
        with subprocess.Popen(["bash", "job.sbatch", "--data", "a b"], env=os.environ | environment) as script:
            while warn and not Path("started").exists() and script.poll() is None:
                time.sleep(0.01)
            if warn:
                script.send_signal(signal.SIGUSR1)
        return script.returncode, Path("submitted").read_text() if Path("submitted").exists() else ""

    return run


def until_signalled(then):
    return f"trap '{then}' TERM; touch started; for _ in $(seq 100); do sleep 0.05; done"


def test_out_of_time_it_checkpoints_and_resubmits_to_the_same_place(run_script):
    place = {"SLURM_JOB_ACCOUNT": "lab", "SLURM_JOB_PARTITION": "big", "SLURM_JOB_QOS": "long"}
    assert run_script(until_signalled(f"{SAVE}; exit 0"), warn=True, slurm=place) == (
        0,
        "2 0 --export=ALL --dependency=afterany:7 --account=lab --partition=big --qos=long job.sbatch --data a b\n",
    )


def test_torchtitan_is_stopped_and_resubmitted(run_script):
    training = "mkdir -p saved/checkpoint/step-5; touch saved/checkpoint/step-5/.metadata; " + until_signalled("exit")
    assert run_script(training, warn=True, framework="torchtitan")[1].startswith("2 0 ")


def test_a_failure_is_retried_only_after_a_new_checkpoint(run_script):
    assert run_script("exit 3") == (3, "")
    status, submitted = run_script(f"{SAVE}; exit 3")
    assert (status, submitted[:4]) == (3, "1 1 ")
    assert run_script("exit 3", slurm={"LLMPLAN_RETRIES": "1"}) == (3, "")
    assert run_script(until_signalled("exit 3"), warn=True) == (3, "")


def test_it_stops_at_its_bounds(run_script):
    assert run_script(until_signalled(f"{SAVE}; exit 0"), warn=True, slurm={"LLMPLAN_JOB_NUMBER": "99"}) == (1, "")
    assert run_script("touch trained", slurm={"SLURM_RESTART_COUNT": "99"}) == (1, "")
    assert not Path("trained").exists()


def test_jobs_that_save_nothing_end_the_chain(run_script):
    idle = until_signalled("exit 0")
    assert run_script(idle, warn=True)[1].startswith("2 ")
    assert run_script(idle, warn=True, slurm={"LLMPLAN_JOB_NUMBER": "2"}) == (1, "")
    requeued = [run_script("exit 9", slurm={"SLURM_RESTART_COUNT": str(count)})[0] for count in range(4)]
    assert requeued == [9, 9, 9, 1]


@pytest.mark.parametrize(
    ("state", "submitted"),
    [
        ("JobState=COMPLETING PreemptTime=None", ""),
        ("JobState=COMPLETING PreemptTime=2026-12-01T10:00:00", "requeued\n"),
    ],
)
def test_a_job_that_slurm_stopped_submits_no_second_one(run_script, state, submitted):
    assert run_script(f"{SAVE}; exit 143", state=state)[1] == submitted


def test_the_trainer_resumes_from_its_last_whole_checkpoint(run_script):
    for step in (9, 10, 20, 30):
        Path(f"saved/checkpoint-{step}").mkdir(parents=True)
        Path(f"saved/checkpoint-{step}/trainer_state.json").write_text("" if step == 30 else "{}")
    Path("saved/checkpoint-20/checkpoint-is-incomplete.txt").touch()
    assert run_script("true", framework="hf") == (0, "")
    assert Path("arguments").read_text().endswith(f"--resume_from_checkpoint\n{Path.cwd()}/saved/checkpoint-10\n")
    assert sorted(path.name for path in Path("saved").glob("incomplete-*/*")) == ["checkpoint-20", "checkpoint-30"]


@pytest.mark.parametrize("tokens", ["1B", "160B"])
def test_the_sites_preamble_and_container_are_used(run_script, tokens):
    Path("site.toml").write_text(
        '[site]\npreamble = ["echo $NOT_SET", "export FABRIC=efa"]\ncontainer = "env IMAGE=\\"$FABRIC image\\""\n'
    )
    assert run_script('echo "$IMAGE" > seen', catalog=load_catalog([Path("site.toml")]), tokens=tokens) == (0, "")
    assert Path("seen").read_text() == "efa image\n"


def test_a_finished_run_ends_the_chain_and_typed_text_never_runs(run_script):
    assert run_script("true", name=HOSTILE, notes=HOSTILE) == (0, "")
    assert not Path("ran").exists()
    assert "\n#SBATCH --nodes=99" not in Path("job.sbatch").read_text()
    assert Path("arguments").read_text().endswith("--data\na b\n")
