"""What it costs to serve `inference_tokens`, by the same model of generation that plans it as an objective."""

from llmplan.engine.errors import InputError
from llmplan.engine.inputs.keys import SHAPE_KEYS
from llmplan.engine.jobs.job import Job
from llmplan.engine.planning import plan_job
from llmplan.engine.prediction import Prediction

# The model, the GPU and the lengths of a request. How it was trained has no bearing on how it is served.
_KEPT_KEYS = (
    *("model", "params", "active_params", *SHAPE_KEYS),
    *("gpu", "partition", "tflops", "usd_per_gpu_hour", "gpus_per_node", "network_gbit_per_gpu"),
    *("prompt_tokens", "response_tokens", "max_response_tokens"),
)
_NODES_TRIED = (1, 2, 4, 8, 16)


def serving_of(job: Job) -> Prediction | None:
    """On the job's type of GPU, always busy, at the cheapest size of server. None where no server holds the model.

    Only its cost and GPU-hours mean anything: the tokens are served over the model's life, on any number of servers.
    """
    if not job.shape.causal:
        raise InputError(f"{job.model.name} is an encoder, and generates no tokens to pay for", "inference_tokens")
    dropped = dict.fromkeys(key for key in job.scenario.given() if key not in _KEPT_KEYS)
    changes = dropped | {"objective": "generate", "tokens": job.scenario.inference_tokens}
    servers = (job.changed(**changes | {"gpus": nodes * job.cluster.gpus_per_node}) for nodes in _NODES_TRIED)
    fitting = filter(None, (plan_job(server).fitting for server in servers))
    return min(fitting, key=lambda prediction: prediction.time.gpu_hours, default=None)
