"""Against a real Slurm with EnforcePartLimits=ALL, and two nodes that run jobs. Run by `make check-slurm`.

With TRAINING_BIN set to the bin folder of an environment that has transformers and accelerate, a chain also trains
a tiny model. With TRL_BIN set to that of `make check-trainers`, and TINY_MODEL to a folder from
trainers/inside/tiny_model.py, a trial is held to a real run.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support.tiny_jobs import ON_CPU, train_runtime_s, write_long_data


def run(*command, stdin=None):
    return subprocess.run(
        command, input=stdin, capture_output=True, text=True, timeout=600 if "TRL_BIN" in os.environ else 90
    )


def llmplan(*arguments):
    done = run(sys.executable, "-m", "llmplan.tui.main", *arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def submitted_and_cancelled(script, *options):
    """Not --test-only, which refuses once the nodes that have no slurmd are seen not to respond."""
    submitted = run("sbatch", "--begin=now+1hour", "--parsable", *options, stdin=script)
    run("scancel", submitted.stdout.strip())
    return submitted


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
        "--partition capped --gpu h100 --gpus 8",
        "--gpu h100 --gpus 16 --repeat 12 --max-gpus 32",
        "--gpu v100 --gpus 2 --model gpt2 --repeat 3 --tokens 100M",
    ],
)
def test_scripts_are_accepted_and_pass_shellcheck(flags):
    script = llmplan("export", "sbatch", *flags.split(), "--name", 'it\'s "$(mine)"\n#SBATCH --nodes=99')
    accepted = submitted_and_cancelled(script)
    assert accepted.returncode == 0, accepted.stderr
    checked = run("shellcheck", "-", stdin=script)
    assert checked.returncode == 0, checked.stdout


def test_the_controller_does_refuse_what_it_cannot_run():
    script = llmplan("export", "sbatch", "--partition", "gpu", "--gpu", "h100")
    assert "time limit is invalid" in submitted_and_cancelled(script, "--time=3-0").stderr
    assert "configuration is not available" in submitted_and_cancelled(script, "--gres=gpu:h100:9").stderr


# A step takes half a second and saves as Megatron does. The file "crash" makes the first node fail once.
STAND_IN = """#!/bin/bash
worker() {
  trap 'stopped=yes' TERM  # and not exit, which could come between the two writes
  tracker=$CHECKPOINTS/latest_checkpointed_iteration.txt
  for step in $(seq $(($(cat "$tracker" 2>/dev/null || echo 0) + 1)) 1000); do
    sleep 0.5
    [[ -e finish || $stopped ]] && exit 0
    ((SLURM_NODEID)) && continue
    echo "$step" >"$tracker"
    echo "$SLURM_JOB_ID $step $IN_CONTAINER $SLURM_JOB_ACCOUNT $SLURM_JOB_PARTITION" >>steps
    [[ -e crash ]] && rm crash && exit 3
  done
}
worker &
wait $!
"""
TRIAL_STAND_IN = """#!/bin/bash
steps=$(sed -E 's/.*--train-iters ([0-9]+).*/\\1/' <<<"$*")
((SLURM_NODEID)) || exit 0
for step in $(seq "$steps"); do echo " iteration $step/ $steps | elapsed time per iteration (ms): 1000.0 |"; done
"""
SITE = """
[site]
preamble = ["export PATH={bin}:$PATH", "export MASTER_ADDR=127.0.0.1 GLOO_SOCKET_IFNAME=lo OMP_NUM_THREADS=1"]
container = "env IN_CONTAINER=yes"

[gres]
a100 = "a100-80gb"
"""


def until(condition, seconds=150):
    deadline = time.monotonic() + seconds
    while not condition():
        logs = "".join(path.read_text()[-3000:] for path in sorted(Path().glob("*.out")))
        assert time.monotonic() < deadline, run("squeue").stdout + logs
        time.sleep(0.2)


def steps():
    return [line.split() for line in Path("steps").read_text().splitlines()]


def trains_on(count=2):
    """Waits for more steps, and gives the id of the job that made them."""
    before = len(steps())
    until(lambda: len(steps()) >= before + count)
    return steps()[-1][0]


def queue():
    return run("squeue", "-h", "-o", "%i %T").stdout.split()


def stopped_and_back(job):
    until(lambda: queue() == [job, "PENDING"])
    run("scontrol", "update", "NodeName=r[1-2]", "State=RESUME")
    return trains_on()


@pytest.fixture
def submit(tmp_path, monkeypatch):
    """The account, and the partition that counts, are only on the first sbatch line."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LLMPLAN_CATALOG", "site.toml")
    Path("steps").touch()
    Path("torchrun").write_text(STAND_IN)
    Path("torchrun").chmod(0o755)

    def start(*flags, programs=tmp_path, arguments=(), options=()):
        Path("site.toml").write_text(SITE.format(bin=programs))
        cluster = ["--gpu", "a100-80gb", "--gpus", "2", "--gpus-per-node", "1", "--model", "gpt2"]
        cluster += ["--partition", "urgent"]  # it has the same nodes
        Path("job.sbatch").write_text(llmplan("export", "sbatch", *cluster, *flags))
        done = run("sbatch", "-A", "lab", "-p", "real", *options, "job.sbatch", *arguments)
        assert done.returncode == 0, done.stderr
        return trains_on()

    yield start
    run("scancel", "--user", "root")
    until(lambda: not queue())


LONG_RUN = ("--tokens", "100B", "--job-limit", "1h")


def test_a_chain_outlives_its_time_limit_a_crash_a_failed_node_and_preemption(submit):
    first = submit(*LONG_RUN)
    run("scancel", "--batch", "--signal=USR1", first)
    until(lambda: first not in queue())
    second = trains_on()
    Path("crash").touch()
    until(lambda: second not in queue())
    third = trains_on()
    run("scontrol", "update", "NodeName=r1", "State=DOWN", "Reason=check")
    assert stopped_and_back(third) == third
    assert run("srun", "-p", "urgent", "-N2", "--exclusive", "true").returncode == 0
    assert stopped_and_back(third) == third
    Path("finish").touch()
    until(lambda: not queue())
    assert len({first, second, third}) == len({row[0] for row in steps()}) == 3
    assert [int(row[1]) for row in steps()] == list(range(1, len(steps()) + 1))
    assert {tuple(row[2:]) for row in steps()} == {("yes", "lab", "real")}


def test_each_run_of_an_array_chains_in_its_own_folder(submit):
    submit(*LONG_RUN, "--repeat", "2")
    for _ in range(2):  # the two nodes hold one run at a time
        job = trains_on()
        run("scancel", "--batch", "--signal=USR1", job)
        until(lambda job=job: steps()[-1][0] != job)
    trains_on()
    (folder,) = Path("checkpoints").iterdir()
    saved = {path.parent.relative_to(folder).as_posix(): int(path.read_text()) for path in folder.rglob("*.txt")}
    assert saved.keys() == {"run-1", "run-2"}
    assert [row[1] for row in steps()].count("1") == 2  # the third job went on from a checkpoint


def test_cancelling_a_job_ends_its_chain(submit):
    job = submit(*LONG_RUN)
    run("scancel", job)
    until(lambda: job not in queue())
    assert queue() == []


@pytest.mark.skipif("TRAINING_BIN" not in os.environ, reason="set TRAINING_BIN to train a tiny model")
def test_a_chain_trains_a_tiny_model(submit, monkeypatch):
    """Slurm's own signal ends the first job. The second loses a node, and finds a broken checkpoint."""
    monkeypatch.setenv("TRAIN_SCRIPT", str(Path(__file__).with_name("tiny_trainer.py")))
    monkeypatch.setenv("CHECKPOINTS", "checkpoints/tiny")
    plan = (*LONG_RUN, "--framework", "hf", "--zero", "0", "--global-batch", "2", "--name", "tiny")
    arguments = ("--max_steps", "400", "--save_steps", "7")
    short = ("--time=3", "--signal=B:USR1@60")
    first = submit(*plan, programs=os.environ["TRAINING_BIN"], arguments=arguments, options=short)
    until(lambda: first not in queue())
    saved_at = int(steps()[-1][1])
    second = trains_on(10)
    assert next(int(step) for job, step, _ in steps() if job == second) - saved_at in (0, 1)
    Path("checkpoints/tiny/checkpoint-399").mkdir()
    run("scontrol", "update", "NodeName=r2", "State=DOWN", "Reason=check")
    assert stopped_and_back(second) == second
    until(lambda: not queue(), 400)
    assert {int(step) for _, step, _ in steps()} == set(range(1, 401))
    assert {world_size for _, _, world_size in steps()} == {"2"}
    assert Path("checkpoints/tiny/checkpoint-400/trainer_state.json").exists()
    assert len(list(Path("checkpoints/tiny").glob("checkpoint-*"))) == 3


def _outputs():
    return "".join(path.read_text(errors="replace") for path in Path().glob("*.out"))


def _ran(script, *arguments):
    submitted = run("sbatch", "--wait", "--parsable", script, *arguments)
    assert submitted.returncode == 0, submitted.stderr + _outputs()


@pytest.mark.usefixtures("submit")
def test_trials_run_in_turn_and_are_read(monkeypatch, tmp_path):
    """A stand-in logs as Megatron does, at one step a second."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    Path("site.toml").write_text(SITE.format(bin=tmp_path))
    Path("torchrun").write_text(TRIAL_STAND_IN)
    flags = ["--model", "gpt2", "--gpu", "a100-80gb", "--gpus", "64", "--gpus-per-node", "1", "--partition", "real"]
    flags += ["--tp", "1", "--pp", "1"]  # or its trials would want more nodes than run jobs here
    written = json.loads(llmplan("probe", *flags, "--out", "trials", "--json"))
    assert run("sbatch", "--wait", "trials/job.sbatch").returncode == 2  # Megatron's folder is still to be named
    Path("trials/job.sbatch").write_text(Path("trials/job.sbatch").read_text().replace("=FILL_IN", "=megatron"))
    checked = run("shellcheck", *map(str, [*Path("trials").rglob("*.sbatch"), *Path("trials").rglob("*.sh")]))
    assert checked.returncode == 0, checked.stdout
    _ran("trials/job.sbatch")
    read = json.loads(llmplan("probe", *flags, "--read", "trials", "--json"))
    assert {each["nodes"] for each in written["probes"]} == {2}
    assert [each["measured_step_s"] for each in read["probes"]] == pytest.approx([1] * len(written["probes"]), rel=0.01)


@pytest.mark.skipif("TRL_BIN" not in os.environ, reason="set TRL_BIN and TINY_MODEL to run a real trial")
@pytest.mark.usefixtures("submit")
def test_a_trial_on_two_nodes_predicts_a_run_ten_times_as_long(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    Path("site.toml").write_text(SITE.format(bin=os.environ["TRL_BIN"]))
    flags = f"--model {os.environ['TINY_MODEL']} --gpu a100-80gb --tflops 0.1 --gpus 2 --gpus-per-node 1 --zero 0"
    flags += " --partition real --framework trl --method lora --seq-len 256 --tokens-per-example 100 --no-packing"
    sizes = f"{flags} --attention-kernel sdpa --micro-batch 4 --global-batch 16".split()
    trial = json.loads(llmplan("probe", *sizes, "--examples", "1M", "--out", "trials", "--minutes", "0.25", "--json"))
    examples, on_cpu = 160 * trial["probes"][0]["steps"], [*ON_CPU["trl"].split(), "--ddp_backend", "gloo"]
    _ran("trials/job.sbatch", *on_cpu)
    read = json.loads(llmplan("probe", *sizes, "--examples", str(examples), "--read", "trials", "--json"))
    write_long_data(examples, mean=100, longest=256)
    llmplan("export", "job", *sizes, "--examples", str(examples), "--dataset", "my data.jsonl", "--out", "job")
    _ran("job/job.sbatch", *on_cpu)
    taken_s = train_runtime_s(_outputs())
    print(f"before {read['before']['time']['training_s']:.0f} s, after {read['time']['training_s']:.0f}, ran {taken_s}")
    assert read["time"]["training_s"] == pytest.approx(taken_s, rel=0.1)


CENTRE = """
[site]
billing_unit = "SU"
units_per_gpu_hour = 64

[defaults]
partition = "gpu"

[partitions.gpu]
gpu = "h100-sxm"
network_gbit_per_gpu = 200
qos = "normal"
"""
needs_accounting = pytest.mark.skipif("SLURM_HAS_ACCOUNTING" not in os.environ, reason="it needs mariadb-server")


def test_a_grant_becomes_a_job_that_is_accepted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LLMPLAN_CATALOG", "site.toml")
    Path("site.toml").write_text(CENTRE if "SLURM_HAS_ACCOUNTING" in os.environ else CENTRE.replace("qos", "# qos"))
    changes = json.loads(llmplan("solve", "--budget", "5M SU", "--json"))["changes"]
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in changes.items()]
    accepted = submitted_and_cancelled(llmplan("export", "sbatch", *flags))
    assert accepted.returncode == 0, accepted.stderr


def _logging_job():
    Path("torchrun").write_text(TRIAL_STAND_IN.replace('"$steps"', "30").replace("((SLURM_NODEID)) || exit 0", ""))
    Path("site.toml").write_text(SITE.format(bin=Path.cwd()))
    flags = ["--model", "gpt2", "--gpu", "a100-80gb", "--gpus", "1", "--partition", "real", "--steps", "100"]
    Path("my job.sbatch").write_text(llmplan("export", "sbatch", *flags))
    return run("sbatch", "--wait", "--parsable", "my job.sbatch").stdout.strip()


def assert_is_tracked(job):
    record = json.loads(llmplan("track", "--job", job, "--json"))
    assert (record["step_s"], record["remaining_gpu_hours"]) == pytest.approx((1, 70 / 3600), rel=0.01)


@pytest.mark.usefixtures("submit")
def test_a_job_is_found_by_its_number():
    assert_is_tracked(_logging_job())


@needs_accounting
@pytest.mark.usefixtures("submit")
def test_a_job_that_the_controller_has_forgotten_is_found():
    job = _logging_job()
    until(lambda: run("scontrol", "show", "job", job).returncode)
    assert_is_tracked(job)


@needs_accounting
@pytest.mark.usefixtures("submit")
def test_the_usual_wait_comes_from_recent_jobs(tmp_path, monkeypatch):
    """Each of seven jobs holds both nodes for two seconds or more, so the middle one waits for three others."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("LLMPLAN_CATALOG")
    for _ in range(7):
        run("sbatch", "-p", "urgent", "-N2", "--exclusive", "--gres=gpu:1", "--wrap", "sleep 2")
    until(lambda: not queue())
    until(lambda: run("sacct", "-nX", "-r", "urgent", "-o", "State").stdout.count("COMPLETED") >= 7)
    rows = map(json.loads, llmplan("cluster", "--json").splitlines())
    assert 4 <= next(row["queue_wait_s"] for row in rows if row["partition"] == "urgent") <= 15
