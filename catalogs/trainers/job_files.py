"""What the folders of all the trainers for fine-tuning hold: a config in sections, the data's preparation, a reward."""

import re
from collections.abc import Mapping
from importlib.resources import files

import yaml

from llmplan.catalogs.trainers.launching import Launch, Setup
from llmplan.catalogs.trainers.options import Settings, nested
from llmplan.catalogs.trainers.values import FILL_IN, is_on_the_trainer
from llmplan.engine.jobs.job import Job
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
    raise NotImplementedError("{fill_in}: return {returned}, in place of this line")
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


def reward_file(signature: str, about: str, returned: str, *, before: str = "", after: str = "") -> dict[str, str]:
    parts = {"signature": signature, "about": about, "returned": returned, "before": before, "after": after}
    return {REWARD: _REWARD.format(fill_in=FILL_IN, **parts)}


def trl_reward_file() -> dict[str, str]:
    about = "Each completion is a list of messages, or text from a base model. `solution` is the data's answer to each."
    return reward_file("reward(completions, solution, **columns)", about, "a list with a number for each completion")


def needs_reward_function(job: Job) -> bool:
    return job.objective.kind.is_reinforcement and not job.objective.reward_model


def with_data(
    launch: Launch, job: Job, setup: Setup, form: str, *, target: str = PREPARED, checks: bool = False
) -> Launch:
    """With `checks`, a model that has no chat template gets plain text."""
    sources, planned = setup.sources, job.scenario.examples
    variables = [("DATASET", sources.dataset, "your data: a JSONL, JSON, CSV or Parquet file, or a hub id")]
    words = [f'python "$JOB/{PREPARE}" "$DATASET" "$JOB/{target}" --form {form}']
    words += [f"--planned {planned}"] if planned and not setup.trial_steps else []
    if checks:
        variables.append(("TOKENIZER", sources.model, "the model, whose chat template is used"))
        words.append('--tokenizer "$TOKENIZER"')
    for number, (column, name) in enumerate(sources.columns.items(), 1):
        variables.append((f"COLUMN_{number}", column, f"the column that holds the {name}"))
        words.append(f'--column "$COLUMN_{number}" {name}')
    script = files("llmplan.catalogs.trainers").joinpath(PREPARE).read_text("utf-8")
    return launch._replace(
        files={**launch.files, PREPARE: script},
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
