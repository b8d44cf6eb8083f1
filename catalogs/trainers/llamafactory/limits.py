"""What LLaMA-Factory can't run. Its PPO needs a TRL older than the one that it installs."""

from llmplan.catalogs.trainers.transformers.limits import limits_of_tool

LIMITS = limits_of_tool("LLaMA-Factory", ("train", "dpo", "reward"))
