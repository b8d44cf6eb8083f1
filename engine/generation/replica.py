"""One copy of the model in an engine, on `tp` GPUs: what it holds, and how long it takes to decode a token.

Decoding is a roofline: the longer of reading memory and of arithmetic. The constants were fitted to published decoding
by vLLM, SGLang and TensorRT-LLM; catalogs/data/post_training.csv gives each run's source.
"""

import math
from typing import NamedTuple

from llmplan.engine.jobs.legality import expert_count
from llmplan.engine.jobs.lengths import Length
from llmplan.engine.jobs.workload import Workload
from llmplan.engine.operations.setting import Kernels, Shard
from llmplan.engine.operations.work import Collective, MemoryTraffic
from llmplan.engine.step.collectives import Fabric
from llmplan.engine.step.costs import costs_of, uses_of
from llmplan.engine.step.stages import QLORA_BYTES
from llmplan.engine.units import GB, TERA

WEIGHT_BANDWIDTH_SHARE = 0.77
CACHE_BANDWIDTH_SHARE = 0.83
PEAK_SHARE = 0.54
LEAST_TILE_ROWS = 64  # a product with fewer rows takes as long as with so many
LAYER_S = 44e-6
SEQUENCE_S = 25e-6
EAGER_LAYER_S = 0.8e-3  # the CPU's time, without CUDA graphs
EAGER_SEQUENCE_S = 60e-6
ALL_REDUCE_DOUBLING_S = 24e-6  # for each doubling of tp
_FP8_BYTES = 1
_ENGINE_KERNELS = Kernels(fused=True, fuses_gate=True, fuses_routing=True, fused_loss=True, pads_vocabulary=True)


class TokenCost(NamedTuple):
    """Of one token at one position, on one GPU."""

    flops: float
    kv_cache_bytes: float  # of its whole sequence so far
    unpacked_bytes: float  # moved in each step to unpack 4-bit weights
    all_reduces: float
    reduced_bytes: float


class Replica:
    def __init__(self, job: Workload, fabric: Fabric, tp: int) -> None:
        self.job, self.tp, self._phase = job, tp, job.phases[0]
        gpu, is_fp8 = job.cluster.gpu, job.recipe.precision == "fp8"
        self._kernels = _ENGINE_KERNELS._replace(value_bytes=job.recipe.value_bytes)
        self._route = fabric.route(tp, 1)
        self._bytes_per_s = gpu.memory_bandwidth_gb_s * GB
        fp8_gain = (gpu.fp8_tflops or 0) / gpu.training_tflops - 1 if is_fp8 else 0
        fp8_speedup = 1 + fp8_gain * job.constants.fp8_gain
        self._flops_per_s = PEAK_SHARE * job.cluster.training_tflops * TERA * fp8_speedup
        self._costs: dict[float, TokenCost] = {}
        self._experts = expert_count(self._phase.rules)
        self.weight_bytes = self._read_bytes = self._routed_bytes = self._visited_bytes = 0.0
        for part, count in self._phase.parts.items():
            weights, unquantised_bytes = part.weights, _FP8_BYTES if is_fp8 else job.recipe.value_bytes
            each_bytes = QLORA_BYTES if part.mode.is_quantised else unquantised_bytes
            scale = count / tp * (job.recipe.value_bytes if part.layer.is_end else each_bytes)
            self.weight_bytes += scale * weights.total
            if part not in self._phase.first:  # an embedding is looked up, and a tower runs only on the prompt
                self._read_bytes += scale * (weights.dense + weights.borrowed)
                self._routed_bytes += scale * weights.routed
                self._visited_bytes += scale * (weights.routed - weights.unvisited)

    def cost(self, position: float, *, is_prompt: bool = False) -> TokenCost:
        """A prompt's token is the mean over its positions, which is how operations count attention."""
        if not is_prompt and (known := self._costs.get(position)):
            return known
        length, shard = Length(position, position if is_prompt else 2 * position), Shard(self.tp, expert_tp=self.tp)
        flops = kv_cache_bytes = unpacked_bytes = all_reduces = reduced_bytes = 0.0
        for part, count in self._phase.parts.items():
            if part.patches and not is_prompt:
                continue
            for cost in (cost for use in uses_of(part, self._kernels, length, shard) for cost in costs_of(use)):
                flops += count * part.rows * cost.flops
                kv_cache_bytes += count * cost.kv_cache_bytes
                for work in cost.work:
                    if isinstance(work, MemoryTraffic) and work.kind == "unpack":
                        unpacked_bytes += count * work.amount * (self._visited_share(1) if work.is_routed else 1)
                    elif isinstance(work, Collective) and work.axis in ("tp", "expert_tp"):
                        all_reduces += count
                        reduced_bytes += count * min(work.amount, self.job.shape.hidden * self._kernels.value_bytes)
        found = TokenCost(flops, kv_cache_bytes, unpacked_bytes, all_reduces, reduced_bytes)
        return found if is_prompt else self._costs.setdefault(position, found)

    def _visited_share(self, sequences: float) -> float:
        """Of the experts, by a step's tokens: 1 − (1 − k/E)^b."""
        one = self._visited_bytes / self._routed_bytes if self._routed_bytes else 0
        return float(1 - (1 - one) ** sequences)

    def _reducing_s(self, cost: TokenCost, tokens: float) -> float:
        if not cost.all_reduces:
            return 0
        wire_s = 2 * (self._route.all_gather_s(tokens * cost.reduced_bytes) - self._route.latency_s)
        return cost.all_reduces * ALL_REDUCE_DOUBLING_S * math.log2(self.tp) + wire_s

    def decode_step_s(self, sequences: float, position: float, *, cuda_graphs: bool) -> float:
        """Reading the weights or multiplying by them, whichever takes longer; then the KV cache, and fixed costs."""
        cost, layers = self.cost(position), self.job.shape.layers
        weight_bytes = self._read_bytes + self._routed_bytes * self._visited_share(sequences) + cost.unpacked_bytes
        reading_s = weight_bytes / (WEIGHT_BANDWIDTH_SHARE * self._bytes_per_s)
        tile_flops = self.cost(1).flops * max(0, LEAST_TILE_ROWS - sequences)
        arithmetic_s = (sequences * self.cost(1).flops + tile_flops) / self._flops_per_s
        cache_s = sequences * cost.kv_cache_bytes / (CACHE_BANDWIDTH_SHARE * self._bytes_per_s)
        attention_s = sequences * (cost.flops - self.cost(1).flops) / self._flops_per_s
        fixed_s = LAYER_S * layers + SEQUENCE_S * sequences + self._reducing_s(cost, sequences)
        gpu_s = max(reading_s, arithmetic_s) + max(cache_s, attention_s) + fixed_s
        return gpu_s if cuda_graphs else max(gpu_s, EAGER_LAYER_S * layers + EAGER_SEQUENCE_S * sequences)

    def prefill_s(self, prompts: float, prompt_tokens: float) -> float:
        cost, tokens = self.cost(prompt_tokens, is_prompt=True), prompts * prompt_tokens
        return tokens * cost.flops / self._flops_per_s + self._reducing_s(cost, tokens)
