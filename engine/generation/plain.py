"""Generation with no engine: transformers' model.generate, on the model that is being trained.

Python launches every kernel for every token, so the CPU sets the pace. A batch is padded, and all of its rows are
decoded until the longest has ended (transformers 5.27, generation/utils.py and cache_utils.py).
"""

from collections.abc import Iterator

from llmplan.engine.generation.engines import Decoding, Engines, Footprint, Rollout
from llmplan.engine.generation.replica import Replica
from llmplan.engine.jobs.lengths import Length
from llmplan.engine.jobs.responses import Responses
from llmplan.engine.jobs.workload import Workload
from llmplan.engine.operations.setting import WHOLE
from llmplan.engine.step.activations import layer_bytes

_CACHE_PASSES = 3  # the KV cache is copied to append each token, and then read
_ROWS_WITHOUT_TRAINING = 64  # in one call, where no trainer decides. A judgement, with no source
_LIVE_SHARE = 0.5  # of what a layer would save, that is alive at once without gradients. A judgement too


class PlainGeneration(Engines):
    def __init__(self, job: Workload, responses: Responses) -> None:
        super().__init__(job, responses)
        # The trainers generate with the model uncompiled. No run shows a gain from fused kernels, so none is counted.
        kernels = job.recipe._replace(compiled=False, fused_kernels=False).kernels()
        prompt = responses.max_prompt_tokens
        self._replica = Replica(job, self.fabric, 1, kernels)
        layers = (layer_bytes(part, kernels, Length(prompt, prompt), WHOLE, "none") for part in job.phases[0].parts)
        self._prefill_bytes = _LIVE_SHARE * prompt * max(layer.rebuilt for layer in layers)

    def replica(self, tp: int) -> Replica:
        return self._replica

    def _rows(self, sequences: float) -> float:
        return sequences if self.job.objective.trains else min(sequences, _ROWS_WITHOUT_TRAINING)

    def footprint(self, rollout: Rollout, sequences: float = 1) -> Footprint:
        """It takes what its rows need. In training, the weights are the trainer's own."""
        rows, replica = self._rows(sequences), self._replica
        weight_bytes = 0 if self.job.objective.trains else replica.weight_bytes
        kv_cache_bytes = rows * replica.cost(self.responses.longest_episode).kv_cache_bytes
        sizes = (weight_bytes, rows * self._prefill_bytes, kv_cache_bytes)
        return Footprint(sum(sizes) / self.capacity_bytes, *sizes)

    def decoding(self, rollout: Rollout, sequences: float, all_sequences: float) -> Iterator[Decoding]:
        rows, replica = self._rows(sequences), self._replica
        calls = sequences / rows
        cpu_s = replica.cost(1).launches * self.job.constants.generate_kernel_us / 1e6
        for stretch in self.stretches:
            step_s = max(cpu_s, replica.roofline_s(rows, stretch.position, cache_passes=_CACHE_PASSES))
            seconds = calls * stretch.any_alive(all_sequences / calls) * stretch.tokens * step_s
            yield Decoding(seconds, rows * replica.cost(stretch.position).kv_cache_bytes, stretch.is_tail)

    def prompts_read(self, sequences: float) -> float:
        return sequences

    def slowing(self) -> float:
        return 1


def engines_of(job: Workload) -> Engines | None:
    if (responses := job.objective.responses) is None:
        return None
    return Engines(job, responses) if responses.has_engine else PlainGeneration(job, responses)
