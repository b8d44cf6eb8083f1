"""Jobs that the real trainers can run on a CPU."""

import json
import math
import random
import re
from pathlib import Path

EXAMPLES, BATCH = 24, 8
ON_CPU = {
    "trl": "--use_cpu true --log_level info",
    "llamafactory": "use_cpu=true log_level=info",
    "ms-swift": "--use_cpu true --log_level info --dataloader_num_workers 0",
    "axolotl": "--bf16=false " + " ".join(f"--lora-{part}-kernel=false" for part in ("mlp", "qkv", "o", "embedding")),
    "unsloth": "--use_cpu true --log_level info",
}
FOR_ROLLOUTS = "--rollout-engine transformers --samples-per-prompt 4 --prompts-per-step 2 --max-response-tokens 16"


def write_data(objective):
    """In shapes that none of the trainers reads as they are."""
    rows = [{"Question": f"What is {n} + {n}?", "answer": f"It is {2 * n}."} for n in range(EXAMPLES)]
    if objective in ("dpo", "reward"):
        rows = [{"question": row["Question"], "chosen": row["answer"], "rejected": "Who knows?"} for row in rows]
    Path("my data.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def flags_for(trainer, objective, method, model):
    flags = f"--framework {trainer} --objective {objective} --method {method} --model {model} --gpus 1 --epochs 2"
    flags += " --micro-batch 4 --no-packing --attention-kernel sdpa" * (trainer != "unsloth")
    flags += " --micro-batch 4 --no-packing --padding none" * (trainer == "unsloth")
    if objective == "distill":
        flags += f" --teacher {model} --response-tokens 8 --max-response-tokens 16 --rollout-engine transformers"
        return f"{flags} --global-batch {BATCH}"
    return f"{flags} {FOR_ROLLOUTS}" if objective == "grpo" else f"{flags} --global-batch {BATCH} --seq-len 128"


def write_long_data(count, *, mean, longest):
    """Log-normal lengths, as a plan takes them to be. The tiny model's tokens are bytes, and its template adds 21."""
    chance = random.Random(1)
    lengths = [chance.lognormvariate(math.log(mean), 0.7) for _ in range(count)]
    for _ in range(20):
        scale = mean * count / sum(min(longest, length) for length in lengths)
        lengths = [scale * length for length in lengths]
    answers = ("".join(chance.choices("abcdefg hij", k=max(1, round(min(longest, length)) - 25))) for length in lengths)
    Path("my data.jsonl").write_text("".join(json.dumps({"question": "Why?", "answer": a}) + "\n" for a in answers))


def train_runtime_s(log):
    return float(re.findall(r"'train_runtime': '?([\d.]+)", log)[-1])
