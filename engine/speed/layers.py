"""The time of one layer for one micro-batch: its kernels, its traffic and the floor of launch time."""

from typing import NamedTuple

from llmplan.engine.jobs.recipe import Recipe
from llmplan.engine.speed.collectives import Fabric
from llmplan.engine.speed.kernels import Kernels, Passes


class Slice(NamedTuple):
    """What a layer's time depends on. Many layouts share one."""

    tp: int
    cp: int
    ep: int
    expert_tp: int
    micro_batch: int
    sequence_parallel: bool


class LayerTime(NamedTuple):
    """Seconds, forward and backward."""

    products: float
    attention: float
    elementwise: float
    recompute: float
    tp_traffic: float
    cp_traffic: float
    ep_traffic: float
    launch: float


class Work(NamedTuple):
    """A layer before recomputation is chosen. Traffic is for one pass."""

    products: Passes
    attention: Passes
    elementwise: Passes
    tp_s: float
    cp_s: float
    ep_s: float
    launch_s: float


def smooth_max(a: float, b: float) -> float:
    """Two things that overlap rarely do so perfectly when they are about equal."""
    return float((a**4 + b**4) ** 0.25)


def _routed_experts(kernels: Kernels, fabric: Fabric, part: Slice, tokens: float) -> tuple[Passes, float, float]:
    """Their products, the time to sort tokens for them, and one pass of all-to-all. Routing is balanced."""
    shape, constants, size = kernels.job.shape, kernels.constants, kernels.job.recipe.value_bytes
    routed = tokens * shape.experts_per_token * part.expert_tp / part.tp
    local_experts = shape.experts / part.ep
    products = kernels.products(shape.expert_matrices, routed / local_experts, part.expert_tp, copies=local_experts)
    share = constants.expert_matmul_share
    sorting_s = routed * shape.hidden * size * constants.routing_passes / kernels.bytes_per_s
    traffic_s = 2 * fabric.route(part.expert_tp, 1).all_gather_s(routed * shape.hidden * size)
    if part.ep > 1:
        sent = tokens / part.tp * shape.hidden * size
        traffic_s += 2 * fabric.route(part.ep, part.expert_tp).all_to_all_s(sent, shape.experts_per_token)
    return Passes(products.forward_s / share, products.backward_s / share), sorting_s, traffic_s


def _tp_pass_s(kernels: Kernels, fabric: Fabric, part: Slice, tokens: float, regions: int) -> float:
    """An all-reduce after attention and after the MLP, or its two halves with sequence parallelism."""
    job, constants = kernels.job, kernels.constants
    route = fabric.route(part.tp, 1)
    overlaps = part.sequence_parallel and job.recipe.framework.vendor_kernels and route.local == route.size
    exposed = constants.tp_exposed_overlapped if overlaps else constants.tp_exposed
    return exposed * 2 * regions * route.all_gather_s(tokens * job.shape.hidden * job.recipe.value_bytes)


def _cp_pass_s(kernels: Kernels, fabric: Fabric, part: Slice, tokens: float, attention_s: float) -> float:
    """Keys and values go round a ring, behind attention."""
    if part.cp == 1:
        return 0
    shape = kernels.job.shape
    width = (shape.key_width + shape.value_width) / min(part.tp, shape.kv_heads)
    route = fabric.route(part.cp, part.tp)
    ring_s = route.all_gather_s(part.cp * tokens * width * kernels.job.recipe.value_bytes)
    return max(ring_s - attention_s, 0) + kernels.constants.overlap_residue * min(ring_s, attention_s)


def layer_work(kernels: Kernels, fabric: Fabric, part: Slice, *, has_experts: bool) -> Work:
    job, shape, constants, tp = kernels.job, kernels.job.shape, kernels.constants, part.tp
    tokens = part.micro_batch * job.data.seq_len / part.cp
    width = shape.shared_width if has_experts else shape.ffn
    products = [
        kernels.products(shape.attention_matrices, tokens, tp),
        kernels.products(shape.mlp_matrices(width), tokens, tp),
    ]
    active_width = width + has_experts * shape.experts_per_token * shape.expert_ffn
    elementwise = kernels.elementwise(tokens, tp, part.sequence_parallel, active_width)
    ep_s, params = 0.0, job.counts.dense_layer / tp
    if has_experts:
        routed, sorting_s, traffic_s = _routed_experts(kernels, fabric, part, tokens)
        products.append(routed)
        elementwise = Passes(elementwise.forward_s + sorting_s, elementwise.backward_s + sorting_s)
        ep_s = constants.ep_exposed * traffic_s
        params = job.counts.expert_layer / tp + job.counts.routed_experts / (part.ep * part.expert_tp)
    attention = kernels.attention(tokens, tp, part.cp)
    calls = 1 if job.recipe.is_fused else 1.5 + job.recipe.is_lora * 1.5  # relative counts of kernels; assumed
    launch_ms = constants.launch_ms * calls + (tp > 1) * constants.launch_tp_ms
    return Work(
        Passes(*map(sum, zip(*products, strict=True))),
        attention,
        Passes(elementwise.forward_s, elementwise.backward_s + kernels.accumulation_s(params)),
        _tp_pass_s(kernels, fabric, part, tokens, regions=2 if width else 1) if tp > 1 else 0,
        _cp_pass_s(kernels, fabric, part, tokens, attention.forward_s),
        ep_s,
        (launch_ms + has_experts * constants.launch_experts_ms) / 1000,
    )


def recomputed_shares(recipe: Recipe, recompute: str) -> tuple[float, float]:
    """Of the forward pass of the products, and of attention."""
    if recompute != "selective":
        return (1, 1) if recompute == "full" else (0, 0)
    # torchtitan runs the k, o and up products again: two fifths of a Llama block.
    return {"layers": (0.5, 0.5), "products": (0.4, 0), "core": (0, not recipe.flash_attention)}[recipe.selective]


def layer_time(kernels: Kernels, work: Work, recompute: str, sequence_parallel: bool) -> LayerTime:
    products, attention, elementwise = work.products, work.attention, work.elementwise
    products_again, attention_again = recomputed_shares(kernels.job.recipe, recompute)
    again = min(products_again, attention_again)  # whole layers, which repeat their traffic too
    elementwise_again = 0 if recompute == "none" else again or (1 if products_again else 0.5)
    again_s = (
        products_again * products.forward_s
        + attention_again * attention.forward_s
        + elementwise_again * elementwise.forward_s
    )
    # Sequence parallelism gathers each input once more going back; cp sends gradients with the keys.
    tp_s = work.tp_s * (2 + again + sequence_parallel / 2)
    cp_s, ep_s = work.cp_s * (3 + again), work.ep_s * (2 + again)
    gpu_s = products.total_s + attention.total_s + elementwise.total_s + again_s + tp_s + cp_s + ep_s
    waiting_s = smooth_max(gpu_s, work.launch_s * (1 + again / 3)) - gpu_s
    return LayerTime(
        products.total_s,
        attention.total_s,
        elementwise.total_s,
        again_s,
        tp_s,
        cp_s,
        ep_s,
        max(0.0, waiting_s),
    )
