"""LLaMA-Factory's trainer_log.jsonl."""

from llmplan.catalogs.readers.logs.formats import Format, dict_with

FORMATS = (
    Format("LLaMA-Factory", ('"current_steps"',), dict_with("elapsed_time"), rank=2),
)  # fmt: skip
