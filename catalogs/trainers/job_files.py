"""What the folders of all the trainers for fine-tuning hold: a config in sections, the data's preparation, a reward."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import yaml

from llmplan.catalogs.trainers.launching import Launch, Setup
from llmplan.catalogs.trainers.options import Settings, nested
from llmplan.catalogs.trainers.trial_files import ROWS, shipped_text, with_made_up_inputs
from llmplan.catalogs.trainers.values import FILL_IN, is_on_the_trainer
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.jobs.model_advice import optional_packages

CONFIG, REWARD, PREPARE = "train.yaml", "reward.py", "prepare_data.py"
PREPARED = "data/train.jsonl"
PLANNED = "The plan. A change here changes the time or the memory; llmplan plan run.sh says how."
STARTING_POINTS = "Starting points, to tune."
KL_WEIGHT = 0.001  # verl's and Unsloth's
_REWARD = '''\
"""The reward, which only you can write."""

{before}
def {signature}:
    """{about}"""
    {body}
{after}'''


def yaml_text(settings: Settings) -> str:
    given = {name: value for name, value in settings.items() if value is not None}
    return yaml.safe_dump(nested(given), sort_keys=False, allow_unicode=True, width=10**6) if given else ""


def in_sections(sections: Mapping[str, Settings]) -> str:
    """A nested table is written once, where it first occurs."""
    tables: dict[str, dict[str, object]] = {title: {} for title in sections}
    homes: dict[str, str] = {}
    for title, settings in sections.items():
        for name, value in settings.items():
            tables[homes.setdefault(name.partition(".")[0], title)][name] = value
    texts = {title: yaml_text(settings) for title, settings in tables.items()}
    return "\n".join(f"# {title}\n{text}" for title, text in texts.items() if text)


class RewardForm(NamedTuple):
    signature: str
    about: str
    returned: str
    stand_in: str  # for a trial. Equal rewards would give no gradient
    before: str = ""
    after: str = ""


TRL_REWARD = RewardForm(
    "reward(completions, solution, **columns)",
    "Each completion is a list of messages, or text from a base model. `solution` is the data's answer to each.",
    "a list with a number for each completion",
    "[len(str(each)) % 7 for each in completions]",
)


def reward_file(form: RewardForm, setup: Setup) -> dict[str, str]:
    to_fill = f'raise NotImplementedError("{FILL_IN}: return {form.returned}, in place of this line")'
    return {REWARD: _REWARD.format(body=f"return {form.stand_in}" if setup.trial_steps else to_fill, **form._asdict())}


def needs_reward_function(job: Job) -> bool:
    return job.objective.kind.is_reinforcement and not job.objective.reward_model


def with_data(
    launch: Launch, job: Job, layout: Layout, setup: Setup, form: str, *, target: str = PREPARED, checks: bool = False
) -> Launch:
    """With `checks`, a model that has no chat template gets plain text."""
    sources, planned = setup.sources, job.scenario.examples
    variables, source, model = [], '"$DATASET"', '"$TOKENIZER"'
    if setup.trial_steps:
        launch, source, model = with_made_up_inputs(launch, job, layout, setup), f'"$JOB/{ROWS}"', '"$MODEL_SOURCE"'
    else:
        variables.append(("DATASET", sources.dataset, "your data: a JSONL, JSON, CSV or Parquet file, or a hub id"))
        variables += [("TOKENIZER", sources.model, "the model, whose chat template is used")] * checks
    words = [f'python "$JOB/{PREPARE}" {source} "$JOB/{target}" --form {form}']
    words += [f"--planned {planned}"] if planned else []
    words += [f"--tokenizer {model}"] if checks else []
    for number, (column, name) in enumerate(sources.columns.items(), 1):
        variables.append((f"COLUMN_{number}", column, f"the column that holds the {name}"))
        words.append(f'--column "$COLUMN_{number}" {name}')
    return launch._replace(
        files={**launch.files, PREPARE: shipped_text(PREPARE)},
        variables=(*launch.variables, *variables),
        set_up=launch.set_up + " ".join(words) + "\n",
    )


def kernel_packages(job: Job, config: str) -> list[str]:
    """Those that the prediction counts on, by what the config asks for."""
    recipe = job.recipe
    asked = {
        "liger-kernel": "liger",
        "bitsandbytes": r"bnb|paged_adamw|load_in_[48]bit\W+[Tt]rue|quant\w*_bits?:",
        "torchao": "adamw_torch_8bit",
        "deepspeed": "deepspeed",
        "flash-attn": "flash_attention_2|fa2",
        "vllm": r"use_vllm\W+[Tt]rue|fast_inference=True",
    }
    packages = [package for package, pattern in asked.items() if re.search(pattern, config)]
    is_trainer = is_on_the_trainer(recipe.framework)
    packages += ["peft"] if recipe.is_lora and is_trainer else []
    return packages + (optional_packages(job) if recipe.linear_attention_kernels else [])
