"""Published campaigns: whole trainings, with the GPU-hours that they took."""

import csv
import io
from functools import cache

from llmplan.catalogs.text import data_text
from llmplan.engine.money.campaigns import Campaign


def _campaign(row: dict[str, str]) -> Campaign:
    return Campaign(
        name=row["name"],
        lab=row["lab"],
        year=int(row["year"]),
        params=int(row["params"]),
        active_params=int(row["active_params"] or row["params"]),
        tokens=int(row["tokens"]),
        seq_len=int(row["seq_len"]) if row["seq_len"] else None,
        gpu=row["gpu"],
        gpus=int(row["gpus"]) if row["gpus"] else None,
        gpu_hours=float(row["gpu_hours"] or 24 * float(row["days"]) * float(row["gpus"])),
        source_ref=row["source_ref"],
    )


@cache
def shipped_campaigns() -> list[Campaign]:
    return [_campaign(row) for row in csv.DictReader(io.StringIO(data_text("campaigns.csv")))]
