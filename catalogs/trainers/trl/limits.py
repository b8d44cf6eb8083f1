"""What TRL's own scripts can't run (1.21: trl/scripts)."""

from llmplan.catalogs.trainers.transformers.limits import limits_of_tool

SCRIPTS = {"train": "sft", "dpo": "dpo", "grpo": "grpo", "reward": "reward", "distill": "distillation"}
LIMITS = limits_of_tool("TRL", ("train", "dpo", "grpo", "reward", "on-policy distill"))
