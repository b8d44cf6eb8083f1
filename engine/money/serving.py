"""What it costs to serve `inference_tokens`, by the same model of generation that plans it as an objective."""

from typing import NamedTuple

from llmplan.engine.errors import InputError
from llmplan.engine.inputs.keys import SHAPE_KEYS
from llmplan.engine.jobs.job import Job
from llmplan.engine.planning import plan_job

# The model, the GPU and the lengths of a request. How it was trained has no bearing on how it is served.
_KEPT_KEYS = (
    *("model", "params", "active_params", *SHAPE_KEYS),
    *("gpu", "partition", "tflops", "usd_per_gpu_hour", "gpus_per_node", "network_gbit_per_gpu"),
    *("prompt_tokens", "response_tokens", "max_response_tokens"),
)
_NODES_TRIED = (1, 2, 4, 8, 16)
_QUEUED_PER_GPU = 2**14  # a server takes a new request whenever one ends, so it never waits for a round's longest


class Serving(NamedTuple):
    gpu_hours: float
    usd: float | None
    usd_low: float | None
    usd_high: float | None
    tp: int  # the GPUs that share a copy of the model
    node_hours: float
    slow_end_factor: float


def _server(job: Job, gpus: int) -> Job:
    dropped = dict.fromkeys(key for key in job.scenario.given() if key not in _KEPT_KEYS)
    return job.changed(**dropped | {"objective": "generate", "gpus": gpus, "prompts_per_step": _QUEUED_PER_GPU * gpus})


def _serving_on(server: Job, tokens: int) -> Serving | None:
    """The tokens are those of prompts and responses together, as in Sardana et al. 2024."""
    if (fitting := plan_job(server).fitting) is None:
        return None
    time, responses = fitting.time, server.objective.responses
    written_share = responses.response_tokens / server.data.mean_example if responses else 1
    gpu_hours = time.gpu_hours * tokens * written_share / server.data.tokens
    usd_low, usd_high = (server.rent_usd(gpu_hours * end_s / time.seconds) for end_s in (time.low, time.high))
    node_hours, slow_end_factor = gpu_hours / server.cluster.gpus_per_node, time.high / time.seconds
    usd = server.rent_usd(gpu_hours)
    return Serving(gpu_hours, usd, usd_low, usd_high, fitting.layout.tp, node_hours, slow_end_factor)


def serving_of(job: Job, tokens: int) -> Serving | None:
    """On the job's type of GPU, always busy. None where no server holds the model."""
    if not job.shape.causal:
        raise InputError(f"{job.model.name} is an encoder, and generates no tokens to pay for", "inference_tokens")
    found = []
    for nodes in _NODES_TRIED:
        gpus = nodes * job.cluster.gpus_per_node
        if serving := _serving_on(_server(job, gpus), tokens):
            found.append(serving)
            if serving.tp < gpus:  # more GPUs would only hold more copies
                break
    return min(found, key=lambda serving: serving.gpu_hours, default=None)
