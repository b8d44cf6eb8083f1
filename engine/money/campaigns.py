"""Whole published trainings, set against what we would have told their teams to ask for."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from llmplan.engine.errors import InputError
from llmplan.engine.facts.catalog import Catalog
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.jobs.job import Job
from llmplan.engine.planning import plan

COVERED_SHARE = 0.8
_GUESSED_RUN_HOURS = 30 * 24  # where the GPUs were not published


class Campaign(NamedTuple):
    """A whole training, restarts and later stages included."""

    name: str
    lab: str
    year: int
    params: int
    active_params: int
    tokens: int
    seq_len: int | None
    gpu: str
    gpus: int | None
    gpu_hours: float
    source_ref: str

    @property
    def scenario(self) -> Scenario:
        """What its team could have typed. A missing count is the power of two that would have taken about a month."""
        return Scenario(
            params=self.params,
            active_params=self.active_params,
            tokens=self.tokens,
            seq_len=self.seq_len,
            gpu=self.gpu,
            gpus=self.gpus or 2 ** round(math.log2(self.gpu_hours / _GUESSED_RUN_HOURS)),
            software_year=self.year,
        )


class Outcome(NamedTuple):
    """The GPU-hours that a campaign took, over ours."""

    campaign: Campaign
    over_predicted: float
    over_slow_end: float


def outcome_of(campaign: Campaign, catalog: Catalog) -> Outcome:
    if (fitting := plan(campaign.scenario, catalog).fitting) is None:
        raise InputError(f"{campaign.name} does not fit on its GPUs")
    time = fitting.time
    slow_gpu_hours = time.gpu_hours + time.margins.slow_end
    return Outcome(campaign, campaign.gpu_hours / time.gpu_hours, campaign.gpu_hours / slow_gpu_hours)


def enough_factor(outcomes: Sequence[Outcome]) -> float:
    """Times the slow end. A new case falls within the k-th least of n like it with a chance of k / (n + 1)."""
    ratios = sorted(outcome.over_slow_end for outcome in outcomes)
    rank = min(len(ratios), math.ceil(COVERED_SHARE * (len(ratios) + 1)))
    return max(1, math.ceil(100 * ratios[rank - 1]) / 100)


def covered_unseen(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """Those for which the factor that the other labs set would have been enough."""

    def factor_without(lab: str) -> float:
        return enough_factor([outcome for outcome in outcomes if outcome.campaign.lab != lab])

    return [outcome for outcome in outcomes if outcome.over_slow_end <= factor_without(outcome.campaign.lab)]


def nearest_campaigns(job: Job, campaigns: Iterable[Campaign], count: int = 2) -> list[Campaign]:
    def distance(campaign: Campaign) -> float:
        """It counts doublings of size."""
        size = abs(math.log2(job.active_params / campaign.active_params))
        tokens = abs(math.log2(job.data.tokens / campaign.tokens))
        return size + tokens / 4 + (campaign.gpu != job.cluster.gpu.id)

    return sorted(campaigns, key=distance)[:count]
