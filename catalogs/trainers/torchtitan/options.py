"""torchtitan's options: the TOML and flags of 0.2.2 and before, and the Python recipes of 0.4."""

import math

from llmplan.catalogs.trainers.options import (
    SET,
    Derived,
    DirectOption,
    OptionMapping,
    OptionTable,
    Pattern,
    Row,
    Settings,
    Values,
    choices,
    is_on,
    matches,
    switch,
    whole,
)
from llmplan.catalogs.trainers.transformers.sharding_options import hybrid_shard_size

REPLICATE, SHARD, TENSOR, PIPELINE, CONTEXT, EXPERT = (
    f"parallelism.{axis}_degree"
    for axis in (
        "data_parallel_replicate",
        "data_parallel_shard",
        "tensor_parallel",
        "pipeline_parallel",
        "context_parallel",
        "expert_parallel",
    )
)
_OFFLOAD = "training.enable_cpu_offload"
_RESHARD = "parallelism.fsdp_reshard_after_forward"
SCHEDULE, STAGE_LAYERS, FIRST_LESS, LAST_LESS, _MICRO_BATCH = (
    f"parallelism.pipeline_parallel_{name}"
    for name in ("schedule", "layers_per_stage", "first_stage_less_layers", "last_stage_less_layers", "microbatch_size")
)
_LOCAL_BATCH, _GLOBAL_BATCH = "training.local_batch_size", "training.global_batch_size"
_MICRO_TOKENS, _STEP_TOKENS = "training.num_tokens_per_microbatch_per_dp_rank", "training.num_tokens_per_train_step"
_CONTEXT_LENGTH, _MICRO_BATCHES = "training.max_context_length", "parallelism.num_pp_microbatches"
_DEFAULT_LOCAL_BATCH, _DEFAULT_SEQ_LEN, _DEFAULT_MICRO_TOKENS = 8, 2048, 16_384


def _read_sharding(settings: Settings) -> Values:
    if is_on(settings.get(_OFFLOAD)):  # which is planned only with full sharding
        return {"zero": 3, **hybrid_shard_size(settings, REPLICATE, SHARD, CONTEXT)}
    if whole(settings, SHARD) == 1 and whole(settings, CONTEXT, 1) == 1:
        return {"zero": 0}
    # In a pipeline, the default keeps the gathered weights from one micro-batch to the next.
    is_pipelined = whole(settings, PIPELINE, 1) > 1
    keeps = matches(settings.get(_RESHARD), "never") or (is_pipelined and not matches(settings.get(_RESHARD), "always"))
    return {"zero": 2 if keeps else 3, **hybrid_shard_size(settings, REPLICATE, SHARD, CONTEXT)}


def _write_sharding(values: Values) -> Settings | None:
    if values["zero"] == 1:
        return None
    shard = max(1, values["shard_size"] // values["cp"]) if values["zero"] else 1
    policies = {2: "never", 3: "always" if values["pp"] > 1 else "default"}
    return {REPLICATE: values["dp"] // shard, SHARD: shard, _RESHARD: policies.get(values["zero"], "default")}


def _read_batch(settings: Settings) -> Values:
    """In a pipeline, the local batch is all of a rank's micro-batches."""
    local = whole(settings, _LOCAL_BATCH, _DEFAULT_LOCAL_BATCH)
    micro_batch = whole(settings, _MICRO_BATCH, 1) if whole(settings, PIPELINE, 1) > 1 else local
    if whole(settings, _GLOBAL_BATCH):
        return {"micro_batch": micro_batch, "global_batch": whole(settings, _GLOBAL_BATCH)}
    return {"micro_batch": micro_batch, "accumulation": max(1, local // micro_batch)}


def _write_batch(values: Values) -> Settings:
    if values["pp"] == 1:
        return {_LOCAL_BATCH: values["micro_batch"], _GLOBAL_BATCH: values["global_batch"]}
    local = values["micro_batch"] * values["accumulation"]
    return {_LOCAL_BATCH: local, _GLOBAL_BATCH: values["global_batch"], _MICRO_BATCH: values["micro_batch"]}


def _read_token_batch(settings: Settings) -> Values:
    seq_len = whole(settings, _CONTEXT_LENGTH, _DEFAULT_SEQ_LEN)
    micro_batch = math.ceil(whole(settings, _MICRO_TOKENS, _DEFAULT_MICRO_TOKENS) / seq_len)
    if whole(settings, _STEP_TOKENS):
        return {"micro_batch": micro_batch, "global_batch": math.ceil(whole(settings, _STEP_TOKENS) / seq_len)}
    is_pipelined = whole(settings, PIPELINE, 1) > 1
    return {"micro_batch": micro_batch, "accumulation": whole(settings, _MICRO_BATCHES, 1) if is_pipelined else 1}


def _write_token_batch(values: Values) -> Settings:
    return {
        _MICRO_TOKENS: values["micro_batch"] * values["seq_len"],
        _STEP_TOKENS: values["global_batch"] * values["seq_len"],
        **({_MICRO_BATCHES: values["accumulation"]} if values["pp"] > 1 else {}),
    }


_BATCH_KEYS = ("micro_batch", "accumulation", "global_batch")
_SHARED_ROWS: tuple[Row, ...] = (
    DirectOption("steps", "training.steps"),
    Derived(("zero", "shard_size"), (REPLICATE, SHARD, _RESHARD), _read_sharding, _write_sharding),
    DirectOption("tp", TENSOR),
    DirectOption("pp", PIPELINE),
    DirectOption("cp", CONTEXT),
    DirectOption("ep", EXPERT),
    *switch("offload", _OFFLOAD, "all", "none"),
)
_PRECISION_ROWS: tuple[Row, ...] = (
    OptionMapping({"precision": "pure-bf16"}, {"training.dtype": "bfloat16"}),
    OptionMapping({"precision": "fp32"}, {"training.mixed_precision_param": "float32"}),
    OptionMapping({"precision": "bf16"}, {"training.mixed_precision_param": "bfloat16"}),
)
_DEFAULTS = {
    "objective": "train",
    "method": "full",
    "packing": True,
    "seq_len": _DEFAULT_SEQ_LEN,
    "steps": 10_000,
    "tp": 1,
    "pp": 1,
    "cp": 1,
    "ep": 1,
    "offload": "none",
    "precision": "bf16",
    "optimizer": "adamw",
    "flash_attention": True,
}
_COVERED = r"validat|parallelism\.(pipeline_parallel_|expert_tensor_)|.*float8\.|.*selective_ac_option|compile\.comp"
_OLDER_TABLES = {
    f"{table}.{name.partition('.')[2]}": name
    for table in ("training", "experimental")
    for name in (REPLICATE, SHARD, TENSOR, PIPELINE, CONTEXT, EXPERT, SCHEDULE, _RESHARD)
}

TORCHTITAN = OptionTable(
    "torchtitan",
    (
        DirectOption("seq_len", "training.seq_len"),
        Derived(_BATCH_KEYS, (_LOCAL_BATCH, _GLOBAL_BATCH, _MICRO_BATCH), _read_batch, _write_batch),
        *_SHARED_ROWS,
        *choices("recompute", "activation_checkpoint.mode", {mode: mode for mode in ("none", "selective", "full")}),
        DirectOption("checkpoints_kept", "checkpoint.keep_latest_k"),
        *switch("compiled", "compile.enable"),
        OptionMapping(
            {"precision": "fp8"},
            {"model.converters": Pattern("float8|mx", "quantize.linear.float8")},
            # The prediction keeps the output layer and the router in 16 bits.
            {"quantize.linear.float8.filter_fqns": "output,router.gate"},
        ),
        OptionMapping({"precision": "fp8"}, {"float8.enable_float8_linear": SET}),
        *_PRECISION_ROWS,
        OptionMapping({"optimizer": "adamw"}, {"optimizer.name": Pattern("^adamw?$", "AdamW")}),
        OptionMapping({"expert_dispatch": "deepep"}, {"parallelism.expert_parallel_comm_backend": "deepep"}),
        OptionMapping({"expert_dispatch": "alltoall"}, {}),
        *switch("routing", "debug.moe_force_load_balance", "balanced", "real"),
    ),
    {**_DEFAULTS, "recompute": "selective", "compiled": False, "cuda_graphs": False},
    {
        **_OLDER_TABLES,
        "training.batch_size": _LOCAL_BATCH,
        "training.data_parallel_degree": SHARD,
        "training.compile": "compile.enable",
        "training.enable_float8_linear": "float8.enable_float8_linear",
    },
    covered=_COVERED,
    folders=("torchtitan",),
)

TORCHTITAN_RECIPE = OptionTable(
    "torchtitan 0.4",
    (
        DirectOption("seq_len", _CONTEXT_LENGTH),
        Derived(_BATCH_KEYS, (_MICRO_TOKENS, _STEP_TOKENS, _MICRO_BATCHES), _read_token_batch, _write_token_batch),
        *_SHARED_ROWS,
        *switch("sequence_parallel", "parallelism.enable_sequence_parallel"),
        *choices(
            "recompute",
            "activation_remat",
            {"full": "FullActivationRematConfig", "selective": "DefaultActivationRematConfig", "none": "None"},
        ),
        DirectOption("checkpoints_kept", "checkpointer.keep_latest_k"),
        *switch("cuda_graphs", "training.disable_cuda_graphs", False, True),
        *choices("fused_loss", "loss", {True: "ChunkedLossWrapper.Config", False: "CrossEntropyLoss.Config"}),
        OptionMapping({"precision": "fp8"}, {"model.converters": Pattern("mxfp8")}),
        *_PRECISION_ROWS,
        DirectOption("mtp_layers", "model.num_mtp_layers"),
    ),
    {**_DEFAULTS, "recompute": "selective", "cuda_graphs": True},
    covered=_COVERED + "|parallelism.context_parallel_load|.*_dtype",
    folders=("torchtitan",),
)
