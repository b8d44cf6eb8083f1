"""Runs measured on the site's own cluster, as speed/site.py needs them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from llmplan.engine.errors import InputError

TRIAL = "trial"  # the source of a run that probe wrote


class Platform(NamedTuple):
    """What a run is made on, whatever its size and layout."""

    architecture: str  # of the GPU; runs on another say nothing
    gpu: str
    software: tuple[object, ...]  # the framework, the objective, and whether there are experts
    recipe: tuple[object, ...]
    method: str
    workload: tuple[object, ...]  # the model and its sequence length


class GpuWork(NamedTuple):
    """What one GPU does in a step. Runs that agree in `job` and `pins` are twins, whatever their number of GPUs."""

    job: tuple[object, ...]  # the GPU, the software, the shape of a layer and the rows
    pins: tuple[tuple[str, object], ...]  # of the layout
    example_tokens: float
    response_cap: int
    gpus: int
    layers: int
    stage_layers: float
    experts: int
    rollouts: float  # for each GPU
    step_s: float  # by the built-in model


class Point(NamedTuple):
    """A run as the built-in model sees it."""

    platform: Platform
    shares: tuple[float, ...]  # of the step, by cause
    network_share: float  # the traffic's, in a run on several nodes
    is_multi_node: bool
    sizes: tuple[float, ...]  # logarithms, scaled so that runs 1 apart are unlike
    width: float  # half of the built-in range, in log speed
    work: GpuWork


class Residual(NamedTuple):
    """Each is the logarithm of what was measured over what the built-in model predicts."""

    point: Point
    log_step_ratio: float | None
    log_memory_ratio: float | None


class SitePriors(NamedTuple):
    """Standard deviations of the log step time that runs share. scripts/fit_site.py fits them to the shipped labs."""

    gpu: float  # by runs on one type of GPU
    software: float
    nodes: float  # by those on several nodes
    traffic: float  # by those too, in proportion to their traffic
    # These are in units of the built-in range's half-width, as they are the model's errors and not the site's.
    recipe: float
    causes: float  # by runs whose steps go on the same things
    sizes: float
    own: float  # by no other run


class TwinFit(NamedTuple):
    """From scripts/fit_twins.py. But for the first, each is half of the range that a twin leaves, in log speed."""

    slowing_per_doubling: float  # of the GPUs, beyond the built-in model's: a step waits for the slowest of more
    near: float
    far: float  # from eight times fewer GPUs
    cut: float  # from fewer layers, experts or rollouts, or responses of one length


@dataclass(frozen=True, eq=False)
class SiteRun:
    name: str
    platform: Platform
    predict: Callable[[], Residual]  # called when a plan first needs the run, as it may take a search
    is_trial: bool = False

    @cached_property
    def outcome(self) -> Residual | InputError:
        try:
            return self.predict()
        except InputError as error:
            return error


@dataclass(frozen=True, eq=False)
class SiteRuns:
    runs: Sequence[SiteRun] = ()  # the latest last
    priors: SitePriors | None = None
    notes: Sequence[str] = ()  # on rows that were skipped
    twin_fit: TwinFit | None = None
    fits: dict[tuple[SiteRun, ...], object] = field(default_factory=dict, repr=False)  # kept by speed/site.py

    def skipped(self, among: Sequence[SiteRun]) -> list[str]:
        """Why each row can't be read, and why each of these runs can't be used."""
        return [*self.notes, *(str(run.outcome) for run in among if isinstance(run.outcome, InputError))]
