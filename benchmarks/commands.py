"""Whole commands, as CPU time over that of a process that only imports Textual, in the same run."""

import compileall
import resource
import shlex
import subprocess
import sys
import tempfile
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
SCRIPT_LINES = 1000
TRAINING = """from trl import SFTConfig, SFTTrainer
args = SFTConfig(per_device_train_batch_size=8, max_length=4096, max_steps=500, gradient_checkpointing=False)
SFTTrainer("Qwen/Qwen3-8B", args=args).train()
"""


def children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cpu_s(command: list[str]) -> float:
    before = children_cpu_s()
    subprocess.run(command, check=True, capture_output=True, cwd=ROOT)
    return children_cpu_s() - before


def write_dense_script(folder: Path) -> Path:
    """Every line must be followed, and the run doesn't fit, so that each fix is checked against the script."""
    lines = (f'set_{n} = {{"low": {n}, "high": {n} * 2 + 1, "name": f"set-{{{n}}}"}}\n' for n in range(SCRIPT_LINES))
    path = folder / "dense.py"
    path.write_text("".join(lines) + TRAINING)
    return path


def report(words: str, target: float | None) -> None:
    pairs = [(cpu_s(IMPORTING), cpu_s([*LLMPLAN, *shlex.split(words)])) for _ in range(TRIES)]
    unit_s, command_s = map(min, zip(*pairs, strict=True))
    wanted = f"≤ {target}×" if target else ""
    print(f"{words:80}{1000 * command_s:7,.0f} ms {command_s / unit_s:6.2f}×  {wanted}", flush=True)


def main() -> None:
    for package in ("tui", "engine", "catalogs"):  # as pip does, and as the yardstick's are
        compileall.compile_dir(ROOT / package, quiet=1)
    for words, target in TARGETS.items():
        report(words, target)
    with tempfile.TemporaryDirectory() as folder:
        report(f"plan {shlex.quote(str(write_dense_script(Path(folder))))} --gpu h200 --gpus 64", None)


if __name__ == "__main__":
    main()
