"""The time of a collective, over the link that its group really crosses.

GPUs are numbered with tp innermost, then cp, dp and pp, so a group is given by its size and its stride.
"""

import math
from typing import NamedTuple

from llmplan.engine.jobs.workload import Workload
from llmplan.engine.units import GB

# Measured all-gather rates over the link's one-way rating (NVIDIA's nccl-tests timings; AMD's for xGMI).
NVLINK_SHARE = {2: 0.57, 3: 0.64, 4: 0.71}  # small groups get fewer channels
LINK_SHARE = 0.75
PCIE5_ONE_WAY_GB_S = 64  # between bridged pairs
# NCCL's own latency model (src/graph/tuning.cc), for a ring.
CALL_LATENCY_S = 14e-6
LOCAL_HOP_S = 1.9e-6
NETWORK_HOP_S = 14e-6


class Route(NamedTuple):
    size: int
    local: int  # members on each side of the network
    local_bytes_per_s: float
    card_bytes_per_s: float  # of one GPU's network card
    latency_s: float

    def all_gather_s(self, size_bytes: float) -> float:
        """Reduce-scatter takes the same, and all-reduce twice this. A ring pools its members' cards."""
        if self.size == 1:
            return 0
        rate = self.local_bytes_per_s
        if self.local < self.size:
            rate = min(rate, self.local * self.card_bytes_per_s)
        return self.latency_s + size_bytes * (1 - 1 / self.size) / rate

    def all_to_all_s(self, size_bytes: float, copies: int = 1, *, once_a_node: bool = False) -> float:
        """Each GPU uses its own card. With `once_a_node`, as in DeepEP, a token's copies for a node cross as one."""
        nodes = self.size / self.local
        copies_across = (nodes - 1) * (1 - (1 - 1 / nodes) ** copies) if once_a_node else copies * (1 - 1 / nodes)
        copies_inside = copies * (1 - 1 / self.local) / (1 if once_a_node else nodes)
        inside_s = size_bytes * copies_inside / self.local_bytes_per_s
        return self.latency_s + max(inside_s, size_bytes * copies_across / self.card_bytes_per_s)

    def send_s(self, size_bytes: float) -> float:
        """To the next member. Everyone waits for the slowest hop."""
        return size_bytes / (self.card_bytes_per_s if self.local < self.size else self.local_bytes_per_s)


class Fabric:
    def __init__(self, job: Workload) -> None:
        cluster, constants = job.cluster, job.constants
        self.gpu = cluster.gpu
        self.island = self.gpu.link_domain_size if cluster.is_rack else cluster.gpus_per_node
        self.straddles = cluster.gpus > self.island and not cluster.is_rack
        self.card_bytes_per_s = cluster.network_gbit_per_gpu / 8 * GB * constants.network_share
        self.congestion = constants.network_congestion
        self.pcie_share = constants.pcie_share
        self._routes: dict[tuple[int, int], Route] = {}

    def _local_bytes_per_s(self, members: int, span: int) -> float:
        gpu = self.gpu
        one_way = gpu.link_gb_s_bidirectional / 2 * GB
        if gpu.link == "mesh":  # k GPUs use k - 1 of their links
            return LINK_SHARE * one_way * min(1, (members - 1) / (gpu.link_domain_size - 1))
        if gpu.link == "nvlink":
            if gpu.link_domain_size > 2 or span <= 2:
                return NVLINK_SHARE.get(members, LINK_SHARE) * one_way
            one_way = PCIE5_ONE_WAY_GB_S * GB
        return one_way * self.pcie_share

    def route(self, size: int, stride: int) -> Route:
        if route := self._routes.get((size, stride)):
            return route
        local = min(size, max(1, self.island // stride))
        if local == size and self.straddles and self.island % (size * stride) and stride == 1:
            local = math.gcd(size, self.island)  # some of the groups lie across two nodes
        islands = math.ceil(size / local)
        # NCCL turns from a ring to a tree when the ring's hops would cost more.
        hops = min(islands - 1, 2 * math.log2(islands))
        latency_s = CALL_LATENCY_S + (min(local, 8) - 1) * LOCAL_HOP_S + hops * NETWORK_HOP_S
        rate = self._local_bytes_per_s(local, local * stride) if local > 1 else math.inf
        # A group that spans more switches shares more of its links, and goes at the pace of the slowest.
        card_bytes_per_s = self.card_bytes_per_s / (1 + self.congestion * math.log2(max(1, islands / 2)))
        self._routes[size, stride] = Route(size, local, rate, card_bytes_per_s, latency_s)
        return self._routes[size, stride]
