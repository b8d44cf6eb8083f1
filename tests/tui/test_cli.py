import csv
import io
import re
import subprocess
import sys
from pathlib import Path

import pytest

from llmplan.tui.cli.arguments import COMMANDS
from support.plans import ROOT
from support.terminal import LLMPLAN

# What programs written against llmplan rely on. Add to this; never take away.
PROMISED = {
    "plan": "model.params model.active_params model.trainable_params model.flops_per_token data.tokens data.steps "
    "rule.flops rule.seconds rule.gpu_hours rule.usd rule.memory_gb rule.gpus_to_fit layout.tp layout.pp layout.cp "
    "layout.ep layout.vpp layout.dp layout.zero layout.micro_batch layout.recompute memory.allocated_gib "
    "memory.reserved_gib memory.peak_gib memory.capacity_gib memory.parts_gib memory.verdict memory.min_gpus "
    "speed.tokens_per_s_per_gpu speed.low speed.high speed.mfu speed.step_s time.seconds time.low time.high "
    "time.gpu_hours time.node_hours cost.usd warnings",
    "layouts": "layout.tp memory.verdict speed.mfu",
    "solve --gpu h100 --budget 9k": "cluster.gpu cluster.gpus binding time.seconds",
    "gpus": "gpu fp16_tflops seconds",
    "chinchilla": "model tokens single_seconds cluster_seconds",
    "flops": "tflops cluster_tflops achieved_tflops",
    "cost": "rent_usd own_usd break_even_gpu_hours break_even_days break_even_utilization",
    "track --speed 9000": "measured_tokens_per_s_per_gpu remaining_seconds",
    "models": "model params",
    "scaling": "loss optimum.params",
    "sweep --vary gpus=8,16": "key value time.seconds",
    "report": "kind name amount unit",
}


def test_the_first_example(llmplan):
    assert "5.3 hours, 5,393 GPU-hours" in llmplan("plan --params 8B --tokens 160B --gpu h100 --gpus 1024").out


def test_the_chinchilla_table_as_quoted(llmplan):
    lines = [re.split(r"  +", line.strip())[:4] for line in llmplan("chinchilla").out.splitlines()[1:8]]
    assert lines == [
        ["Model", "Tokens", "1 × H100", "1024 × H100"],
        ["Llama 3.1 8B", "160B", "7.5 GPU-months", "5.3 hours"],
        ["Llama 3.1 70B", "1400B", "573.4 GPU-months", "16.8 days"],
        ["Llama 3.1 405B", "8100B", "19,195.5 GPU-months", "18.7 months"],
        ["Qwen 2.5 7B", "140B", "5.7 GPU-months", "4 hours"],
        ["Qwen 2.5 72B", "1440B", "606.7 GPU-months", "17.8 days"],
        ["Mistral 7B", "140B", "5.7 GPU-months", "4 hours"],
    ]


def test_flops(llmplan):
    assert llmplan("flops --json --tflops 990 --gpus 8").record["cluster_tflops"] == 7920
    assert llmplan("flops --json --gpu h100").record["achieved_tflops"] == pytest.approx(7912 * 0.4)
    assert llmplan("flops --json --cores 6912 --clock-mhz 1410").record["tflops"] == pytest.approx(19.49, abs=0.01)


@pytest.mark.parametrize("command", PROMISED)
def test_every_form_of_every_command(llmplan, command):
    records = llmplan(command, "--json").records
    for path in PROMISED[command].split():
        part, _, key = path.partition(".")
        assert key in records[0][part] if key else part in records[0]
    assert len(list(csv.DictReader(io.StringIO(llmplan(command, "--csv").out)))) == len(records)
    assert llmplan(command, "--markdown").out.startswith("## ")
    assert llmplan(command).out


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_has_examples(llmplan, capsys, command):
    with pytest.raises(SystemExit):
        llmplan(command, "--help")
    assert "examples:" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("plan --gpsu 8", "did you mean --gpus"),
        ("plan --seq 8", "unknown flag"),
        ("plan --model lama-3.1-8b", "did you mean llama-3.1-8b"),
        ("plan --model gpt2 --params 8B", "keep one"),
        ("plan --gpus 0", "gpus: wants a whole number from 1"),
        ("plan missing.toml", "missing.toml: No such file"),
        ("plna", "did you mean plan"),
        ("sweep --vary gpus=1,024", "write 1024"),
        ("layouts --top x", "--top"),
    ],
)
def test_bad_input_is_one_line_and_exit_2(llmplan, words, message):
    status, out, err = llmplan(words)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_a_bad_file_among_several_keeps_its_place(llmplan):
    Path("good.toml").write_text("gpus = 16")
    Path("bad.toml").write_text("gpu_s = 16")
    result = llmplan("plan --json bad.toml good.toml --params 1B")
    bad, good = result.records
    assert (result.status, bad["file"], good["cluster"]["gpus"]) == (2, "bad.toml", 16)
    assert "did you mean gpus" in bad["error"]


def test_no_legal_layout_is_still_an_answer(llmplan):
    record = llmplan("plan --json --framework fsdp --gpus 24 --global-batch 64").record
    assert [record[part] for part in ("layout", "memory", "speed", "time", "cost")] == [None] * 5
    assert record["rule"]["seconds"] > 0


def test_typed_names_stay_text(llmplan):
    name = "=cmd|[bold]<b>\x1b[2J\nx"
    assert next(csv.DictReader(io.StringIO(llmplan("report --csv --name", name).out)))["name"].startswith("'=cmd")
    table = [
        line for line in llmplan("report --name", name).out.split("## Scaling")[0].splitlines() if line.startswith("|")
    ]
    assert len({len(re.findall(r"(?<!\\)\|", line)) for line in table}) == 1
    assert "=cmd|[bold]<b>\\x1b[2J x" in llmplan("plan --name", name).out


def test_a_report_in_the_sites_unit(llmplan, monkeypatch):
    Path("site.toml").write_text('[site]\nbilling_unit = "SU"\nunits_per_node_hour = 128')
    monkeypatch.setenv("LLMPLAN_CATALOG", "site.toml")
    item = llmplan("report --json").records[0]
    assert (item["unit"], item["amount"]) == ("SU", pytest.approx(128 * item["node_hours_per_run"]))


def test_commands_never_import_textual():
    code = (
        "import sys; from llmplan.tui.main import main; [main([c]) for c in ('plan', 'gpus', 'chinchilla', "
        "'flops', 'cost')]; sys.exit('textual' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


def test_a_closed_pipe_ends_quietly():
    with subprocess.Popen([*LLMPLAN, "models", "--json"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_bash_completion(llmplan):
    ask = 'COMP_WORDS=(llmplan plan --gpu h100-n); COMP_CWORD=3; _shtab_llmplan; echo "${COMPREPLY[@]}"'
    done = subprocess.run(["bash"], input=llmplan("completion bash").out + "\n" + ask, capture_output=True, text=True)
    assert done.stdout.strip() == "h100-nvl"


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.toml")), ids=lambda path: path.name)
def test_each_example_runs_the_commands_in_its_comments(llmplan, path, monkeypatch):
    monkeypatch.chdir(ROOT)
    commands = re.findall(r"(?m)^#   llmplan (.*)", path.read_text())
    assert commands
    for command in commands:
        result = llmplan(command)
        assert (result.status, bool(result.out)) == (0, True), result.err


@pytest.mark.parametrize("top", [1, 10])
def test_the_chosen_layout_is_among_the_rows_and_marked(llmplan, top):
    flags = "--json --model phi-4 --gpus 64"
    marked = [row["layout"] for row in llmplan(f"layouts {flags} --top {top}").records if row["chosen"]]
    assert marked == [llmplan(f"plan {flags}").record["layout"]]
