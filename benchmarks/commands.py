"""Whole commands, as CPU time over that of a process that only imports Textual, in the same run."""

import compileall
import resource
import shlex
import subprocess
import sys
from pathlib import Path

from support.terminal import LLMPLAN

ROOT = Path(__file__).parent.parent
IMPORTING = [sys.executable, "-c", "import textual.app; from textual.widgets import DataTable, Input"]
TARGETS = {
    "plan": 1.5,
    "plan --model qwen3.5-9b --method qlora --gpu rtx-5090 --gpus 1 --examples 20k": 1.5,
    "plan --model kimi-k2 --gpus 4096": 2.5,
    "plan --model qwen3-235b-a22b --objective grpo --gpus 512": 4,
    "solve --budget 900k --deadline 8w": 6,
    "validate": 6,
    "solve --model qwen3.5-9b --examples 30k --deadline 1d": None,
    "plan examples/8-will-it-run.yaml --gpu 4090 --gpus 1": None,
    "schedule examples/11-programme.toml": None,
    "track examples/7-under-way.toml --log examples/7-under-way.log": None,
}
TRIES = 5


def children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cpu_s(command: list[str]) -> float:
    before = children_cpu_s()
    subprocess.run(command, check=True, capture_output=True, cwd=ROOT)
    return children_cpu_s() - before


def main() -> None:
    for package in ("tui", "engine", "catalogs"):  # as pip does, and as the yardstick's are
        compileall.compile_dir(ROOT / package, quiet=1)
    for words, target in TARGETS.items():
        pairs = [(cpu_s(IMPORTING), cpu_s([*LLMPLAN, *shlex.split(words)])) for _ in range(TRIES)]
        unit_s, command_s = map(min, zip(*pairs, strict=True))
        wanted = f"≤ {target}×" if target else ""
        print(f"{words:80}{1000 * command_s:7,.0f} ms {command_s / unit_s:6.2f}×  {wanted}", flush=True)


if __name__ == "__main__":
    main()
