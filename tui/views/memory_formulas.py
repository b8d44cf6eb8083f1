"""Each line of the memory table as its formula, with the numbers that the estimate used."""

from llmplan.engine import formatting as fmt
from llmplan.engine.jobs.job import Job
from llmplan.engine.memory.peak import MOMENTS
from llmplan.engine.prediction import Prediction
from llmplan.engine.units import GIB


def _product(count: float, each: float, shards: float) -> str:
    shared = f" ÷ {fmt.decimal(shards)} (ZeRO)" if shards > 1.001 else ""
    return (
        f"{fmt.compact(count)} parameters on this GPU × {each:.3g} bytes{shared} = "
        f"{count * each / shards / GIB:.2f} GiB"
    )


def _state_formulas(job: Job, prediction: Prediction) -> dict[str, list[str]]:
    zero, basis = prediction.layout.zero, prediction.memory.basis
    held, each = basis.held, basis.each
    shards = held.trained / held.trained_shard if held.trained_shard else 1
    weight_shards = held.weight_bytes / held.weight_shard_bytes if zero >= each.weights_shard_from else 1
    hosted = ["Offload keeps these in host RAM."]
    return {
        "weights": [
            _product(held.params, held.weight_bytes / held.params, weight_shards),
            "Any more is 16-bit or FP8 copies that are in use." if job.recipe.offload != "all" else hosted[0],
        ],
        "gradients": [
            _product(held.trained, each.gradient, shards if zero >= 2 else 1),
            "It is less before the backward pass has made them all, and more while a copy is added up or cast.",
        ],
        "optimizer": [
            _product(held.trained, each.optimizer, shards if zero else 1),
            *(
                hosted
                if job.recipe.offload != "none"
                else [f"{job.recipe.optimizer}'s state, with any FP32 master weights."]
            ),
        ],
    }


def _working_formulas(job: Job, prediction: Prediction) -> dict[str, list[str]]:
    layout, memory, basis = prediction.layout, prediction.memory, prediction.memory.basis
    tokens, layers, parts = f"{basis.tokens:,.0f} tokens", max(1, basis.stage.layers), memory.parts_gib
    saved_gib = basis.tokens * basis.kept_bytes_per_token * basis.in_flight / GIB
    logits_gib = basis.tokens * job.shape.vocab * basis.logit_bytes / layout.tp / GIB
    return {
        "activations": [
            f"{tokens} × {layers} layers × {basis.kept_bytes_per_token / layers:,.0f} bytes × "
            f"{fmt.decimal(basis.in_flight)} in flight = {saved_gib:.2f} GiB after the forward pass",
            "The last norm, or the layer being recomputed, adds to that. The backward pass frees it as it goes.",
        ],
        "logits": [
            f"{tokens} × {job.shape.vocab:,} words × {basis.logit_bytes:.3g} bytes ÷ tp {layout.tp} = "
            f"{logits_gib:.2f} GiB",
            "They exist only on the last stage, during the loss. fused_loss keeps fewer copies.",
        ],
        "buffers": [
            f"{(parts['buffers'] * GIB - basis.message_bytes) / GIB:.2f} GiB of gathered weights and gradient buckets"
            f" + {basis.message_bytes / GIB:.2f} GiB of messages = {parts['buffers']:.2f} GiB"
            if memory.moment != MOMENTS[-1]
            else f"{parts['buffers']:.2f} GiB of gathered weights and gradient buckets",
        ],
        "slack": [
            f"{fmt.percent(basis.slack_share)} × {parts['slack'] / basis.slack_share:.2f} GiB of short-lived tensors"
            f" = {parts['slack']:.2f} GiB",
            "Holes that the allocator can't reuse. The share is fitted to measured runs.",
        ],
        "runtime": [
            f"0.5 GiB for the CUDA context + 0.25 GiB for each NCCL group = {parts['runtime']:.2f} GiB (assumed)"
        ],
    }


def memory_formulas(job: Job, prediction: Prediction) -> dict[str, list[str]]:
    memory = prediction.memory
    formulas = _state_formulas(job, prediction) | _working_formulas(job, prediction)
    return {
        part: [*lines, f"At {memory.moment}, the worst moment: {memory.parts_gib[part]:.2f} GiB."]
        for part, lines in formulas.items()
    }
