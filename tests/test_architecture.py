"""A trainer is one folder, an objective is one file, and the rooms stay as docs/architecture.md says."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import fields
from pathlib import Path

import pytest

from llmplan.engine.jobs.workload import Workload
from llmplan.engine.search.searcher import Searcher
from support.plans import CATALOG, ROOT, job

SOURCE = {
    path.relative_to(ROOT): ast.parse(path.read_text("utf-8"))
    for package in ("engine", "catalogs", "tui")
    for path in (ROOT / package).rglob("*.py")
}


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    """Runs a copy of the package to which only the manual's files have been added."""
    package = tmp_path_factory.mktemp("extended") / "llmplan"
    for name in ("engine", "catalogs", "tui", "examples"):
        shutil.copytree(ROOT / name, package / name)
    for name, code in re.findall(r"(?s)```\w+\n# (\S+)\n(.*?)```", (ROOT / "docs/architecture.md").read_text("utf-8")):
        (package / name).parent.mkdir(exist_ok=True)
        with (package / name).open("x") as file:
            file.write(code)

    def run(words):
        command = [sys.executable, "-m", "llmplan.tui.main", *words.split()]
        environment = os.environ | {"PYTHONPATH": str(package.parent)}
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    return run


def test_a_trainer_is_one_folder(extended):
    Path("tiny.json").write_text(extended("export tinytrain --model qwen3-4b --micro-batch 2 --tokens 1B").stdout)
    assert json.loads(Path("tiny.json").read_text()) == {"tiny_model": "qwen3-4b", "rows": 2}
    plan = json.loads(extended("plan tiny.json --json --zero 3").stdout)
    assert (plan["training"]["framework"], plan["model"]["name"]) == ("tinytrain", "Qwen3 4B")
    assert plan["layout"]["micro_batch"] == 2
    assert "TinyTrain can't express adapters; set method = full" in extended("export tinytrain --method lora").stderr
    assert "-m tinytrain" in extended("export sbatch tiny.json").stdout
    Path("a.log").write_text("".join(f"tiny step {step} took 2.5\n" for step in range(1, 50)))
    assert json.loads(extended("track tiny.json --log a.log --json").stdout)["step_s"] == pytest.approx(2.5)


def test_an_objective_is_one_file(extended):
    flags = (
        "--model llama-3.2-1b --examples 2000 --tokens-per-example 300 --no-packing --padding max --json --objective"
    )
    ranking, plain = (json.loads(extended(f"plan {flags} {name}").stdout) for name in ("rank", "classify"))
    assert ranking["data"]["tokens"] == 2000 * 3 * 300
    # The reference adds a forward pass to the three that training takes.
    assert ranking["model"]["flops_per_token"] == pytest.approx(4 / 3 * plain["model"]["flops_per_token"])
    assert (ranking["memory"]["parts_gib"]["logits"], ranking["speed"]["evidence"]) == (0, "none")
    assert ranking["speed"]["phases_s"]["score"] > 0
    assert "Each example is three rows." in ranking["warnings"]


def strings_in(tree):
    docstrings = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    constants = (node for node in ast.walk(tree) if isinstance(node, ast.Constant) and id(node) not in docstrings)
    return [node.value for node in constants if isinstance(node.value, str)]


def test_the_engine_names_no_trainer():
    """FSDP and DeepSpeed are sharding back ends too. People's names for keys and models may hold any word."""
    names = {*CATALOG.frameworks, *(path.parent.name for path in ROOT.glob("catalogs/trainers/*/*.py"))}
    pattern = re.compile(rf"(?i)\b({'|'.join(names - {'fsdp', 'deepspeed', 'generic'})})\b")
    engine = {path: tree for path, tree in SOURCE.items() if path.parts[0] == "engine" and path.name != "names.py"}
    found = [(path.name, text) for path, tree in engine.items() for text in strings_in(tree) if pattern.search(text)]
    assert found == [("keys.py", "transformers")]  # a value of rollout_engine


def test_a_class_name_has_one_meaning():
    names = (node.name for tree in SOURCE.values() for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in Counter(names).items() if count > 1 and not name.startswith("_")] == []


def test_a_search_holds_only_the_workload():
    assert type(Searcher(job()).job) is Workload
    assert {"scenario", "catalog"}.isdisjoint(field.name for field in fields(Workload))


@pytest.mark.parametrize(
    ("changes", "is_shared"),
    [
        *(({key: value}, True) for key, value in {"tokens": "90B", "usd_per_gpu_hour": 1, "job_limit": "1d"}.items()),
        *(({key: value}, False) for key, value in {"tp": 2, "gpus": 16, "mtp_layers": 1, "tflops": 500}.items()),
        *(({key: value}, False) for key, value in {"software_year": 2023, "layers": 4, "global_batch": 32}.items()),
    ],
)
def test_jobs_share_a_search_just_when_their_workloads_are_equal(changes, is_shared):
    first = job(model="qwen3-4b", global_batch=64, tokens="10B")
    assert (first.changed(**changes).workload in {first.workload}) == is_shared
