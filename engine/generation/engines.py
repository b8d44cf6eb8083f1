"""The inference engines of a job: how much of a card they take, and how long a step's responses take to write.

An engine reserves its share of the card at once, as vLLM's gpu_memory_utilization does, and gives what the weights
leave to the KV cache. It batches continuously (Yu et al. 2022), so a response that has ended costs no more.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from llmplan.engine.generation.replica import Replica
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.jobs.lengths import quantiles
from llmplan.engine.jobs.responses import Responses
from llmplan.engine.jobs.workload import Workload
from llmplan.engine.step.collectives import Fabric
from llmplan.engine.units import GB, GIB

OWN_CARD_SHARE = 0.9  # vLLM's default
WORKSPACE_BYTES = 5 * GB  # activations, graphs and the runtime, on an 80 GB card
MOST_WORKSPACE_SHARE = 0.06
LEAST_CACHE_SHARE = 0.04  # of the card; the engine's share is raised to leave so much. A judgement, with no source
ROUNDS_IN_FLIGHT = 2  # with overlap, the next round starts while this one's longest responses are being written
_STRETCHES = 24
_TAIL_SHARE = 0.1  # of the responses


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
    is_share_raised: bool = False  # to leave some room for the KV cache
    is_share_too_small: bool = False  # the one that was set, for its weights and one sequence; so it won't start


class Generation(NamedTuple):
    seconds: float
    tail_s: float  # after nine responses in ten have ended
    sequences: float  # given to one replica
    most_kv_cache_bytes: float  # that they would take at once


class ResponseSpan(NamedTuple):
    tokens: float
    position: float  # in the episode, midway
    alive: float  # the share of responses that reach it

    @property
    def is_tail(self) -> bool:
        return self.alive < _TAIL_SHARE

    def any_alive(self, sequences: float) -> float:
        """The chance that at least one of so many does."""
        return float(1 - max(0.0, 1 - self.alive) ** sequences)


@lru_cache(maxsize=16)
def _stretches(responses: Responses, spread: float) -> tuple[ResponseSpan, ...]:
    """Lengths are log-normal, cut at the cap and scaled to the mean. Tools' tokens are spread evenly among them."""
    lengths = quantiles(responses.response_tokens, responses.max_response_tokens, spread)
    width = lengths[-1] / _STRETCHES
    found = []
    for index in range(_STRETCHES):
        start, middle = index * width, (index + 0.5) * width
        written = sum(min(length - start, width) for length in lengths if length > start)
        from_tools = responses.tool_tokens * min(1, middle / responses.response_tokens)
        found.append(ResponseSpan(width, responses.prompt_tokens + middle + from_tools, written / width / len(lengths)))
    return tuple(found)


class Decoding(NamedTuple):
    """Of one stretch."""

    seconds: float
    kv_cache_bytes: float
    is_tail: bool


class Engines:
    def __init__(self, job: Workload, responses: Responses) -> None:
        self.job, self.responses, self.fabric = job, responses, Fabric(job)
        self.capacity_bytes = job.cluster.gpu.capacity_gib * GIB
        self.stretches = _stretches(responses, job.constants.response_spread)
        self._replicas: dict[int, Replica] = {}
        self._footprints: dict[Rollout, Footprint] = {}
        self._generations: dict[tuple[Rollout, int, float], Generation] = {}

    def replica(self, tp: int) -> Replica:
        if tp not in self._replicas:
            self._replicas[tp] = Replica(self.job, self.fabric, tp)
        return self._replicas[tp]

    def overlaps(self, rollout: Rollout) -> bool:
        return self.responses.asynchronous and rollout.gpus > 0 and self.job.objective.trains

    def _asked_share(self, rollout: Rollout) -> float:
        usual = OWN_CARD_SHARE if rollout.gpus else self.job.recipe.framework.post_training.engine_share
        return self.responses.rollout_memory or usual

    def footprint(self, rollout: Rollout, sequences: float = 1) -> Footprint:
        """An engine's is the same however many sequences a GPU is given."""
        if rollout not in self._footprints:
            self._footprints[rollout] = self._footprint(rollout)
        return self._footprints[rollout]

    def _footprint(self, rollout: Rollout) -> Footprint:
        """vLLM's share holds its working space too. SGLang's holds only the weights and the KV cache."""
        replica, responses, share = self.replica(rollout.tp), self.responses, self._asked_share(rollout)
        workspace_bytes = min(WORKSPACE_BYTES, MOST_WORKSPACE_SHARE * self.capacity_bytes)
        longest_bytes = replica.cost(responses.longest_episode).kv_cache_bytes
        is_too_small = bool(responses.rollout_memory) and (
            share * self.capacity_bytes < replica.weight_bytes + longest_bytes
        )
        if responses.rollout_engine == "sglang" and (responses.rollout_memory or not rollout.gpus):
            share += workspace_bytes / self.capacity_bytes
        fixed_bytes = replica.weight_bytes + workspace_bytes
        least_cache_bytes = max(longest_bytes, LEAST_CACHE_SHARE * self.capacity_bytes)
        taken = max(share, (fixed_bytes + least_cache_bytes) / self.capacity_bytes)
        kv_cache_bytes = taken * self.capacity_bytes - fixed_bytes
        return Footprint(taken, replica.weight_bytes, workspace_bytes, kv_cache_bytes, taken > share, is_too_small)

    def decoding(self, rollout: Rollout, sequences: float, all_sequences: float) -> Iterator[Decoding]:
        """On a replica that is given `sequences`. The step lasts as long as any replica has a response to write."""
        replica, room_bytes = self.replica(rollout.tp), self.footprint(rollout).kv_cache_bytes
        most_sequences = self.job.recipe.framework.post_training.engine_sequences
        for stretch in self.stretches:
            alive = max(1.0, sequences * stretch.alive)
            kv_cache_bytes = alive * replica.cost(stretch.position).kv_cache_bytes
            waves = max(1.0, kv_cache_bytes / room_bytes, alive / most_sequences)
            step_s = replica.decode_step_s(alive / waves, stretch.position, cuda_graphs=self.responses.cuda_graphs)
            seconds = stretch.any_alive(all_sequences) * stretch.tokens * waves * step_s
            yield Decoding(seconds, kv_cache_bytes, stretch.is_tail)

    def prompts_read(self, sequences: float) -> float:
        """Samples of one prompt share its prefill."""
        return max(1.0, sequences / self.responses.samples_per_prompt)

    def slowing(self) -> float:
        """In a training loop, over a benchmark."""
        job, constants = self.job, self.job.constants
        if not job.objective.trains:
            return 1
        return constants.rollout_factor * (constants.rollout_moe_factor if job.counts.is_moe else 1)

    def _generation(self, rollout: Rollout, gpus: int, per_round: float) -> Generation:
        responses, replica = self.responses, self.replica(rollout.tp)
        rounds = ROUNDS_IN_FLIGHT if self.overlaps(rollout) else 1
        sequences = max(1.0, rounds * per_round / (gpus // rollout.tp))
        decoding = list(self.decoding(rollout, sequences, rounds * per_round))
        reading_s = replica.prefill_s(self.prompts_read(sequences) * responses.prompt_tokens, responses.prompt_tokens)
        if responses.tool_tokens:  # what came before them is still in the KV cache
            reading_s += replica.prefill_s(sequences * responses.tool_tokens, responses.mean_episode)
        slowing, waiting_s = self.slowing(), (responses.turns - 1) * responses.tool_time
        return Generation(
            (slowing * (reading_s + sum(each.seconds for each in decoding)) + waiting_s) / rounds,
            slowing * sum(each.seconds for each in decoding if each.is_tail) / rounds,
            sequences,
            max(each.kv_cache_bytes for each in decoding),
        )

    def generation(self, rollout: Rollout, job: Workload, sequences: float | None = None) -> Generation:
        """Of a round, or of so many sequences. `job` may be this one on another number of GPUs."""
        key = (rollout, rollout.gpus or job.cluster.gpus, sequences or job.data.sequences_per_step)
        if key not in self._generations:
            self._generations[key] = self._generation(*key)
        return self._generations[key]
