"""The user's own config, with a what-if applied. Their file is only ever read."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import cast

from llmplan.catalogs.secrets import with_secrets_replaced
from llmplan.catalogs.trainers import editing
from llmplan.catalogs.trainers.job_files import CONFIG
from llmplan.catalogs.trainers.launching import Launch, Setup
from llmplan.catalogs.trainers.options import Settings
from llmplan.catalogs.trainers.reading import Imported, OptionSource
from llmplan.catalogs.trainers.values import FILL_IN
from llmplan.catalogs.trainers.what_if import changed_options
from llmplan.engine.jobs.job import Job
from llmplan.engine.prediction import Prediction

_EDITORS = {"yaml": editing.edited_yaml, "json": editing.edited_json, "toml": editing.edited_toml}


def _as_spelt(source: OptionSource, changes: Settings) -> Settings:
    return {source.written.get(name, name): value for name, value in changes.items()}


def _edited(text: str, name: str, source: OptionSource, changes: Settings) -> str:
    if source.code:
        return source.code.edited(text, name, changes)
    if source.syntax in _EDITORS:
        return _EDITORS[source.syntax](text, _as_spelt(source, changes))
    return text if source.syntax == "python" else editing.edited_script(text, source, changes)


def without_secrets(text: str, name: str) -> str:
    return with_secrets_replaced(text, FILL_IN, is_shell=not name.endswith((".py", ".ipynb")))


def edited_files(imported: Imported, job: Job, prediction: Prediction) -> dict[str, tuple[str, str]]:
    """Each file's text before and after, by its name. The one that was opened comes first, even if it is unchanged."""
    texts = {imported.path.name: (imported.text, imported.text)}
    for source, changes in changed_options(imported, job, prediction):
        names = [source.file or imported.path.name]
        if source.code:  # a launch script's Python has its own file
            names += [name for name in imported.other_texts if name.endswith(".py")]
        for name in names:
            if text := imported.other_texts.get(name) if name != imported.path.name else imported.text:
                before, after = texts.get(name, (text, text))
                texts[name] = before, _edited(after, name, source, changes)
    return texts


def can_start_from(imported: Imported, job: Job) -> bool:
    """Whether it is a YAML file of the plan's own trainer, in that trainer's usual form."""
    source = imported.sources[0]
    is_usual = all(not spelt.startswith(("top.", "train.")) for spelt in source.written.values())
    is_same_job = (imported.scenario.framework, imported.scenario.objective) == (
        job.recipe.framework.name,
        job.objective.kind.name,
    )
    is_first_schema = imported.tool == "llamafactory" and "model" in source.written.values()
    return is_same_job and is_usual and not is_first_schema and source.syntax == "yaml" and not source.file


def _with_full_paths(source: OptionSource, start: Path) -> Settings:
    texts = {name: value for name, value in source.settings.items() if isinstance(value, str) and "." not in name}
    paths = {name: start / value for name, value in texts.items() if re.search("[/.]", value) and len(value) < 200}
    return {name: str(path.absolute()) for name, path in paths.items() if path.exists()}


def own_files(
    launch: Launch, job: Job, prediction: Prediction, setup: Setup, replaced: Mapping[str, Settings]
) -> Launch:
    """`replaced` has patterns of options to take out, each with those that go in their place."""
    imported = cast(Imported, setup.own_config)
    source = imported.sources[0]
    changes = dict(_with_full_paths(source, imported.start_folder)) if setup.trial_steps else {}
    for each, options in changed_options(imported, job, prediction):
        changes |= options if each.identity == source.identity else {}
    for pattern in replaced:
        changes = {name: value for name, value in changes.items() if not re.fullmatch(pattern, name.partition(".")[0])}
        changes |= dict.fromkeys(name for name in source.settings if re.fullmatch(pattern, name))
    removed = editing.edited_yaml(imported.text, _as_spelt(source, changes))
    added = {name: value for settings in replaced.values() for name, value in settings.items()}
    text = without_secrets(editing.edited_yaml(removed, added) if added else removed, CONFIG)
    return launch._replace(
        files={CONFIG: text}, work_folder="$JOB" if setup.trial_steps else imported.start_folder.absolute()
    )
