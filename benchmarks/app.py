"""The app's cost through a real pseudo-terminal, beside a minimal Textual app in the same run (Linux)."""

import compileall
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil

from support.terminal import LLMPLAN, Terminal

MINIMAL = [sys.executable, str(Path(__file__).with_name("minimal_app.py"))]
DOWN, BACKSPACE = "\x1b[B", "\x7f"
TO_GPUS, TO_TOKENS_PER_PARAM = DOWN * 5, DOWN * 7
READY = b"GPU-months"
LARGE_JOBS = (
    ["--model", "llama-3.1-70b", "--seq-len", "32k"],
    ["--model", "qwen3-30b-a3b"],
    ["--model", "qwen3-30b-a3b", "--seq-len", "32k"],
)


def cpu_ms(terminal: Terminal) -> float:
    """From the process's own nanosecond clock."""
    return 1000 * time.clock_gettime((~terminal.process.pid << 3) | 2)


def rss_mib(terminal: Terminal) -> float:
    return psutil.Process(terminal.process.pid).memory_info().rss / 2**20


def first_frame_ms(command: list[str], ready: bytes) -> float:
    with Terminal(command) as terminal:
        terminal.wait_until(lambda: ready in terminal.output)
        return cpu_ms(terminal)


def started(command: list[str], ready: bytes, keys: str = "") -> Terminal:
    # A state folder of its own, so that no earlier run's draft is offered back.
    terminal = Terminal(command, env={"XDG_STATE_HOME": tempfile.mkdtemp()})
    terminal.wait_until(lambda: ready in terminal.output)
    terminal.send(keys)
    terminal.drain(1.5)
    return terminal


def per_key(terminal: Terminal, keys: list[str], quiet_s: float = 0.2) -> tuple[float, float, float]:
    """Median CPU ms, bytes, and ms until the last byte."""
    samples = []
    for key in keys:
        before, sent = cpu_ms(terminal), time.perf_counter()
        terminal.send(key)
        data, last = terminal.drain(quiet_s)
        samples.append((cpu_ms(terminal) - before, len(data), 1000 * (last - sent)))
        terminal.drain(0.6)
    cpu, size, wall = map(median, zip(*samples, strict=True))
    return cpu, size, wall


def report(what: str, value: str, target: str) -> None:
    print(f"{what:58}{value:34}{target}", flush=True)


def bench_start() -> None:
    pairs = [(first_frame_ms(MINIMAL, b"EADY"), first_frame_ms(LLMPLAN, READY)) for _ in range(7)]
    bare, ours = map(median, zip(*pairs, strict=True))
    report("first frame with both tables, CPU", f"{ours / bare:.2f}× ({ours:.0f} ms, {bare:.0f} ms)", "≤ 1.7×")


def bench_keys() -> None:
    typing = ["5", BACKSPACE] * 6
    with started(MINIMAL, b"EADY", "2") as terminal:
        bare, _, _ = per_key(terminal, typing)
    with started(LLMPLAN, READY, TO_TOKENS_PER_PARAM + "2") as terminal:
        cpu, _, _ = per_key(terminal, typing)
        report("a digit that changes the batch too, with its search", f"{cpu / bare:.2f}× ({cpu:.1f} ms)", "")
    with started([*LLMPLAN, "--global-batch", "4M tokens"], READY, TO_TOKENS_PER_PARAM + "2") as terminal:
        cpu, size, _ = per_key(terminal, typing)
        report(
            "a digit that changes both tables",
            f"{cpu / bare:.2f}× ({cpu:.1f} ms), {size / 1000:.1f} kB",
            "≤ 3×, ≤ 6 kB",
        )
        report("moving between fields", f"{per_key(terminal, [DOWN] * 8)[1] / 1000:.2f} kB", "≤ 2 kB")
        before, seen = cpu_ms(terminal), len(terminal.output)
        terminal.drain(5)
        report(
            "idle",
            f"{len(terminal.output) - seen} bytes, {(cpu_ms(terminal) - before) / 50:.2f}% CPU",
            "0, ≤ 0.5%",
        )


def bench_settling() -> None:
    """The last digit of 512 GPUs, and of 256, so that each needs a search of its own."""
    for flags in LARGE_JOBS:
        with started([*LLMPLAN, *flags, "--global-batch", "4M tokens"], READY, TO_GPUS) as terminal:
            waits = []
            for count in ("512", "256") * 3:
                terminal.send("\x15" + count[:-1])
                terminal.drain(0.8)
                waits.append(per_key(terminal, [count[-1]], 0.28)[2])
            report(f"a digit until it settles, {' '.join(flags[1::2])}", f"{median(waits):.0f} ms", "≤ 150 ms")


def bench_memory() -> None:
    with started(LLMPLAN, READY, TO_TOKENS_PER_PARAM + "2") as terminal:
        sizes = []
        for edits in range(0, 10_000, 10):
            terminal.send(f"{edits % 9973 + 10_000}{BACKSPACE * 5}"[:-1])
            terminal.drain(0.012)
            terminal.send(BACKSPACE)
            if edits in (1000, 9990):
                terminal.drain(0.8)
                sizes.append(rss_mib(terminal))
        report("memory after 1,000 and 10,000 edits", f"{sizes[0]:.1f}, {sizes[1]:.1f} MiB", "≤ 70, flat")
        for key in ["5", BACKSPACE] * 45:  # three seconds at the usual repeat rate
            terminal.send(key)
            released = time.perf_counter()
            terminal.read(0.033)
            time.sleep(max(0, released + 0.033 - time.perf_counter()))
        report(
            "backlog after a key is held for 3 s",
            f"{max(0, 1000 * (terminal.drain()[1] - released)):.0f} ms",
            "none",
        )


def bench_files(folder: Path) -> None:
    def seconds(count: int) -> float:
        files = [folder / f"{number}.toml" for number in range(count)]
        for number, file in enumerate(files):
            file.write_text(f"gpus = {8 << number % 5}\ntokens = {10**11 + number}\n")
        start = time.perf_counter()
        subprocess.run([*LLMPLAN, "plan", "--json", *files], check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - start

    few, many = seconds(100), seconds(1000)
    report("plan on 1,000 files, over 100", f"{many / few:.1f}× ({many:.1f} s)", "≤ 10×")


if __name__ == "__main__":
    for package in ("tui", "engine", "catalogs"):  # as pip does, and as the yardstick's are
        compileall.compile_dir(Path(__file__).parent.parent / package, quiet=1)
    with tempfile.TemporaryDirectory() as scratch:
        tempfile.tempdir = os.environ["XDG_STATE_HOME"] = scratch
        for bench in (bench_start, bench_keys, bench_settling, bench_memory):
            bench()
        bench_files(Path(scratch))
