"""A job for LLaMA-Factory."""

import json
import tomllib
from functools import partial
from importlib.resources import files

from llmplan.catalogs.data.hub_ids import hub_id_of
from llmplan.catalogs.trainers import job_files
from llmplan.catalogs.trainers.launching import Setup
from llmplan.catalogs.trainers.llamafactory.reading import TABLE
from llmplan.catalogs.trainers.options import Settings
from llmplan.catalogs.trainers.transformers import tools
from llmplan.catalogs.trainers.writing import refuse_any
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.layout import Layout

_TAGS = {
    "role_tag": "role",
    "content_tag": "content",
    **{f"{role}_tag": role for role in ("user", "assistant", "system")},
    "observation_tag": "tool",
}


def _is_on_text(job: Job, setup: Setup) -> bool:
    return setup.sources.is_text and job.objective.kind.is_plain


def _planned(job: Job, layout: Layout, setup: Setup) -> Settings:
    values = tools.tool_values(job, layout, setup)
    if values["precision"] == "pure-bf16" and job.recipe.is_lora:  # as it is with no switch
        values["precision"] = None
    values["fused_loss"] = values["fused_loss"] or None
    settings = TABLE.write(values) | tools.evaluation_switch(values)
    if _is_on_text(job, setup):
        settings |= {"stage": "pt", "neat_packing": None, "packing": job.data.filling == "packed"}
    refuse_any(TABLE.label, [(layout.cp > 1, f"cp = {layout.cp}")])
    return settings | {"do_train": True}


def _template(job: Job, setup: Setup) -> str | None:
    """A model on disk takes that of the catalog's model of its shape. With none, the tokenizer's own is used."""
    text = files("llmplan.catalogs.trainers.llamafactory").joinpath("templates.toml").read_text("utf-8")
    templates = {each: name for name, ids in tomllib.loads(text).items() for each in ids.split()}
    alike = (model for model in job.catalog.models.values() if model.shape == job.shape)
    named = (templates.get(hub_id_of(model.id, model) or "") for model in alike)
    return templates.get(setup.sources.model) or next(filter(None, named), None)


def _starting_points(job: Job, setup: Setup) -> Settings:
    template = None if _is_on_text(job, setup) else _template(job, setup)
    return {**tools.schedule(job), **tools.lora_alpha(job), "template": template}


def _data(job: Job, setup: Setup) -> tools.DataPart:
    folder, _, file = job_files.PREPARED.partition("/")
    columns = {"messages": "messages"} | ({"images": "images"} if job.scenario.images_per_example else {})
    declared: dict[str, object]
    form, declared = "messages", {"formatting": "sharegpt", "columns": columns, "tags": _TAGS}
    if _is_on_text(job, setup):
        form, declared = "text", {"columns": {"prompt": "text"}}
    elif not job.objective.kind.is_plain:
        columns |= {side: side for side in ("chosen", "rejected")}
        form, declared = "pair_of_turns", {**declared, "ranking": True}
    listing = json.dumps({"train": {"file_name": file, **declared}}, indent=2) + "\n"
    return tools.DataPart(form, {"dataset": "train", "dataset_dir": folder}, {f"{folder}/dataset_info.json": listing})


TOOL = tools.Tool(
    "llamafactory>=0.9.5,<0.10",
    lambda job, setup: "-m llamafactory.launcher",
    _planned,
    _starting_points,
    _data,
    "(eval_)?dataset(_dir)?|max_samples|val_size|tokenized_path|streaming|do_eval|load_best_model_at_end|use_swanlab"
    "|resume_from_checkpoint|push_to_hub|plot_loss",
    option="{}=",
    saves_on_signal=True,
)
launch = partial(tools.launch_of, TOOL)
