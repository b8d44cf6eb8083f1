"""What was assumed of an objective, and which of its keys have no effect."""

from collections.abc import Iterator

from llmplan.engine import formatting as fmt
from llmplan.engine.inputs.keys import EVALUATION_KEYS, LENGTH_KEYS, PLAIN_GENERATION, keys_in
from llmplan.engine.jobs.evaluation import eval_examples_of
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.layout import SEARCHED_KEYS
from llmplan.engine.objectives import OBJECTIVES

_OF_SOME_OBJECTIVES = {key for kind in OBJECTIVES.values() for key in kind.keys}
_OF_EXAMPLES = ("tokens_per_example", "longest_example")
_OF_GENERATION = (
    "prompts_per_step",
    "samples_per_prompt",
    "prompt_tokens",
    "max_response_tokens",
    "max_prompt_tokens",
    "turns",
    "tool_tokens",
    "tool_time",
    "rollout_engine",
)
_OF_ENGINES = ("rollout_tp", "rollout_memory")
_OF_SHARING_WITH_ENGINES = ("rollout_gpus", "asynchronous", "rollout_sleeps", "rollout_offload")
_AS_IF_UNSET = (("packing", False), ("rollout_gpus", 0), ("rollout_tp", 1), ("asynchronous", False))
_OF_TRAINING = (
    *SEARCHED_KEYS,
    *keys_in("Failures")[2:],
    *EVALUATION_KEYS,
    "micro_batch_tokens",
    "packing",
    "padding",
    "sharding",
    "train_embeddings",
    "base_precision",
    "linear_attention_kernels",
    "attention_kernel",
    "global_batch",
    "accumulation",
    "sequence_parallel",
    "offload",
    "offload_activations",
    "lora_rank",
    "lora_targets",
    "lora_experts",
    "optimizer",
    "flash_attention",
    "compiled",
    "fused_loss",
    "fused_kernels",
    "fp32_logits",
    "fp32_embeddings",
    "sync_each_batch",
    "expandable_segments",
    "routing",
    "expert_dispatch",
    "mtp_layers",
)


def idle_keys(job: Job) -> set[str]:
    """Those that this objective has no use for."""
    objective, generates = job.objective, job.objective.responses is not None
    has_engine = objective.responses is not None and objective.responses.has_engine
    groups = (
        (_OF_SOME_OBJECTIVES.difference(objective.kind.keys), True),
        (_OF_GENERATION, not generates),
        (_OF_ENGINES, not has_engine),
        (_OF_SHARING_WITH_ENGINES, not has_engine or not objective.trains),
        (_OF_EXAMPLES, generates),
        (("eval_micro_batch",), generates),
        (("packing",), not objective.kind.can_pack),
        (_OF_TRAINING, not objective.trains),
    )
    return {key for keys, is_idle in groups if is_idle for key in keys}


def _about_generation(job: Job) -> Iterator[str]:
    scenario, responses = job.scenario, job.objective.responses
    if responses is None:
        return
    if not scenario.has("response_tokens"):
        yield f"response_tokens is not set, so responses are taken to average {responses.response_tokens:,.0f} tokens."
    if not scenario.has("max_response_tokens", "seq_len"):
        cap = f"{responses.max_response_tokens:,}"
        yield f"max_response_tokens is not set, so it is taken as {cap}. A round lasts until its longest response ends."
    if (scenario.max_response_tokens or 0) > responses.max_response_tokens:
        yield f"seq_len cuts responses at {responses.max_response_tokens:,} tokens, below max_response_tokens."
    if job.objective.trains and responses.asynchronous and scenario.rollout_gpus == 0:
        yield "asynchronous has no effect with rollout_gpus = 0: colocated generation and training can't overlap."
    if responses.turns > 1 and not scenario.has("tool_time"):
        yield f"tool_time is not set, so the {responses.turns:g} turns wait for no tool. Real calls add to a step."
    if job.objective.kind.is_reinforcement:
        yield "Time for rewards by rule, and for filtering, is not counted."


def _about_engine(job: Job) -> Iterator[str]:
    """Where it was not said, and the framework has a choice."""
    responses, framework = job.objective.responses, job.recipe.framework
    if responses is None or job.scenario.rollout_engine or framework.post_training.engine != PLAIN_GENERATION:
        return
    if responses.has_engine:
        yield f"This counts on vLLM. {framework.name} uses it only when told to, and is many times slower without."
    else:
        yield f"{framework.name} uses plain model.generate unless it is given an engine: rollout_engine = vllm."


def _about_evaluation(job: Job) -> Iterator[str]:
    if job.data.eval_every and not job.scenario.has("eval_examples"):
        examples = fmt.counted(eval_examples_of(job.scenario, job.data), "example")
        yield f"eval_examples is not set, so an evaluation is taken to have {examples}."


def _reason_for_idling(job: Job, keys: list[str]) -> str:
    objective = job.objective
    if objective.responses and objective.trains and set(keys) <= {*_OF_ENGINES, *_OF_SHARING_WITH_ENGINES}:
        return "model.generate"
    unless = " without response_tokens" if objective.kind.generates != "never" and not objective.responses else ""
    return f"objective = {objective.kind.name}{unless}"


def about_objective(job: Job) -> Iterator[str]:
    scenario, objective = job.scenario, job.objective
    idle = idle_keys(job)
    if given := [key for key, value in scenario.given().items() if key in idle and (key, value) not in _AS_IF_UNSET]:
        verb = "has" if len(given) == 1 else "have"
        yield f"{fmt.listed(given, 'and')} {verb} no effect with {_reason_for_idling(job, given)}."
    yield from _about_evaluation(job)
    if objective.kind.is_plain:
        return
    if objective.reward_model and not scenario.reward_model:
        yield "reward_model is not set, so it is taken to be the policy's size; none is for rewards by rule."
    if objective.teacher and not scenario.teacher:
        yield "teacher is not set, so it is taken to be a copy of the student."
    if objective.teacher and objective.teacher.shape.vocab != job.shape.vocab:
        sizes = f"{objective.teacher.shape.vocab:,} and {job.shape.vocab:,}"
        yield f"The teacher's vocabulary and the student's differ ({sizes}); the trainer must trim the padding."
    yield from _about_generation(job)
    yield from _about_engine(job)
    if objective.trains and not scenario.has(*LENGTH_KEYS) and not scenario.example_count:
        yield f"{job.data.steps:,} steps are assumed; set steps or examples."
    yield from objective.kind.notes(job.recipe.framework.post_training)
