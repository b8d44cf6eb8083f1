"""One copy of the model in an engine, on `tp` GPUs: what it holds, and how long it takes to decode a token.

Decoding is a roofline (Williams et al. 2009; Pope et al. 2022): the longer of reading memory and of arithmetic. Its
constants are fitted to published decoding by vLLM, SGLang and TensorRT-LLM; catalogs/data/fit.toml explains them.
"""

import math
from typing import NamedTuple

from llmplan.engine.jobs.legality import expert_count
from llmplan.engine.jobs.lengths import Length
from llmplan.engine.jobs.workload import Workload
from llmplan.engine.operations.setting import Kernels, Shard, is_quantised, stored_bytes
from llmplan.engine.operations.work import Collective, MemoryTraffic
from llmplan.engine.step.collectives import Fabric
from llmplan.engine.step.costs import costs_of, uses_of
from llmplan.engine.units import GB, TERA

_FP8_BYTES = 1
_ENGINE_KERNELS = Kernels(fused=True, fuses_gate=True, fuses_routing=True, fused_loss=True, pads_vocabulary=True)


class TokenCost(NamedTuple):
    """Of one token at one position, on one GPU."""

    flops: float
    kv_cache_bytes: float  # of its whole sequence so far
    unpacked_bytes: float  # moved in each step to unpack 4-bit weights
    all_reduces: float
    reduced_bytes: float
    launches: float


class Replica:
    def __init__(self, job: Workload, fabric: Fabric, tp: int, kernels: Kernels = _ENGINE_KERNELS) -> None:
        self.job, self.tp, self._phase = job, tp, job.phases[0]
        gpu, is_fp8 = job.cluster.gpu, job.recipe.precision == "fp8"
        self._kernels = kernels._replace(value_bytes=job.recipe.value_bytes)
        self._route = fabric.route(tp, 1)
        self._bytes_per_s = gpu.memory_bandwidth_gb_s * GB
        fp8_gain = (gpu.fp8_tflops or 0) / gpu.training_tflops - 1 if is_fp8 else 0
        fp8_speedup = 1 + fp8_gain * job.constants.fp8_gain
        self._flops_per_s = job.constants.decode_peak_share * job.cluster.training_tflops * TERA * fp8_speedup
        self._costs: dict[float, TokenCost] = {}
        self._experts = expert_count(self._phase.rules)
        self.weight_bytes = self._read_bytes = self._routed_bytes = self._visited_bytes = 0.0
        for part, count in self._phase.parts.items():
            weights, in_fp8 = part.weights, is_fp8 and not part.layer.is_end and not is_quantised(part.base)
            scale = count / tp * (_FP8_BYTES if in_fp8 else stored_bytes(part.base, job.recipe.value_bytes))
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
        flops = kv_cache_bytes = unpacked_bytes = all_reduces = reduced_bytes = launches = 0.0
        for part, count in self._phase.parts.items():
            if part.patches and not is_prompt:
                continue
            for cost in (cost for use in uses_of(part, self._kernels, length, shard) for cost in costs_of(use)):
                flops += count * part.rows * cost.flops
                kv_cache_bytes += count * cost.kv_cache_bytes
                for work in cost.work:
                    launches += 0 if isinstance(work, Collective) else count * work.launches
                    if isinstance(work, MemoryTraffic) and work.kind == "unpack":
                        unpacked_bytes += count * work.amount * (self._visited_share(1) if work.is_routed else 1)
                    elif isinstance(work, Collective) and work.axis in ("tp", "expert_tp"):
                        all_reduces += count
                        reduced_bytes += count * min(work.amount, self.job.shape.hidden * self._kernels.value_bytes)
        found = TokenCost(flops, kv_cache_bytes, unpacked_bytes, all_reduces, reduced_bytes, launches)
        return found if is_prompt else self._costs.setdefault(position, found)

    def _visited_share(self, sequences: float) -> float:
        """Of the experts, by a step's tokens: 1 − (1 − k/E)^b."""
        one = self._visited_bytes / self._routed_bytes if self._routed_bytes else 0
        return float(1 - (1 - one) ** sequences)

    def _reducing_s(self, cost: TokenCost, tokens: float) -> float:
        if not cost.all_reduces:
            return 0
        wire_s = 2 * (self._route.all_gather_s(tokens * cost.reduced_bytes) - self._route.latency_s)
        return cost.all_reduces * self.job.constants.decode_all_reduce_us / 1e6 * math.log2(self.tp) + wire_s

    def roofline_s(self, sequences: float, position: float, *, cache_passes: float = 1) -> float:
        """Reading the weights or multiplying by them, whichever takes longer; and then the same for the KV cache."""
        constants, cost, matmul_flops = self.job.constants, self.cost(position), self.cost(1).flops
        weight_bytes = self._read_bytes + self._routed_bytes * self._visited_share(sequences) + cost.unpacked_bytes
        reading_s = weight_bytes / (constants.decode_weight_share * self._bytes_per_s)
        arithmetic_s = max(sequences, constants.decode_tile_rows) * matmul_flops / self._flops_per_s
        cache_s = cache_passes * sequences * cost.kv_cache_bytes / (constants.decode_cache_share * self._bytes_per_s)
        attention_s = sequences * (cost.flops - matmul_flops) / self._flops_per_s
        return max(reading_s, arithmetic_s) + max(cache_s, attention_s)

    def decode_step_s(self, sequences: float, position: float, *, cuda_graphs: bool) -> float:
        """The roofline and fixed costs. Without CUDA graphs, the CPU may take longer than both."""
        job, constants = self.job, self.job.constants
        runs_adapters = job.recipe.is_lora and job.recipe.framework.post_training.engine_serves_adapters
        layers = job.shape.layers * (constants.adapter_decode_factor if runs_adapters else 1)
        fixed_s = (constants.decode_layer_us * layers + constants.decode_sequence_us * sequences) / 1e6
        gpu_s = self.roofline_s(sequences, position) + fixed_s + self._reducing_s(self.cost(position), sequences)
        if cuda_graphs:
            return gpu_s
        return max(gpu_s, constants.eager_layer_ms / 1e3 * layers + constants.eager_sequence_us / 1e6 * sequences)

    def prefill_s(self, tokens: float, context_tokens: float) -> float:
        """To read tokens that are spread over a context of this length."""
        cost = self.cost(context_tokens, is_prompt=True)
        return tokens * cost.flops / self._flops_per_s + self._reducing_s(cost, tokens)
