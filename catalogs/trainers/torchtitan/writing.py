"""A recipe for torchtitan 0.4, which takes its settings as a Python function."""

import json
import math
from collections.abc import Iterator
from typing import Any

from llmplan.catalogs.trainers.launching import Setup
from llmplan.catalogs.trainers.options import Settings
from llmplan.catalogs.trainers.torchtitan.flavors import LONGEST_SEQ_LEN, OWN_FAMILY, Flavor, flavor_of
from llmplan.catalogs.trainers.torchtitan.limits import LIMITS
from llmplan.catalogs.trainers.torchtitan.options import (
    FIRST_LESS,
    LAST_LESS,
    SCHEDULE,
    STAGE_LAYERS,
    TORCHTITAN_RECIPE,
)
from llmplan.catalogs.trainers.trial_files import ROWS
from llmplan.catalogs.trainers.values import plan_values, without_idle_keys
from llmplan.catalogs.trainers.writing import (
    Export,
    ExportKind,
    checkpoint_steps,
    environment_notes,
    refuse_any,
    refuse_obstacles,
    torch_environment,
)
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.jobs.learning_rate import learning_rate_of
from llmplan.engine.jobs.legality import END_SLOTS
from llmplan.engine.model.shape import Model
from llmplan.engine.prediction import Prediction

MODULE, FUNCTION = "planned_recipe", "planned"
_TOKENS_PER_DOCUMENT = 512  # as its own recipes reckon the most documents in a micro-batch
_LEAST_DOCUMENTS = 16
_LEAST_KEPT = 2  # it refuses to keep one checkpoint, as that may be half written
# Where each name that a recipe may use comes from, under torchtitan.
_HOMES = {
    "components.checkpointer": ("CheckpointManager",),
    "components.data": (
        *("ConcatThenSplitPackingConfig", "GrainDataLoader", "IndexedJsonlSource", "SampleProcessor"),
        *("SingleDatasetConfig", "TextSequence"),
    ),
    "components.data.text_datasets": ("DATASETS",),
    "components.loss": ("ChunkedLossWrapper", "CrossEntropyLoss"),
    "components.optim": ("AdamW", "Optim", "OptimizersContainer"),
    "config": ("DebugConfig", "TrainingConfig"),
    "config.parallelism": ("ParallelismConfig",),
    "config.transform": (
        *("ContextParallelTransform", "MXFP8GroupedLinearConverter", "MXFP8LinearConverter"),
        *("TokenDispatcherTransform", "transform_model_config_"),
    ),
    "distributed.activation_remat": ("DefaultActivationRematConfig", "FullActivationRematConfig"),
    "distributed.context_parallel": ("HeadTailCPLoadBalancer",),
    "models.common.attention": ("FlexInnerAttention", "MLAAttention", "SlidingWindowFlexInnerAttention"),
    "models.common.attention.cp_attention": (
        "AllGatherKVFlexInnerAttention",
        "AllGatherKVSlidingWindowFlexInnerAttention",
    ),
    "models.common.attention.cp_mla": ("AllGatherKVMLAFlexAttention",),
    "models.common.config_utils": ("decoder_vocab_size",),
    "models.common.moe.token_dispatcher": ("DeepEPTokenDispatcher",),
    "observability.metrics": ("MetricsProcessor",),
    "trainer": ("Trainer",),
}
_RECIPE = """\
def {function}() -> Trainer.Config:
    parallelism = ParallelismConfig(
{parallelism}
    )
{before}    model = build_model_config(
{model}
    )
{after}    return Trainer.Config(
        model=model,
        parallelism=parallelism,
        training=TrainingConfig(
{training}
        ),
        activation_remat={remat},
        loss={loss},
        {running},
{debug}        # Put your own data here. The learning rate is a starting point.
        hf_assets_path=os.environ.get("HF_ASSETS_PATH", "./assets/hf"),
        dataloader=GrainDataLoader.Config(
            dataset=ConcatThenSplitPackingConfig(dataset={dataset}), max_num_documents={documents}
        ),
        optim=Optim.Config(optimizer=OptimizersContainer.Config(optimizers=[AdamW.Config(pattern=".*", lr={rate})])),
    )
"""
_MADE_UP = """\
class RandomTokens(SampleProcessor):
    @dataclasses.dataclass(kw_only=True, slots=True)
    class Config(SampleProcessor.Config):
        pass

    def __init__(self, config, *, context):
        pass

    def __call__(self, sample, rng):
        tokens = rng.integers({vocab}, size=sample["tokens"] + 1)
        return TextSequence(input_ids=tokens[:-1], labels=tokens[1:])


LENGTHS = IndexedJsonlSource.Config(patterns=(os.path.join(os.path.dirname(__file__), "{rows}"),))
MADE_UP = SingleDatasetConfig(source=LENGTHS, processor=RandomTokens.Config())


"""


def _slots(job: Job, layout: Layout) -> int:
    layers = job.shape.layers
    return layers if layers % (layout.pp * layout.vpp) == 0 else layers + END_SLOTS


def _values(job: Job, layout: Layout) -> dict[str, Any]:
    values = plan_values(job, layout)
    values["checkpoints_kept"] = max(_LEAST_KEPT, values["checkpoints_kept"])
    values["precision"] = "fp32" if values["precision"] == "tf32" else values["precision"]
    return without_idle_keys(job, values)


def _pipeline_options(job: Job, layout: Layout) -> Settings:
    if layout.pp == 1:
        return {}
    slots = _slots(job, layout)
    end_slots = int(slots > job.shape.layers)
    return {
        SCHEDULE: "Interleaved1F1B" if layout.vpp > 1 else "1F1B",
        FIRST_LESS: end_slots,
        LAST_LESS: end_slots,
        **({STAGE_LAYERS: math.ceil(slots / (layout.pp * layout.vpp))} if layout.vpp > 1 else {}),
    }


def _check(job: Job, layout: Layout) -> None:
    refuse_obstacles(LIMITS, job, layout)
    shape, chunks, slots = job.shape, layout.pp * layout.vpp, _slots(job, layout)
    is_uneven = math.ceil(slots / math.ceil(slots / chunks)) != chunks
    obstacles = (
        (shape.kv_heads % layout.tp, f"tp = {layout.tp} on {shape.kv_heads} KV heads"),
        (layout.pp > 1 and layout.accumulation < layout.pp, "fewer micro-batches than pipeline stages"),
        (layout.vpp > 1 and layout.accumulation % layout.pp, "interleaving unless pp divides the micro-batches"),
        (layout.vpp > 1 and is_uneven, f"{chunks} chunks of {shape.layers} layers; choose another vpp"),
    )
    refuse_any(LIMITS.label, obstacles)


def _arguments(settings: Settings, table: str, indent: int) -> Iterator[str]:
    for name, value in settings.items():
        if name.startswith(f"{table}."):
            written = json.dumps(value) if isinstance(value, str) else value
            yield f"{' ' * indent}{name.removeprefix(f'{table}.')}={written},"


def _model_arguments(job: Job, layout: Layout, flavor: Flavor, settings: Settings) -> Iterator[str]:
    yield f"{json.dumps(flavor.flavor)},"
    yield "parallelism=parallelism,"
    yield f"seq_len={job.data.seq_len},"
    yield from _arguments(settings, "model", 0)
    if layout.cp > 1:
        yield 'attn_backend="flex",'
    if job.recipe.precision == "fp8":
        experts = ", MXFP8GroupedLinearConverter.Config()" * job.counts.is_moe
        yield f'converters=[MXFP8LinearConverter.Config(fqns=["attention", "feed_forward"]){experts}],'


def _changes_to_model(job: Job, layout: Layout, uncut: Model | None) -> Iterator[str]:
    if uncut:
        refuse_any(LIMITS.label, [(uncut.shape.experts != job.shape.experts, "fewer experts than a flavor has")])
        yield f"model.layers = model.layers[:{job.shape.layers}]"
    if not job.recipe.compiled:
        yield "model.local_compile_regions = []"
    if layout.cp > 1:
        yield "parallelism.context_parallel_load_balancer = HeadTailCPLoadBalancer.Config()"
        yield "kernels = {FlexInnerAttention: AllGatherKVFlexInnerAttention}"
        if job.shape.kv_lora_rank:
            yield "kernels[MLAAttention] = AllGatherKVMLAFlexAttention"
        if job.shape.window:
            yield "kernels[SlidingWindowFlexInnerAttention] = AllGatherKVSlidingWindowFlexInnerAttention"
        yield "model = transform_model_config_(model, [ContextParallelTransform(inner_attention_map=kernels)])"
    if job.recipe.expert_dispatch == "deepep" and layout.ep > 1:
        tokens = layout.micro_batch * job.data.seq_len // (layout.cp * layout.tp)
        yield f"deepep = TokenDispatcherTransform(dispatcher=DeepEPTokenDispatcher, num_max_tokens_per_rank={tokens})"
        yield "model = transform_model_config_(model, [deepep])"


def _longer_context(job: Job, flavor: Flavor) -> Iterator[str]:
    if LONGEST_SEQ_LEN.get(flavor.family, math.inf) < job.data.seq_len:
        name = json.dumps(flavor.flavor)
        yield "# Longer than torchtitan builds this model for."
        yield f"MODEL_FLAVORS[{name}] = (MODEL_FLAVORS[{name}][0], {job.data.seq_len})"


def _imports(body: str, flavor: Flavor) -> Iterator[str]:
    yield "import dataclasses\n" * ("dataclasses" in body) + "import os\n"
    for module, names in _HOMES.items():
        if used := [name for name in names if name in body]:
            yield f"from torchtitan.{module} import {', '.join(used)}"
    yield f"from torchtitan.models.{flavor.family} import build_model_config"
    if "MODEL_FLAVORS" in body:
        yield f"from torchtitan.models.{flavor.family}.flavors import MODEL_FLAVORS"


def _running(job: Job, prediction: Prediction, setup: Setup, kept: object) -> str:
    if setup.trial_steps:
        return "metrics=MetricsProcessor.Config(log_freq=1)"
    return f"checkpointer=CheckpointManager.Config(interval={checkpoint_steps(job, prediction)}, keep_latest_k={kept})"


def torchtitan_recipe(job: Job, prediction: Prediction, setup: Setup) -> str:
    layout, flavor = prediction.layout, flavor_of(setup.uncut_model or job.model)
    _check(job, layout)
    values = _values(job, layout) | {"sequence_parallel": layout.sequence_parallel or layout.tp == 1}
    settings = {**TORCHTITAN_RECIPE.write(values), **_pipeline_options(job, layout)}
    loss = "CrossEntropyLoss.Config(global_vocab_size=decoder_vocab_size(model))"
    # Offloaded shards are made on the host, where each needs a seed of its own.
    seeds = '        debug=DebugConfig(distinct_seed_mesh_axes=["pp", "dp_shard"]),\n'
    body = _RECIPE.format(
        function=FUNCTION,
        parallelism="\n".join(_arguments(settings, "parallelism", 8)),
        before="".join(f"    {line}\n" for line in _longer_context(job, flavor)),
        model="\n".join(f"        {line}" for line in _model_arguments(job, layout, flavor, settings)),
        after="".join(f"    {line}\n" for line in _changes_to_model(job, layout, setup.uncut_model)),
        training="\n".join(_arguments(settings, "training", 12)),
        remat=settings["activation_remat"] + ("" if layout.recompute == "none" else "()"),
        loss=f"{settings['loss']}(loss_fn={loss})" if job.recipe.fused_loss else loss,
        running=_running(job, prediction, setup, settings["checkpointer.keep_latest_k"]),
        dataset="MADE_UP" if setup.trial_steps else 'DATASETS["c4"]',
        rate=learning_rate_of(job),
        debug=seeds * (job.recipe.offload == "all"),
        documents=max(_LEAST_DOCUMENTS, layout.micro_batch * job.data.seq_len // _TOKENS_PER_DOCUMENT),
    )
    if setup.trial_steps:
        body = _MADE_UP.format(vocab=job.shape.vocab, rows=ROWS) + body
    start = f'"""Start it with: torchrun ... -m torchtitan.train --module {MODULE} --config {FUNCTION}"""\n'
    return "\n".join((start, *_imports(body, flavor), "\n", body))


def recipe_notes(job: Job) -> tuple[str, ...]:
    notes = [f"The recipe, {MODULE}.py, is for torchtitan 0.4. Put your data and tokenizer in it."]
    if flavor_of(job.model).family == OWN_FAMILY:
        notes.append(f"It has no built-in {job.model.name}: import a build_model_config of your own.")
    if job.recipe.precision == "fp8":
        notes.append("Its MXFP8 needs a nightly torchao.")
    if job.scenario.checkpoints_kept < _LEAST_KEPT:
        notes.append(f"It keeps at least {_LEAST_KEPT} checkpoints.")
    return *notes, *environment_notes(torch_environment(job))


def _export(job: Job, prediction: Prediction) -> Export:
    return Export(torchtitan_recipe(job, prediction, Setup()), f"{MODULE}.py", recipe_notes(job))


EXPORTS = (
    ExportKind("torchtitan", "a Python recipe for torchtitan 0.4", _export, ("torchtitan",)),
    ExportKind("torchtitan-recipe", "the same", _export, ("torchtitan",)),
)
