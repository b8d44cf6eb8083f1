"""Whether a tool that is built on the Trainer evaluates, on how much, and how often."""

from llmplan.catalogs.trainers.options import Derived, DirectOption, Row, Settings, Values, is_on, whole
from llmplan.catalogs.trainers.reading import ConfigReading, OptionSource
from llmplan.engine.inputs.keys import EVALUATION_KEYS

_STRATEGIES = ("eval_strategy", "evaluation_strategy")


def _read_interval(settings: Settings) -> Values:
    """Below 1, it is a share of the run, which is left to the default."""
    is_share = str(settings.get("eval_steps")).startswith(("0.", "."))
    steps = 0 if is_share else whole(settings, "eval_steps")
    return {"eval_every": steps} if steps else {}


def evaluation_rows(batch: str = "per_device_eval_batch_size", held_out: str = "") -> tuple[Row, ...]:
    """`held_out` is the tool's option for the part of the data that it keeps back: a count, or a share."""
    return (
        DirectOption("eval_micro_batch", batch),
        Derived(("eval_every",), ("eval_steps",), _read_interval, lambda values: {"eval_steps": values["eval_every"]}),
        *([DirectOption("eval_examples", held_out)] if held_out else []),
    )


def read_evaluation(reading: ConfigReading, source: OptionSource) -> None:
    """Without a strategy, axolotl and ms-swift evaluate whenever they have data to, and the others don't."""
    settings, values = source.settings, reading.values
    strategy = next((str(settings[name]) for name in _STRATEGIES if name in settings), None)
    has_data = bool(values.get("eval_examples")) or any(map(is_on, map(settings.get, ("test_datasets", "val_dataset"))))
    is_evaluated = has_data and reading.tool in ("axolotl", "ms-swift") if strategy is None else is_on(strategy)
    if strategy == "epoch" or not values.get("eval_examples"):  # a guess at its size would be paid at every interval
        values.pop("eval_every", None)
    if not is_evaluated:
        for key in EVALUATION_KEYS:
            values.pop(key, None)
    elif not any(key in values for key in EVALUATION_KEYS):
        usual = reading.catalog.frameworks.get(reading.tool, reading.catalog.frameworks["hf"]).states.eval_micro_batch
        reading.fill_defaults(source.table.label, {"eval_micro_batch": usual or values.get("micro_batch", 1)})
