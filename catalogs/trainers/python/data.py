"""The data set that a script hands to its trainer, followed back to where it is loaded."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from llmplan.catalogs.readers.python.values import Cell, NotKnownError, items_of, plain
from llmplan.catalogs.trainers.python.options import as_setting

_LOADERS = (
    "load_dataset",
    "load_from_disk",
    "from_json",
    "from_csv",
    "from_parquet",
    "read_csv",
    "read_json",
    "read_parquet",
)
_WRAPPERS = ("from_pandas", "standardize_sharegpt", "standardize_data_formats", "to_sharegpt", "DataLoader")
_KEEP_ROWS = ("map", "shuffle", "sort", "with_format", "cast", "flatten", "reset_index", "copy")
_MOST_STEPS = 200


class ScriptData(NamedTuple):
    sets: tuple[tuple[str, str], ...] = ()  # each a name or a path, and its split
    most_rows: int = 0
    held_out: float = 0  # a share, or a count
    is_filtered: bool = False


def _sets(loader: Cell, split: str) -> Iterator[tuple[str, str]]:
    split = str(as_setting(loader.get("split", default=split), loader.place))
    files = as_setting(loader.get("data_files") or loader.get(0, "path"), loader.place)
    files = files.get(split.partition("[")[0] or "train", []) if isinstance(files, dict) else files
    return ((str(file), split) for file in (files if isinstance(files, list) else [files]))


def _number(value: Any) -> float:
    """A count, a share, or the length of a range. 0 if it is not known."""
    try:
        data = plain(value)
    except NotKnownError:
        return 0
    return len(data[: 10**12]) if isinstance(data, range | list) else data if isinstance(data, int | float) else 0


def data_of(value: Any, depth: int = 0) -> ScriptData:
    data, split = ScriptData(), ""
    for _ in range(_MOST_STEPS):
        if not isinstance(value, Cell):
            break
        if value.name in _LOADERS:
            return data._replace(sets=tuple(_sets(value, split)))
        if value.name == "concatenate_datasets" and not depth and isinstance(value.get(0), Cell):
            parts = [data_of(part, depth + 1) for part in items_of(value.get(0))]
            is_cut = any(part.most_rows or part.held_out or part.is_filtered or not part.sets for part in parts)
            sets = tuple(each for part in parts for each in part.sets)
            return data._replace(sets=sets, is_filtered=data.is_filtered or is_cut)
        if value.name == "[]":
            split = str(value.get(0))
        elif value.name == "train_test_split":
            size = _number(value.get("test_size", 0))
            data, split = data._replace(held_out=size, is_filtered=data.is_filtered or not size), ""
        elif value.name in ("select", "take", "head") and (rows := int(_number(value.get(0)))):
            data = data._replace(most_rows=min(rows, data.most_rows or rows))
        elif value.name not in (*_KEEP_ROWS, *_WRAPPERS) and "column" not in value.name:
            data = data._replace(is_filtered=True)
        value = value.get(0, "dataset") if value.name in _WRAPPERS else value.receiver
    return data
