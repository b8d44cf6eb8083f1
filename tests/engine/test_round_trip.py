"""An unpinned plan is never refused by its own export, and every export reads back as the same plan."""

import pytest

from llmplan.catalogs.exports.kinds import export
from llmplan.engine import plan
from llmplan.engine.search.space import Space
from support.configs import imported
from support.exports import unpinned_plans
from support.plans import CATALOG

# What only a training script says. A DeepSpeed file holds still less.
OF_THE_SCRIPT = ("model", "seq_len", "flash_attention", "routing", "expert_dispatch", "mtp_layers", "packing")
OF_THE_ARGUMENTS = (
    "steps",
    "optimizer",
    "compiled",
    "cuda_graphs",
    "fused_loss",
    "fused_kernels",
    "offload_activations",
)
# Each kind and framework, with the keys that its file has no place for.
CASES = [
    ("megatron", "megatron", ("gpus", "compiled")),
    ("torchtitan", "torchtitan", ("fused_kernels",)),
    *(
        ("accelerate", framework, (*OF_THE_SCRIPT, "precision", "framework"))
        for framework in ("hf", "fsdp", "deepspeed")
    ),
    ("deepspeed", "deepspeed", (*OF_THE_SCRIPT, *OF_THE_ARGUMENTS, "gpus", "recompute", "precision")),
    ("sbatch", "megatron", ("compiled",)),
    ("sbatch", "torchtitan", ("fused_kernels",)),
    ("sbatch", "deepspeed", (*OF_THE_SCRIPT, "precision")),
]


def as_planned(original, key):
    job = original.job
    holders = (original.prediction.layout, job.recipe, job.data, job.scenario)
    value = next(
        getattr(holder, key) for holder in holders if (key in dir(holder) and key != "gpus") or holder is job.scenario
    )
    return getattr(value, "name", value)


@pytest.mark.parametrize(("kind", "framework", "unsaid"), CASES)
def test_an_export_reads_back_as_the_same_plan(kind, framework, unsaid):
    for keys, original in unpinned_plans(framework, 15, seed=kind):
        exported = export(original.job, kind)
        config = imported(exported.filename, exported.text)
        given = {key: as_planned(original, key) for key in unsaid}
        if "use_liger_kernel" in exported.text:  # one flag for both
            given |= {key: as_planned(original, key) for key in ("fused_loss", "fused_kernels")}
        if original.prediction.layout.ep == 1:  # nothing is dispatched, so the export needn't say how
            given["expert_dispatch"] = original.job.recipe.expert_dispatch
        if config.scenario.precision in ("bf16", "fp16"):  # only the script's dtype tells the others apart
            given.pop("precision", None)
        again = plan(config.scenario.changed(gpu=keys["gpu"], **given), CATALOG)
        before, after = original.prediction, again.prediction
        assert (after.layout, again.job.data.steps) == (before.layout, original.job.data.steps), keys
        assert after.speed.step_s == pytest.approx(before.speed.step_s), keys
        assert after.memory.peak_gib == pytest.approx(before.memory.peak_gib), keys
        assert config.ignored == () or "offload may replace" in config.ignored[0], keys


@pytest.mark.parametrize("framework", ["megatron", "torchtitan", "hf", "fsdp", "deepspeed"])
def test_the_search_offers_nothing_that_the_launcher_cannot_run(framework):
    for keys, planned in unpinned_plans(framework, 8, seed="space"):
        job = planned.job
        layouts = list(Space(job).layouts())
        assert not any(job.limits.in_layout(job, layout) for layout in layouts[:: 1 + len(layouts) // 300]), keys
