"""A GPU type, and a cluster of them. Rates are dense and per GPU."""

from statistics import median
from typing import Annotated, NamedTuple, Self

from pydantic import model_validator

from llmplan.engine.inputs import kinds
from llmplan.engine.inputs.entries import Entry, Flag, Positive, Size, Text, read_as
from llmplan.engine.units import GB

ARCHITECTURES = ("volta", "turing", "ampere", "ada", "hopper", "blackwell", "cdna", "gaudi", "other")
# About the median of measured over rated matmul speed among the catalog's data-centre cards.
TYPICAL_MATMUL_SHARE = 0.75
# Tensor cores under so many times the FP32 rate, as on GeForce, the L40 and the H20, run near their peak.
_MODEST_TENSOR_RATIO = 3.5
_MODEST_MATMUL_SHARE = 0.94  # the L40's
# PyTorch sees 0.5 to 0.8 GiB less than nvidia-smi does; AMD's figures are already PyTorch's.
NVIDIA_DRIVER_GIB = 0.5
# Host-to-GPU copy rates over PCIe 3, 4 and 5, from Azure's health checks.
_PCIE4_COPY_GB_S = 21
_PCIE_COPY_GB_S = {"volta": 10, "turing": 10, "hopper": 48, "blackwell": 48}
LARGEST_BOARD_GPUS = 16  # a larger NVLink domain spans nodes
_LEAST_WAITS = 5
LOCAL_PARTITION = "local"  # this machine's own GPUs, where there is no Slurm


class Gpu(Entry):
    id: Text
    name: Text
    short_name: Text = ""
    aliases: tuple[Text, ...] = ()
    vendor: Text = ""
    architecture: Annotated[str, read_as(kinds.choice(*ARCHITECTURES))] = "other"
    rule_tflops: Positive
    memory_gb: Positive
    memory_gib_visible: Positive | None = None
    memory_bandwidth_gb_s: Positive
    fp32_cores: Size | None = None
    boost_mhz: Positive | None = None
    ops_per_cycle: Positive = 2
    fp32_tflops: Positive | None = None
    tf32_tflops: Positive | None = None
    fp16_tflops: Positive | None = None
    bf16_tflops: Positive | None = None  # with FP32 accumulation, as training needs
    fp8_tflops: Positive | None = None
    fp4_tflops: Positive | None = None
    has_bf16: Flag = True
    matmul_tflops: Positive | None = None  # the best measured 16-bit product
    link: Annotated[str, read_as(kinds.choice("nvlink", "mesh", "pcie"))] = "pcie"
    link_gb_s_bidirectional: Positive = 64
    link_domain_size: Size = 1
    gpus_per_node: Annotated[int, read_as(kinds.count(1, 1024))] = 8
    network_gbit_per_gpu: Positive | None = None
    host_gb_s: Positive | None = None  # a copy to or from host RAM, where that is not over PCIe
    tdp_w: Positive | None = None
    usd_per_hour: Annotated[float | None, read_as(kinds.usd(0.001, 1000))] = None
    price_seller: Text = ""
    price_date: Text = ""
    purchase_usd: Annotated[float | None, read_as(kinds.usd(1, 1e7))] = None
    units_per_gpu_hour: Positive | None = None  # in the site's billing unit
    sources: Text = ""
    unverified: tuple[Text, ...] = ()

    @model_validator(mode="after")
    def _check_links(self) -> Self:
        if self.link == "mesh" and self.link_domain_size < 2:
            raise ValueError("a mesh needs a link_domain_size of 2 or more")
        return self

    @property
    def label(self) -> str:
        return self.short_name or self.name

    @property
    def training_tflops(self) -> float:
        """The 16-bit peak that training can use: half of the headline on some GeForce cards."""
        return min(self.rule_tflops, self.bf16_tflops or self.rule_tflops)

    @property
    def trains_at_half_rate(self) -> bool:
        return self.training_tflops < 0.6 * self.rule_tflops

    @property
    def tensor_cores(self) -> str:
        """The architecture whose kernels it runs like. Workstation Blackwell has the older kind of tensor core."""
        if self.fp32_tflops and self.training_tflops < _MODEST_TENSOR_RATIO * self.fp32_tflops:
            return "modest"
        return "other" if self.link == "pcie" and self.architecture != "hopper" else self.architecture

    @property
    def matmul_share(self) -> float:
        """Capped at 1: GeForce cards measure above their peak by clocking above their rating."""
        if self.matmul_tflops is None:
            return _MODEST_MATMUL_SHARE if self.tensor_cores == "modest" else TYPICAL_MATMUL_SHARE
        return min(1.0, self.matmul_tflops / self.training_tflops)

    @property
    def host_bytes_per_s(self) -> float:
        return (self.host_gb_s or _PCIE_COPY_GB_S.get(self.architecture, _PCIE4_COPY_GB_S)) * GB

    @property
    def capacity_gib(self) -> float:
        """What a training process can allocate. Vendors' "GB" of GPU memory are close to GiB."""
        visible = self.memory_gib_visible or self.memory_gb
        return max(visible - (NVIDIA_DRIVER_GIB if self.vendor.upper() == "NVIDIA" else 0), 0.01)


class Cluster(NamedTuple):
    gpu: Gpu
    gpus: int
    gpus_per_node: int
    network_gbit_per_gpu: float
    rule_tflops: float
    training_tflops: float

    @property
    def nodes(self) -> int:
        return -(-self.gpus // self.gpus_per_node)

    @property
    def is_rack(self) -> bool:
        """Whether the fast link reaches beyond a node, as in an NVL72."""
        return self.gpu.link_domain_size > max(LARGEST_BOARD_GPUS, self.gpu.gpus_per_node)

    @property
    def label(self) -> str:
        return f"{self.gpus:,} × {self.gpu.label}"


class Partition(NamedTuple):
    """One kind of GPU node in a Slurm partition. A partition with several kinds has a row for each."""

    name: str
    gres_type: str  # as Slurm spells it; empty when the GPUs are untyped
    gpu: str | None  # the catalog's id, when the type is settled
    candidates: tuple[str, ...]  # what it might be, when it is not
    gpus_per_node: int
    nodes: int
    nodes_up: int
    nodes_idle: int
    limit_s: float | None = None
    is_default: bool = False
    is_up: bool = True
    cpus_per_node: int | None = None
    memory_mb_per_node: int | None = None
    max_nodes: int | None = None
    is_mig: bool = False  # slices of a GPU
    constraint: str = ""  # a feature that picks these nodes out, when their GPUs are untyped
    waits: tuple[tuple[int, float], ...] = ()  # of its recent jobs: their nodes, and their seconds in the queue

    @property
    def most_nodes(self) -> int:
        """That one job may have."""
        return min(self.nodes, self.max_nodes or self.nodes)

    def usual_wait_s(self, nodes: int = 1) -> float | None:
        """The median, over jobs at least as large or else over the largest. None if too few have run."""
        largest_first = sorted(self.waits, key=lambda job: -job[0])
        if len(largest_first) < _LEAST_WAITS:
            return None
        least_nodes = min(nodes, largest_first[_LEAST_WAITS - 1][0])
        return median(wait_s for its_nodes, wait_s in largest_first if its_nodes >= least_nodes)
