"""The layouts that the search may offer for a job: the pins, and what the framework can run."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import product
from typing import NamedTuple

from llmplan.engine.inputs.keys import RECOMPUTE_MODES
from llmplan.engine.jobs.batch_sharing import LEAST_TOKENS_PER_CP_RANK, divisors
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.jobs.legality import END_SLOTS, broken_rule, expert_count, rule_text
from llmplan.engine.jobs.limits import Degrees, Obstacle
from llmplan.engine.jobs.workload import Workload
from llmplan.engine.operations.base import Divides
from llmplan.engine.operations.setting import Shard

MOST_MICRO_BATCH = 128
MOST_MICRO_BATCH_TOKENS = 2**16  # beyond this a larger micro-batch gains next to nothing
MOST_EMPTY_SLOTS = 3  # interleaved chunks must be nearly equal: 61 layers go into 64 slots
_HYBRID_NODES = (1, 4, 16)

Shardings = tuple[tuple[int, int], ...]  # ZeRO stage and shard size


class Split(NamedTuple):
    """How the GPUs are divided, with the choices that remain open inside it."""

    tp: int
    pp: int
    cp: int
    ep: int
    dp: int
    expert_tp: int
    sequence_parallel: bool
    sequences: int  # for each dp rank in a step
    micro_batches: tuple[int, ...]
    shardings: Shardings

    @property
    def shard(self) -> Shard:
        return Shard(self.tp, self.sequence_parallel, self.ep, self.expert_tp)

    def layout(self, vpp: int, sharding: tuple[int, int], micro_batch: int, recompute: str) -> Layout:
        return Layout(
            self.tp, self.pp, self.cp, self.ep, vpp, self.dp, *sharding, micro_batch,
            self.sequences // micro_batch, recompute, self.sequence_parallel, self.expert_tp,
        )  # fmt: skip


def _rules_under_framework(job: Workload) -> tuple[Divides, ...]:
    rules = job.update.rules
    if not job.recipe.framework.layouts.tp_splits_kv_heads:
        return rules
    return (*rules, *(rule._replace(may_copy=False, binds_pins=False) for rule in rules if rule.may_copy))


class Space:
    def __init__(self, job: Workload) -> None:
        self.job, self.pins, self.framework = job, job.pins, job.recipe.framework
        self.illegal: Counter[str] = Counter()  # ways of dividing the GPUs, by the rule they break
        self._limits = job.limits
        modes = (mode for mode in RECOMPUTE_MODES if mode != "selective" or self.framework.layouts.selective)
        offered = [mode for mode in modes if not self._limits.in_recompute(job, mode)]
        self.recomputes = (self.pins.recompute,) if self.pins.recompute else tuple(offered)
        pins = self.pins
        # With these pinned, the search has no way left to make whole rounds.
        each = job.data.global_batch * (pins.tp or 1) * (pins.pp or 1) * (pins.cp or 1) // job.cluster.gpus
        is_stuck = pins.micro_batch or pins.accumulation or (pins.tp and pins.cp and each % (pins.pp or 1))
        self._is_interleaving_forced = bool(pins.vpp and pins.pp and is_stuck)
        self._row_tokens = math.ceil(job.data.example_tokens) if job.data.filling == "unpadded" else job.data.seq_len
        self._schedules: dict[tuple[int, int, tuple[int, ...]], int] = {}
        self._vpps: dict[int, tuple[int, ...]] = {}
        self._rules, self._experts = _rules_under_framework(job), expert_count(job.update.rules)
        self._has_joint_rules = any({"pp", "cp"}.intersection(rule.axes) for rule in self._rules)
        self._splits_experts = self._broken_rule(expert_tp=2) is None

    def _degrees(self, axis: str, among: Iterable[int]) -> tuple[int, ...]:
        if pinned := getattr(self.pins, axis):
            return (pinned,)
        is_needed = axis == "pp" and (self.pins.vpp or 1) > 1
        return tuple(among) if axis in self.framework.layouts.axes or is_needed else (1,)

    def _broken_rule(self, **degrees: int) -> str | None:
        """A pin is held only to the rules that bind it, and those were checked when the job was resolved."""
        rules = (
            rule
            for rule in self._rules
            if all(axis in degrees for axis in rule.axes) and (rule.binds_pins or not self.pins.has(*rule.axes))
        )
        rule = broken_rule(rules, degrees)
        return rule and f"{' × '.join(rule.axes)} {rule_text(rule)}"

    def _tp_objection(self, tp: int) -> str | None:
        if self.pins.tp is None and self.job.data.seq_len % tp:
            return "tp doesn't divide seq_len"
        if self.pins.tp is None and tp > 1 and self._experts > 1 and self.pins.sequence_parallel is False:
            return "experts with tp need sequence parallelism"
        return self._broken_rule(tp=tp)

    def _objection(self, tp: int, pp: int, cp: int) -> str | None:
        job, pins = self.job, self.pins
        dp = job.cluster.gpus // (tp * pp * cp)
        if pins.accumulation and job.data.global_batch % (dp * pins.accumulation):
            return "accumulation × dp doesn't divide the global batch"
        if job.data.global_batch % (dp * (pins.micro_batch or 1)):
            return "micro_batch × dp doesn't divide the global batch"
        if not pins.cp and cp > 1 and job.data.seq_len % (2 * cp * tp):
            return "2 × cp doesn't divide seq_len"
        if dp * cp % (pins.shard_size or 1):
            return "shard_size doesn't divide dp × cp"
        return self._broken_rule(tp=tp, pp=pp, cp=cp) if self._has_joint_rules else None

    def _shardings(self, tp: int, replicas: int) -> Shardings:
        pins, offload, cluster = self.pins, self.job.recipe.offload, self.job.cluster
        stages: tuple[int, ...] = self.framework.layouts.zero_stages
        if pins.zero is not None or offload == "all":
            stages = (3 if pins.zero is None else pins.zero,)
        elif offload == "optimizer" or pins.shard_size:
            stages = stages[1:]
        elif replicas == 1 and self._experts == 1 and 0 in stages:
            stages = (0,)
        hybrid = [
            nodes * cluster.gpus_per_node // tp for nodes in _HYBRID_NODES if self.framework.layouts.hybrid_sharding
        ]
        if pins.zero is not None:  # "ZeRO-3" means over every GPU, unless shard_size says otherwise
            hybrid = []
        sizes = [replicas, *(size for size in hybrid if 1 < size < replicas and replicas % size == 0)]
        return tuple(
            (zero, size)
            for zero in stages
            for size in ([pins.shard_size] if pins.shard_size and zero else sizes if zero >= 2 else [replicas])
        )

    def _binds(self, obstacle: Obstacle | None, degrees: Degrees) -> bool:
        """A pin is estimated even where the launcher can't run it, but a degree that the search chose is not."""
        if obstacle is None:
            return False
        is_chosen = (key for key in obstacle.keys if getattr(degrees, key, 1) > 1 and not self.pins.has(key, "vpp"))
        return any(is_chosen) or not self.pins.has(*obstacle.keys)

    def _runnable(self, shardings: Shardings, degrees: Degrees) -> Shardings:
        job, in_sharding = self.job, self._limits.in_sharding
        usable = tuple(
            sharding for sharding in shardings if not self._binds(in_sharding(job, degrees, *sharding), degrees)
        )
        return usable or (shardings if self.pins.has("cp", "ep") or self._limits.in_job(job) else ())

    def _expert_tp(self, tp: int, ep: int, per_stage: int) -> int:
        """Experts are split like the other matrices where there is room. In one mesh, ep takes tp's GPUs first."""
        if self.framework.layouts.single_mesh and ep % tp == 0:
            return 1
        return tp if per_stage % (ep * tp) == 0 and self._splits_experts else 1

    def _micro_batches(self, sequences: int, cp: int) -> tuple[int, ...]:
        pins, data = self.pins, self.job.data
        if data.micro_batch_tokens:
            within = data.micro_batch_tokens * cp / data.example_tokens
            return (max(size for size in divisors(sequences) if size <= max(1, within)),)
        if pins.accumulation:
            size = sequences // pins.accumulation
            return (size,) if pins.micro_batch in (None, size) else ()
        if pins.micro_batch:
            return (pins.micro_batch,)
        most = min(MOST_MICRO_BATCH, max(1, MOST_MICRO_BATCH_TOKENS * cp // self._row_tokens))
        return tuple(size for size in divisors(sequences) if size <= most)

    def every_vpp(self, pp: int) -> tuple[int, ...]:
        if pp not in self._vpps:
            pins, layers = self.pins, self.job.shape.layers
            slots = layers + END_SLOTS if pins.vpp or layers % pp else layers
            possible = range(2, slots // pp + 1) if pp > 1 else range(0)
            spare = (0, END_SLOTS) if self.framework.layouts.single_mesh else range(MOST_EMPTY_SLOTS + 1)
            even = [1, *(vpp for vpp in possible if -layers % (pp * vpp) in spare)]
            self._vpps[pp] = tuple(vpp for vpp in self._degrees("vpp", even) if vpp == 1 or vpp in possible)
        return self._vpps[pp]

    def vpps(self, pp: int, accumulation: int) -> tuple[int, ...]:
        """Interleaving needs whole rounds of pp micro-batches, unless the pins leave no choice."""
        if accumulation % pp == 0 or self._is_interleaving_forced:
            return self.every_vpp(pp)
        if accumulation < pp and self.framework.layouts.single_mesh and not self.pins.pp:
            return ()
        return (1,) if 1 in self.every_vpp(pp) else ()

    def _divisions(self) -> Iterator[tuple[int, int, int]]:
        job, gpus = self.job, self.job.cluster.gpus
        most_tp = max(16 if job.cluster.is_rack else 8, job.cluster.gpus_per_node)
        most_cp = job.data.seq_len // LEAST_TOKENS_PER_CP_RANK
        for tp in self._degrees("tp", (n for n in divisors(gpus) if n <= most_tp)):
            tp_objection = self._tp_objection(tp)
            cps = self._degrees("cp", (n for n in divisors(gpus) if n == 1 or (n <= most_cp and n.bit_count() == 1)))
            for pp, cp in product(self._degrees("pp", (n for n in divisors(gpus) if n <= job.shape.layers)), cps):
                if gpus % (tp * pp * cp) == 0:
                    if objection := tp_objection or self._objection(tp, pp, cp):
                        self.illegal[objection] += 1
                    else:
                        yield tp, pp, cp

    def splits(self, may_fit: Callable[[Split], bool] | None = None) -> Iterator[Split]:
        """`may_fit` is asked once for each division, with its experts spread over all of a stage's GPUs."""
        job, pins = self.job, self.pins
        eps = self._degrees("ep", divisors(self._experts))
        can_split_sequence = self.framework.layouts.sequence_parallel or self._experts > 1
        wants_split_sequence = can_split_sequence if pins.sequence_parallel is None else pins.sequence_parallel
        for tp, pp, cp in self._divisions():
            per_stage = job.cluster.gpus // pp
            dp = per_stage // (tp * cp)
            sequences = job.data.global_batch // dp
            micro_batches, shardings = self._micro_batches(sequences, cp), self._shardings(tp, dp * cp)
            sequence_parallel = tp > 1 and wants_split_sequence
            spread = (tp, pp, cp, per_stage, dp, 1, sequence_parallel, sequences, micro_batches, shardings)
            if may_fit and shardings and not may_fit(Split(*spread)):
                continue
            for ep in eps:
                if per_stage % ep:
                    self.illegal["ep doesn't divide gpus/pp"] += 1
                    continue
                degrees = Degrees(tp, pp, cp, ep, dp, self._expert_tp(tp, ep, per_stage))
                obstacles = self._limits.in_division(job, degrees)
                if obstacle := next((each for each in obstacles if self._binds(each, degrees)), None):
                    self.illegal[f"{self._limits.label} can't run {obstacle.what}"] += 1
                    continue
                yield Split(*degrees, sequence_parallel, sequences, micro_batches, self._runnable(shardings, degrees))

    def count(self, split: Split) -> int:
        """How many layouts the split holds."""
        key = (split.pp, split.sequences, split.micro_batches)
        if (schedules := self._schedules.get(key)) is None:
            schedules = sum(len(self.vpps(split.pp, split.sequences // size)) for size in split.micro_batches)
            self._schedules[key] = schedules
        return schedules * len(self.recomputes) * len(split.shardings)

    def layouts(self) -> Iterator[Layout]:
        for split in self.splits():
            for micro_batch, recompute in product(split.micro_batches, self.recomputes):
                for vpp, sharding in product(self.vpps(split.pp, split.sequences // micro_batch), split.shardings):
                    yield split.layout(vpp, sharding, micro_batch, recompute)
