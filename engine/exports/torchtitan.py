"""Flags for torchtitan 0.2.2, and what its export shares with the recipe for 0.4."""

import math
from typing import Any

from llmplan.engine.exports.common import (
    Export,
    Flag,
    checkpoint_steps,
    environment_notes,
    flags_of,
    quoted_flags,
    refuse_any,
    torch_environment,
)
from llmplan.engine.exports.options import torchtitan as options
from llmplan.engine.exports.options.table import Settings
from llmplan.engine.exports.options.values import plan_values, without_idle_keys
from llmplan.engine.facts.flavors import FLAGS_RELEASE, OWN_FAMILY, RECIPE_RELEASE, Flavor
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.jobs.legality import END_SLOTS
from llmplan.engine.jobs.targets import SPLIT_EXPERTS, TARGETS, flavor_of, obstacles_to, release_lacks
from llmplan.engine.prediction import Prediction

_OTHER_KIND = {FLAGS_RELEASE: "torchtitan-recipe", RECIPE_RELEASE: "torchtitan"}
_LEAST_KEPT = 2  # it refuses to keep one checkpoint, as that may be half written


def _slots(job: Job, layout: Layout) -> int:
    layers = job.shape.layers
    return layers if layers % (layout.pp * layout.vpp) == 0 else layers + END_SLOTS


def refuse_layout(job: Job, layout: Layout, release: str) -> None:
    shape, chunks, slots = job.shape, layout.pp * layout.vpp, _slots(job, layout)
    known, lacks = obstacles_to(TARGETS["torchtitan"], job, layout), release_lacks(job, release)
    obstacles = (
        *((obstacle != SPLIT_EXPERTS or release != FLAGS_RELEASE, obstacle.what) for obstacle in known),
        (lacks, f"{lacks and lacks.what}; export {_OTHER_KIND[release]} instead"),
        (release == FLAGS_RELEASE and layout.tp > 1 and not layout.sequence_parallel, "tp without sequence_parallel"),
        (shape.kv_heads % layout.tp, f"tp = {layout.tp} on {shape.kv_heads} KV heads"),
        (layout.pp > 1 and layout.accumulation < layout.pp, "fewer micro-batches than pipeline stages"),
        (layout.vpp > 1 and layout.accumulation % layout.pp, "interleaving unless pp divides the micro-batches"),
        (layout.vpp > 1 and math.ceil(slots / math.ceil(slots / chunks)) != chunks,
         f"{chunks} chunks of {shape.layers} layers; choose another vpp"),
    )  # fmt: skip
    refuse_any(f"torchtitan {release}", obstacles)


def flavor_in(job: Job, release: str) -> Flavor:
    """A model that the release lacks gets a name that stops the run, where no name would train its tiny default."""
    flavor = flavor_of(job)
    return flavor if flavor and release in flavor.releases else Flavor(OWN_FAMILY, job.model.id or OWN_FAMILY)


def torchtitan_values(job: Job, layout: Layout) -> dict[str, Any]:
    values = plan_values(job, layout)
    values["checkpoints_kept"] = max(_LEAST_KEPT, values["checkpoints_kept"])
    values["precision"] = "fp32" if values["precision"] == "tf32" else values["precision"]
    return without_idle_keys(job, values)


def pipeline_options(job: Job, layout: Layout) -> Settings:
    if layout.pp == 1:
        return {}
    slots = _slots(job, layout)
    end_slots = int(slots > job.shape.layers)
    return {
        options.SCHEDULE: "Interleaved1F1B" if layout.vpp > 1 else "1F1B",
        options.FIRST_LESS: end_slots,
        options.LAST_LESS: end_slots,
        **({options.STAGE_LAYERS: math.ceil(slots / (layout.pp * layout.vpp))} if layout.vpp > 1 else {}),
    }


def _expert_options(job: Job, layout: Layout) -> Settings:
    in_fp8 = {
        "model.converters": "quantize.linear.float8,quantize.grouped_mm.float8",
        "quantize.grouped_mm.float8.fqns": "experts",
    }
    return {
        "parallelism.expert_tensor_parallel_degree": layout.expert_tp,
        **(in_fp8 if job.recipe.precision == "fp8" else {}),
    }


def torchtitan_flags(job: Job, prediction: Prediction) -> list[Flag]:
    layout, flavor = prediction.layout, flavor_in(job, FLAGS_RELEASE)
    refuse_layout(job, layout, FLAGS_RELEASE)
    settings = {
        "job.description": f"planned-for-torchtitan-v{FLAGS_RELEASE}",
        "model.name": flavor.family,
        "model.flavor": flavor.flavor,
        **options.TORCHTITAN.write(torchtitan_values(job, layout)),
        **(_expert_options(job, layout) if job.counts.is_sparse else {}),
        **pipeline_options(job, layout),
        "activation_checkpoint.selective_ac_option": "op" if layout.recompute == "selective" else None,
        "checkpoint.interval": checkpoint_steps(job, prediction),
    }
    return flags_of(settings)


def shared_notes(job: Job) -> list[str]:
    notes = environment_notes(torch_environment(job))
    if job.scenario.checkpoints_kept < _LEAST_KEPT:
        notes.append(f"It keeps at least {_LEAST_KEPT} checkpoints.")
    return notes


def torchtitan_notes(job: Job) -> tuple[str, ...]:
    notes = [f"The flags are for torchtitan {FLAGS_RELEASE}. Add your data and tokenizer to them."]
    if flavor_in(job, FLAGS_RELEASE).family == OWN_FAMILY:
        notes.append(f"{FLAGS_RELEASE} has no built-in {job.model.name}: register it, and change the --model flags.")
    if job.recipe.fused_loss:
        notes.append(f"{FLAGS_RELEASE} has no flag for a fused loss, which this plan's memory counts on.")
    return *notes, *shared_notes(job)


def export_torchtitan(job: Job, prediction: Prediction) -> Export:
    text = " ".join(quoted_flags(torchtitan_flags(job, prediction)))
    newer = f"pip now installs {RECIPE_RELEASE}, which takes no flags: export torchtitan-recipe for that."
    return Export(text + "\n", "torchtitan.args", (*torchtitan_notes(job), newer))
