"""How any framework that llmplan has no flags for is started: by the user's own script."""

from llmplan.catalogs.trainers.launching import Launch, Setup
from llmplan.catalogs.trainers.megatron.writing import megatron_environment
from llmplan.catalogs.trainers.values import FILL_IN
from llmplan.engine.jobs.job import Job
from llmplan.engine.prediction import Prediction

_NEWEST_FILE = """\
  find "$CHECKPOINTS" -type f ! -name '.*' -printf '%T@\\n' | sort -n | tail -n 1"""


def launch(job: Job, prediction: Prediction, setup: Setup) -> Launch:
    framework, layout = job.recipe.framework, prediction.layout
    settings = layout._asdict() | {
        "global_batch": job.data.global_batch,
        "seq_len": job.data.seq_len,
        "steps": job.data.steps,
        "objective": job.objective.kind.name,
        "fused_loss": job.recipe.fused_loss,
    }
    if responses := job.objective.responses:
        settings |= {
            "prompts_per_step": round(job.data.sequences_per_step / responses.samples_per_prompt),
            "samples_per_prompt": responses.samples_per_prompt,
            "max_response_tokens": responses.max_response_tokens,
        }
    notes = [f"There are no flags for {framework.name}: TRAIN_SCRIPT gets the plan in the PLAN_ variables."]
    if not job.objective.kind.is_plain:
        notes.append(
            f"It must carry out objective = {job.objective.kind.name} itself, and start any engines that generate."
        )
    if setup.is_chain:
        notes.append("It must resume from $CHECKPOINTS, and on SIGTERM save there and exit 0.")
    environment = {f"PLAN_{name.upper()}": str(value).lower() for name, value in settings.items()}
    environment |= megatron_environment(job, layout)
    variables = (("TRAIN_SCRIPT", FILL_IN, "your own script"),) if setup.is_in_folder else ()
    return Launch('"${TRAIN_SCRIPT:-train.py}"', [], "", environment, tuple(notes), _NEWEST_FILE, variables=variables)
