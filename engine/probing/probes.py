"""The trials of a job: the smallest that fit, for its layout and for any that are close to it."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from llmplan.engine import formatting as fmt
from llmplan.engine.errors import InputError
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.planning import Plan, plan_changed, plan_job, rank_layouts
from llmplan.engine.probing.limits import MOST_NODES, MOST_TRIAL_S, MOST_TRIALS, USUAL_TIMED_S, why_no_trial
from llmplan.engine.probing.shrinking import Cut, cuts_of, shrunk_keys
from llmplan.engine.progress import heartbeat
from llmplan.engine.speed.twins import FAR_TIMES, same_work_pins
from llmplan.engine.units import HOUR_S, MINUTE_S

# These are judgements.
_START_UP_S = 3 * MINUTE_S  # imports, loading and compilation
_SLOWER_ALLOWED = 1.5  # a trial that is this much slower than predicted still ends in time
_MOST_STEPS = 2000
_CLOSE = 0.1  # about the error of one layout's speed against another's
_SHORT_JOB_RATIO = 10  # of its GPU-hours to the trials'
_LAYOUTS_SEEN = 8
INSTEAD = "Run the job itself for a few minutes, and give its log to llmplan track --remember"


class Steps(NamedTuple):
    warm_up: int
    least_timed: int


_OF_UPDATES, _OF_ROUNDS = Steps(5, 8), Steps(1, 3)


class Probe(NamedTuple):
    name: str
    planned: Plan  # the trial itself, with its layout and its steps pinned

    @property
    def seconds(self) -> float:
        return _START_UP_S + self.planned.job.data.steps * self.planned.predicted().speed.step_s

    @property
    def gpu_hours(self) -> float:
        return self.seconds * self.planned.job.cluster.gpus / HOUR_S

    def is_cut_from(self, job: Job) -> bool:
        return self.planned.job.shape != job.shape


def steps_of(job: Job) -> Steps:
    return _OF_ROUNDS if job.objective.responses else _OF_UPDATES


def _accumulations(layout: Layout, cut: Cut) -> list[int]:
    """The job's own, and then fewer micro-batches that still fill the pipeline."""
    halvings = (layout.accumulation >> times for times in range(1, layout.accumulation.bit_length()))
    return [layout.accumulation, *(count // cut.pp * cut.pp for count in halvings if count >= cut.pp)]


class _Maker(NamedTuple):
    whole: Plan
    timed_s: float
    can_start: Callable[[Plan], bool]

    def _fits(self, trial: Plan) -> bool:
        verdict = trial.predicted().memory.verdict
        return verdict == "fits" or (trial.fitting is not None and self.whole.predicted().memory.verdict != "fits")

    def _planned(self, layout: Layout, cut: Cut, accumulation: int) -> Plan | None:
        keys = shrunk_keys(self.whole.job, layout, cut, accumulation) | {"steps": 1}
        for vpp in dict.fromkeys((keys["vpp"], None)):  # its layers may not split into as many chunks
            if (trial := plan_changed(self.whole.job, **keys | {"vpp": vpp})) and trial.prediction:
                return trial
        return None

    def with_cut(self, layout: Layout, cut: Cut) -> Plan | None:
        heartbeat()
        steps, running_s = steps_of(self.whole.job), (MOST_TRIAL_S - _START_UP_S) / _SLOWER_ALLOWED
        for accumulation in _accumulations(layout, cut):
            if (trial := self._planned(layout, cut, accumulation)) is None:
                continue
            if not self._fits(trial):
                return None
            step_s = trial.predicted().speed.step_s
            if sum(steps) * step_s <= running_s:
                wanted = steps.warm_up + max(steps.least_timed, math.ceil(self.timed_s / step_s))
                count = min(wanted, _MOST_STEPS, int(running_s / step_s))
                trial = plan_job(trial.job.changed(steps=count, vpp=trial.predicted().layout.vpp))
                return trial if self.can_start(trial) else None
        return None

    def smallest(self, layout: Layout, gpus: int | None = None) -> tuple[Plan, Cut] | None:
        cuts = (cut for cut in cuts_of(self.whole.job, layout) if gpus in (None, cut.gpus))
        return next(((trial, cut) for cut in cuts if (trial := self.with_cut(layout, cut))), None)


def _close_layouts(whole: Plan) -> Iterator[Layout]:
    """One for each other work on a GPU: a trial says the same of all that share it."""
    chosen = whole.predicted()
    seen = {same_work_pins(chosen.layout)}
    for other in rank_layouts(whole, _LAYOUTS_SEEN, distinct=True).fastest:
        pins = same_work_pins(other.layout)
        if pins not in seen and other.speed.step_s <= (1 + _CLOSE) * chosen.speed.step_s:
            seen.add(pins)
            yield other.layout


def _trials(maker: _Maker) -> Iterator[tuple[str, Plan]]:
    """All on the same GPUs, so that one booking holds them."""
    job, layout = maker.whole.job, maker.whole.predicted().layout
    if (found := maker.smallest(layout)) is None:
        limit = f"{MOST_NODES} nodes and {fmt.duration(MOST_TRIAL_S)}"
        raise InputError(f"no trial with this job's work on each GPU fits in {limit}. {INSTEAD}")
    trial, cut = found
    yield "chosen", trial
    is_shallow = cut.layers / cut.pp + 1 < job.shape.layers / layout.pp
    if is_shallow and (shallower := maker.with_cut(layout, cut._replace(layers=cut.layers // cut.pp // 2 * cut.pp))):
        yield "shallower", shallower
    others = filter(None, (maker.smallest(other, cut.gpus) for other in _close_layouts(maker.whole)))
    yield from ((f"rival-{number}", other) for number, (other, _) in enumerate(others, 1))


def probes_of(whole: Plan, can_start: Callable[[Plan], bool], timed_s: float = USUAL_TIMED_S) -> list[Probe]:
    """`can_start` says whether the trainer can be given a trial."""
    if why := why_no_trial(whole.job):
        raise InputError(f"{why}. {INSTEAD}")
    if not whole.predicted().is_within_capacity:
        raise InputError("the job does not fit, so there is nothing to try yet; llmplan plan lists what would make it")
    trials = _trials(_Maker(whole, timed_s, can_start))
    return [Probe(name, trial) for _, (name, trial) in zip(range(MOST_TRIALS), trials, strict=False)]


def should_simply_start(whole: Plan, probes: list[Probe]) -> bool:
    gpu_hours = whole.predicted().time.gpu_hours * whole.job.scenario.repeat
    return gpu_hours < _SHORT_JOB_RATIO * sum(probe.gpu_hours for probe in probes)


def blind_spots(whole: Plan, probes: list[Probe]) -> Iterator[str]:
    job, first = whole.job, probes[0].planned
    yield "your own data and its loader"
    if job.cluster.gpus >= FAR_TIMES * first.job.cluster.gpus:
        yield f"the network and the slowest GPU at {job.cluster.gpus / first.job.cluster.gpus:.0f} times the size"
    if probes[0].is_cut_from(job):
        yield "the layers or experts that were cut"
    if job.counts.is_moe:
        yield "routing on real text"
    if job.objective.responses:
        yield "the lengths of real responses, your reward and any tools"
    yield "checkpoints, other jobs' traffic and failures"
