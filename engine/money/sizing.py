"""The best size of model within the limits, dense or at one sparsity, by our own speed and memory for each size."""

import math
from functools import cache

from llmplan.engine.errors import InputError
from llmplan.engine.inputs.keys import MAX_TOKENS
from llmplan.engine.jobs.job import Job
from llmplan.engine.money.counts import GpuCounts
from llmplan.engine.money.limits import Constraints
from llmplan.engine.money.losses import expected_loss
from llmplan.engine.money.scaling_laws import LAWS
from llmplan.engine.money.sparse_law import FAR_BEYOND, joint_law, times_beyond
from llmplan.engine.money.spending import LEAST_TOKENS, Purchase, after_serving, best_purchase, cluster_sizes
from llmplan.engine.rules import training_flops
from llmplan.engine.units import TERA

EXPERTS_PER_TOKEN = 8  # as in Qwen3, DeepSeek-V3 and GLM-4.5
_MOST_SIZE_TRIES = 8
_SIZE_STEP = 1.4  # the loss is so flat near its optimum that finer steps would be noise
_SIZE_RANGE = (10**6, 10**13)
# These only say where a search starts.
_ROUGH_MFU_DENSE, _ROUGH_MFU_SPARSE = 0.4, 0.2
_ROUGH_SHARE_IN_EXPERTS = 0.7  # of the active parameters


def _round_size(params: float) -> int:
    return int(float(f"{min(max(params, _SIZE_RANGE[0]), _SIZE_RANGE[1]):.2g}"))


class Sizes:
    """Typical shapes of one sparsity, on one type of GPU, with each size planned once."""

    def __init__(self, job: Job, *, sparsity: int = 1, is_joint: bool = False) -> None:
        self.job, self.sparsity, self.is_joint = job, sparsity, is_joint
        self.has_tokens = job.scenario.has("tokens", "tokens_per_param")
        self._counts: dict[int, GpuCounts | None] = {}
        self._rough_flops = cache(self._guessed_flops)
        self._best_counts: dict[tuple[int, ...], int] = {}
        self._purchases: dict[tuple[int, Constraints], Purchase | None] = {}

    def changes(self, params: int) -> dict[str, object]:
        experts = {"experts": self.sparsity * EXPERTS_PER_TOKEN, "experts_per_token": EXPERTS_PER_TOKEN}
        return {"params": params, **(experts if self.sparsity > 1 else {})}

    def _counts_of(self, params: int) -> GpuCounts | None:
        """None where no typical shape has this size, or the pins can't split it."""
        if params not in self._counts:
            try:
                self._counts[params] = GpuCounts(self.job.changed(**self.changes(params)))
            except InputError:
                self._counts[params] = None
        return self._counts[params]

    def _bought(self, params: int, limits: Constraints) -> Purchase | None:
        if (counts := self._counts_of(params)) is None or (training := after_serving(counts.job, limits)) is None:
            return None
        if training.limits.budget <= 0:
            return None
        if not self.has_tokens:  # the default batch follows them, so a fair guess spares a second search
            guess = self._rough_flops(limits) / training_flops(counts.job.active_params, 1)
            counts = counts.with_tokens(min(MAX_TOKENS, max(LEAST_TOKENS, round(guess))))
        # The count that suited one size is tried first for the next, and usually spares the others their searches.
        sizes = tuple(cluster_sizes(counts, training.limits))
        known = self._best_counts.get(sizes)
        purchase = best_purchase(counts, training, [known] if known else sizes, has_tokens=self.has_tokens)
        if purchase:
            self._best_counts[sizes] = purchase.plan.job.cluster.gpus
        return purchase

    def purchase(self, params: int, limits: Constraints) -> Purchase | None:
        if (params, limits) not in self._purchases:
            self._purchases[params, limits] = self._bought(params, limits)
        return self._purchases[params, limits]

    def loss_of(self, purchase: Purchase | None) -> float:
        return expected_loss(purchase.plan.job, purchase.tokens, is_joint=self.is_joint).value if purchase else math.inf

    def _guessed_flops(self, limits: Constraints) -> float:
        job = self.job.resized(max(cluster_sizes(GpuCounts(self.job), limits), default=self.job.cluster.gpus))
        mfu = _ROUGH_MFU_SPARSE if self.sparsity > 1 else _ROUGH_MFU_DENSE
        gpu_s = min(limits.seconds, limits.affordable_s(job)) * job.cluster.gpus
        return gpu_s * job.cluster.training_tflops * TERA * mfu

    def _size_with(self, active_params: float) -> int:
        return _round_size(active_params * (1 + _ROUGH_SHARE_IN_EXPERTS * (self.sparsity - 1)))

    def _lowest_loss(self, limits: Constraints) -> Purchase | None:
        """Starts at the law's optimum for a usual MFU, and walks while the predicted speed favours another size."""

        def loss(params: int) -> float:
            return self.loss_of(self.purchase(params, limits))

        law = joint_law(self.sparsity) if self.is_joint else LAWS[self.job.scenario.scaling_law]
        params = self._size_with(law.optimum(self._rough_flops(limits)).params)
        while loss(params) == math.inf:
            if params == _SIZE_RANGE[0]:
                return None
            params = _round_size(params / _SIZE_STEP**2)
        for step in (1 / _SIZE_STEP, _SIZE_STEP):
            # One shape may divide badly among the GPUs, so the walk looks past a worse neighbour.
            while better := next(
                (size for size in map(_round_size, (params * step, params * step**2)) if loss(size) < loss(params)), 0
            ):
                params = better
        return self.purchase(params, limits)

    def _largest(self, limits: Constraints) -> Purchase | None:
        """For tokens, or tokens per parameter, that are set. Each try scales the size by what it bought."""
        tokens, ratio = self.job.scenario.tokens, self.job.scenario.tokens_per_param
        power = 1 if tokens else 0.5
        params, found = self._size_with(math.pow(self._rough_flops(limits) / 6 / (tokens or ratio), power)), {}
        too_large = math.inf
        for _ in range(_MOST_SIZE_TRIES):
            purchase = self.purchase(params, limits)
            spare = purchase.tokens / purchase.plan.job.data.tokens if purchase else 0.25
            if purchase and spare >= 1:
                found[params] = purchase._replace(tokens=purchase.plan.job.data.tokens)
                if spare < 1.1:
                    break
            else:
                too_large = min(too_large, params)
            params = _round_size(params * math.pow(spare, power) * 0.96)
            if found and too_large < math.inf and not max(found) < params < too_large:
                params = _round_size(math.sqrt(max(found) * too_large))
        return found[max(found)] if found else None

    def is_within_joint_law(self, limits: Constraints) -> bool:
        """Whether the optimum by that law is near enough to its data to be trusted."""
        active_params = joint_law(self.sparsity).optimum(self._rough_flops(limits)).params
        return times_beyond(active_params, self._size_with(active_params), self.sparsity) <= FAR_BEYOND

    def best(self, limits: Constraints) -> Purchase | None:
        return self._largest(limits) if self.has_tokens else self._lowest_loss(limits)
