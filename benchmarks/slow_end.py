"""The largest searches, as CPU time over that of importing Textual in the same run."""

import subprocess
import sys
import time
from collections.abc import Callable
from itertools import product
from statistics import median

from llmplan.catalogs import load_catalog
from llmplan.engine import Scenario, plan
from llmplan.engine.jobs.job import resolve
from llmplan.engine.money.solve import solve

CATALOG = load_catalog([])
MODELS = (
    "llama-3.1-8b",
    "qwen3-30b-a3b",
    "llama-3.1-70b",
    "gpt-oss-120b",
    "qwen3-235b-a22b",
    "llama-3.1-405b",
    "deepseek-v3",
    "kimi-k2",
)
GPU_COUNTS = (64, 512, 1536, 8192)
STACKS = (("megatron", "32k"), ("torchtitan", "4k"))
SLOWEST_INPUTS = (
    {"model": "kimi-k2", "layers": 610, "gpu": "v100", "gpus": 1536, "framework": "generic"},
    {"model": "kimi-k2", "gpus": 23_040, "seq_len": "1M", "framework": "generic", "global_batch": 23_040},
    {"model": "deepseek-v3", "gpus": 1536, "framework": "generic", "objective": "ppo", "asynchronous": True},
)
_IMPORTING = (
    "import time; start = time.process_time(); import textual.app; from textual.widgets import DataTable, Input; "
    "print(time.process_time() - start)"
)


def cpu_s(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def plan_s(**keys: object) -> float:
    return cpu_s(lambda: plan(Scenario(**keys), CATALOG).min_gpus)


def main() -> None:
    unit_s = median(float(subprocess.check_output([sys.executable, "-c", _IMPORTING])) for _ in range(5))
    plans_s = [
        plan_s(model=model, gpus=gpus, framework=framework, seq_len=seq_len)
        for model, gpus, (framework, seq_len) in product(MODELS, GPU_COUNTS, STACKS)
    ]
    question = resolve(Scenario(model="deepseek-v3", tokens="14T", deadline="60d"), CATALOG)
    rows = {
        "importing Textual's app, Input and DataTable": unit_s,
        f"a plan with min_gpus, the median of {len(plans_s)}": median(plans_s),
        "the slowest of those": max(plans_s),
        "solve for DeepSeek-V3, 14T tokens in 60 days": cpu_s(lambda: solve(question)),
        "GRPO for a 7B on 16 GPUs, with min_gpus": plan_s(objective="grpo", model="qwen2.5-7b", gpus=16),
    }
    rows |= {" ".join(map(str, keys.values())): plan_s(**keys) for keys in SLOWEST_INPUTS}
    for what, seconds in rows.items():
        print(f"{what:48}{1000 * seconds:8,.0f} ms {seconds / unit_s:7.2f}×")


if __name__ == "__main__":
    main()
