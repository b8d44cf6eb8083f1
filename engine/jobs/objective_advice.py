"""What was assumed of an objective, and which of its keys have no effect."""

from collections.abc import Iterator

from llmplan.engine import formatting as fmt
from llmplan.engine.inputs.keys import LENGTH_KEYS, keys_in
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.layout import SEARCHED_KEYS
from llmplan.engine.objectives import OBJECTIVES

_OF_SOME_OBJECTIVES = {key for kind in OBJECTIVES.values() for key in kind.keys}
_OF_EXAMPLES = ("tokens_per_example", "longest_example", "packing", "padding")
_OF_ENGINES = (
    "prompts_per_step",
    "samples_per_prompt",
    "prompt_tokens",
    "max_response_tokens",
    "rollout_tp",
    "rollout_memory",
)
_OF_TRAINING = (
    *SEARCHED_KEYS,
    *keys_in("Failures")[2:],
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
    groups = (
        (_OF_SOME_OBJECTIVES.difference(objective.kind.keys), True),
        (_OF_ENGINES, not generates),
        (("rollout_gpus", "asynchronous"), not generates or not objective.trains),
        (_OF_EXAMPLES, generates),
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
    if job.objective.kind.is_reinforcement:
        yield "Time for rewards, tools, filtering and validation is not counted."


def about_objective(job: Job) -> Iterator[str]:
    scenario, objective = job.scenario, job.objective
    idle = idle_keys(job)
    if given := [key for key in scenario.given() if key in idle and not (key == "packing" and not scenario.packing)]:
        unless = " without response_tokens" if objective.kind.generates != "never" and not objective.responses else ""
        verb = "has" if len(given) == 1 else "have"
        yield f"{fmt.listed(given, 'and')} {verb} no effect with objective = {objective.kind.name}{unless}."
    if objective.kind.is_plain:
        return
    if objective.teacher and not scenario.teacher:
        yield "teacher is not set, so it is taken to be a copy of the student."
    if objective.teacher and objective.teacher.shape.vocab != job.shape.vocab:
        sizes = f"{objective.teacher.shape.vocab:,} and {job.shape.vocab:,}"
        yield f"The teacher's vocabulary and the student's differ ({sizes}); the trainer must trim the padding."
    yield from _about_generation(job)
    if objective.trains and not scenario.has(*LENGTH_KEYS) and not scenario.example_count:
        yield f"{job.data.steps:,} steps are assumed; set steps or examples."
    yield from objective.kind.notes(job.recipe.framework.post_training)
