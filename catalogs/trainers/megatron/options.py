"""Megatron's options (core 0.20 and 0.21), with underscores for hyphens. ms-swift and LLaMA-Factory use them too."""

import re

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
    switch,
    whole,
)

VIRTUAL_STAGES = "num_virtual_stages_per_pipeline_rank"
_STAGE_LAYERS = "num_layers_per_virtual_pipeline_stage"
_LAYOUT = "pipeline_model_parallel_layout"
_END_SLOTS = ("account_for_embedding_in_pipeline_split", "account_for_loss_in_pipeline_split")
_INSTANCES = "num_distributed_optimizer_instances"
_GATHER = {"use_distributed_optimizer": True, "overlap_param_gather": True}
_FSDP = {**_GATHER, "ckpt_format": "fsdp_dtensor"}
_STRATEGY = "data_parallel_sharding_strategy"
_DISPATCHER = "moe_token_dispatcher_type"
_FUSIONS_OFF = {"no_bias_swiglu_fusion": True, "no_bias_gelu_fusion": True, "no_rope_fusion": True}


def _chunks_in(layout: str) -> int:
    """A bar ends each chunk, and (tt|)*3 repeats one."""
    repeated = sum(group.count("|") * (int(times) - 1) for group, times in re.findall(r"\(([^()]*)\)\*(\d+)", layout))
    return 1 + layout.count("|") + repeated


def _read_vpp(settings: Settings) -> Values:
    pp = whole(settings, "pipeline_model_parallel_size", 1)
    slots = whole(settings, "num_layers") + sum(is_on(settings.get(name)) for name in _END_SLOTS)
    if layout := settings.get(_LAYOUT) or settings.get("hybrid_layer_pattern"):
        return {"vpp": max(1, _chunks_in(str(layout)) // pp)}
    if whole(settings, _STAGE_LAYERS) and pp > 1:
        return {"vpp": max(1, slots // (pp * whole(settings, _STAGE_LAYERS)))}
    return {"vpp": whole(settings, VIRTUAL_STAGES)} if whole(settings, VIRTUAL_STAGES) and pp > 1 else {}


def _write_vpp(values: Values) -> Settings:
    return {VIRTUAL_STAGES: values["vpp"]} if values["vpp"] > 1 else {}


def _sharded(zero: int, strategy: str) -> OptionMapping:
    return OptionMapping({"zero": zero}, {"use_megatron_fsdp": True, _STRATEGY: strategy}, _FSDP)


LAYOUT_ROWS: tuple[Row, ...] = (
    DirectOption("tp", "tensor_model_parallel_size"),
    DirectOption("pp", "pipeline_model_parallel_size"),
    DirectOption("cp", "context_parallel_size"),
    DirectOption("ep", "expert_model_parallel_size"),
    Derived(("vpp",), (VIRTUAL_STAGES, _STAGE_LAYERS, _LAYOUT, *_END_SLOTS), _read_vpp, _write_vpp),
    *switch("sequence_parallel", "sequence_parallel"),
    _sharded(2, "optim_grads"),
    _sharded(3, "optim_grads_params"),
    OptionMapping({"zero": 1}, {"use_megatron_fsdp": SET, _STRATEGY: "optim"}),
    OptionMapping({"zero": 0}, {"use_megatron_fsdp": SET, _STRATEGY: "no_shard"}),
    OptionMapping({"zero": 3}, {"use_megatron_fsdp": SET}),
    OptionMapping({"zero": 3}, {"use_torch_fsdp2": SET}),
    OptionMapping({"zero": 1}, {"use_distributed_optimizer": True}, _GATHER),
    OptionMapping({"zero": 1}, {"optimizer": Pattern("dist_muon")}),
    OptionMapping({"zero": 0}, {"use_distributed_optimizer": False}),
    OptionMapping({"recompute": "selective"}, {"recompute_activations": SET}),
    OptionMapping(
        {"recompute": "full"},
        {"recompute_granularity": "full"},
        {"recompute_method": "uniform", "recompute_num_layers": 1},
    ),
    OptionMapping({"recompute": "selective"}, {"recompute_granularity": "selective"}),
    OptionMapping({"recompute": "full"}, {"checkpoint_activations": SET}),
    OptionMapping({"recompute": "full"}, {"activations_checkpoint_method": SET}),
    OptionMapping({"recompute": "none"}, {"recompute_granularity": Pattern("^none$")}),
    OptionMapping({"recompute": "none"}, {}),
    OptionMapping({"offload": "optimizer"}, {"optimizer_cpu_offload": True}, {"use_precision_aware_optimizer": True}),
    OptionMapping({"offload": "none"}, {"optimizer_cpu_offload": False}),
)
KERNEL_ROWS: tuple[Row, ...] = (
    # Delayed scaling, the default, is refused with the recomputation of norms.
    OptionMapping(
        {"precision": "fp8"},
        {"fp8_format": Pattern("hybrid|e4m3", "hybrid")},
        {"bf16": True, "fp8_recipe": "tensorwise"},
    ),
    OptionMapping({"precision": "bf16"}, {"bf16": True}),
    # The prediction has FP32 gradients, which Megatron keeps by itself only under bf16.
    OptionMapping({"precision": "fp16"}, {"fp16": True}, {"accumulate_allreduce_grads_in_fp32": True}),
    *choices("optimizer", "optimizer", {"adamw": "adam", "sgd": "sgd", "muon": Pattern("muon", "muon")}),
    OptionMapping({"flash_attention": False}, {"attention_backend": Pattern("unfused|local", "unfused")}),
    OptionMapping({"flash_attention": True}, {"attention_backend": Pattern("flash|^fused|auto")}),
    OptionMapping({"flash_attention": True}, {}),
    *switch("fused_loss", "cross_entropy_loss_fusion"),
    OptionMapping({"fused_kernels": False}, _FUSIONS_OFF, {"no_bias_dropout_fusion": True}),
    OptionMapping(
        {"cuda_graphs": True}, {"cuda_graph_impl": Pattern("^(?!none)", "transformer_engine")}, {"te_rng_tracker": True}
    ),
    OptionMapping({"cuda_graphs": True}, {"enable_cuda_graph": SET}),
    OptionMapping({"expert_dispatch": "deepep"}, {_DISPATCHER: "flex"}, {"moe_flex_dispatcher_backend": "deepep"}),
    *choices("expert_dispatch", _DISPATCHER, {"alltoall": Pattern("alltoall", "alltoall"), "allgather": "allgather"}),
    *switch("routing", "moe_router_force_load_balancing", "balanced", "real"),
    DirectOption("mtp_layers", "mtp_num_layers"),
)
BATCH_ROWS: tuple[Row, ...] = (
    DirectOption("micro_batch", "micro_batch_size"),
    DirectOption("global_batch", "global_batch_size"),
    DirectOption("steps", "train_iters"),
)
LAYOUT_DEFAULTS = {"tp": 1, "pp": 1, "cp": 1, "ep": 1, "vpp": 1, "sequence_parallel": False, "offload": "none"}
SPELLINGS = {
    "virtual_pipeline_model_parallel_size": VIRTUAL_STAGES,
    "moe_expert_parallel_size": "expert_model_parallel_size",
}
# What the prediction takes Megatron to do.
COVERED = (
    r"overlap_(grad_reduce|param_gather|p2p_comm)$|tp_comm_overlap$|moe_(grouped_gemm|permute_fusion)$|use_flash_attn"
    r"|(bias_activation|apply_rope)_fusion|expert_tensor_parallel_size|fp8_(amax|margin|recipe)"
    r"|cuda_graph_modules|moe_enable_deepep|decoder_(first|last)_pipeline"
)


def _read_kv_heads(settings: Settings) -> Values:
    is_grouped = is_on(settings.get("group_query_attention"))
    groups = whole(settings, "num_query_groups", 1) if is_grouped else whole(settings, "num_key_value_heads")
    return {"kv_heads": groups} if groups else {}


def _write_kv_heads(values: Values) -> Settings:
    is_grouped = values["kv_heads"] and values["kv_heads"] != values["heads"]
    return {"group_query_attention": True, "num_query_groups": values["kv_heads"]} if is_grouped else {}


SHAPE_ROWS: tuple[Row, ...] = (
    DirectOption("layers", "num_layers"),
    DirectOption("hidden", "hidden_size"),
    DirectOption("ffn", "ffn_hidden_size"),
    DirectOption("heads", "num_attention_heads"),
    DirectOption("head_dim", "kv_channels"),
    Derived(("kv_heads",), ("group_query_attention", "num_query_groups"), _read_kv_heads, _write_kv_heads),
    DirectOption("vocab", "vocab_size"),
    *switch("gated_mlp", "swiglu"),
    OptionMapping({"gated_mlp": True}, {"quick_geglu": SET}),
    *switch("tied_embeddings", "untie_embeddings_and_output_weights", False, True),
    DirectOption("experts", "num_experts"),
    DirectOption("experts_per_token", "moe_router_topk"),
    DirectOption("expert_ffn", "moe_ffn_hidden_size"),
)


def _read_instances(settings: Settings) -> Values:
    """The importer divides the replicas by it, once it knows the GPUs."""
    return {"shard_groups": whole(settings, _INSTANCES)} if whole(settings, _INSTANCES) > 1 else {}


def _write_instances(values: Values) -> Settings:
    groups = values["dp"] * values["cp"] // values["shard_size"] if values["zero"] else 1
    return {_INSTANCES: groups} if groups > 1 else {}


MEGATRON = OptionTable(
    "Megatron-LM",
    (
        *SHAPE_ROWS,
        DirectOption("seq_len", "seq_length"),
        *BATCH_ROWS,
        *LAYOUT_ROWS,
        Derived(("shard_size",), (_INSTANCES,), _read_instances, _write_instances),
        *KERNEL_ROWS,
        OptionMapping({"precision": "fp32"}, {}),
    ),
    {
        **LAYOUT_DEFAULTS,
        "method": "full",
        "packing": True,
        "zero": 0,
        "recompute": "none",
        "precision": "fp32",
        "optimizer": "adamw",
        "fused_loss": False,
        "gated_mlp": False,
        "tied_embeddings": True,
    },
    SPELLINGS,
    covered=COVERED,
    folders=("megatron",),
)
