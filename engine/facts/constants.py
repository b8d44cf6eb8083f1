"""The fitted constants. catalogs/data/fit.toml gives each one's meaning, bounds and value."""

from typing import NamedTuple


class Constants(NamedTuple):
    matmul_share: float
    matmul_share_hopper: float
    matmul_share_blackwell: float
    matmul_share_cdna: float
    matmul_operand_passes: float
    matmul_tail_outputs: float
    unaligned_share: float
    expert_matmul_share: float
    fp8_gain: float
    fp8_cast_bytes: float
    fp8_cast_bytes_stock: float
    attention_share: float
    attention_share_stock: float
    attention_share_vendor: float
    attention_share_first: float
    attention_ramp_keys: float
    score_passes: float
    scan_share: float
    elementwise_passes: float
    eager_passes: float
    loss_passes: float
    adapter_passes: float
    unpack_passes: float
    routing_passes: float
    accumulation_bytes: float
    routing_imbalance: float
    launch_ms: float
    launch_kernel_us: float
    launch_tp_ms: float
    launch_experts_ms: float
    graph_launch_share: float
    gather_layer_ms: float
    gather_kernel_us: float
    network_share: float
    network_congestion: float
    tp_exposed: float
    tp_exposed_overlapped: float
    cp_attention_loss: float
    ep_exposed: float
    deepep_exposed: float
    pp_exposed: float
    pp_handoff_ms: float
    overlap_residue: float
    optimizer_passes: float
    cpu_optimizer_ns: float
    straggler_share: float
    allocator_slack: float
    allocator_slack_tp: float


class Spread(NamedTuple):
    """The 80% range, in log speed, from errors on sources left out of the fit. Runs disappoint more often."""

    slower: float
    faster: float
    per_overhead: float  # added in proportion to the share of the step that is traffic and waiting
    thin_evidence: float  # added for experts, Blackwell, AMD and other settings with few runs


class Calibration(NamedTuple):
    constants: Constants
    spread: Spread
