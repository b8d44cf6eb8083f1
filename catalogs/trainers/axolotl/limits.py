"""What axolotl can't run."""

from llmplan.catalogs.trainers.transformers.limits import limits_of_tool

LIMITS = limits_of_tool("axolotl", ("train", "dpo", "grpo", "reward"))
