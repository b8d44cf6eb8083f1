"""The difference between a config and a plan, in the words of the tool that the config is for."""

from collections.abc import Iterator
from typing import Any

from llmplan.catalogs.trainers.reading import Imported, Source, setting_text
from llmplan.engine.exports.options.table import Derived, Settings, Values, is_on, matches
from llmplan.engine.exports.options.values import plan_values
from llmplan.engine.inputs.keys import KEYS, keys_in, rivals_of
from llmplan.engine.jobs.layout import SEARCHED_KEYS
from llmplan.engine.planning import Plan

# What a trainer's config decides. The rest describe the data, the cluster or the money.
_OF_THE_CONFIG = {
    *keys_in("Training"),
    *keys_in("Layout"),
    *keys_in("Objective"),
    *keys_in("Shape"),
    *("model", "seq_len", "global_batch", "accumulation", "steps", "epochs", "packing", "padding", "mtp_layers"),
    *("train_vision", "checkpoints_kept", "gpus"),
} - {"measured_tokens_per_s_per_gpu", "speed_factor", "software_year", "prompt_tokens", "response_tokens"}
_UNSPLIT = {"tp": 1, "pp": 1, "cp": 1, "ep": 1, "vpp": 1, "zero": 0, "recompute": "none"}
_LOSES_PURE_BF16 = "sharding keeps FP32 states whatever the weights' type, so set precision = bf16 to plan for that"


def _is_idle(key: str, wanted: Values) -> bool:
    if key.startswith("lora_"):
        return bool(wanted["method"] == "full")
    return key == "sequence_parallel" and wanted["tp"] == 1


def _changed_keys(imported: Imported, planned: Plan, wanted: Values) -> Iterator[str]:
    before, after = imported.scenario.given(), planned.job.scenario
    for key in (key for key in KEYS if key in _OF_THE_CONFIG and wanted[key] is not None):
        if _is_idle(key, wanted) or (key in imported.unresolved and not after.has(key)):
            continue
        if key == "framework":
            is_changed = after.framework != before.get(key)
        elif key in before:
            is_changed = wanted[key] != before[key]
        elif key == "sync_each_batch" and not after.has(key):
            is_changed = wanted[key] and wanted["framework"] == "fsdp" and after.zero is None
        elif key == "gpus":
            is_changed = False
        elif key.startswith("lora_") and before.get("method") == "full":
            is_changed = key != "lora_experts" or wanted[key]
        elif key in ("global_batch", "accumulation"):
            is_changed = after.has(key) and not any(rival in before for rival in rivals_of(key))
        else:
            is_searched = key in SEARCHED_KEYS and key != "shard_size" and wanted[key] != _UNSPLIT.get(key)
            is_changed = after.has(key) or is_searched
        if is_changed:
            yield key


def _edited(source: Source, settings: Settings, key: str, wanted: Values) -> dict[str, Any] | None:
    """The settings, changed so that they give the key its wanted value. None stands for an option removed."""
    table = source.table
    words = table.words_for(key, wanted)
    if words is None and (key not in table.defaults or wanted[key] != table.defaults[key]):
        return None
    edited = {**settings, **(words or {})}
    if isinstance(plugins := settings.get("plugins"), list):  # one is added, and the others stay
        edited["plugins"] = list(dict.fromkeys([*plugins, *edited["plugins"]]))
    while (row := table.deciding_row(key, edited)) and row.read(edited)[key] != wanted[key]:
        in_the_way = [name for name in row.names if name not in (words or {}) and edited.get(name) is not None]
        if not in_the_way or (isinstance(row, Derived) and any(name in (words or {}) for name in row.names)):
            break
        edited |= dict.fromkeys(in_the_way)
    return edited


def _lines(source: Source, edited: Settings) -> Iterator[str]:
    place = source.file and f"in {source.file}, "
    for name, value in edited.items():
        old = source.settings.get(name)
        if value is None or (value is False and source.syntax == "hyphens"):
            if is_on(old):
                yield f"{place}remove `{source.option(name)}`"
        elif value != old and not matches(old, value):
            yield f"{place}set `{source.line(name, value)}`"


def _by_say(sources: tuple[Source, ...], key: str) -> list[int]:
    """The source that decides the key comes first, and then any with a row for it."""
    return sorted(
        range(len(sources)),
        key=lambda at: (
            not sources[at].table.deciding_row(key, sources[at].settings),
            not sources[at].table.rows_for(key),
        ),
    )


def changes(imported: Imported, planned: Plan) -> tuple[str, ...]:
    """The lines to change for the config to describe this plan. Closed-form, and no file is touched."""
    if planned.prediction is None:
        return ()
    job, before, sources = planned.job, imported.scenario, imported.sources
    wanted = plan_values(job, planned.prediction.layout)
    edits: list[Settings] = [source.settings for source in sources]
    remarks = []
    for key in _changed_keys(imported, planned, wanted):
        for at in _by_say(sources, key):
            if (edited := _edited(sources[at], edits[at], key, wanted)) is not None:
                edits[at] = edited
                break
        else:
            if key == "gpus":
                remarks.append(f"start it on {job.cluster.gpus:,} GPUs, not {before.gpus:,}")
            elif job.scenario.has(key) or before.has(key):
                remarks.append(
                    f"this config has no option for {setting_text(key, getattr(job.scenario, key) or wanted[key])}"
                )
    is_newly_sharded = wanted["zero"] and not before.zero and job.recipe.framework.launcher == "trainer"
    trains_bf16_weights = wanted["precision"] == "pure-bf16" and not job.recipe.is_lora
    if is_newly_sharded and trains_bf16_weights and imported.tool != "torchtune":
        remarks.append(_LOSES_PURE_BF16)
    keeps_accumulation = before.accumulation and job.scenario.accumulation == before.accumulation
    if keeps_accumulation and before.micro_batch not in (None, planned.prediction.layout.micro_batch):
        remarks.append(f"that makes the batch {job.data.global_batch:,}; give llmplan a global_batch to hold it")
    lines = (line for source, edited in zip(sources, edits, strict=True) for line in _lines(source, edited))
    return tuple(dict.fromkeys((*imported.counted_on, *lines, *remarks)))
