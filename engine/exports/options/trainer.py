"""transformers' TrainingArguments (5.27), which LLaMA-Factory, axolotl, TRL and ms-swift all build on."""

import json

from llmplan.engine.exports.options.table import SET, Holds, Like, Means, Row, Table, choices, switch

_SYNC_EACH_BATCH = '{"gradient_accumulation_kwargs":{"sync_each_batch":true}}'


def optimizer_rows(name: str) -> tuple[Means, ...]:
    words: dict[object, object] = {
        "paged-adamw-8bit": Like("paged_?adam.*8bit", "paged_adamw_8bit"),
        "adamw-8bit": Like("adam.*8bit", "adamw_bnb_8bit"),
        "adamw": Like(r"(^|\.)(paged_?)?adamw?(_(torch|hf|apex|32bit))?(_fused)?$", "adamw_torch_fused"),
        "adafactor": Like(r"(^|\.)adafactor$", "adafactor"),
        "sgd": Like(r"(^|\.)sgd$", "sgd"),
    }
    # bitsandbytes' crashes on the tensors of FSDP 2, and torchao's doesn't.
    under_fsdp = Means({"optimizer": "adamw-8bit", "framework": "fsdp"}, {}, {name: "adamw_torch_8bit"})
    return under_fsdp, *choices("optimizer", name, words)


BATCH_ROWS: tuple[Row, ...] = (
    Holds("micro_batch", "per_device_train_batch_size"),
    Holds("accumulation", "gradient_accumulation_steps"),
    Holds("steps", "max_steps"),
    Holds("epochs", "num_train_epochs"),
    Holds("checkpoints_kept", "save_total_limit"),
)
PRECISION_ROWS: tuple[Row, ...] = (
    Means({"precision": "bf16"}, {"bf16": True}),
    Means({"precision": "fp16"}, {"fp16": True}),
    Means({"precision": "tf32"}, {"bf16": False, "tf32": True}),
    Means({"precision": "fp32"}, {"bf16": False}),
)
STEP_ROWS: tuple[Row, ...] = (
    *switch("compiled", "torch_compile"),
    Means({"cuda_graphs": True}, {"torch_compile_mode": Like("reduce-overhead|max-autotune$", "reduce-overhead")}),
    Means({"sync_each_batch": True}, {"accelerator_config": Like(r"sync_each_batch\W+true", _SYNC_EACH_BATCH)}),
    Means({"sync_each_batch": True}, {"accelerator_config.gradient_accumulation_kwargs.sync_each_batch": True}),
)
_KWARGS = "gradient_checkpointing_kwargs"


def _with_kwargs(recompute: str, offloads: bool, **kwargs: object) -> Means:
    pattern = "".join(rf"(?=.*{name}\W+{str(value).lower()})" for name, value in kwargs.items())
    written = json.dumps(kwargs, separators=(",", ":"))
    values = {"recompute": recompute, "offload_activations": offloads}
    return Means(values, {"gradient_checkpointing": True, _KWARGS: Like(pattern, written)})


# transformers 5.27 can recompute every second layer, and keep the layers' inputs in host RAM.
PARTIAL_RECOMPUTE_ROWS = (
    _with_kwargs("selective", True, every_n_layers=2, offload=True),
    _with_kwargs("selective", False, every_n_layers=2),
    _with_kwargs("full", True, offload=True),
    Means({"recompute": "selective"}, {"gradient_checkpointing": SET, f"{_KWARGS}.every_n_layers": 2}),
    Means({"offload_activations": True}, {"gradient_checkpointing": SET, f"{_KWARGS}.offload": True}),
)
RECOMPUTE_ROWS = switch("recompute", "gradient_checkpointing", "full", "none")
FSDP_PRESETS = (
    Means({"framework": "fsdp", "zero": 3, "offload": "all"}, {"fsdp": "full_shard auto_wrap offload"}),
    Means({"framework": "fsdp", "zero": 3, "offload": "none"}, {"fsdp": "full_shard auto_wrap"}),
    Means({"framework": "fsdp", "zero": 2, "offload": "none"}, {"fsdp": "shard_grad_op auto_wrap"}),
)
DEFAULTS = {
    "method": "full",
    "micro_batch": 8,
    "accumulation": 1,
    "epochs": 3,
    "packing": False,
    "optimizer": "adamw",
    "recompute": "none",
    "compiled": False,
    "fused_loss": False,
    "fused_kernels": False,
}
SPELLINGS = {
    f"activation_checkpointing{end}": f"gradient_checkpointing{end}"
    for end in ("", "_kwargs", "_kwargs.every_n_layers", "_kwargs.offload")
}


def _liger_config(*, loss: bool, kernels: bool) -> str:
    parts = {"rope": kernels, "rms_norm": kernels, "swiglu": kernels, "fused_linear_cross_entropy": loss}
    return "{" + ",".join(f'"{name}":{str(is_on).lower()}' for name, is_on in parts.items()) + "}"


def _part_of_liger(*, loss: bool, kernels: bool) -> Means:
    off = "rms_norm" if loss else "fused_linear_cross_entropy"
    config = Like(rf"{off}\W+false", _liger_config(loss=loss, kernels=kernels))
    return Means(
        {"fused_kernels": kernels, "fused_loss": loss}, {"use_liger_kernel": True, "liger_kernel_config": config}
    )


# Liger's one switch fuses the norms, rotary and activations, and the loss, unless its config leaves some out.
LIGER_ROWS = (
    _part_of_liger(loss=True, kernels=False),
    _part_of_liger(loss=False, kernels=True),
    Means({"fused_kernels": True, "fused_loss": True}, {"use_liger_kernel": True}),
    Means({"fused_kernels": False, "fused_loss": False}, {"use_liger_kernel": False}),
)

TRAINER = Table(
    "The Trainer",
    (
        *BATCH_ROWS,
        *optimizer_rows("optim"),
        *PRECISION_ROWS,
        *PARTIAL_RECOMPUTE_ROWS,
        *RECOMPUTE_ROWS,
        *STEP_ROWS,
        *LIGER_ROWS,
    ),
    DEFAULTS,
    SPELLINGS,
    FSDP_PRESETS,
)
