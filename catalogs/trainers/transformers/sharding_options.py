"""DeepSpeed's JSON (0.20) and accelerate's YAML (1.16): the files that say how the Trainer's states are sharded."""

from llmplan.catalogs.trainers.options import (
    Derived,
    DirectOption,
    OptionMapping,
    OptionTable,
    Pattern,
    Row,
    Settings,
    Values,
    choices,
    switch,
    whole,
)

_AUTOCAST = "torch_autocast.enabled"
_ON_HOST = Pattern("cpu|nvme", "cpu")


def _stage_rows(name: str) -> tuple[OptionMapping, ...]:
    return choices("zero", name, {stage: stage for stage in range(4)})


def _offload_rows(optimizer: str, params: str) -> tuple[OptionMapping, ...]:
    return (
        OptionMapping({"offload": "all"}, {params: _ON_HOST}, {optimizer: "cpu"}),
        OptionMapping({"offload": "optimizer"}, {optimizer: _ON_HOST}),
        OptionMapping({"offload": "none"}, {optimizer: "none"}, {params: "none"}),
    )


DEEPSPEED = OptionTable(
    "DeepSpeed",
    (
        DirectOption("global_batch", "train_batch_size"),
        DirectOption("micro_batch", "train_micro_batch_size_per_gpu"),
        DirectOption("accumulation", "gradient_accumulation_steps"),
        OptionMapping({"precision": "bf16"}, {"bf16.enabled": Pattern("true", True)}),
        OptionMapping({"precision": "fp16"}, {"fp16.enabled": Pattern("true", True)}),
        OptionMapping({"precision": "bf16"}, {_AUTOCAST: Pattern("true"), "torch_autocast.dtype": Pattern("bf")}),
        OptionMapping({"precision": "fp16"}, {_AUTOCAST: Pattern("true")}),
        OptionMapping({"precision": "fp32"}, {"bf16.enabled": False, "fp16.enabled": False}),
        *_stage_rows("zero_optimization.stage"),
        *_offload_rows("zero_optimization.offload_optimizer.device", "zero_optimization.offload_param.device"),
        OptionMapping({"offload": "optimizer"}, {"zero_optimization.cpu_offload": Pattern("true")}),
        OptionMapping({"optimizer": "adamw"}, {"optimizer.type": Pattern("^(fused|cpu)?adamw?$")}),
        OptionMapping({"optimizer": "muon"}, {"optimizer.type": Pattern("muon")}),
        Derived(
            ("tp",), ("tensor_parallel.autotp_size",), lambda s: _above_one("tp", s, "tensor_parallel.autotp_size")
        ),
        Derived(
            ("cp",),
            ("sequence_parallel_size",),
            lambda s: _above_one("cp", s, "sequence_parallel_size"),
            lambda values: {"sequence_parallel_size": values["cp"]} if values["cp"] > 1 else {},
        ),
    ),
    {"zero": 0, "offload": "none"},
    {"bfloat16.enabled": "bf16.enabled"},
    folders=("transformers",),
)


def _above_one(key: str, settings: Settings, name: str) -> Values:
    return {key: degree} if (degree := whole(settings, name)) > 1 else {}


_DEGREE = "parallelism_config.parallelism_config_{}_size"
_REPLICATE, _SHARD, _CONTEXT, _ULYSSES = map(_DEGREE.format, ("dp_replicate", "dp_shard", "cp", "sp"))


def hybrid_shard_size(settings: Settings, replicate: str, shard: str, context: str) -> Values:
    """PyTorch's meshes always shard over cp too."""
    if whole(settings, replicate, 1) == 1 or not whole(settings, shard):
        return {}
    return {"shard_size": whole(settings, shard) * whole(settings, context, 1)}


def _write_mesh(values: Values) -> Settings:
    shard = values["shard_size"] // values["cp"]
    is_plain = values["cp"] == 1 and shard == values["dp"]
    return {} if is_plain else {_REPLICATE: values["dp"] // shard, _SHARD: shard, _CONTEXT: values["cp"]}


def _write_ulysses(values: Values) -> Settings:
    backend = "parallelism_config.parallelism_config_sp_backend"
    return {_SHARD: values["dp"], _ULYSSES: values["cp"], backend: "deepspeed"} if values["cp"] > 1 else {}


def fsdp_rows(prefix: str) -> tuple[Row, ...]:
    """FSDP 2 takes true or false where FSDP 1 took a strategy's name or number."""
    reshard, strategy = f"{prefix}reshard_after_forward", f"{prefix}sharding_strategy"
    names = {2: "shard_grad_op|zero2|^[25]$", 3: "full_shard|hybrid_shard|^[14]$", 0: "no_shard|^3$"}
    return (
        OptionMapping({"zero": 3}, {reshard: Pattern("^true$", True)}),
        OptionMapping({"zero": 2}, {reshard: Pattern("^false$", False)}),
        *(
            OptionMapping({"zero": zero}, {name: Pattern(words)})
            for name in (reshard, strategy)
            for zero, words in names.items()
        ),
        *switch("offload", f"{prefix}offload_params", "all", "none"),
        *switch("offload", f"{prefix}cpu_offload", "all", "none"),
        OptionMapping({"recompute": "full"}, {f"{prefix}activation_checkpointing": Pattern("true")}),
    )


_ACCELERATE_ROWS: tuple[Row, ...] = (
    *choices("precision", "mixed_precision", {"bf16": "bf16", "fp16": "fp16", "fp8": "fp8"}),
    DirectOption("gpus", "num_processes"),
    OptionMapping({"compiled": True}, {"dynamo_config.dynamo_backend": Pattern("^(?!no$|false$)")}),
)
_TP = Derived(("tp",), (_DEGREE.format("tp"),), lambda s: {"tp": whole(s, _DEGREE.format("tp"), 1)})

ACCELERATE = OptionTable("accelerate", _ACCELERATE_ROWS, {"zero": 0, "offload": "none"}, folders=("transformers",))
ACCELERATE_FSDP = OptionTable(
    "accelerate's FSDP",
    (
        *_ACCELERATE_ROWS,
        *fsdp_rows("fsdp_config.fsdp_"),
        _TP,
        Derived(
            ("shard_size", "cp"),
            (_REPLICATE, _SHARD, _CONTEXT),
            lambda s: {"cp": whole(s, _CONTEXT, 1), **hybrid_shard_size(s, _REPLICATE, _SHARD, _CONTEXT)},
            _write_mesh,
        ),
    ),
    {"zero": 3, "offload": "none"},
    folders=("transformers",),
)
ACCELERATE_DEEPSPEED = OptionTable(
    "accelerate's DeepSpeed",
    (
        *_ACCELERATE_ROWS,
        *_stage_rows("deepspeed_config.zero_stage"),
        DirectOption("accumulation", "deepspeed_config.gradient_accumulation_steps"),
        *_offload_rows("deepspeed_config.offload_optimizer_device", "deepspeed_config.offload_param_device"),
        Derived(("cp",), (_ULYSSES, _SHARD, _REPLICATE), lambda s: _above_one("cp", s, _ULYSSES), _write_ulysses),
    ),
    {"zero": 2, "offload": "none"},
    folders=("transformers",),
)
