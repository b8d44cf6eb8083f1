"""The difference between a config and a plan, in the words of the tool that the config is for."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from llmplan.catalogs.data.builtin import builtin_catalog
from llmplan.catalogs.trainers.options import Derived, Settings, Values, is_on, matches
from llmplan.catalogs.trainers.reading import Imported, OptionSource, setting_text
from llmplan.catalogs.trainers.values import ALLOCATOR_VARIABLE, EXPANDABLE_SEGMENTS, is_on_the_trainer, plan_values
from llmplan.engine import formatting as fmt
from llmplan.engine.errors import InputError
from llmplan.engine.formatting import listed
from llmplan.engine.inputs.keys import EVALUATION_KEYS, KEYS, keys_in, rivals_of
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.layout import AXES, SEARCHED_KEYS
from llmplan.engine.jobs.model_advice import optional_packages
from llmplan.engine.planning import Plan, plan_changed
from llmplan.engine.prediction import Prediction
from llmplan.engine.questions.remedies import Remedy, best_first

# What a trainer's config decides. The rest describe the data, the cluster or the money.
OF_THE_CONFIG = {
    *keys_in("Training"),
    *keys_in("Layout"),
    *keys_in("Objective"),
    *keys_in("Shape"),
    *("model", "seq_len", "global_batch", "accumulation", "steps", "epochs", "packing", "padding", "mtp_layers"),
    *(
        "learning_rate",
        "train_vision",
        "checkpoints_kept",
        "gpus",
        "image_max_pixels",
        "video_max_pixels",
        *EVALUATION_KEYS,
    ),
} - {
    *("measured_tokens_per_s_per_gpu", "speed_factor", "software_year", "prompt_tokens", "response_tokens"),
    *("turns", "tool_tokens", "tool_time", "max_prompt_tokens", "sharding"),  # the last is told with the framework
}
_SWITCHES = ("fused_loss", "fused_kernels", "recompute", "offload_activations", "compiled", "cuda_graphs", "precision")
_CHECKED = (*_SWITCHES, "zero", "offload", "method", "optimizer", "packing", "seq_len")
_WHEN_UNSET = {"precision": "bf16", "seq_len": None}
_OF_LAUNCH = {"gpus", "expandable_segments", "linear_attention_kernels"}  # they are set outside the config
_UNSPLIT = {**dict.fromkeys(AXES, 1), "zero": 0, "recompute": "none"}
_LOSES_PURE_BF16 = "sharding keeps FP32 states whatever the weights' type, so set precision = bf16 to plan for that"


def _is_idle(key: str, wanted: Values) -> bool:
    if key == "micro_batch":
        return bool(wanted["micro_batch_tokens"])
    if key == "seq_len":  # a trainer that generates caps the responses, unless it is Unsloth
        return bool(wanted["max_response_tokens"]) and wanted["framework"] != "unsloth"
    if key.startswith("lora_"):
        return bool(wanted["method"] == "full")
    return key == "sequence_parallel" and wanted["tp"] == 1


def _changed_keys(imported: Imported, job: Job, wanted: Values) -> Iterator[str]:
    before, after = imported.scenario.given(), job.scenario
    for key in (key for key in KEYS if key in OF_THE_CONFIG and wanted[key] is not None):
        if _is_idle(key, wanted) or (key in imported.unresolved and not after.has(key)):
            continue
        if key == "framework":
            is_changed = (after.framework, after.sharding) != (before.get(key), before.get("sharding"))
        elif key in before:
            is_changed = wanted[key] != before[key]
        elif key == "gpus":
            is_changed = False
        elif key.startswith("lora_") and before.get("method") == "full":
            is_changed = key != "lora_experts" or wanted[key]
        elif key in ("global_batch", "accumulation"):
            is_changed = after.has(key) and not any(rival in before for rival in rivals_of(key))
        else:
            is_searched = key in SEARCHED_KEYS and key != "shard_size" and wanted[key] != _UNSPLIT.get(key)
            is_unsplit = key in AXES and wanted[key] == 1  # which no config needs to say, and not all can
            is_changed = (after.has(key) or is_searched) and not is_unsplit
        if is_changed:
            yield key


def _edited(source: OptionSource, settings: Settings, key: str, wanted: Values) -> dict[str, Any] | None:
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


def _differences(source: OptionSource, edited: Settings) -> dict[str, Any]:
    """None stands for an option removed."""
    olds = {name: source.settings.get(name) for name in edited}
    return {
        name: value
        for name, value in edited.items()
        if (is_on(olds[name]) if _is_removal(source, value) else value != olds[name] and not matches(olds[name], value))
    }


def _is_removal(source: OptionSource, value: object) -> bool:
    return value is None or (value is False and source.syntax == "hyphens")


def _lines(source: OptionSource, edited: Settings) -> Iterator[str]:
    place = source.file and f"in {source.file}, "
    for name, value in _differences(source, edited).items():
        if source.code:
            yield source.code.advice(name, value)
        elif _is_removal(source, value):
            yield f"{place}remove `{source.option(name)}`"
        else:
            yield f"{place}set `{source.line(name, value)}`"


def _by_say(sources: Sequence[OptionSource], key: str) -> list[int]:
    """The source that decides the key comes first, and then any with a row for it."""
    return sorted(
        range(len(sources)),
        key=lambda at: (
            not sources[at].table.deciding_row(key, sources[at].settings),
            not sources[at].table.rows_for(key),
        ),
    )


def _edits_for(
    sources: Sequence[OptionSource], keys: Iterable[str], wanted: Values
) -> tuple[list[Settings], list[str]]:
    """Each source's settings once they give these keys their wanted values, and the keys that none has a word for."""
    edits, unsaid = [source.settings for source in sources], []
    for key in keys:
        for at in _by_say(sources, key):
            if (edited := _edited(sources[at], edits[at], key, wanted)) is not None:
                edits[at] = edited
                break
        else:
            unsaid.append(key)
    return edits, unsaid


def _read_back(imported: Imported, edits: Sequence[Settings]) -> Scenario:
    """What the config would mean with the edits. If it can no longer be read, what it meant without them."""
    pairs = zip(imported.sources, edits, strict=True)
    changed = {source.identity: edited for source, edited in pairs if edited != source.settings}
    with suppress(InputError):
        return imported.reread(changed, imported.hardware).scenario if changed else imported.scenario
    return imported.scenario


def _switched_with(imported: Imported, scenario: Scenario) -> dict[str, object]:
    """The keys that the tool sets together with those that were changed, as Liger's one flag does."""
    before, wanted = imported.scenario.given(), defaultdict(lambda: None, scenario.given())
    changed = [key for key in (*_SWITCHES, "method", "packing") if wanted[key] not in (None, before.get(key))]
    if wanted["framework"] == "unsloth" != before.get("framework"):
        changed.append("framework")
    after = _read_back(imported, _edits_for(imported.sources, changed, wanted)[0]).given()
    untouched = (key for key in (*_SWITCHES, "padding") if wanted[key] == before.get(key))
    return {key: after.get(key) for key in untouched if after.get(key) != before.get(key)}


def _with_same_batch(before: Scenario, scenario: Scenario) -> dict[str, object]:
    """A replica of more GPUs must accumulate more, or the step would shrink."""
    if not before.accumulation or scenario.accumulation != before.accumulation:
        return {}
    old, new = (math.prod(getattr(each, axis) or 1 for axis in ("tp", "pp", "cp")) for each in (before, scenario))
    accumulation, left_over = divmod(before.accumulation * new, old)
    return {} if left_over or old == new else {"accumulation": accumulation}


def _with_master_weights(imported: Imported, scenario: Scenario) -> dict[str, object]:
    """Under the Trainer, DeepSpeed and FSDP keep FP32 states, whatever type the weights were loaded in."""
    before = imported.scenario
    framework = builtin_catalog().frameworks.get(scenario.framework or "")
    is_newly_sharded = scenario.zero and not before.zero and framework and is_on_the_trainer(framework)
    trains_bf16_weights = scenario.precision == before.precision == "pure-bf16" and scenario.method == "full"
    return (
        {"precision": "bf16"} if is_newly_sharded and trains_bf16_weights and not imported.shards_bf16_weights else {}
    )


def following_hardware(imported: Imported, scenario: Scenario) -> Scenario:
    """With the values that the config works out from the GPUs, unless they have been changed since."""
    before, given = imported.scenario.given(), scenario.given()
    after = imported.on_hardware_of(scenario).scenario.given()
    moved = (key for key in {**before, **after} if before.get(key) != after.get(key))
    kept = (key for key in moved if all(given.get(each) == before.get(each) for each in (key, *rivals_of(key))))
    return scenario.changed(**{key: after.get(key) for key in kept})


def with_consequences(imported: Imported, scenario: Scenario) -> Scenario:
    scenario, imported = following_hardware(imported, scenario), imported.on_hardware_of(scenario)
    switched = _switched_with(imported, scenario) | _with_master_weights(imported, scenario)
    if imported.never_cuts and not scenario.seq_len:
        switched["seq_len"] = scenario.longest_example
    return scenario.changed(**switched | _with_same_batch(imported.scenario, scenario))


def _remark(key: str, before: Scenario, job: Job, wanted: Values) -> str | None:
    """On a key that no edit of the config gives."""
    if key == "expandable_segments":
        return f"in the environment, {'set' if wanted[key] else 'remove'} `{ALLOCATOR_VARIABLE}={EXPANDABLE_SEGMENTS}`"
    if key == "linear_attention_kernels":
        return f"install {listed(optional_packages(job), 'and')}" if wanted[key] else None
    if key == "gpus":
        return f"start it on {fmt.counted(job.cluster.gpus, 'GPU')}, not {before.gpus:,}"
    if job.scenario.has(key) or before.has(key):
        return f"this config has no option for {setting_text(key, getattr(job.scenario, key) or wanted[key])}"
    return None


def _is_read_back(key: str, read_back: Scenario, job: Job, wanted: Values) -> bool:
    if key == "framework":  # these three are one Trainer, sharded in different ways
        both = {read_back.framework, job.recipe.framework.name}
        return len(both) == 1 or both <= {"hf", "fsdp", "deepspeed"}
    return key not in _CHECKED or read_back.given().get(key, _WHEN_UNSET.get(key, wanted[key])) == wanted[key]


def _checked_edits(
    imported: Imported, job: Job, wanted: Values, only: Collection[str] = ()
) -> tuple[list[Settings], list[str]]:
    """As `_edits_for`, for a whole plan. A key is unsaid too if the edited config doesn't read back with it."""
    keys = [key for key in _changed_keys(imported, job, wanted) if key in only or not only]
    edits, unsaid = _edits_for(imported.sources, keys, wanted)
    read_back = _read_back(imported, edits)
    unsaid = [key for key in unsaid if read_back.given().get(key) != wanted[key]]  # it may follow from another edit
    return edits, [key for key in keys if key in unsaid or not _is_read_back(key, read_back, job, wanted)]


def _as_the_tool_runs_it(imported: Imported, remedy: Remedy) -> Remedy:
    """With what its option switches too, and with the batch held where the tool would move it."""
    job, changes = remedy.job, remedy.changes
    if _with_same_batch(imported.scenario, job.scenario):
        changes = changes | {"global_batch": job.data.global_batch}
        job = job.changed(global_batch=job.data.global_batch)
    given, settled = job.scenario.given(), with_consequences(imported, job.scenario).given()
    switched = {key: settled.get(key) for key in given | settled if given.get(key) != settled.get(key)}
    if switched and (other := plan_changed(job, **switched)) and other.fitting:
        return remedy._replace(changes=changes, job=other.job, prediction=other.fitting)
    return remedy._replace(changes=changes)


def in_own_tool_first(imported: Imported, remedies: Sequence[Remedy]) -> list[Remedy]:
    """A remedy that no edit of the config gives needs another trainer."""
    judged = []
    for remedy in (_as_the_tool_runs_it(imported, each) for each in remedies):
        wanted = plan_values(remedy.job, remedy.prediction.layout)
        _, unsaid = _checked_edits(imported.on_hardware_of(remedy.job.scenario), remedy.job, wanted, remedy.changes)
        needs_another = not remedy.is_another_trainer and any(key in remedy.changes for key in set(unsaid) - _OF_LAUNCH)
        side_effect = f"{remedy.side_effect}; another trainer"
        judged.append(remedy._replace(is_another_trainer=True, side_effect=side_effect) if needs_another else remedy)
    return best_first(judged)


def changed_options(imported: Imported, job: Job, prediction: Prediction) -> list[tuple[OptionSource, Settings]]:
    """What each source must change to describe this plan, where it must change anything."""
    imported = imported.on_hardware_of(job.scenario)
    edits, _ = _checked_edits(imported, job, plan_values(job, prediction.layout))
    pairs = ((source, _differences(source, edited)) for source, edited in zip(imported.sources, edits, strict=True))
    return [(source, changes) for source, changes in pairs if changes]


def changes(imported: Imported, planned: Plan) -> tuple[str, ...]:
    """The lines to change for the config to describe this plan. No file is touched."""
    if planned.prediction is None:
        return ()
    imported = imported.on_hardware_of(planned.job.scenario)
    job, before, sources = planned.job, imported.scenario, imported.sources
    wanted = plan_values(job, planned.prediction.layout)
    edits, unsaid = _checked_edits(imported, job, wanted)
    remarks = [remark for key in unsaid if (remark := _remark(key, before, job, wanted))]
    is_newly_sharded = wanted["zero"] and not before.zero and is_on_the_trainer(job.recipe.framework)
    trains_bf16_weights = wanted["precision"] == "pure-bf16" and not job.recipe.is_lora
    if is_newly_sharded and trains_bf16_weights and not imported.shards_bf16_weights:
        remarks.append(_LOSES_PURE_BF16)
    keeps_accumulation = before.accumulation and job.scenario.accumulation == before.accumulation
    if keeps_accumulation and before.micro_batch not in (None, planned.prediction.layout.micro_batch):
        remarks.append(f"that makes the batch {job.data.global_batch:,}; give llmplan a global_batch to hold it")
    lines = (line for source, edited in zip(sources, edits, strict=True) for line in _lines(source, edited))
    return tuple(dict.fromkeys(filter(None, (*lines, *remarks))))
