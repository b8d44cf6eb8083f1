"""`llmplan data` on 1 GB in each format, beside parsing every line of the same JSONL file.

Give the path of a tokenizer.json to measure exact counting too. The files go in a temporary folder, one at a time.
"""

import csv
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from pydoc_data.topics import topics

FILE_BYTES = 10**9
TEXT = " ".join(topics.values())
PARSE_EVERY_LINE = "import json, sys\nfor line in open(sys.argv[1], 'rb'): json.loads(line)"


def examples(median_characters: int) -> Iterator[dict[str, str]]:
    chance, written = random.Random(0), 0
    while written < FILE_BYTES:
        length = min(len(TEXT) // 2, 10 + int(median_characters * chance.lognormvariate(0, 0.7)))
        start = chance.randrange(len(TEXT) - length)
        cut = start + length // 4
        written += length + 30
        yield {"instruction": TEXT[start:cut], "output": TEXT[cut : start + length]}


def write(path: Path, median_characters: int) -> None:
    rows = examples(median_characters)
    if path.suffix == ".parquet":
        import pyarrow.parquet

        schema = pyarrow.schema({"instruction": pyarrow.string(), "output": pyarrow.string()})
        with pyarrow.parquet.ParquetWriter(path, schema) as writer:
            while group := list(islice(rows, 40_000)):
                writer.write_table(pyarrow.Table.from_pylist(group, schema))
        return
    with path.open("w", encoding="utf-8", newline="") as file:
        if path.suffix == ".csv":
            table = csv.DictWriter(file, ["instruction", "output"])
            table.writeheader()
            table.writerows(rows)
        elif path.suffix == ".json":
            file.write("[" + json.dumps(next(rows)))
            file.writelines(",\n" + json.dumps(row) for row in rows)
            file.write("]")
        else:
            file.writelines(json.dumps(row) + "\n" for row in rows)


def cost(*arguments: object) -> tuple[float, float, float]:
    """CPU seconds, wall seconds and peak MiB of one run of Python."""
    started = time.monotonic()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, arguments
    return usage.ru_utime + usage.ru_stime, time.monotonic() - started, usage.ru_maxrss / 1024


def main(tokenizer: str | None = None) -> None:
    cases = [
        ("long.jsonl", 2000),
        ("long.json", 2000),
        ("long.csv", 2000),
        ("long.parquet", 2000),
        ("short.jsonl", 150),
    ]
    yardstick_s = 0.0
    for name, median_characters in cases:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, name)
            cost(__file__, "--write", path, median_characters)  # a child would inherit this process's peak
            yardstick_s = yardstick_s or cost("-c", PARSE_EVERY_LINE, path)[0]
            for flags in [(), ("--tokenizer", tokenizer)] if tokenizer else [()]:
                cpu_s, wall_s, mib = cost("-m", "llmplan.tui.main", "data", path, *flags)
                label = f"{name}, {'tokenizer' if flags else 'estimate'}"
                print(
                    f"{label:26}{cpu_s:5.1f} s CPU{wall_s:6.1f} s{mib:5.0f} MiB{cpu_s / yardstick_s:5.1f}× json.loads"
                )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--write"]:
        write(Path(sys.argv[2]), int(sys.argv[3]))
    else:
        main(*sys.argv[1:])
