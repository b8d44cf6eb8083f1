"""The fitted constants. catalogs/data/fit.toml gives each one's meaning, bounds and value."""

from collections.abc import Mapping
from typing import NamedTuple


class Constants(NamedTuple):
    matmul_share: float
    matmul_share_ampere: float
    matmul_share_hopper: float
    blackwell_tflops_per_w: float
    matmul_share_cdna: float
    matmul_share_modest: float
    matmul_operand_passes: float
    matmul_tail_outputs: float
    expert_matmul_share: float
    fp8_gain: float
    fp8_gain_power_limited: float
    fp8_gain_experts: float
    fp8_cast_bytes: float
    fp8_cast_bytes_stock: float
    attention_share: float
    attention_share_stock: float
    attention_share_vendor: float
    attention_share_blackwell: float
    attention_share_first: float
    attention_ramp_keys: float
    score_passes: float
    scan_share: float
    elementwise_passes: float
    eager_passes: float
    routing_passes: float
    routing_passes_stock: float
    accumulation_passes: float
    routing_imbalance: float
    launch_ms: float
    launch_kernel_us: float
    launch_tp_ms: float
    launch_experts_ms: float
    graph_launch_share: float
    gather_layer_ms: float
    gather_matrix_ms: float
    network_share: float
    network_congestion: float
    pcie_share: float
    tp_exposed: float
    tp_exposed_overlapped: float
    cp_attention_loss: float
    ep_exposed: float
    deepep_exposed: float
    pp_exposed: float
    overlap_residue: float
    sharded_residue: float
    deepspeed_residue: float
    optimizer_passes: float
    cpu_optimizer_ns: float
    straggler_share: float
    allocator_slack: float
    allocator_slack_tp: float
    allocator_slack_logits: float
    allocator_slack_embeddings: float
    expert_buffer_gib: float
    # Of generation, and of rounds of it. They are fitted after the others, which they leave alone.
    decode_weight_share: float
    decode_cache_share: float
    decode_peak_share: float
    decode_tile_rows: float
    decode_layer_us: float
    decode_sequence_us: float
    decode_all_reduce_us: float
    eager_layer_ms: float
    eager_sequence_us: float
    adapter_decode_factor: float
    generate_kernel_us: float
    response_spread: float
    rollout_factor: float
    rollout_moe_factor: float
    round_pass_factor: float
    switch_s: float
    sync_s_per_billion: float
    gather_sync_s_per_billion: float
    gather_sync_copies: float
    engine_overhead_gib: float
    engine_overhead_amd_gib: float


class Spread(NamedTuple):
    """The 80% range, in log speed, from errors on labs left out of the fit. Runs disappoint more often."""

    slower: float
    faster: float
    slower_per_overhead: float  # added in proportion to the share of the step that is traffic and waiting
    faster_per_overhead: float
    thin_evidence: float  # added at both ends where few labs have measured such a run
    untuned_slower: float  # in place of the first two, for the frameworks that people fine-tune with
    untuned_faster: float
    round_slower: float  # from here on, each pair is all of the range, where text is generated
    round_faster: float
    untuned_round_slower: float
    untuned_round_faster: float
    generation_slower: float
    generation_faster: float


class Overrun(NamedTuple):
    """How far published campaigns went past the slow end of the range. scripts/fit_campaigns.py measures it."""

    factor: float = 1  # times the slow end, this was enough for 80% of them
    campaigns: int = 0
    covered: int = 0  # when each lab's get the factor that the other labs set


class Calibration(NamedTuple):
    constants: Constants
    spread: Spread
    labs_by_trait: Mapping[str, int]  # that timed a run with it; speed/evidence.py names the traits
    overrun: Overrun = Overrun()
