import csv
from pathlib import Path

from hypothesis import strategies as st

from llmplan.catalogs import load_catalog
from llmplan.engine import InputError, Scenario, plan
from llmplan.engine.jobs.job import resolve

ROOT = Path(__file__).parent.parent.parent
DATA = ROOT / "tests" / "data"
CATALOG = load_catalog([])
FINE_TUNE = {"gpu": "a100-40gb", "gpus": 4, "examples": 50_000, "tokens_per_example": 600, "epochs": 3, "seq_len": 2048}
UNSPLIT = {"tp": 1, "pp": 1, "cp": 1, "micro_batch": 1, "recompute": "none"}


def rows(name):
    return list(csv.DictReader((DATA / name).read_text().splitlines()))


def job(**keys):
    return resolve(Scenario(**keys), CATALOG)


def planned(**keys):
    return plan(Scenario(**keys), CATALOG)


def predicted(**keys):
    return planned(**keys).prediction


def speed(**keys):
    return predicted(**keys).speed.tokens_per_s_per_gpu


def _is_accepted(keys):
    try:
        job(**keys)
    except InputError:
        return False
    return True


scenarios = st.fixed_dictionaries(
    {
        "model": st.sampled_from(
            ["gpt2", "llama-3.2-1b", "llama-3.1-8b", "gemma-2-9b", "deepseek-v2-lite", "olmoe-1b-7b"]
        ),
        "gpu": st.sampled_from(["h100", "a100-40gb", "rtx-4090", "mi300x", "gb200", "h100-nvl"]),
        "gpus": st.sampled_from([1, 2, 6, 8, 16, 24, 64]),
        "seq_len": st.sampled_from([512, 2048, 8192]),
        "framework": st.sampled_from(sorted(CATALOG.frameworks)),
    },
    optional={
        "global_batch": st.sampled_from([48, 64, 192]),
        "method": st.sampled_from(["lora", "qlora"]),
        "precision": st.sampled_from(["fp8", "pure-bf16", "fp32"]),
        "optimizer": st.sampled_from(["adamw-8bit", "adafactor", "sgd", "muon"]),
        "offload": st.sampled_from(["optimizer", "all"]),
        "flash_attention": st.booleans(),
        "fused_loss": st.booleans(),
        "tp": st.sampled_from([1, 2]),
        "pp": st.sampled_from([1, 2, 4]),
        "zero": st.integers(0, 3),
    },
).filter(_is_accepted)
