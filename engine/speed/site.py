"""What the site's own runs say of a job: the built-in model's errors on them, shrunk and carried over.

The log of measured over predicted step time is taken as a Gaussian process. Runs share a term for each thing that
they have in common, so a slow network is learnt from runs on several nodes and is charged only to such runs.
Real errors have heavy tails, so each group of terms may also be several times its usual size. The answer averages
over those cases by how well each explains the runs: a large error that runs agree on is believed, and a lone one less.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple, cast

from llmplan.engine.facts.site_runs import Platform, Point, Residual, SitePriors, SiteRun
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.jobs.workload import Workload
from llmplan.engine.speed.regression import Regression, dot
from llmplan.engine.speed.twins import Timed, from_twins, half_width, job_work, work_of

MOST_RUNS = 24  # the likest and latest; the work grows with the cube of this
TRAFFIC_CAUSES = ("tp_traffic", "cp_traffic", "ep_traffic", "pp_traffic", "dp_traffic")
# A group of terms is this many times its usual size, with this chance. Both are judgements, as are the distances.
_LARGE_SIZE, _LARGE_CHANCE = 4, 0.15
# Chosen on the shipped labs, so that the range holds about 80% of their runs; at 1 it holds under 75%.
_NARROWING_POWER = 0.7
_LEAST_WEIGHT = 1e-3
# Doublings that make two runs unlike: of active parameters, sequence length, GPUs and each GPU's tokens in a step.
_UNLIKE_DOUBLINGS = (2, 3, 3, 6)
_UNLIKE_SHARES = 0.5  # the sum of the differences between two steps' shares by cause
# The built-in memory model counts as this many runs, and a run of the job's own model and length as this many.
_MEMORY_PRIOR_RUNS, _MEMORY_SAME_WORKLOAD_RUNS = 2, 6


class Groups(NamedTuple):
    """A covariance, in three parts."""

    site: float
    network: float
    model: float  # the built-in model's own errors, which only runs that are much alike share


# Each case's chance, and the variance of each group in it against the usual.
CASES = [
    (
        math.prod(_LARGE_CHANCE if is_large else 1 - _LARGE_CHANCE for is_large in case),
        tuple(_LARGE_SIZE**2 if is_large else 1 for is_large in case),
    )
    for case in product((False, True), repeat=len(Groups._fields))
]


class Correction(NamedTuple):
    runs: tuple[str, ...]  # their names
    log_step_ratio: float
    log_network_ratio: float  # the part of that which is the network's
    narrowing: float  # of the built-in range; above 1 where the runs disagree
    twin_width: float | None = None  # half of the range, in log speed, if the runs have the same work on each GPU

    def widths(self, below: float, above: float) -> tuple[float, float]:
        if self.twin_width is None:
            return below * self.narrowing, above * self.narrowing
        return min(below, self.twin_width), min(above, self.twin_width)

    def applied_to(self, causes_s: Mapping[str, float]) -> dict[str, float]:
        """What the network adds goes to traffic, and the rest of the correction to every cause alike."""
        step_s = sum(causes_s.values())
        traffic_s = sum(causes_s.get(cause, 0) for cause in TRAFFIC_CAUSES)
        added_s = max(step_s * math.expm1(self.log_network_ratio), -traffic_s / 2)
        scale = step_s * math.exp(self.log_step_ratio) / (step_s + added_s)
        shares = {cause: causes_s.get(cause, 0) / traffic_s for cause in TRAFFIC_CAUSES} if traffic_s else {}
        shares = shares or {"dp_traffic": 1}
        return {cause: (seconds + added_s * shares.get(cause, 0)) * scale for cause, seconds in causes_s.items()}


def platform_of(job: Workload) -> Platform:
    gpu, recipe = job.cluster.gpu, job.recipe
    software = (recipe.framework.measured_as, job.counts.is_moe, job.objective.kind.name)
    architecture = gpu.id if gpu.architecture == "other" else gpu.architecture
    workload = (job.counts.total, job.data.seq_len)
    return Platform(architecture, gpu.id, software, (*software, *recipe[1:]), recipe.method, workload)


def point_of(job: Job, layout: Layout, causes_s: Mapping[str, float], widths: tuple[float, float]) -> Point:
    step_s, is_multi_node = sum(causes_s.values()), job.cluster.nodes > 1
    sizes = (job.active_params, job.data.seq_len, job.cluster.gpus, job.data.positions_per_step / job.cluster.gpus)
    return Point(
        platform_of(job),
        shares=tuple(causes_s[cause] / step_s for cause in sorted(causes_s)),
        network_share=sum(causes_s.get(cause, 0) for cause in TRAFFIC_CAUSES) / step_s if is_multi_node else 0,
        is_multi_node=is_multi_node,
        sizes=tuple(math.log2(size) / unlike for size, unlike in zip(sizes, _UNLIKE_DOUBLINGS, strict=True)),
        width=sum(widths) / 2,
        work=work_of(job, layout, step_s),
    )


def _distance(ours: Sequence[float], theirs: Sequence[float]) -> float:
    return sum(abs(a - b) for a, b in zip(ours, theirs, strict=False))


def covariance(a: Point, b: Point, priors: SitePriors, *, is_same_run: bool = False) -> Groups:
    if a.platform.architecture != b.platform.architecture:
        return Groups(0, 0, 0)
    site = network = model = 0.0
    if a.platform.gpu == b.platform.gpu:
        site += priors.gpu**2
        network += priors.nodes**2 if a.is_multi_node and b.is_multi_node else 0
        network += priors.traffic**2 * a.network_share * b.network_share
    if a.platform.software == b.platform.software:
        site += priors.software**2
        model += priors.causes**2 * math.exp(-_distance(a.shares, b.shares) / _UNLIKE_SHARES)
        model += priors.sizes**2 * math.exp(-_distance(a.sizes, b.sizes)) if a.platform.gpu == b.platform.gpu else 0
    if a.platform.recipe == b.platform.recipe:
        model += priors.recipe**2
    if is_same_run:
        model += priors.own**2
    return Groups(site, network, model * a.width * b.width)


class Fit:
    """The regression in each case, on some timed runs."""

    def __init__(self, timed: Sequence[tuple[Point, float]], priors: SitePriors) -> None:
        self._points, self._priors = [point for point, _ in timed], priors
        between = [
            [covariance(a, b, priors, is_same_run=row == column) for column, b in enumerate(self._points[: row + 1])]
            for row, a in enumerate(self._points)
        ]
        values = [value for _, value in timed]
        fits = [Regression([[dot(sizes, each) for each in row] for row in between], values) for _, sizes in CASES]
        best = max(fit.log_likelihood for fit in fits)
        odds = [chance * math.exp(fit.log_likelihood - best) for fit, (chance, _) in zip(fits, CASES, strict=True)]
        cases = zip(odds, CASES, fits, strict=True)
        kept = [(odd, sizes, fit) for odd, (_, sizes), fit in cases if odd >= _LEAST_WEIGHT * sum(odds)]
        self._cases = [(odd / sum(each[0] for each in kept), sizes, fit) for odd, sizes, fit in kept]

    def at(self, point: Point, names: tuple[str, ...] = ()) -> Correction:
        shared = [covariance(point, other, self._priors) for other in self._points]
        own = covariance(point, point, self._priors, is_same_run=True)
        answers, network = [], 0.0
        for weight, sizes, fit in self._cases:
            whitened = fit.whitened([dot(sizes, each) for each in shared])
            answers.append((weight, fit.mean(whitened), dot(sizes, own) - dot(whitened, whitened)))
            network += weight * fit.mean(fit.whitened([Groups(*sizes).network * each.network for each in shared]))
        mean = sum(weight * case_mean for weight, case_mean, _ in answers)
        spread = sum(weight * math.sqrt(variance + (case_mean - mean) ** 2) for weight, case_mean, variance in answers)
        prior_spread = sum(chance * math.sqrt(dot(sizes, own)) for chance, sizes in CASES)
        return Correction(names, mean, network, (spread / prior_spread) ** _NARROWING_POWER)


def _likeness(ours: Platform, theirs: Platform) -> tuple[bool, ...]:
    is_same_gpu, is_same_software = ours.gpu == theirs.gpu, ours.software == theirs.software
    return is_same_gpu and is_same_software, is_same_gpu, is_same_software, ours.recipe == theirs.recipe


def alike(platform: Platform, runs: Sequence[SiteRun]) -> list[SiteRun]:
    """The runs that can speak for this platform, the likest and latest last."""
    related = (
        run
        for run in runs
        if run.platform.architecture == platform.architecture and any(_likeness(platform, run.platform))
    )
    return sorted(related, key=lambda run: _likeness(platform, run.platform))[-MOST_RUNS:]


def _residuals(job: Workload) -> Iterator[tuple[SiteRun, Residual]]:
    runs = job.site_runs.runs
    for run in alike(platform_of(job), runs) if runs else ():
        if isinstance(run.outcome, Residual):
            yield run, run.outcome


def site_correction(
    job: Job, layout: Layout, causes_s: Mapping[str, float], widths: tuple[float, float]
) -> Correction | None:
    site = job.site_runs
    timed = {run: (each.point, each.log_step_ratio) for run, each in _residuals(job) if each.log_step_ratio is not None}
    if not timed or site.priors is None:
        return None
    point = point_of(job, layout, causes_s, widths)
    twins = from_twins(point, [Timed(run.name, *timed[run]) for run in site.runs if run in timed])
    if twins and site.twin_fit:
        log_step_ratio = twins.slowed(site.twin_fit.slowing_per_doubling)
        return Correction(twins.names, log_step_ratio, 0, 1, half_width(site.twin_fit, twins.reach))

    def fitted_to(runs: tuple[SiteRun, ...], priors: SitePriors) -> Correction:
        if runs not in site.fits:
            site.fits[runs] = Fit([timed[run] for run in runs], priors)
        return cast(Fit, site.fits[runs]).at(point, tuple(run.name for run in reversed(runs)))

    correction, real = fitted_to(tuple(timed), site.priors), tuple(run for run in timed if not run.is_trial)
    if len(real) == len(timed):
        return correction
    # A trial is short and has made-up data, so it narrows the range of its twins alone.
    least_narrowing = fitted_to(real, site.priors).narrowing if real else 1
    return correction._replace(narrowing=max(correction.narrowing, least_narrowing))


def timed_pins(job: Job) -> list[dict[str, object]]:
    """The layouts in which this job's work has been timed here, as the keys that make a twin."""
    if not job.site_runs.runs:
        return []
    ours, works = job_work(job), (each.point.work for _, each in _residuals(job) if each.log_step_ratio is not None)
    return [dict(pins) for pins in dict.fromkeys(work.pins for work in works if work.job == ours)]


def most_speed_factor(job: Job) -> float:
    """The most that a correction is taken to multiply the built-in speed by, for bounds on a search."""
    ratios = (each.log_step_ratio or 0 for _, each in _residuals(job))
    return job.scenario.speed_factor or math.exp(-min((0, *ratios)))


def log_memory_ratio(platform: Platform, residuals: Sequence[Residual]) -> tuple[float, int]:
    """A weighted mean, shrunk towards the built-in model, of runs with the same software; and their number."""
    weighted = [
        (_MEMORY_SAME_WORKLOAD_RUNS if theirs.workload == platform.workload else 1, each.log_memory_ratio)
        for each in residuals
        if each.log_memory_ratio is not None
        and ((theirs := each.point.platform).software, theirs.method) == (platform.software, platform.method)
    ]
    total = _MEMORY_PRIOR_RUNS + sum(weight for weight, _ in weighted)
    return sum(weight * ratio for weight, ratio in weighted) / total, len(weighted)


def memory_factor(job: Workload) -> tuple[float, int]:
    """With the number of runs behind it. It is the same for every layout and GPU count, so the search can use it."""
    if not job.site_runs.runs or job.objective.responses:  # an engine takes a set share of the card
        return 1, 0
    ratio, count = log_memory_ratio(platform_of(job), [each for _, each in _residuals(job)])
    return math.exp(ratio), count


def skipped_runs(job: Job) -> list[str]:
    """Rows that can't be read, and those like this job that can't be planned."""
    site = job.site_runs
    return site.skipped(alike(platform_of(job), site.runs) if site.runs else ())
