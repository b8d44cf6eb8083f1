"""An export is read back before it is handed over, so that no job differs in silence from its plan."""

import math
from collections.abc import Mapping

from llmplan.catalogs.exports.sources import Origin
from llmplan.catalogs.readers.huggingface.finding import find_config
from llmplan.catalogs.readers.huggingface.outside import with_model_of
from llmplan.catalogs.trainers.files import read_texts
from llmplan.catalogs.trainers.launching import Sources
from llmplan.catalogs.trainers.values import FILL_IN
from llmplan.catalogs.trainers.what_if import OF_THE_CONFIG
from llmplan.engine.inputs.keys import ADAPTER_KEYS, KEYS, MODEL_KEYS, SHAPE_KEYS
from llmplan.engine.jobs.data import assumes_example_length
from llmplan.engine.jobs.job import Job, resolve
from llmplan.engine.planning import Plan, plan_job

# No option says these, though they are of how it is trained.
_OF_THE_SET_UP = ("linear_attention_kernels", "routing", *SHAPE_KEYS)
_NOT_OF_THE_JOB = (
    "name",
    "notes",
    "dataset",
    "partition",
    "qos",
    "tokens",
    "tokens_per_param",
    "sharding",
    "after",
    "start",
)
_TOLERANCE = 0.01


def keys_beyond_options(job: Job, sources: Sources, origin: Origin) -> dict[str, object]:
    """With the defaults that would move when the run is counted in another way."""
    scenario, responses = job.scenario, job.objective.responses
    given = scenario.given()
    keys = {key: given[key] for key in given if key in _OF_THE_SET_UP or key not in {*OF_THE_CONFIG, *_NOT_OF_THE_JOB}}
    keys |= {"gpu": job.cluster.gpu.id, "gpus_per_node": job.cluster.gpus_per_node}
    for key in (key for key in MODEL_KEYS if getattr(sources, key) == FILL_IN and key in given):
        found = find_config(given[key], origin.folder)
        keys[key] = str(found.config.absolute()) if found and not found.hub_id else given[key]
    if responses:
        keys |= {"prompt_tokens": responses.prompt_tokens, "response_tokens": responses.response_tokens}
        keys["max_prompt_tokens"] = math.ceil(responses.max_prompt_tokens)
    elif not assumes_example_length(scenario) or (scenario.steps and scenario.has("epochs")):  # only steps are written
        keys.setdefault("tokens_per_example", job.data.mean_example)
    return {key: keys[key] for key in KEYS if key in keys}


def read_back(files: Mapping[str, str], job: Job, origin: Origin) -> Plan:
    imported = read_texts(files, origin.folder, job.catalog)
    scenario = imported.settled(imported.scenario)
    return plan_job(resolve(scenario, with_model_of(scenario, job.catalog, origin.folder, fetches=False)))


def _figures(planned: Plan) -> tuple[float, ...]:
    prediction = planned.prediction
    return (prediction.speed.step_s, prediction.memory.peak_gib, planned.job.data.steps) if prediction else (0, 0, 0)


def _keys_of(planned: Plan) -> dict[str, object]:
    job, layout = planned.job, planned.prediction and planned.prediction.layout
    responses = job.objective.responses._asdict() if job.objective.responses else {}
    keys = {**job.recipe._asdict(), **(layout.pins() if layout else {}), **responses}
    padding = {"packed": "longest", "unpadded": "none"}.get(job.data.filling, job.data.filling)
    keys |= {"framework": job.recipe.framework.name, "packing": job.data.filling == "packed", "padding": padding}
    keys |= {"reference": job.objective.reference, "global_batch": job.data.global_batch}
    keys |= {"attention_kernel": job.scenario.attention_kernel}
    return keys if job.recipe.is_lora else keys | dict.fromkeys(ADAPTER_KEYS)


def differences(planned: Plan, again: Plan) -> dict[str, tuple[object, object]] | None:
    """Each key as it was planned and as it reads back. None if the two are the same plan."""
    pairs = zip(_figures(planned), _figures(again), strict=True)
    if all(math.isclose(ours, theirs, rel_tol=_TOLERANCE) for ours, theirs in pairs):
        return None
    ours, theirs = _keys_of(planned), _keys_of(again)
    return {key: (value, theirs.get(key)) for key, value in ours.items() if value != theirs.get(key)}
