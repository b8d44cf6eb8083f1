"""Each line of the memory table as its formula, with the numbers that the estimate used."""

from llmplan.engine import formatting as fmt
from llmplan.engine.jobs.job import Job
from llmplan.engine.memory.buffers import COMMUNICATOR_BYTES, CONTEXT_BYTES
from llmplan.engine.memory.moments import MOMENTS, StagePeak
from llmplan.engine.prediction import Prediction
from llmplan.engine.sharding.states import owned_states
from llmplan.engine.units import GIB


def _product(count: float, bytes_each: float, shards: float) -> str:
    shared = f" ÷ {fmt.decimal(shards)} (ZeRO)" if shards > 1.001 else ""
    return (
        f"{fmt.compact(count)} parameters on this GPU × {bytes_each:.3g} bytes{shared} = "
        f"{count * bytes_each / shards / GIB:.2f} GiB"
    )


def _state_formulas(job: Job, zero: int, worst: StagePeak) -> dict[str, list[str]]:
    held, per_param = worst.share, worst.per_param
    weight_bytes = owned_states(held, per_param, 0).weights
    shards = held.trained / held.trained_shard if held.trained_shard else 1
    weight_shards = weight_bytes / owned_states(held, per_param, zero).weights
    hosted = "Offload keeps these in host RAM."
    return {
        "weights": [
            _product(held.params, weight_bytes / held.params, weight_shards),
            "Any more is 16-bit or FP8 copies that are in use." if job.recipe.offload != "all" else hosted,
        ],
        "gradients": [
            _product(held.trained, per_param.gradient, shards if zero >= 2 else 1),
            "It is less before the backward pass has made them all, and more while a copy is added up or cast.",
        ],
        "optimizer": [
            _product(held.trained, per_param.optimizer, shards if zero else 1),
            hosted
            if job.recipe.offload != "none"
            else f"{job.recipe.optimizer}'s state, with any FP32 master weights.",
        ],
    }


def _working_formulas(job: Job, prediction: Prediction, worst: StagePeak) -> dict[str, list[str]]:
    layout, memory = prediction.layout, prediction.memory
    held = worst.activations
    tokens = f"{held.tokens:,.0f} tokens"
    layers = max(1, worst.stage.layers)
    parts = memory.parts_gib
    saved_gib = held.tokens * held.kept_per_token * held.in_flight / GIB
    logit_bytes = held.logits * layout.tp / (held.tokens * job.shape.vocab)
    return {
        "activations": [
            f"{tokens} × {layers} layers × {held.kept_per_token / layers:,.0f} bytes × "
            f"{fmt.decimal(held.in_flight)} in flight = {saved_gib:.2f} GiB after the forward pass",
            "The last norm, or the layer being recomputed, adds to that. The backward pass frees it as it goes.",
        ],
        "logits": [
            f"{tokens} × {job.shape.vocab:,} words × {logit_bytes:.3g} bytes ÷ tp {layout.tp} = "
            f"{held.logits / GIB:.2f} GiB",
            "They exist only on the last stage, during the loss. fused_loss keeps fewer copies.",
        ],
        "buffers": [
            f"{(parts['buffers'] * GIB - held.messages) / GIB:.2f} GiB of gathered weights and gradient buckets"
            f" + {held.messages / GIB:.2f} GiB of messages = {parts['buffers']:.2f} GiB"
            if memory.moment != MOMENTS[-1]
            else f"{parts['buffers']:.2f} GiB of gathered weights and gradient buckets",
        ],
        "slack": [
            f"{parts['slack']:.2f} GiB of holes that the allocator can't reuse, beside {memory.allocated_gib:.2f} GiB"
            " of tensors",
            "It is fitted to measured runs, and grows with the activations, the logits and the embedding. Examples "
            "of differing length, tp and ep add to it. On a full card, some of it is given back.",
        ],
        "runtime": [
            f"{CONTEXT_BYTES / GIB:g} GiB for the CUDA context + {COMMUNICATOR_BYTES / GIB:g} GiB for each NCCL group"
            f" = {parts['runtime']:.2f} GiB (assumed)"
        ],
    }


def _post_training_formulas(job: Job, prediction: Prediction) -> dict[str, list[str]]:
    resident = dict.fromkeys(phase.model for phase in job.passes if phase.holding == "resident")
    formulas = {"other_models": [f"The {model} stays on the card between its own phases." for model in resident]}
    if (engine := prediction.memory.engine) is None:
        return formulas
    if job.objective.responses and not job.objective.responses.has_engine:
        return formulas | {
            "cache": ["model.generate keeps the keys and values of all of a GPU's rows, padded to the longest."],
            "buffers": ["Sharded weights are gathered whole while it generates."],
        }
    share = f"The engine takes {fmt.percent(engine.share)} of the card, which rollout_memory sets."
    return formulas | {
        "weights": [f"The engine's copy of the model ÷ rollout_tp {prediction.layout.rollout_tp}."],
        "activations": ["The engine's working space, its graphs and the runtime."],
        "engine": ["Its process and, unless it sleeps (rollout_sleeps), its weights and working space.", share],
        "cache": [
            share,
            f"Its weights and working space leave {engine.kv_cache_bytes / GIB:.2f} GiB for the KV cache.",
        ],
    }


def memory_formulas(job: Job, prediction: Prediction) -> dict[str, list[str]]:
    memory = prediction.memory
    formulas = _post_training_formulas(job, prediction)
    if memory.peak_phase == "sync":
        formulas |= {"weights": ["The trainer's own."], "buffers": ["Copies of the base, gathered for its adapters."]}
    if memory.worst and not memory.is_in_rollout:
        formulas |= _state_formulas(job, prediction.layout.zero, memory.worst)
        formulas |= _working_formulas(job, prediction, memory.worst)
    return {
        part: [*formulas.get(part, ()), f"At {memory.moment}, the worst moment: {gib:.2f} GiB."]
        for part, gib in memory.parts_gib.items()
    }
