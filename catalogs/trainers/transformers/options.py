"""transformers' TrainingArguments (5.27), which LLaMA-Factory, axolotl, TRL and ms-swift all build on."""

import json

from llmplan.catalogs.trainers.options import (
    SET,
    DirectOption,
    OptionMapping,
    OptionTable,
    Pattern,
    Row,
    choices,
    switch,
)

_SYNC_EACH_BATCH = '{"gradient_accumulation_kwargs":{"sync_each_batch":true}}'


def optimizer_rows(name: str) -> tuple[OptionMapping, ...]:
    words: dict[object, object] = {
        "paged-adamw-8bit": Pattern("paged_?adam.*8bit", "paged_adamw_8bit"),
        "adamw-8bit": Pattern("adam.*8bit", "adamw_bnb_8bit"),
        "adamw": Pattern(r"(^|\.)(paged_?)?adamw?(_(torch|hf|apex|32bit))?(_fused)?$", "adamw_torch_fused"),
        "adafactor": Pattern(r"(^|\.)adafactor$", "adafactor"),
        "sgd": Pattern(r"(^|\.)sgd$", "sgd"),
    }
    # bitsandbytes' crashes on the tensors of FSDP 2, and torchao's doesn't.
    under_fsdp = OptionMapping({"optimizer": "adamw-8bit", "framework": "fsdp"}, {}, {name: "adamw_torch_8bit"})
    return under_fsdp, *choices("optimizer", name, words)


BATCH_ROWS: tuple[Row, ...] = (
    DirectOption("micro_batch", "per_device_train_batch_size"),
    DirectOption("accumulation", "gradient_accumulation_steps"),
    DirectOption("steps", "max_steps"),
    DirectOption("epochs", "num_train_epochs"),
    DirectOption("checkpoints_kept", "save_total_limit"),
    DirectOption("learning_rate", "learning_rate"),
)
PRECISION_ROWS: tuple[Row, ...] = (
    OptionMapping({"precision": "bf16"}, {"bf16": True}),
    OptionMapping({"precision": "fp16"}, {"fp16": True}),
    OptionMapping(
        {"precision": "tf32"}, {"bf16": False, "tf32": Pattern("true", "true")}
    ),  # as a flag, it needs its value
    OptionMapping({"precision": "fp32"}, {"bf16": False}),
)
STEP_ROWS: tuple[Row, ...] = (
    *switch("compiled", "torch_compile"),
    OptionMapping(
        {"cuda_graphs": True}, {"torch_compile_mode": Pattern("reduce-overhead|max-autotune$", "reduce-overhead")}
    ),
    OptionMapping(
        {"sync_each_batch": True}, {"accelerator_config": Pattern(r"sync_each_batch\W+true", _SYNC_EACH_BATCH)}
    ),
    OptionMapping({"sync_each_batch": True}, {"accelerator_config.gradient_accumulation_kwargs.sync_each_batch": True}),
)
_KWARGS = "gradient_checkpointing_kwargs"


def _with_kwargs(recompute: str, offloads: bool, **kwargs: object) -> OptionMapping:
    pattern = "".join(rf"(?=.*{name}\W+{str(value).lower()})" for name, value in kwargs.items())
    written = json.dumps(kwargs, separators=(",", ":"))
    values = {"recompute": recompute, "offload_activations": offloads}
    return OptionMapping(values, {"gradient_checkpointing": True, _KWARGS: Pattern(pattern, written)})


# transformers 5.27 can recompute every second layer, and keep the layers' inputs in host RAM.
PARTIAL_RECOMPUTE_ROWS = (
    _with_kwargs("selective", True, every_n_layers=2, offload=True),
    _with_kwargs("selective", False, every_n_layers=2),
    _with_kwargs("full", True, offload=True),
    OptionMapping({"recompute": "selective"}, {"gradient_checkpointing": SET, f"{_KWARGS}.every_n_layers": 2}),
    OptionMapping({"offload_activations": True}, {"gradient_checkpointing": SET, f"{_KWARGS}.offload": True}),
)
RECOMPUTE_ROWS = switch("recompute", "gradient_checkpointing", "full", "none")
FSDP_PRESETS = (
    OptionMapping({"framework": "fsdp", "zero": 3, "offload": "all"}, {"fsdp": "full_shard auto_wrap offload"}),
    OptionMapping({"framework": "fsdp", "zero": 3, "offload": "none"}, {"fsdp": "full_shard auto_wrap"}),
    OptionMapping({"framework": "fsdp", "zero": 2, "offload": "none"}, {"fsdp": "shard_grad_op auto_wrap"}),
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


# Liger's one switch fuses the norms, rotary and activations, and the loss.
LIGER_ROWS = (
    *(OptionMapping({key: True}, {"use_liger_kernel": True}) for key in ("fused_kernels", "fused_loss")),
    OptionMapping({"fused_kernels": False, "fused_loss": False}, {"use_liger_kernel": False}),
)

TRAINER = OptionTable(
    "the Trainer",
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
    folders=("transformers",),
)
