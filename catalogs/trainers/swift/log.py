"""ms-swift's step lines."""

from llmplan.catalogs.readers.logs.formats import Format, dict_with

FORMATS = (
    Format("ms-swift", ("global_step/max_steps",), dict_with("elapsed_time"), rank=2),
)  # fmt: skip
