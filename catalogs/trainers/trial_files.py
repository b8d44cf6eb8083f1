"""What a trial has in place of the user's data, reward and weights."""

import json
import math
from importlib.resources import files

from llmplan.catalogs.trainers.launching import Launch, Setup
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.jobs.lengths import quantiles

ROWS, RANDOM_WEIGHTS = "rows.jsonl", "random-weights"  # as trial_inputs.py names them
_INPUTS, _HOOK = "trial_inputs", "hook/sitecustomize.py"
_MOST_TOKENS = 20_000_000  # as each must be tokenized first; a longer trial goes over them again
_LEAST_STEPS_OF_ROWS = 3
_SPARE = 1.05  # packing fills its rows a little differently in each trainer


def shipped_text(name: str) -> str:
    return files("llmplan.catalogs.trainers").joinpath(name).read_text("utf-8")


def row_lengths(job: Job) -> list[int]:
    """Equally likely ones, shortest first."""
    if responses := job.objective.responses:
        return [round(length) for length in quantiles(responses.prompt_tokens, responses.max_prompt_tokens)]
    return [round(length) for length in quantiles(job.data.mean_example, job.data.longest_example)]


def _rows(job: Job, layout: Layout, setup: Setup) -> dict[str, object]:
    """Memory peaks once the optimizer has its state, so each GPU gets the longest row in the first two steps."""
    data, responses, lengths = job.data, job.objective.responses, row_lengths(job)
    kind = "pair" if data.rows_per_example > 1 else "text" if setup.sources.is_text else "chat"
    per_step = data.global_batch
    if responses:
        kind, per_step = "prompt", round(data.sequences_per_step / responses.samples_per_prompt)
    elif data.filling == "packed":
        per_step = math.ceil(_SPARE * data.tokens_per_step / data.mean_example)
    steps = min(setup.trial_steps, max(_LEAST_STEPS_OF_ROWS, int(_MOST_TOKENS / data.tokens_per_step)))
    firsts = range(0, min(per_step, layout.dp * layout.micro_batch), layout.micro_batch)
    return {
        "kind": kind,
        "rows": steps * per_step,
        "lengths": lengths,
        "longest": round(responses.max_prompt_tokens if responses else data.longest_example),
        "longest_rows": [step * per_step + row for step in range(2) for row in firsts],
    }


def with_made_up_inputs(launch: Launch, job: Job, layout: Layout, setup: Setup) -> Launch:
    inputs = _rows(job, layout, setup)
    if setup.sources.model == RANDOM_WEIGHTS:
        inputs |= {"layers": job.shape.layers, "experts": job.shape.experts}
    made = {f"{_INPUTS}.py": shipped_text(f"{_INPUTS}.py"), f"{_INPUTS}.json": json.dumps(inputs) + "\n"}
    model = ("MODEL_SOURCE", setup.model_source, "a folder or a hub id with the model's config.json and tokenizer")
    return launch._replace(
        files={**launch.files, **made, _HOOK: shipped_text("trial_hook.py")},
        variables=(*launch.variables, model),
        environment={
            **launch.environment,
            "PYTHONPATH": '"$JOB/hook${PYTHONPATH:+:$PYTHONPATH}"',
            "TRIAL_UPDATES_PER_STEP": str(job.updates_per_round),
        },
        set_up=f'{launch.set_up}python "$JOB/{_INPUTS}.py" "$MODEL_SOURCE"\n',
    )
