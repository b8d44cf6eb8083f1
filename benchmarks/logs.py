"""Time and memory to track a 1 GB log of each kind, beside `wc -l` on the same file.

PYTHONPATH=tests python benchmarks/logs.py [KIND...]
"""

import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from support.logs import FLAGS, START, bar, megatron

SIZE_BYTES = 10**9
LINES = 5000
TOTAL = 10**8
CHATTER = "node001:4242:4242 [3] NCCL INFO Channel 07/0 : 3[3] -> 4[4] via P2P/CUMEM, and the next iteration of it\n"


def step_lines(part: int) -> str:
    start = START + timedelta(seconds=4 * LINES * part)
    return megatron([4] * LINES, every=1, first=part * LINES, total=TOTAL, start=start)


def json_lines(part: int) -> str:
    steps = range(part * LINES + 1, (part + 1) * LINES + 1)
    return "".join(f'{{"step": {step}, "loss": 2.5, "lr": 0.0003, "elapsed": {4 * step}}}\n' for step in steps)


def progress_bar(part: int) -> str:
    return bar(TOTAL, 4, first=part * LINES + 1, last=(part + 1) * LINES)


def chatter(part: int) -> str:
    return CHATTER * 1000 + megatron([4], first=part * 10, total=TOTAL, start=START + timedelta(seconds=40 * part))


KINDS: dict[str, Callable[[int], str]] = {
    each.__name__: each for each in (step_lines, json_lines, progress_bar, chatter)
}


def timed(command: list[str]) -> tuple[float, resource.struct_rusage]:
    began = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{command[0]} failed")
    return time.perf_counter() - began, usage


def main() -> None:
    program = str(Path(sys.executable).with_name("llmplan"))
    for kind in sys.argv[1:] or KINDS:
        with TemporaryDirectory() as folder, (path := Path(folder, "a.log")).open("wb") as file:
            part = 0
            while file.tell() < SIZE_BYTES:
                file.write(KINDS[kind](part).encode())
                part += 1
            file.flush()
            counting_s, _ = timed(["wc", "-l", str(path)])
            seconds, usage = timed([program, "track", *FLAGS.split(), "--log", str(path)])
        print(
            f"{kind}: {seconds:.1f} s ({usage.ru_utime + usage.ru_stime:.1f} of CPU), "
            f"{seconds / counting_s:.0f} times wc -l; {usage.ru_maxrss / 1024:.0f} MiB"
        )


if __name__ == "__main__":
    main()
