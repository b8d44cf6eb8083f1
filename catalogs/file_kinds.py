"""What a file that is no scenario and no config is for, by its name."""

import re
from pathlib import Path

_LOG = re.compile(
    r"\.(out|err|log|[oe]\d+)(\.\d+)?(\.gz)?$|tfevents|^trainer_(state\.json|log\.jsonl)$|^logging\.jsonl$"
)
_OTHER_KINDS = {
    r"\.(jsonl|ndjson|csv|tsv)(\.gz)?$": "this is data or a log, for llmplan data or llmplan track --log",
    r"\.(parquet|arrow)$": "this is a data file; llmplan data measures it",
    r"\.(safetensors|gguf|bin|pth?|ckpt)$": "these are weights; give the folder of their config.json as --model",
    r"\.(zip|tar|tgz|gz|7z)$": "this is an archive; unpack it, and give the config or script in it",
    r"\.(md|rst|pdf|docx?|html?|xlsx?|png|jpe?g)$": "llmplan opens scenarios, trainers' configs, scripts and notebooks",
}


def is_log(path: Path) -> bool:
    return bool(_LOG.search(path.name.lower()))


def other_kind_of(path: Path) -> str | None:
    """What to do with it instead."""
    if is_log(path):
        return "this is a log; llmplan track CONFIG --log reads it"
    return next((advice for name, advice in _OTHER_KINDS.items() if re.search(name, path.name.lower())), None)


def names_a_file(dataset: str) -> bool:
    """And not a hub id."""
    return dataset.endswith((".jsonl", ".json", ".csv", ".parquet", ".gz"))
