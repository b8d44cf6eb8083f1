"""Trainers whose files llmplan does not read. Several look like one that it does, so they are told first."""

import re

from llmplan.engine.errors import InputError

# Each pattern is looked for in a command's words, a config's keys, or a Python file's imports.
_MARKS = {
    "slime or Miles": r"--actor-num-(nodes|gpus-per-node)\b|--rollout-num-gpus\b|\b(slime|miles)\.(ray|utils)\b",
    "OpenRLHF": r"\bopenrlhf\.",
    "EasyR1": r"\bworker\.(actor|rollout)\.",
    "NeMo-RL": r"\bnemo_rl\b|\bpolicy\.(model_name|train_global_batch_size|dtensor_cfg|megatron_cfg)\b",
    "NeMo Automodel": r"\bnemo_automodel\b|\bstep_scheduler\.\w|^automodel ",
    "Megatron-Bridge": r"\bmegatron\.bridge\b",
    "NeMo": r"\bnemo\.(collections|lightning)\b|\bexp_manager\.\w",
    "SkyRL": r"\bskyrl(_train)?\.|\btrainer\.policy\.model\.path\b",
    "AReaL": r"\bareal\.|\ballocation_mode\b",
    "nanotron": r"\bnanotron\.|\btokens\.batch_accumulation_per_replica\b",
    "LLM Foundry": r"\bllmfoundry\b|\bdevice_train_microbatch_size\b",
    "LitGPT": r"(^|/)litgpt (finetune|pretrain)|\btrain\.max_seq_length\b.*\bcheckpoint_dir\b",
}


def refuse_unread_tool(text: str) -> None:
    if tool := next((tool for tool, mark in _MARKS.items() if re.search(mark, text)), None):
        raise InputError(f"this is for {tool}, whose settings llmplan does not read; give the job as keys instead")


def refuse_unread_imports(python: str) -> None:
    refuse_unread_tool(" ".join(re.findall(r"(?m)^[ \t]*(?:from|import) +[\w.]+", python)))
