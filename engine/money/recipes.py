"""The cheapest way to fine-tune or post-train within the limits, for each method. Only open keys are varied."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from llmplan.engine.errors import InputError
from llmplan.engine.facts.hardware import Gpu
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.objective_advice import idle_keys
from llmplan.engine.jobs.same_work import Changes, keeping_work
from llmplan.engine.memory.peak import FITS_BELOW
from llmplan.engine.money.answers import Answer, gpus_answer
from llmplan.engine.money.counts import GpuCounts
from llmplan.engine.money.deadline import first_that_fits
from llmplan.engine.money.limits import Constraints
from llmplan.engine.planning import Plan
from llmplan.engine.progress import heartbeat
from llmplan.engine.questions.changes import other_frameworks
from llmplan.engine.search.searcher import Searcher, simplest_near_tie
from llmplan.engine.speed.site import most_speed_factor
from llmplan.engine.units import HOUR_S, MINUTE_S, TERA

METHODS = ("full", "lora", "qlora")
# No card is taken to use its arithmetic, or its memory's bandwidth, this much better than the best of those tried.
_LUCKY_CARD = 1.3
_HOST_RAM_PER_GPU_MEMORY = 2  # that a rented machine is taken to have, for offload; a judgement
_CARDS_TO_OFFLOAD = 4
_NEAR_TIE = 1.1  # in cost, within which the faster is taken
SET_UP_S = 15 * MINUTE_S  # a judgement
_WORTH_MORE_GPUS = 0.95  # of the cost on fewer


class RecipeAnswer(NamedTuple):
    answer: Answer
    counts: "_Roomy"
    start: Plan
    recipe: Changes

    @property
    def is_in_time(self) -> bool:
        return self.answer.meets_limits or self.answer.binding == "budget"

    def within(self, limits: Constraints) -> Answer | None:
        return _answer(self.counts, self.start, limits, self.recipe)


class _Roomy(GpuCounts):
    """Only plans that plainly fit, and only in numbers that are rented out."""

    def __init__(self, job: Job, *, is_rented: bool, is_single: bool) -> None:
        super().__init__(job)
        self.most_gpus = 1 if is_single else self.most_gpus
        market = job.market if is_rented else None
        self.is_rented = is_rented
        self._least_gpus = market.least_gpus(job.cluster.gpu.price_seller) if market else 1

    @cached_property
    def least_gpu_s(self) -> float:
        """At the card's peak, which is a looser bound and takes no search."""
        job = self.job
        return job.data.tokens * job.flops_per_token / (job.cluster.training_tflops * TERA * most_speed_factor(job))

    def ladder(self, start: float, stop: float, *, per_doubling: int) -> Iterator[int]:
        for gpus in super().ladder(max(start, self._least_gpus), stop, per_doubling=per_doubling):
            if not self.is_rented or gpus >= self.job.cluster.gpus_per_node or gpus.bit_count() == 1:
                yield gpus

    def _searched(self, job: Job, longest_step_s: float) -> Plan | None:
        searcher: Searcher = self._searcher_for(job)
        if not (fastest := searcher.rank(job, most_share=FITS_BELOW).fastest):
            return None
        planned = self._planned(job, simplest_near_tie(fastest, job.recipe.framework), searcher)
        memory, cluster = planned.predicted().memory, job.cluster
        host_gib = _HOST_RAM_PER_GPU_MEMORY * cluster.gpu.memory_gb * min(cluster.gpus, cluster.gpus_per_node)
        lacks_host_ram = self.is_rented and job.recipe.offload != "none" and memory.host_gib_per_node > host_gib
        return planned if memory.verdict == "fits" and not lacks_host_ram else None


def chooses_recipe(job: Job) -> bool:
    return job.objective.trains and not job.scenario.is_pretraining


def _set_up_well(job: Job) -> Changes:
    """What a trainer that was named leaves off, and that changes nothing in what is learnt."""
    recipe, responses = job.recipe, job.objective.responses
    wanted: Changes = {"base_precision": "bf16"} if recipe.method == "lora" and recipe.base == "fp32" else {}
    models = recipe.framework.models
    if models.fused_model_types and models.can_fuse(job.model.family) and job.objective.kind.is_plain:
        wanted |= {key: True for key in ("fused_loss", "fused_kernels") if not getattr(recipe, key)}
    if responses and not responses.has_engine:
        wanted["rollout_engine"] = "vllm"
    return {key: value for key, value in wanted.items() if not job.scenario.has(key) and key not in idle_keys(job)}


def _variants(job: Job, method: str) -> Iterator[tuple[Changes, Job]]:
    """Packing is on, and the layout search chooses the recomputation, unless they were set."""
    held, own = keeping_work(job, {"method": method})
    held, own = keeping_work(job, held | _set_up_well(own))
    yield held, own
    if not job.scenario.framework and job.scenario.given().get("gpus", 1) == 1 and own.recipe.is_lora:
        for trainer in other_frameworks(own.changed(gpus=1)):
            yield keeping_work(job, {"method": method, **trainer})
    if method == "full" and not job.scenario.has("offload") and not job.objective.responses:
        yield keeping_work(job, held | {"offload": "optimizer"})


def _with_set_up(answer: Answer | None, limits: Constraints) -> Answer | None:
    """A rented machine is paid for while the packages and the weights come, which favours fewer GPUs."""
    if answer is None:
        return None
    job = answer.plan.job
    set_up_usd = job.rent_usd(job.cluster.gpus * SET_UP_S / HOUR_S) or 0
    has_time_to_spare = job.cluster.gpus == 1 or 2 * limits.seconds_of(answer.plan.predicted()) <= limits.seconds
    is_bound_by_memory = answer.meets_limits and answer.binding == limits.time_key and has_time_to_spare
    return answer._replace(score=answer.score + set_up_usd, binding="memory" if is_bound_by_memory else answer.binding)


def _rented(counts: GpuCounts, start: Plan, limits: Constraints) -> Answer | None:
    """The fewest GPUs that are in time, or the next count up if that spares enough recomputation to cost less."""
    best = _with_set_up(gpus_answer(counts, start, limits, is_rough=True), limits)
    if best is None or not best.meets_limits or counts.job.scenario.has("gpus"):
        return best
    gpus, recomputes = best.plan.job.cluster.gpus, best.plan.predicted().layout.recompute != "none"
    next_up = next(counts.ladder(gpus + 1, 2 * gpus, per_doubling=1), None) if recomputes else None
    roomier = counts.plan_on(next_up) if next_up else None
    other = roomier and _with_set_up(gpus_answer(counts, roomier, limits, is_fixed=True), limits)
    is_cheaper = other and other.meets_limits and other.score < _WORTH_MORE_GPUS * best.score
    return other._replace(binding="memory") if other and is_cheaper else best


def _answer(counts: "_Roomy", start: Plan, limits: Constraints, recipe: Changes) -> Answer | None:
    best = _rented(counts, start, limits) if counts.is_rented else gpus_answer(counts, start, limits)
    return best and best._replace(changes=recipe | best.changes)


def _on_card(job: Job, recipe: Changes, limits: Constraints, *, is_rented: bool) -> RecipeAnswer | None:
    if not recipe.keys().isdisjoint(("framework", "offload")) and job.limits.in_job(job):
        return None
    counts = _Roomy(job, is_rented=is_rented, is_single="framework" in recipe)
    if job.scenario.has("gpus"):
        gpus = job.cluster.gpus
        can_be_had = not is_rented or gpus in counts.ladder(gpus, min(gpus, counts.most_gpus), per_doubling=gpus)
        start = counts.plan_on(gpus) if can_be_had else None
    else:
        start = first_that_fits(counts, limits)
    answer = start and _answer(counts, start, limits, recipe)
    return RecipeAnswer(answer, counts, start, recipe) if answer and start else None


def _unit_prices(gpu: Gpu, job: Job) -> tuple[float, ...]:
    """Of its arithmetic and, for generation, of its bandwidth."""
    rates = gpu.training_tflops * gpu.matmul_share, *([gpu.memory_bandwidth_gb_s] if job.objective.responses else [])
    return tuple((gpu.usd_per_hour or math.inf) / rate for rate in rates)


def _may_beat(gpu: Gpu, job: Job, tried: list[RecipeAnswer], best_usd: float) -> bool:
    def usd_like(answer: Answer) -> float:
        pairs = zip(_unit_prices(gpu, job), _unit_prices(answer.plan.job.cluster.gpu, job), strict=True)
        training_usd = answer.plan.predicted().usd or 0
        return training_usd * min(ours / theirs for ours, theirs in pairs) / _LUCKY_CARD

    in_time = [each.answer for each in tried if each.is_in_time]
    return min(map(usd_like, in_time), default=0) + (gpu.usd_per_hour or 0) * SET_UP_S / HOUR_S < _NEAR_TIE * best_usd


def _in_order(found: list[RecipeAnswer]) -> list[RecipeAnswer]:
    ranked = sorted(found, key=lambda each: (not each.answer.meets_limits, each.answer.score))
    ties = [
        each for each in ranked if each.answer.meets_limits and each.answer.score <= _NEAR_TIE * ranked[0].answer.score
    ]
    first = min(ties, key=lambda each: each.answer.plan.predicted().time.seconds, default=None)
    return sorted(ranked, key=lambda each: each is not first)


def _cost_of(found: list[RecipeAnswer]) -> tuple[bool, float]:
    best = found[0]
    prediction = best.answer.plan.predicted()
    cost = (prediction.usd or prediction.time.gpu_hours) if best.is_in_time else best.answer.score
    return not best.answer.meets_limits, cost


def _for_method(
    job: Job, method: str, cards: list[Gpu], limits: Constraints, *, everything: bool
) -> list[RecipeAnswer]:
    found: list[RecipeAnswer] = []
    for recipe, variant in _variants(job, method):
        tried: list[RecipeAnswer] = []
        # Offload only slows a card down, so it is tried where it might spare some of the best cards.
        best_cards = [each.answer.plan.job.cluster for each in _in_order(found)[:_CARDS_TO_OFFLOAD]]
        on_several = [cluster.gpu for cluster in best_cards if cluster.gpus > 1]
        for gpu in on_several if "offload" in recipe and found and not everything else cards or [variant.cluster.gpu]:
            best_usd = min((each.answer.score for each in found if each.is_in_time), default=math.inf)
            if cards and not everything and not _may_beat(gpu, variant, tried, best_usd):
                continue
            heartbeat(f"{method} recipe on the {gpu.label}")
            with suppress(InputError):  # it lacks the precision, or the pins don't suit it
                if answer := _on_card(variant.on_gpu(gpu.id), recipe, limits, is_rented=bool(cards)):
                    found.append(answer)
                    tried.append(answer)
    by_card: dict[str, RecipeAnswer] = {}
    for each in _in_order(found):
        by_card.setdefault(each.answer.plan.job.cluster.gpu.id, each)
    return list(by_card.values())


def best_recipes(job: Job, limits: Constraints, *, is_gpu_open: bool, everything: bool) -> list[list[RecipeAnswer]]:
    """For each method that has an answer, cheapest first: the best on each card that was tried."""
    priced = (gpu for gpu in job.catalog.gpus.values() if gpu.usd_per_hour) if is_gpu_open else ()
    cards = sorted(priced, key=lambda gpu: _unit_prices(gpu, job))
    found = []
    for method in [job.recipe.method] if job.scenario.has("method") else METHODS:
        with suppress(InputError):  # the trainer, or another key, rules it out
            other = job.changed(method=method)
            if method == job.recipe.method or not other.limits.in_job(other):
                found.append(_for_method(job, method, cards, limits, everything=everything))
    return sorted(filter(None, found), key=_cost_of)
