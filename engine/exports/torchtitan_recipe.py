"""A recipe for torchtitan 0.4, which takes its settings as a Python function and no longer as flags."""

import json
from collections.abc import Iterator

from llmplan.engine.exports.common import Export, checkpoint_steps
from llmplan.engine.exports.options.table import Settings
from llmplan.engine.exports.options.torchtitan import TORCHTITAN_RECIPE
from llmplan.engine.exports.torchtitan import (
    flavor_in,
    pipeline_options,
    refuse_layout,
    shared_notes,
    torchtitan_values,
)
from llmplan.engine.facts.flavors import FAMILIES, OWN_FAMILY, RECIPE_RELEASE, Family, Flavor
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.prediction import Prediction

MODULE, FUNCTION = "planned_recipe", "planned"
_TOKENS_PER_DOCUMENT = 512  # as its own recipes reckon the most documents in a micro-batch
_LEAST_DOCUMENTS = 16
# Where each name that a recipe may use comes from, under torchtitan.
_HOMES = {
    "components.checkpointer": ("CheckpointManager",),
    "components.data": ("ConcatThenSplitPackingConfig", "GrainDataLoader"),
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
    "models.common.attention": ("FlexInnerAttention",),
    "models.common.attention.cp_attention": ("AllGatherKVFlexInnerAttention",),
    "models.common.config_utils": ("decoder_vocab_size",),
    "models.common.moe.token_dispatcher": ("DeepEPTokenDispatcher",),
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
        checkpointer=CheckpointManager.Config(interval={interval}, keep_latest_k={kept}),
{debug}        # Put your own tokenizer's folder, data and learning rate here.
        hf_assets_path=os.environ.get("HF_ASSETS_PATH", "./assets/hf"),
        dataloader=GrainDataLoader.Config(
            dataset=ConcatThenSplitPackingConfig(dataset=DATASETS["c4"]), max_num_documents={documents}
        ),
        optim=Optim.Config(optimizer=OptimizersContainer.Config(optimizers=[AdamW.Config(pattern=".*", lr=3e-4)])),
    )
"""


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
        experts = ", MXFP8GroupedLinearConverter.Config()" * job.counts.is_sparse
        yield f'converters=[MXFP8LinearConverter.Config(fqns=["attention", "feed_forward"]){experts}],'


def _changes_to_model(job: Job, layout: Layout) -> Iterator[str]:
    if not job.recipe.compiled:
        yield "model.local_compile_regions = []"
    if layout.cp > 1:
        yield "parallelism.context_parallel_load_balancer = HeadTailCPLoadBalancer.Config()"
        yield "kernels = {FlexInnerAttention: AllGatherKVFlexInnerAttention}"
        yield "model = transform_model_config_(model, [ContextParallelTransform(inner_attention_map=kernels)])"
    if job.recipe.expert_dispatch == "deepep" and layout.ep > 1:
        tokens = layout.micro_batch * job.data.seq_len // (layout.cp * layout.tp)
        yield f"deepep = TokenDispatcherTransform(dispatcher=DeepEPTokenDispatcher, num_max_tokens_per_rank={tokens})"
        yield "model = transform_model_config_(model, [deepep])"


def _longer_context(job: Job, flavor: Flavor) -> Iterator[str]:
    if 0 < FAMILIES.get(flavor.family, Family()).longest_seq_len < job.data.seq_len:
        name = json.dumps(flavor.flavor)
        yield "# Longer than torchtitan builds this model for."
        yield f"MODEL_FLAVORS[{name}] = (MODEL_FLAVORS[{name}][0], {job.data.seq_len})"


def _imports(body: str, flavor: Flavor) -> Iterator[str]:
    yield "import os\n"
    for module, names in _HOMES.items():
        if used := [name for name in names if name in body]:
            yield f"from torchtitan.{module} import {', '.join(used)}"
    yield f"from torchtitan.models.{flavor.family} import build_model_config"
    if "MODEL_FLAVORS" in body:
        yield f"from torchtitan.models.{flavor.family}.flavors import MODEL_FLAVORS"


def torchtitan_recipe(job: Job, prediction: Prediction) -> str:
    layout, flavor = prediction.layout, flavor_in(job, RECIPE_RELEASE)
    refuse_layout(job, layout, RECIPE_RELEASE)
    values = torchtitan_values(job, layout) | {"sequence_parallel": layout.sequence_parallel or layout.tp == 1}
    settings = {**TORCHTITAN_RECIPE.write(values), **pipeline_options(job, layout)}
    loss = "CrossEntropyLoss.Config(global_vocab_size=decoder_vocab_size(model))"
    # Offloaded shards are made on the host, where each needs a seed of its own.
    seeds = '        debug=DebugConfig(distinct_seed_mesh_axes=["pp", "dp_shard"]),\n'
    body = _RECIPE.format(
        function=FUNCTION,
        parallelism="\n".join(_arguments(settings, "parallelism", 8)),
        before="".join(f"    {line}\n" for line in _longer_context(job, flavor)),
        model="\n".join(f"        {line}" for line in _model_arguments(job, layout, flavor, settings)),
        after="".join(f"    {line}\n" for line in _changes_to_model(job, layout)),
        training="\n".join(_arguments(settings, "training", 12)),
        remat=settings["activation_remat"] + ("" if layout.recompute == "none" else "()"),
        loss=f"{settings['loss']}(loss_fn={loss})" if job.recipe.fused_loss else loss,
        interval=checkpoint_steps(job, prediction),
        kept=settings["checkpointer.keep_latest_k"],
        debug=seeds * (job.recipe.offload == "all"),
        documents=max(_LEAST_DOCUMENTS, layout.micro_batch * job.data.seq_len // _TOKENS_PER_DOCUMENT),
    )
    start = f'"""Start it with: torchrun ... -m torchtitan.train --module {MODULE} --config {FUNCTION}"""\n'
    return "\n".join((start, *_imports(body, flavor), "\n", body))


def recipe_notes(job: Job) -> tuple[str, ...]:
    notes = [f"The recipe, {MODULE}.py, is for torchtitan {RECIPE_RELEASE}. Put your data and tokenizer in it."]
    if flavor_in(job, RECIPE_RELEASE).family == OWN_FAMILY:
        notes.append(f"{RECIPE_RELEASE} has no built-in {job.model.name}: import a build_model_config of your own.")
    if job.recipe.precision == "fp8":
        notes.append("Its MXFP8 needs a nightly torchao.")
    return *notes, *shared_notes(job)


def export_torchtitan_recipe(job: Job, prediction: Prediction) -> Export:
    return Export(torchtitan_recipe(job, prediction), f"{MODULE}.py", recipe_notes(job))
