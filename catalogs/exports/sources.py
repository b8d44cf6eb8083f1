"""Where a job's models and data are, for a trainer to load."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from llmplan.catalogs.data.hub_ids import hub_id_of
from llmplan.catalogs.file_kinds import names_a_file
from llmplan.catalogs.readers.datasets.measuring import first_shape
from llmplan.catalogs.readers.datasets.shapes import usual_names
from llmplan.catalogs.readers.huggingface.finding import find_config
from llmplan.catalogs.trainers.launching import Sources
from llmplan.catalogs.trainers.reading import Imported
from llmplan.catalogs.trainers.values import FILL_IN
from llmplan.engine.errors import InputError
from llmplan.engine.inputs.keys import SHAPE_KEYS
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.models import named_model

_WEIGHTS = ("*.safetensors", "*.bin")


class Origin(NamedTuple):
    folder: Path = Path()  # that the scenario's paths lead from
    imported: Imported | None = None


def model_source(text: str | None, job: Job, folder: Path, needed: tuple[str, ...] = _WEIGHTS) -> str:
    """A folder counts if it holds one of the `needed` files."""
    if text is None:
        return FILL_IN
    if (found := find_config(text, folder)) and not found.hub_id:
        home = found.config.parent.absolute()
        return str(home) if any(next(home.glob(pattern), None) for pattern in needed) else FILL_IN
    return text if "/" in text else hub_id_of(text, named_model(text, job.catalog)) or FILL_IN


def _dataset(job: Job, origin: Origin) -> str:
    if named := job.scenario.dataset:
        path = origin.folder / os.path.expanduser(named)  # noqa: PTH111 (never raises)
        is_path = os.path.exists(path) or names_a_file(named)  # noqa: PTH110
        return str(path.absolute()) if is_path else named
    named_in_config = origin.imported.datasets if origin.imported else ()
    return named_in_config[0] if len(named_in_config) == 1 else FILL_IN


def sources_of(job: Job, origin: Origin) -> Sources:
    scenario, dataset = job.scenario, _dataset(job, origin)
    roles = origin.imported.columns if origin.imported and not scenario.dataset else {}
    is_text = scenario.is_pretraining
    with suppress(InputError, OSError):  # it is not on disk
        is_text = first_shape(Path(dataset), roles) == "text"
    is_published = not scenario.has("params", *SHAPE_KEYS)
    model = model_source(scenario.model or job.model.id, job, origin.folder) if is_published else FILL_IN
    return Sources(
        model,
        model_source(scenario.teacher, job, origin.folder),
        model_source(scenario.reward_model, job, origin.folder) if job.objective.reward_model else FILL_IN,
        dataset,
        is_text,
        usual_names(roles),
    )
