"""Each operation against an expression written out from its source, or counted by brute force."""

import math

import pytest
from pytest import approx

from llmplan.engine.operations.attention import Attention, Mask
from llmplan.engine.operations.base import OnRows
from llmplan.engine.operations.convolution import Convolution
from llmplan.engine.operations.elementwise import Activation, ResidualAdd, Rotary
from llmplan.engine.operations.embedding import Embedding
from llmplan.engine.operations.experts import Dispatch, Routed, Routing
from llmplan.engine.operations.gate import Gate
from llmplan.engine.operations.linear import Linear, projections
from llmplan.engine.operations.loss import Loss
from llmplan.engine.operations.norm import Norm
from llmplan.engine.operations.scan import DeltaRule, SelectiveScan, StateSpaceDual
from llmplan.engine.operations.setting import Adapters, Kernels, Setting, Shard
from llmplan.engine.operations.sparse_attention import Indexer, SparseAttention
from llmplan.engine.operations.streams import StreamMixing
from llmplan.engine.operations.work import Collective, Flops
from llmplan.engine.operations.wrappers import Detached, Forbids

S = 1024
FUSED = Kernels(fused=True, fuses_gate=True, fuses_softmax=True)


def cost(operation, *, seq_len=S, kernels=None, shard=None, **mode):
    return operation.cost(Setting(kernels or Kernels(), seq_len, seq_len, **mode), shard or Shard())


def training_flops(operation, **keys):
    found = cost(operation, **keys)
    return found.flops + found.backward_flops


def exchanges(operation, **keys):
    return [work for work in cost(operation, **keys).work if isinstance(work, Collective)]


def allows(operation, **degrees):
    return all(rule.allows(math.prod(degrees.get(axis, 1) for axis in rule.axes)) for rule in operation.rules())


def mean_over_positions(keys_at):
    """A token counts half of itself, so that causal attention sees s/2."""
    return sum(keys_at(position + 0.5) for position in range(S)) / S


def test_a_trained_matrix_costs_six_flops_a_weight_and_saves_its_input():
    linear = Linear(300, 500, bias=True)
    assert linear.weights(None).total == 300 * 500 + 500
    assert (training_flops(linear), cost(linear).saved_bytes) == (6 * 300 * 500, 2 * 300)


def test_a_frozen_matrix_costs_four_and_saves_nothing():
    assert training_flops(Linear(300, 500), is_trained=False) == 4 * 300 * 500
    assert cost(Linear(300, 500), is_trained=False).saved_bytes == 0


def test_an_adapter_adds_two_thin_matrices_and_saves_both_their_inputs():
    linear, lora = Linear(300, 500, ("q",)), {"is_trained": False, "adapters": Adapters(8, "q v")}
    assert linear.weights(lora["adapters"]).adapters == 8 * 300 + 8 * 500
    assert training_flops(linear, **lora) == 4 * 300 * 500 + 6 * 8 * (300 + 500)
    assert cost(linear, **lora).saved_bytes == 2 * (300 + 8)
    assert linear.weights(Adapters(8, "k")).adapters == 0


def test_matrices_that_read_one_tensor_save_it_once():
    assert sum(cost(each).saved_bytes for each in projections(300, [("q", 64), ("k", 32), ("v", 32)])) == 2 * 300


def test_a_matrix_split_by_its_inputs_ends_in_an_all_reduce_of_its_output():
    linear = Linear(512, 300, split="inputs")
    assert training_flops(linear, shard=Shard(tp=4)) == 6 * 512 * 300 / 4
    assert exchanges(linear, shard=Shard(tp=4)) == [Collective("tp", 2 * 300)]


def test_a_detached_matrix_costs_two_flops_a_weight_or_four_if_trained():
    assert training_flops(Detached(Linear(30, 50))) == 4 * 30 * 50
    assert training_flops(Detached(Linear(30, 50)), is_trained=False) == 2 * 30 * 50


def test_an_operation_on_a_quarter_of_the_rows_keeps_all_its_weights():
    merger = OnRows(Linear(40, 50), 1 / 4)
    assert (merger.weights(None).total, training_flops(merger)) == (2000, 6 * 2000 / 4)


@pytest.mark.parametrize(
    ("mask", "keys_at"),
    [
        (Mask(), lambda position: position),
        (Mask(is_causal=False), lambda position: S),
        (Mask(window=100), lambda position: min(position, 100)),
        (Mask(window=128, is_chunked=True), lambda position: position % 128),
        (Mask(window=100, window_share=0.75), lambda position: 0.75 * min(position, 100) + 0.25 * position),
    ],
)
def test_attention_costs_what_its_mask_holds(mask, keys_at):
    assert training_flops(Attention(8, 2, 64, 32, mask)) == approx(6 * 8 * (64 + 32) * mean_over_positions(keys_at))


def test_flash_attention_saves_q_k_v_its_output_and_a_log_sum():
    assert cost(Attention(8, 2, 64, 64)).saved_bytes == 2 * (512 + 128 + 128 + 512) + 4 * 8


def test_stored_scores_take_korthikantis_five_bytes():
    assert cost(Attention(8, 8, 64, 64), kernels=FUSED._replace(flash_attention=False)).saved_inner_bytes == 5 * 8 * S


def test_the_kv_cache_stops_at_the_window_and_is_not_kept_twice():
    assert cost(Attention(8, 2, 64, 64)).kv_cache_bytes == 2 * 2 * 128 * S
    assert cost(Attention(8, 2, 64, 64, Mask(window=100))).kv_cache_bytes == 2 * 2 * 128 * 100
    assert cost(Attention(8, 2, 64, 64, owns_keys=False)).kv_cache_bytes == 0


def test_sparse_attention_levels_off_past_k_but_keeps_every_key():
    sparse = SparseAttention(16, 1, 512 + 64, 512, cached_width=576, top_k=200)
    keys = 200 - 200 * 199 / (2 * S)
    assert training_flops(sparse) == approx(6 * 16 * keys * (2 * 512 + 64), rel=1e-3)
    assert cost(sparse).kv_cache_bytes == 2 * 576 * S
    assert cost(sparse).saved_bytes == 2 * (16 * 576 + 1088 + 16 * 512) + 4 * 16 + 4 * 200


@pytest.mark.parametrize(
    ("pooling", "top_k", "far_flops"),
    [(0, 0, 0), (128, 0, 6 * 8 * 512 * 2**16 / 128), (4, 512, 12 * 8 * 512 * 512 * (1 - 2 * 512 / 2**16))],
)
def test_compressed_attention_adds_pooled_keys_to_its_window(pooling, top_k, far_flops):
    core = SparseAttention(8, 1, 512, 512, Mask(window=128), cached_width=512, top_k=top_k, pooling=pooling)
    assert training_flops(core, seq_len=2**16) == approx(12 * 8 * 512 * 128 + far_flops, rel=1e-3)
    assert cost(core, seq_len=2**16).kv_cache_bytes == approx(2 * 512 * (128 + (2**16 / pooling if pooling else 0)))


def test_without_its_kernel_sparse_attention_works_on_the_whole_square():
    masked = Attention(16, 16, 192, 128, Mask(is_causal=False))
    sparse = SparseAttention(16, 1, 576, 512, top_k=64, masked=masked)
    slow = cost(sparse, has_fast_kernel=False)
    assert [work.amount for work in slow.work if isinstance(work, Flops)] == [2 * 16 * (192 + 128) * S]
    assert slow.flops == cost(sparse).flops


def test_an_indexer_scores_every_earlier_key_and_learns_from_the_chosen():
    indexer, chosen = Indexer(64, 128, 200, target_width=128 * 576), mean_over_positions(lambda at: min(at, 200))
    assert cost(indexer).flops == 64 * 129 * S
    assert cost(indexer).backward_flops == approx((4 * 64 * 129 + 2 * 128 * 576) * chosen)
    assert cost(indexer, is_trained=False).backward_flops == 0
    assert cost(indexer).kv_cache_bytes == 2 * 128 * S
    assert cost(indexer, has_fast_kernel=False).scratch_bytes >= 4 * 64 * S


def test_the_compressed_indexer_is_counted_as_megatron_bridge_counts_it():
    assert training_flops(Indexer(64, 128, 512, 0, pooling=4, is_dense=True)) == approx(1.5 * 64 * 128 * S, rel=0.01)


def test_the_delta_rule():
    rule = DeltaRule(16, 32, 128, 128)
    assert training_flops(rule) == training_flops(rule, seq_len=10**6) == 24 * 32 * 128**2
    assert cost(rule).saved_bytes == 2 * 32 * (3 * 128 + 2 + 64 + 128)
    assert cost(rule).kv_cache_bytes == 4 * 32 * 128 * 128
    assert allows(rule, tp=4, cp=4)
    assert not allows(rule, tp=8, cp=4)


def test_kimis_delta_rule_saves_a_gate_as_wide_as_k_and_refuses_cp():
    rule = DeltaRule(32, 32, 128, 128, decays_each_channel=True)
    assert cost(rule).saved_bytes == 2 * 32 * (4 * 128 + 1 + 128 + 128)
    assert allows(rule, tp=8)
    assert not allows(rule, cp=2)


def test_mamba_2():
    scan = StateSpaceDual(64, 64, 8, 128)
    assert (training_flops(scan), cost(scan).kv_cache_bytes) == (21 * 4096 * 128, 4 * 4096 * 128)
    assert allows(scan, tp=8, cp=8)
    assert not allows(scan, tp=16)
    assert not allows(StateSpaceDual(64, 64, 1, 128), tp=2)


def test_a_scan_sends_its_inputs_and_output_by_head_and_nothing_round_a_ring():
    (exchange,) = exchanges(StateSpaceDual(64, 64, 8, 128))
    assert (exchange.axis, exchange.amount, exchange.all_to_all_bytes) == ("cp", 0, 2 * (3 * 4096 + 2 * 1024 + 64))


def test_mamba_1():
    scan = SelectiveScan(5120, 16)
    assert (cost(scan).flops, cost(scan).kv_cache_bytes) == (9 * 5120 * 16, 4 * 5120 * 16)
    assert cost(scan).saved_bytes == 2 * (5120 + 2 * 16 + 5120 * 16 / 2048)


def test_a_convolution():
    convolution = Convolution(100, 4, bias=True)
    assert convolution.weights(None).total == 500
    assert (training_flops(convolution), cost(convolution).kv_cache_bytes) == (6 * 4 * 100, 2 * 4 * 100)


@pytest.mark.parametrize(
    ("operation", "kernels", "saved_bytes"),
    [
        (Norm(100), FUSED, 2 * 100),
        (Norm(100), None, 4 * 100 + 2 * 100),
        (Norm(100, "rms-fp32"), None, 4 * 100 + 4 * 100),
        (Norm(100, "layer"), None, 2 * 100),
        (Activation(100), FUSED, 2 * 2 * 100),
        (Activation(100), None, 3 * 2 * 100),
        (Activation(100, is_gated=False), None, 2 * 100),
        (Activation(100, is_gated=False, style="relu"), None, 0),
        (Rotary(100), None, 0),
        (ResidualAdd(100), None, 0),
        (ResidualAdd(100, has_dropout=True), None, 100),
        (Gate(100), None, 2 * 100),
        (Gate(100, is_input_saved=False), None, 2 * 2 * 100),
        (StreamMixing(100, 4), FUSED, 2 * 100),
        (Embedding(10**6, live_width=100), None, 2 * 100),
        (Forbids("pp", "this"), None, 0),
    ],
)
def test_what_bandwidth_limits_adds_no_flops(operation, kernels, saved_bytes):
    assert training_flops(operation, kernels=kernels) == 0
    assert cost(operation, kernels=kernels).saved_bytes == saved_bytes


@pytest.mark.parametrize(
    ("operation", "tensors"),
    [(Norm(100), 2), (Activation(100), 3), (Rotary(100), 2), (ResidualAdd(100), 3), (StreamMixing(100, 4), 3 * 4 + 2)],
)
def test_one_kernel_reads_each_input_and_writes_each_output_once(operation, tensors):
    assert sum(work.amount for work in cost(operation, kernels=FUSED).work) == tensors * 2 * 100


def test_a_token_pays_for_k_experts_and_memory_holds_them_all():
    experts = Routed(Linear(100, 200), Routing(16, 2))
    assert (experts.weights(None).total, experts.weights(None).active) == (16 * 20_000, 2 * 20_000)
    assert training_flops(experts) == 6 * 2 * 20_000
    assert experts.weights(Adapters(8, "all")).routed_adapters == 0
    assert experts.weights(Adapters(8, "all", on_experts=True)).routed_adapters == 16 * 8 * 300


def test_dispatch_sends_k_copies_and_ep_must_divide_the_experts():
    dispatch = Dispatch(100, Routing(12, 3))
    (exchange,) = exchanges(dispatch)
    assert (exchange.axis, exchange.amount * exchange.copies) == ("ep", 3 * 2 * 100)
    assert allows(dispatch, ep=6)
    assert not allows(dispatch, ep=8)


def test_the_loss_peaks_at_twelve_bytes_a_logit_unless_it_is_chunked():
    assert (cost(Loss(1000)).logit_bytes, cost(Loss(1000)).logit_tokens) == (12_000, math.inf)
    chunked = cost(Loss(1000), kernels=Kernels(fused_loss=True))
    assert chunked.logit_bytes == 4000
    assert chunked.logit_tokens < math.inf
