"""Invented logs, in the forms that real programs print."""

import struct
from datetime import date, datetime, timedelta

from llmplan.catalogs.readers.logs.files import BLOCK_BYTES, Stream
from llmplan.tui.files.logs import measure_logs
from support.plans import job

KEYS = {"gpus": 64, "seq_len": 4096, "global_batch": 512}
FLAGS = "--gpus 64 --seq-len 4096 --global-batch 512"
START = datetime(2026, 3, 2)
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 7.83 GiB. GPU 3 has a total capacity of 79 GiB\n"
TRACEBACK = 'Traceback (most recent call last):\n  File "train.py", line 9, in <module>\n'
NCCL = "[rank5]:[E302 10:25:07.1 ProcessGroupNCCL.cpp:616] [Rank 5] Watchdog caught collective operation timeout: W\n"


def slurm(reason, at=START):
    line = "slurmstepd: error: *** {} ON node001 CANCELLED AT {:%Y-%m-%dT%H:%M:%S} DUE TO {} ***\n"
    return line.format("STEP 4242.0", at, reason) + line.format("JOB 4242", at, reason)


def megatron(steps_s, *, every=10, first=0, total=50_000, start=START, pauses_s=None, losses=None, batches=None):
    """A line for each step time. `start` is None for the old form, which has no dates."""
    now, lines, samples = start or START, [], first * 512
    for at, step_s in enumerate(steps_s):
        now += timedelta(seconds=step_s * every + (pauses_s or {}).get(at, 0))
        batch, loss = batches[at] if batches else 512, losses[at] if losses else 6.9
        samples += every * batch
        lines.append(
            f" [{now:%Y-%m-%d %H:%M:%S}]"
            * bool(start)
            + f" iteration {first + (at + 1) * every:8}/ {total:7} | consumed samples: {samples} | elapsed time per "
            f"iteration (ms): {step_s * 1000:.1f} | global batch size: {batch:5} | lm loss: {loss:.6E} | "
            "number of skipped iterations:   0 | number of nan iterations:   0 |\n"
        )
    return "".join(lines)


def bar(total, step_s, *, first=1, last=None, label="", from_step=0):
    """Its clock reads zero at `from_step`."""
    times = ((step, int((step - from_step) * step_s)) for step in range(first, (last or total) + 1))
    return "".join(
        f"\r{label}{100 * step // total:3}%|█▍  | {step}/{total} [{s // 60:02}:{s % 60:02}<00:00, {step_s:5.2f}s/it]"
        for step, s in times
    )


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number, data):
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def event_file(scalars):
    """From (wall time, step, tag, value). The checksums are zeros."""
    events = [b"\x09" + struct.pack("<d", 0) + _field(3, b"brain.Event:2")]
    for wall_s, step, tag, value in scalars:
        summary = _field(1, _field(1, tag.encode()) + b"\x15" + struct.pack("<f", value))
        events.append(b"\x09" + struct.pack("<d", wall_s) + b"\x10" + _varint(step) + _field(5, summary))
    return b"".join(struct.pack("<QI", len(event), 0) + event + bytes(4) for event in events)


def read(data, block_bytes=BLOCK_BYTES):
    data = data.encode() if isinstance(data, str) else data
    stream = Stream("a.log", date(2026, 12, 31))
    for at in range(0, len(data), block_bytes):
        stream.feed(data[at : at + block_bytes])
    return stream.log()


def measured(data, **keys):
    return measure_logs(job(**KEYS | keys), [read(data)], "a.log").measurement
