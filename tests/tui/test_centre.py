"""A centre's user, on a login node that its staff have set up."""

import tomllib
from pathlib import Path

import pytest

from llmplan.catalogs import load_catalog
from llmplan.tui.app.app import Planner
from llmplan.tui.app.document import Document
from support.app import drive, wait_for_answer
from support.plans import ROOT

SITE = """
[site]
account = "lab"
billing_unit = "SU"
units_per_gpu_hour = 64

[defaults]
partition = "booster"
checkpoint_gb_per_s = 20

[partitions.booster]
gpu = "a100-80gb"
gpus_per_node = 4
network_gbit_per_gpu = 100
job_limit = "24h"
max_gpus = 256
qos = "normal"

[partitions.hopper]
gpu = "h200"
qos = "new"
"""
NOW_S = 1_798_000_000
NODES = "".join(f"n{n}|booster*|gpu:4|(null)|2-00:00:00|idle|up|32|500000|1-infinite|UNLIMITED\n" for n in range(100))
STEPS = "".join(f" iteration {n}/ 1000 | elapsed time per iteration (ms): 9000.0 |\n" for n in range(1, 30))


@pytest.fixture
def site(monkeypatch):
    Path("site.toml").write_text(SITE)
    monkeypatch.setenv("LLMPLAN_CATALOG", str(Path("site.toml").absolute()))


def waited(nodes, hours, resources="cpu=8,gres/gpu=4"):
    return f"booster|{nodes}|{NOW_S}|{NOW_S + hours * 3600}|{resources}\n"


@pytest.fixture
def slurm(program):
    """Small jobs wait an hour, and large ones ten."""
    jobs = waited(1, 1) * 9 + waited(16, 10) * 5 + waited(1, 99, "cpu=8") * 20 + f"booster|1|{NOW_S}|Unknown|\n"
    program("sinfo", f"printf '{NODES}'")
    program("sacct", f"echo asked >>{Path('asked').absolute()}; printf '{jobs}'")


def test_nothing_about_the_machine_needs_typing(site, slurm, llmplan):
    record = llmplan("plan --gpus 64 --json").record
    assert record["cluster"] == {"gpu": "a100-80gb", "gpus": 64, "gpus_per_node": 4, "nodes": 16}
    assert "network 100 Gbit/s" in llmplan("plan --gpus 64").out
    script = llmplan("export sbatch --gpus 64").out
    for line in ("partition=booster", "qos=normal", "account=lab", "time=1-00:00:00", "gres=gpu:4"):
        assert f"#SBATCH --{line}\n" in script


@pytest.mark.parametrize(
    ("flags", "gpu", "per_node", "qos"),
    [("--partition hopper", "h200", 8, "new"), ("--gpu h200", "h200", 8, "new"), ("--gpu b200", "b200", 8, None)],
)
def test_one_machines_facts_are_not_given_to_another(site, llmplan, flags, gpu, per_node, qos):
    cluster = llmplan(f"plan {flags} --gpus 16 --json").record["cluster"]
    assert (cluster["gpu"], cluster["gpus_per_node"]) == (gpu, per_node)
    script = llmplan(f"export sbatch {flags} --gpus 16").out
    assert (f"--qos={qos}" in script) if qos else ("#SBATCH --qos" not in script)


def test_a_typed_key_wins(site, llmplan):
    assert llmplan("plan --gpus-per-node 2 --json").record["cluster"]["gpus_per_node"] == 2


def test_a_bad_default_names_its_place(site, llmplan):
    Path("site.toml").write_text(SITE.replace('"24h"', '"soon"'))
    assert "partitions.booster.job_limit" in llmplan("plan").err


def test_measured_runs_get_no_defaults(llmplan, monkeypatch):
    Path("runs.csv").write_text("model,gpu,gpus,tokens_per_s_per_gpu\nllama-3.1-8b,a100-80gb,16,3000\n")
    plain = llmplan("validate runs.csv --json").out
    Path("site.toml").write_text(SITE)
    monkeypatch.setenv("LLMPLAN_CATALOG", "site.toml")
    assert llmplan("validate runs.csv --json").out == plain


def test_a_saved_scenario_means_the_same_elsewhere(site, llmplan, monkeypatch):
    document = Document(load_catalog())
    document.apply({"gpus": 64, "budget": "6.4M SU"})
    document.save(Path("run.toml"))
    saved, here = tomllib.loads(Path("run.toml").read_text()), llmplan("plan --gpus 64 --json").record
    assert (saved["budget"], saved.keys() & {"partition", "qos"}) == ("100000 GPU-hours", set())
    assert "--qos=normal" in llmplan("export sbatch run.toml").out
    monkeypatch.delenv("LLMPLAN_CATALOG")
    elsewhere = llmplan("plan run.toml --json").record
    assert all(elsewhere[part] == here[part] for part in ("cluster", "layout", "time", "cost"))


@pytest.mark.parametrize("grant", ["5M SU", "5000000 sus", "78125 GPU-hours", "19531.25 node-hours", "78.125k gpu h"])
def test_solve_spends_a_grant_with_its_margins(site, llmplan, grant):
    record = llmplan("solve --json --budget", grant).record
    assert record["cluster"]["gpu"] == "a100-80gb"
    assert record["cluster"]["gpus"] <= 256
    assert 0.9 * 5e6 / 64 < record["time"]["request_gpu_hours"] <= 5e6 / 64


def test_a_grant_is_shown_in_its_unit_and_needs_no_price(site, llmplan):
    assert "SU with its margins" in llmplan("solve --budget", "5M SU").out
    Path("site.toml").write_text("[gpus.own]\nrule_tflops = 300\nmemory_gb = 80\nmemory_bandwidth_gb_s = 2000")
    record = llmplan("solve --model gpt2 --gpu own --json --budget", "100 GPU-hours").record
    assert 90 < record["time"]["request_gpu_hours"] <= 100


def test_a_grant_limits_a_plan_and_a_programme(site, llmplan):
    assert "over the budget of 1,000 SU" in llmplan("plan --budget", "1k SU").out
    programme = ROOT / "examples" / "11-programme.toml"
    assert "over the budget of 1,000 GPU-hours" in llmplan("schedule", programme, "--budget", "1k GPU-hours").out


def test_an_unknown_unit_is_refused(llmplan):
    assert "'SU' is no unit that is known here" in llmplan("solve --budget", "5M SU").err


def test_the_usual_wait_is_that_of_jobs_as_large(site, slurm, llmplan):
    for gpus, hours in ((4, 1), (64, 10), (256, 10)):
        figures = llmplan(f"plan --gpus {gpus} --json").record["time"]
        assert figures["finish_s"] == pytest.approx(figures["seconds"] + figures["jobs"] * hours * 3600)
    typed = llmplan("plan --queue-wait 0s --json").record["time"]
    assert typed["finish_s"] == typed["seconds"]
    assert Path("asked").read_text() == "asked\n"


def test_a_slow_slurm_is_not_waited_for(site, program, llmplan):
    program("sinfo", "sleep 60")
    result = llmplan("plan")
    assert "A100 80GB" in result.out
    assert "sinfo gave no answer in 1 second" in result.out


def test_the_app_answers_before_slurm_does(site, program):
    program("sinfo", "sleep 60")

    async def script(keys):
        await wait_for_answer(keys, "SU with margins")
        assert "Old answer" not in keys.screen

    drive(Planner(Document(load_catalog())), script)


@pytest.fixture
def submitted(llmplan):
    Path("job.sbatch").write_text(llmplan("export sbatch --model llama-3.1-8b --gpus 8 --steps 1000").out)
    Path("logs").mkdir()
    Path("logs/run-4242.out").write_text(STEPS)
    Path("logs/run-42420.out").write_text(STEPS.replace("9000.0", "1.0"))


def test_a_running_job_is_found_by_its_number(submitted, program, llmplan):
    fields = f"JobState=RUNNING\n   Command=job.sbatch\n   WorkDir={Path.cwd()}\n   StdOut=logs/run-4242.out"
    program("scontrol", f"echo 'JobId=4242 JobName=x\n   {fields}'")
    record = llmplan("track --job 4242 --json").record
    assert (record["step_s"], record["remaining_gpu_hours"]) == pytest.approx((9, 971 * 9 * 8 / 3600), rel=0.01)


def test_an_ended_job_is_found_in_the_accounting(submitted, program, llmplan):
    program("scontrol", "echo 'slurm_load_jobs error: Invalid job id specified' >&2; exit 1")
    program("sacct", f"echo '{Path.cwd()}|sbatch -A lab job.sbatch'")
    result = llmplan("track --job 4242 --json")
    assert (result.record["step_s"], "job.sbatch" in result.err) == (9, True)
    assert "found no log of job 7" in llmplan("track --job 7").err


def test_without_slurm_the_message_says_why(llmplan, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "scontrol is not on the PATH" in llmplan("track --job 1").err
    assert "wants a job's number" in llmplan("track --job", "1; ls").err


def test_a_job_that_slurm_would_refuse_is_not_written(site, slurm, llmplan):
    result = llmplan("export sbatch --gpus 512")
    assert (result.status, result.out) == (2, "")
    assert "128 nodes, and a job in booster can have 100" in result.err
