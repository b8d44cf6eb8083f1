"""One way to split a job over its GPUs."""

from typing import NamedTuple

from llmplan.engine.operations.setting import Shard

AXES = ("tp", "pp", "cp", "ep", "vpp")
SEARCHED_KEYS = (*AXES, "zero", "shard_size", "micro_batch", "recompute")
ROLLOUT_KEYS = ("rollout_gpus", "rollout_tp")


class Layout(NamedTuple):
    tp: int
    pp: int
    cp: int
    ep: int
    vpp: int
    dp: int
    zero: int
    shard_size: int  # GPUs that share one copy of the sharded states; dp × cp unless sharding is hybrid
    micro_batch: int
    accumulation: int  # micro-batches in a step
    recompute: str
    sequence_parallel: bool
    expert_tp: int  # GPUs that share one expert's matrices
    rollout_gpus: int = 0  # that only generate; the other fields are of the rest
    rollout_tp: int = 0  # 0 where nothing is generated
    trains: bool = True  # otherwise tp and dp are the engines'

    @property
    def replicas(self) -> int:
        """GPUs that hold the same weights."""
        return self.dp * self.cp

    @property
    def expert_replicas(self) -> int:
        return self.tp * self.cp * self.dp // (self.ep * self.expert_tp)

    @property
    def gpus(self) -> int:
        return self.tp * self.pp * self.replicas

    @property
    def shard(self) -> Shard:
        return Shard(self.tp, self.sequence_parallel, self.ep, self.expert_tp)

    @property
    def is_hybrid(self) -> bool:
        return self.zero > 0 and self.shard_size < self.replicas

    @property
    def kind(self) -> tuple[object, ...]:
        """Layouts of one kind differ only in details. Where nothing is split, the micro-batch is no detail."""
        degrees = self.tp, self.pp, self.cp, self.ep
        details = (self.zero, self.recompute, self.micro_batch, self.rollout_tp) if max(degrees) == 1 else ()
        return *degrees, self.rollout_gpus, self.zero == 3, *details

    @property
    def label(self) -> str:
        return self.split_label if self.recompute == "none" else f"{self.split_label} {self.recompute}-recompute"

    @property
    def split_label(self) -> str:
        if not self.trains:
            return f"tp{self.tp} dp{self.dp}"
        degrees = [(axis, getattr(self, axis)) for axis in ("tp", "pp", "vpp", "cp", "ep")]
        words = [f"{axis}{degree}" for axis, degree in degrees if degree > 1] + [f"dp{self.dp}"]
        if self.zero:
            words.append(f"zero{self.zero}" + (f"/{self.shard_size}" if self.is_hybrid else ""))
        words.append(f"mb{self.micro_batch}")
        if self.rollout_gpus:
            words.append(f"+{self.rollout_gpus} generating")
        return " ".join(words)

    def pins(self) -> dict[str, object]:
        """The scenario keys that hold a plan to this layout."""
        if not self.trains:
            return {"rollout_tp": self.rollout_tp}
        pins = {key: getattr(self, key) for key in SEARCHED_KEYS}
        pins |= {key: getattr(self, key) for key in ROLLOUT_KEYS if self.rollout_tp}
        return pins | {"shard_size": self.shard_size if self.zero >= 2 or self.is_hybrid else None}
