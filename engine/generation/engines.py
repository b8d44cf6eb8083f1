"""The inference engines of a job: how much of a card they take, and how long a step's responses take to write.

An engine reserves its share of the card at once, as vLLM's gpu_memory_utilization does, and gives what the weights
leave to the KV cache. The factors are derived from the logs of verl and NeMo-RL in catalogs/data/post_training.csv.
"""

from functools import lru_cache
from typing import NamedTuple

from llmplan.engine.generation.replica import Replica
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.jobs.lengths import quantiles
from llmplan.engine.jobs.objective import Responses
from llmplan.engine.jobs.workload import Workload
from llmplan.engine.step.collectives import Fabric
from llmplan.engine.units import GB, GIB

OWN_CARD_SHARE = 0.9  # vLLM's default
WORKSPACE_BYTES = 5 * GB  # activations, graphs and the runtime, on an 80 GB card
MOST_WORKSPACE_SHARE = 0.06
LEAST_CACHE_SHARE = 0.04  # of the card; the engine's share is raised to leave so much. A judgement, with no source
ROUNDS_IN_FLIGHT = 2  # with overlap, the next round starts while this one's longest responses are being written
# Derived from the logs of reinforcement learning, in which generation takes longer than a benchmark of it.
IN_TRAINING_FACTOR = 1.2
WITH_EXPERTS_FACTOR = 1.2
_STRETCHES = 24


class Rollout(NamedTuple):
    """Where the engines run."""

    gpus: int = 0  # that only generate; with 0, generation is colocated with training
    tp: int = 0  # 0 where nothing is generated


def rollout_of(layout: Layout) -> Rollout:
    return Rollout(layout.rollout_gpus, layout.rollout_tp)


class Footprint(NamedTuple):
    """What an engine takes of one GPU."""

    share: float  # of the card, in all
    weight_bytes: float
    workspace_bytes: float
    kv_cache_bytes: float


class Generation(NamedTuple):
    seconds: float
    tail_s: float  # after nine responses in ten have ended
    sequences: float  # given to one replica
    most_kv_cache_bytes: float  # that they would take at once


class _Stretch(NamedTuple):
    tokens: float
    position: float  # in the response, midway
    alive: float  # the share of responses that reach it


@lru_cache(maxsize=16)
def _stretches(mean: float, cap: int) -> tuple[_Stretch, ...]:
    """Lengths are log-normal, cut at the cap and scaled to the mean."""
    lengths = quantiles(mean, cap)
    width = lengths[-1] / _STRETCHES
    found = []
    for index in range(_STRETCHES):
        start = index * width
        written = sum(min(length - start, width) for length in lengths if length > start)
        found.append(_Stretch(width, start + width / 2, written / width / len(lengths)))
    return tuple(found)


class Engines:
    def __init__(self, job: Workload, responses: Responses) -> None:
        self.job, self.responses, self._fabric = job, responses, Fabric(job)
        self.capacity_bytes = job.cluster.gpu.capacity_gib * GIB
        self._replicas: dict[int, Replica] = {}
        self._footprints: dict[Rollout, Footprint] = {}
        self._generations: dict[tuple[Rollout, int, float], Generation] = {}

    def replica(self, tp: int) -> Replica:
        if tp not in self._replicas:
            self._replicas[tp] = Replica(self.job, self._fabric, tp)
        return self._replicas[tp]

    def overlaps(self, rollout: Rollout) -> bool:
        return self.responses.asynchronous and rollout.gpus > 0 and self.job.objective.trains

    def usual_share(self, rollout: Rollout) -> float:
        usual = OWN_CARD_SHARE if rollout.gpus else self.job.recipe.framework.post_training.engine_share
        return self.responses.rollout_memory or usual

    def footprint(self, rollout: Rollout) -> Footprint:
        if rollout not in self._footprints:
            self._footprints[rollout] = self._footprint(rollout)
        return self._footprints[rollout]

    def _footprint(self, rollout: Rollout) -> Footprint:
        """An engine takes its whole share at once, and what its weights leave of that is the KV cache."""
        replica, responses, share = self.replica(rollout.tp), self.responses, self.usual_share(rollout)
        workspace_bytes = min(WORKSPACE_BYTES, MOST_WORKSPACE_SHARE * self.capacity_bytes)
        fixed_bytes = replica.weight_bytes + workspace_bytes
        longest_bytes = replica.cost(responses.prompt_tokens + responses.max_response_tokens).kv_cache_bytes
        least_cache_bytes = max(longest_bytes, LEAST_CACHE_SHARE * self.capacity_bytes)
        share = max(share, (fixed_bytes + least_cache_bytes) / self.capacity_bytes)
        return Footprint(share, replica.weight_bytes, workspace_bytes, share * self.capacity_bytes - fixed_bytes)

    def _generation(self, rollout: Rollout, gpus: int, per_round: float) -> Generation:
        job, responses, replica = self.job, self.responses, self.replica(rollout.tp)
        rounds = ROUNDS_IN_FLIGHT if self.overlaps(rollout) else 1
        all_sequences = rounds * per_round
        sequences = max(1.0, all_sequences / (gpus // rollout.tp))
        room_bytes = self.footprint(rollout).kv_cache_bytes
        decode_s = tail_s = most_kv_cache_bytes = 0.0
        for stretch in _stretches(responses.response_tokens, responses.max_response_tokens):
            position = responses.prompt_tokens + stretch.position
            # The step lasts as long as any replica has a response left to write.
            any_alive = 1 - max(0.0, 1 - stretch.alive) ** all_sequences
            alive = max(1.0, sequences * stretch.alive)
            kv_cache_bytes = alive * replica.cost(position).kv_cache_bytes
            waves = max(1.0, kv_cache_bytes / room_bytes, alive / job.recipe.framework.post_training.engine_sequences)
            step_s = replica.decode_step_s(alive / waves, position, cuda_graphs=responses.cuda_graphs)
            seconds = any_alive * stretch.tokens * waves * step_s
            decode_s += seconds
            tail_s += seconds if stretch.alive < 0.1 else 0
            most_kv_cache_bytes = max(most_kv_cache_bytes, kv_cache_bytes)
        # Samples of one prompt share its prefill.
        prefill_s = replica.prefill_s(max(1.0, sequences / responses.samples_per_prompt), responses.prompt_tokens)
        factor = 1 / rounds
        if job.objective.trains:
            factor *= IN_TRAINING_FACTOR * (WITH_EXPERTS_FACTOR if job.counts.is_moe else 1)
        seconds = factor * (prefill_s + decode_s)
        return Generation(seconds, factor * tail_s, sequences, most_kv_cache_bytes)

    def generation(self, rollout: Rollout, job: Workload) -> Generation:
        """`job` may be this one on another number of GPUs."""
        key = (rollout, rollout.gpus or job.cluster.gpus, job.data.sequences_per_step)
        if key not in self._generations:
            self._generations[key] = self._generation(*key)
        return self._generations[key]
