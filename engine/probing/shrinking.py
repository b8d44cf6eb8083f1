"""A job made smaller, with the same work on each GPU: dp is cut first, then pp with its layers, then ep with its
experts, and last the layers of each stage. tp and cp are never cut."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from llmplan.engine.inputs.keys import EVALUATION_KEYS, KEYS, LENGTH_KEYS
from llmplan.engine.jobs.batch_sharing import divisors
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.jobs.same_work import Changes, settled_keys
from llmplan.engine.probing.limits import MOST_NODES

_OTHER_PANELS = ("Failures", "Scaling", "Peak", "About", "Schedule")
_OTHER_KEYS = (
    *("budget", "deadline", "duration", "repeat", "dataset", "epochs", "accumulation", "job_limit"),
    *("speed_factor", "measured_tokens_per_s_per_gpu", *LENGTH_KEYS, *EVALUATION_KEYS),
)
_LEAST_STAGE_LAYERS = 2  # one alone is 7 to 8% slow, in Primus's projections


class Cut(NamedTuple):
    gpus: int
    rollout_gpus: int
    dp: int
    pp: int
    ep: int
    layers: int
    experts: int


def _gpu_counts(job: Job) -> list[int]:
    cluster = job.cluster
    if cluster.nodes == 1:
        return list(divisors(cluster.gpus))
    return [nodes * cluster.gpus_per_node for nodes in range(2, min(MOST_NODES, cluster.nodes) + 1)]


def _rollout_gpus(job: Job, layout: Layout, gpus: int) -> int:
    if not layout.rollout_gpus:
        return 0
    engines = round(gpus * layout.rollout_gpus / job.cluster.gpus / layout.rollout_tp)
    return max(1, engines) * layout.rollout_tp


def _depths(job: Job, layout: Layout) -> Iterator[tuple[int, int]]:
    """Each is a pp and its layers."""
    stage_layers = job.shape.layers / layout.pp
    while True:
        for pp in reversed(divisors(layout.pp)):
            yield pp, round(pp * stage_layers)
        if stage_layers < 2 * _LEAST_STAGE_LAYERS:
            return
        stage_layers = stage_layers // 2


def _widths(job: Job, layout: Layout) -> Iterator[tuple[int, int]]:
    """Each is an ep and its experts. Where too few would be left, or they can't be cut, each GPU holds more."""
    shape, fewer = job.shape, [ep for ep in reversed(divisors(layout.ep)) if 1 < ep < layout.ep]
    yield layout.ep, shape.experts
    for ep in fewer:
        if (experts := shape.experts * ep // layout.ep) >= 2 * shape.experts_per_token:
            yield ep, experts
    yield from ((ep, shape.experts) for ep in fewer)


def cuts_of(job: Job, layout: Layout) -> Iterator[Cut]:
    """Those that change least come first. One replica alone would sync no gradients, so it is the last resort."""
    for least_dp in range(min(2, layout.dp), 0, -1):
        for pp, layers in _depths(job, layout):
            for ep, experts in _widths(job, layout):
                for gpus in _gpu_counts(job):
                    generating = _rollout_gpus(job, layout, gpus)
                    dp, left = divmod(gpus - generating, layout.tp * layout.cp * pp)
                    if dp >= least_dp and not left and (gpus - generating) // pp % ep == 0:
                        yield Cut(gpus, generating, dp, pp, ep, layers, experts)


def _round(job: Job, global_batch: int) -> Changes:
    """Made-up prompts say nothing of how long real responses are, so each is held to the planned mean."""
    if (responses := job.objective.responses) is None:
        return {}
    response_tokens = math.ceil(responses.response_tokens)
    return {
        "prompts_per_step": max(1, round(global_batch * job.data.updates_per_step / responses.samples_per_prompt)),
        "prompt_tokens": responses.prompt_tokens,
        "max_prompt_tokens": math.ceil(responses.max_prompt_tokens),
        "response_tokens": response_tokens,
        "max_response_tokens": response_tokens,
        **dict.fromkeys(("seq_len", "turns", "tool_tokens", "tool_time")),
    }


def shrunk_keys(job: Job, layout: Layout, cut: Cut, accumulation: int) -> Changes:
    """The changes that turn the job into its trial, but for the number of steps."""
    given, replicas = job.scenario.given(), cut.dp * layout.cp
    unrelated = [key for key in given if KEYS[key].panel in _OTHER_PANELS or key in _OTHER_KEYS]
    is_still_hybrid = layout.is_hybrid and replicas % layout.shard_size == 0
    small = layout._replace(
        pp=cut.pp,
        vpp=layout.vpp if cut.pp > 1 else 1,
        ep=cut.ep,
        dp=cut.dp,
        shard_size=layout.shard_size if is_still_hybrid else replicas,
        rollout_gpus=cut.rollout_gpus,
    )
    global_batch = layout.micro_batch * accumulation * cut.dp
    keys = dict.fromkeys(unrelated) | settled_keys(job) | small.pins()
    keys |= {"gpus": cut.gpus, "global_batch": global_batch, **_round(job, global_batch)}
    keys |= {key: getattr(cut, key) for key in ("layers", "experts") if getattr(cut, key) != getattr(job.shape, key)}
    if job.data.micro_batch_tokens:
        del keys["micro_batch"]
    return keys
