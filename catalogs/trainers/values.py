"""A plan as scenario keys, with nothing left to a default or to the search."""

from typing import Any

from llmplan.engine.frameworks import Framework
from llmplan.engine.inputs.keys import KEYS
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.layout import Layout

# PyTorch still reads this name, and before 2.9 it reads no other.
ALLOCATOR_VARIABLE, EXPANDABLE_SEGMENTS = "PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True"
FILL_IN = "FILL_IN"  # marks what only the user can supply. A job stops at once while any is left
PLANNED_KEYS_MARK = "# llmplan: "


def is_on_the_trainer(framework: Framework) -> bool:
    return framework.launcher == "transformers" or framework.based_on == "hf"


def backend_of(job: Job, layout: Layout) -> str:
    """The framework, but under the Trainer it is the library that shards the states."""
    framework = job.recipe.framework
    if not is_on_the_trainer(framework) and framework.states.backend != "deepspeed":
        return framework.name
    if job.recipe.backend_name(layout.zero) == "deepspeed":
        return "deepspeed"
    return "fsdp" if layout.zero or job.recipe.offload != "none" else "hf"


def plan_values(job: Job, layout: Layout) -> dict[str, Any]:
    """Rivals are all there. `dp` and `expert_tp` are the only names that are not keys."""
    return {
        **{key: getattr(job.scenario, key) for key in KEYS},
        **job.recipe._asdict(),
        **layout._asdict(),
        "framework": backend_of(job, layout),
        "seq_len": job.data.seq_len,
        "global_batch": job.data.global_batch,
        "steps": job.data.steps,
        "max_response_tokens": responses.max_response_tokens if (responses := job.objective.responses) else None,
    }


def without_idle_keys(job: Job, values: dict[str, Any]) -> dict[str, Any]:
    """Frameworks refuse some options that would have no effect, such as DeepEP without ep."""
    idle = {
        "mtp_layers": not values["mtp_layers"],
        "ep": not job.counts.is_moe,
        "routing": not job.counts.is_moe,
        "expert_dispatch": not job.counts.is_moe or (values["ep"] == 1 and values["expert_dispatch"] == "deepep"),
    }
    return values | {key: None for key, is_idle in idle.items() if is_idle}
