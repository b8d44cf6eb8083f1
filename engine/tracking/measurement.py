"""What a campaign's logs measure: the speed now, the time lost, and what happened on the way."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from statistics import median
from types import MappingProxyType
from typing import NamedTuple

from llmplan.engine import formatting as fmt
from llmplan.engine.jobs.job import Job
from llmplan.engine.tracking import losses
from llmplan.engine.tracking.campaign import Attempt, JobChain, join
from llmplan.engine.tracking.readings import Event, Fallback, Log, LoggedRound, LoggedStep, Series
from llmplan.engine.tracking.spans import StepSpan, after_warm_up, sized, spans_of, tokens_per_gpu_step
from llmplan.engine.tracking.stretches import LEAST_CHANGE, Stretch, stall_share, stretches_of

_RECENT_SPANS = 10
_SAME_SIZE = 0.05  # steps that differ by less are of one size


class Lost(NamedTuple):
    """What restarts have cost."""

    restarts: int = 0
    between_s: float | None = None  # from one job's last step to the next one's first; None in a log with no dates
    redone_steps: int = 0
    redone_s: float = 0

    @property
    def seconds(self) -> float:
        return (self.between_s or 0) + self.redone_s


class Slowdown(NamedTuple):
    event: Event
    ratio: float  # of the time for a token now, to that before it


class History(NamedTuple):
    """All that only a log can tell."""

    series: Series | None  # None if no step was timed
    last: LoggedStep | None
    stated: Mapping[str, float]
    stretches: Sequence[Stretch]
    running_s: float  # in the logged steps, with their warm-up and stalls
    first_step: int
    lost: Lost
    events: Sequence[Event]
    ending: Event | None  # the failure or divergence that the logs end in
    losses: Sequence[LoggedStep]
    modified_s: float | None
    jobs_s: Sequence[float]  # how long each job has run
    gpu_name: str
    fallbacks: Sequence[Fallback]

    @property
    def is_rate_only(self) -> bool:
        return self.series is not None and not self.series.is_timed

    @property
    def batch_has_grown(self) -> bool:
        first = self.stretches[0].spans[0].end if self.stretches else None
        if not first or not self.last or self.last.rollout:
            return False
        sizes = (first.batch, self.last.batch) if first.batch else (first.step_tokens, self.last.step_tokens)
        return bool(sizes[0] and sizes[1] and sizes[1] > sizes[0] * (1 + _SAME_SIZE))

    @property
    def slowdown(self) -> Slowdown | None:
        """The latest that the run has not recovered from."""
        events = {event.step: event for event in self.events if event.kind == "slowdown"}
        for before, after in reversed(list(pairwise(self.stretches))):
            if after.first_step in events and (ratio := self.stretches[-1].pace / before.pace) >= LEAST_CHANGE:
                return Slowdown(events[after.first_step], ratio)
        return None

    @property
    def response_tokens(self) -> float | None:
        """The median of the latest steps' means. The Trainer logs it beside the loss, and times no phases."""
        if rollout := self.rollout:
            return rollout.response_tokens
        logged = [each.response_tokens for each in self.losses[-_RECENT_SPANS:] if each.response_tokens]
        return median(logged) if logged else None

    @property
    def rollout(self) -> LoggedRound | None:
        """The median of the latest steps."""
        spans = self.stretches[-1].spans[-_RECENT_SPANS:] if self.stretches else ()
        rollouts = [span.end.rollout for span in spans if span.end.rollout]
        if not rollouts:
            return None
        phases_s = {name: median(each.phases_s.get(name, 0) for each in rollouts) for name in rollouts[-1].phases_s}
        sizes = (median(getattr(each, name) or 0 for each in rollouts) or None for name in LoggedRound._fields[1:])
        return LoggedRound(phases_s, *sizes)


class Measurement(NamedTuple):
    """A step time or a rate, whichever was measured. It has neither if the job died before a step was timed."""

    step_s: float | None = None
    tokens_per_s_per_gpu: float | None = None  # padding included
    history: History | None = None

    @property
    def stall_share(self) -> float | None:
        return stall_share(self.history.stretches) if self.history and self.history.stretches else None


def _speed_changes(stretches: Sequence[Stretch]) -> Iterator[Event]:
    for before, after in pairwise(stretches):
        old, new = (median(span.work for span in stretch.spans) for stretch in (before, after))
        # A step's fixed costs make a small batch slower for each token, which is no fault of the cluster's.
        if abs(new / old - 1) < _SAME_SIZE or (after.pace > before.pace) == (new > old):
            detail = f"from {fmt.duration(before.pace * new)} a step to {fmt.duration(after.pace * new)}"
            yield Event("slowdown" if after.pace > before.pace else "speedup", after.first_step, detail)


def _restart(before: Attempt, after: Attempt, step_s: float) -> Lost:
    last, first = before.readings[-1], after.readings[0]
    redone = max(0, last.step - after.resumed_step)
    between_s = None
    if last.wall_s and first.wall_s:
        between_s = max(0.0, first.wall_s - last.wall_s - (first.step - after.resumed_step) * step_s)
    return Lost(1, between_s, redone, redone * step_s)


def _restart_detail(lost: Lost) -> str:
    parts = [f"{fmt.duration(lost.between_s)} between jobs"] if lost.between_s else []
    if lost.redone_steps:
        parts.append(f"{fmt.counted(lost.redone_steps, 'step')} redone")
    return "; ".join(parts)


def _endings(attempt: Attempt) -> list[Event]:
    last = attempt.readings[-1] if attempt.readings else None
    if last and last.total_steps and last.step >= last.total_steps:  # whatever followed, the training was done
        return []
    return [Event(kind, last.step if last else 0, attempt.detail_of(kind)) for kind in attempt.endings]


def _story(campaign: JobChain, spans: Sequence[Sequence[StepSpan]], changes: list[Event]) -> tuple[list[Event], Lost]:
    """The events in the order that they happened, and what the restarts cost."""
    events = [event._replace(detail="in an earlier run") for each in campaign.earlier for event in _endings(each)]
    restarts: list[Lost] = []
    before, step_s = None, 0.0
    for attempt, own_spans in zip(campaign.attempts, spans, strict=True):
        if before and attempt.readings:
            restarts.append(_restart(before, attempt, step_s))
            events.append(Event("restart", attempt.resumed_step, _restart_detail(restarts[-1])))
        bad = losses.bad_stretches(losses.with_loss(attempt.readings))
        own = [Event("nan", stretch[0].step, f"to step {stretch[-1].step:,}") for stretch in bad]
        while changes and attempt.readings and changes[0].step < attempt.readings[-1].step:
            own.append(changes.pop(0))
        events += sorted(own, key=lambda event: event.step)
        events += [event for event in _endings(attempt) if event.kind not in {each.kind for each in own}]
        if attempt.readings:
            before = attempt
            step_s = median(span.step_s for span in own_spans[-_RECENT_SPANS:]) if own_spans else step_s
    dated = [each.between_s for each in restarts if each.between_s is not None]
    redone_steps, redone_s = sum(each.redone_steps for each in restarts), sum(each.redone_s for each in restarts)
    return events, Lost(len(restarts), sum(dated) if dated else None, redone_steps, redone_s)


def _divergence(scored: Sequence[LoggedStep]) -> Event | None:
    bad = list(losses.bad_stretches(scored))
    if bad and bad[-1][-1] is scored[-1]:
        return Event("nan", bad[-1][0].step, f"to step {scored[-1].step:,}")
    return losses.blow_up(scored)


def _of_last_job(logs: Sequence[Log], campaign: JobChain) -> list[Log]:
    """The one with its steps comes last."""
    own = campaign.attempts[-1].log
    return [*(log for log in logs if log.job_name == own.job_name), own]


def _stated(logs: Sequence[Log], campaign: JobChain, spans: Sequence[StepSpan]) -> Mapping[str, float]:
    """The run's settings and peak memory: from its last job's step lines, or else from its header."""
    stated = {key: value for log in _of_last_job(logs, campaign) for key, value in log.stated.items()}
    if "batch" in stated:
        stated["full_batch"] = stated["batch"]
    for reading in campaign.attempts[-1].readings[-_RECENT_SPANS:]:
        names = ("batch", "step_tokens", "total_steps", "gpus")
        stated |= {name: value for name in names if (value := getattr(reading, name))}
    for name in ("allocated_gib", "reserved_gib"):
        if peak_gib := max((getattr(each, name) or 0 for each in campaign.attempts[-1].readings), default=0):
            stated[name] = peak_gib
    series = campaign.series
    if series and series.is_timed and series.counted == "padded" and (tokens := tokens_per_gpu_step(spans)):
        stated["gpu_step_tokens"] = tokens
    return MappingProxyType(stated)


def measure(job: Job, logs: Sequence[Log]) -> Measurement | None:
    """None if the logs tell of neither a speed nor a failure."""
    campaign = join(logs)
    if not campaign.attempts:
        return None
    data, is_padded = job.data, not campaign.series or campaign.series.counted == "padded"
    step_tokens = data.processed_per_step(job.scenario.micro_batch or 1) if is_padded else data.tokens_per_step
    gpus = job.cluster.gpus
    spans = sized([spans_of(each.readings, assumed_step_tokens=step_tokens, gpus=gpus) for each in campaign.attempts])
    settled = [span for own in spans for span in after_warm_up(own)]
    stretches = stretches_of(settled) if settled else []
    events, lost = _story(campaign, spans, list(_speed_changes(stretches)))
    readings = losses.surviving([reading for attempt in campaign.attempts for reading in attempt.readings])
    scored = losses.with_loss(readings) or losses.borrowed_losses(logs, readings[-1].step if readings else 0)
    divergence = _divergence(scored)
    for spike in () if readings and readings[-1].response_tokens else losses.spikes(scored):
        events.insert(next((at for at, event in enumerate(events) if event.step > spike.step), len(events)), spike)
    if divergence and not any(event.kind == divergence.kind for event in events):
        events.append(divergence)
    ending = divergence or next(iter(_endings(campaign.attempts[-1])), None)
    if not stretches and not ending:
        return None
    history = History(
        campaign.series,
        last=readings[-1] if readings else None,
        stated=_stated(logs, campaign, stretches[-1].spans[-5 * _RECENT_SPANS :] if stretches else ()),
        stretches=stretches,
        running_s=sum(span.seconds for own in spans for span in own),
        first_step=next((own[0].end.step - own[0].steps for own in spans if own), 0),
        lost=lost,
        events=events,
        ending=ending,
        losses=scored,
        modified_s=max((log.modified_s for log in logs if log.modified_s), default=None),
        jobs_s=[sum(span.seconds for span in own) for own in spans if own],
        gpu_name=max(log.gpu_name for log in _of_last_job(logs, campaign)),
        fallbacks=list(dict.fromkeys(each for log in _of_last_job(logs, campaign) for each in log.fallbacks)),
    )
    if not stretches:
        return Measurement(history=history)
    if history.is_rate_only and is_padded:
        return Measurement(tokens_per_s_per_gpu=step_tokens / gpus / stretches[-1].step_s, history=history)
    return Measurement(stretches[-1].step_s, history=history)
