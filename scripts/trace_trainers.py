"""Runs each row of a table of runs in the real trainer, and writes back what was measured.

On a CPU that is the peak of its tensors. On a GPU it is the time of a step too.
"""

import argparse
import csv
import gc
import re
import tempfile
from collections import defaultdict
from pathlib import Path

import torch
from tracing import meters
from tracing.trainers import Row, trainer_for


def measured(row: Row, models: Path) -> dict[str, str]:
    config_file = (models / row["model"]).with_name(f"{Path(row['model']).name.removesuffix('.json')}.json")
    with tempfile.TemporaryDirectory() as folder:
        trainer = trainer_for(defaultdict(str, row), config_file, folder)
        return meters.on_gpu(trainer) if torch.cuda.is_available() else meters.on_cpu(trainer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--models", type=Path, help="the folder that has MODEL.json; by default, the table's")
    parser.add_argument("--only", default="", help="a pattern of the rows' ids")
    arguments = parser.parse_args()
    rows = list(csv.DictReader(arguments.table.read_text().splitlines()))
    for row in (row for row in rows if re.search(arguments.only, row["id"])):
        row |= (figures := measured(row, arguments.models or arguments.table.parent))
        print(row["id"], *figures.values(), flush=True)
        gc.collect()
        with arguments.table.open("w", newline="") as file:
            writer = csv.DictWriter(file, {name: "" for each in rows for name in each}, lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)


if __name__ == "__main__":
    main()
