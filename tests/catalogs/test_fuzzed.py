"""Inputs that a fuzzer found, and their kin. Each once crashed a reader, or took minutes at this size."""

import json
import subprocess
from pathlib import Path

import pytest

from support.terminal import LLMPLAN

MANY = 900_000
# Far above what any of these takes, so it stops only a reader that has run away.
CAPPED = ["bash", "-c", 'ulimit -t 30 -v 2000000; exec "$@"', "capped", *LLMPLAN]
TRAIN = "python sft.py --model_name_or_path Qwen/Qwen3-8B --per_device_train_batch_size 2"
DOUBLED = "x=a\n" + "x=$x$x\n" * 19
CASES = {
    "carriage returns": ("plan", "a.toml", "\r" * MANY + "gpus = 16", 0, "16 × H100"),
    "blank lines in a scenario": ("plan", "a.toml", "\n" * MANY + "gpus = 16", 0, "16 × H100"),
    "blank lines in a script": ("import", "a.sh", "\n" * MANY + TRAIN, 0, "micro_batch = 2"),
    "a long target": ("import", "a.sh", f"{TRAIN} --use_peft --lora_target_modules {'q' * 200_000}", 0, "lora"),
    "pipes": ("import", "a.sh", "python a " + "|" * MANY + " for i in x; do", 2, "too tangled"),
    "a script that starts itself": ("import", "a.sh", "source a.sh\n" * 9 + "#" * MANY, 2, "limit of 2 MiB"),
    "a variable squared": ("import", "a.sh", DOUBLED + "y=${x//a/$x}", 2, "expands to more"),
    "a variable repeated": ("import", "a.sh", DOUBLED + "y=" + "$x" * 50_000, 2, "expands to more"),
    "a long replacement": ("import", "a.sh", DOUBLED + f"y=$(echo $x | tr a $x)\n{TRAIN}", 0, "micro_batch = 2"),
    "empty strings in a loop": ("import", "a.sh", "for i in $(seq 999); do y=" + '""' * 9999 + "; done", 2, "expands"),
    "variables": ("import", "a.sh", "".join(f"v{n}=1; run\n" for n in range(9000)), 2, "limit of 2,000 variables"),
    "a tag": ("import", "a.yaml", "base_model: !!bool maybe", 2, "does not suit the !!tag"),
    "columns": ("validate", "a.csv", "gpus,step_s" + ",remark" * 100_000 + "\n8,1\n", 2, "limit of 2,000 columns"),
    "half a character": (
        "plan --model",
        "a.json",
        json.dumps({"model_type": "\ud800", "hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4,
                    "vocab_size": 1000, "intermediate_size": 256}),
        2,
        "family: wants text of at most",
    ),
}  # fmt: skip


@pytest.mark.parametrize(("command", "name", "text", "status", "said"), CASES.values(), ids=CASES)
def test_it_is_read_or_refused_in_words(command, name, text, status, said):
    Path(name).write_text(text)
    done = subprocess.run([*CAPPED, *command.split(), name], capture_output=True, encoding="utf-8")
    assert done.returncode == status, done.stderr[-500:]
    assert said in done.stdout + done.stderr
