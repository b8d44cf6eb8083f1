"""TRL's options (1.21: trl/trainer/*_config.py), with the names that other scripts give them."""

from dataclasses import replace

from llmplan.catalogs.trainers.options import DirectOption, OptionMapping, OptionTable, Pattern, switch
from llmplan.catalogs.trainers.transformers import common as trainer
from llmplan.catalogs.trainers.transformers import options as hf
from llmplan.catalogs.trainers.transformers.evaluation import evaluation_rows

TABLE = OptionTable(
    "TRL",
    (
        DirectOption("model", "model_name_or_path"),
        DirectOption("teacher", "teacher_model_name_or_path"),
        DirectOption("seq_len", "max_length"),
        *hf.BATCH_ROWS,
        DirectOption("samples_per_prompt", "num_generations"),
        DirectOption("max_response_tokens", "max_completion_length"),
        DirectOption("rollout_tp", "vllm_tensor_parallel_size"),
        DirectOption("rollout_memory", "vllm_gpu_memory_utilization"),
        *switch("rollout_engine", "use_vllm", "vllm", "transformers"),
        *switch("rollout_sleeps", "vllm_enable_sleep_mode"),
        DirectOption("update_epochs", "num_iterations"),
        DirectOption("update_epochs", "num_ppo_epochs"),
        DirectOption("reward_model", "reward_model_name_or_path"),
        *evaluation_rows(held_out="test_split_size"),
        OptionMapping({"base_precision": "int8"}, {"load_in_8bit": True}),
        OptionMapping({"base_precision": "bf16"}, {"dtype": Pattern("float16|auto", "bfloat16")}),
        OptionMapping({"base_precision": "fp32"}, {"dtype": "float32"}),
        *trainer.embeddings_rows("lora_modules_to_save"),
        OptionMapping({"method": "qlora"}, {"use_peft": True, "load_in_4bit": True}),
        OptionMapping({"method": "lora"}, {"use_peft": True}),
        OptionMapping({"method": "full"}, {"use_peft": False}, {"load_in_4bit": None}),
        DirectOption("lora_rank", "lora_r"),
        trainer.targets_row("lora_target_modules", {"lora_target_modules": "all-linear"}),
        OptionMapping({"lora_experts": True}, {"lora_target_parameters": Pattern("experts")}),
        *switch("packing", "packing"),
        *trainer.PADDING_ROWS,
        OptionMapping({"precision": "pure-bf16"}, {}, {"dtype": "bfloat16"}),
        *hf.PRECISION_ROWS,
        *hf.optimizer_rows("optim"),
        *switch("offload_activations", "activation_offloading")[:1],
        *hf.PARTIAL_RECOMPUTE_ROWS,
        *hf.RECOMPUTE_ROWS,
        OptionMapping({"fused_loss": True}, {"loss_type": Pattern("chunked")}),
        *hf.LIGER_ROWS[:-1],
        OptionMapping({"fused_kernels": True}, {"model_init_kwargs.use_kernels": Pattern("true")}),
        *trainer.attention_rows("attn_implementation"),
        *hf.STEP_ROWS,
    ),
    {**hf.DEFAULTS, "recompute": "full", "offload_activations": False, **trainer.KEEPS_EMBEDDINGS},
    {
        **hf.SPELLINGS,
        **dict.fromkeys(("max_seq_length", "model_max_length", "block_size"), "max_length"),
        **dict.fromkeys(
            ("model_name", "model_id", "model_path", "base_model", "pretrained_model"), "model_name_or_path"
        ),
        **dict.fromkeys(("use_lora", "lora", "lora_enable"), "use_peft"),
        **dict.fromkeys(("torch_dtype", "model_init_kwargs.dtype", "model_init_kwargs.torch_dtype"), "dtype"),
        "model_init_kwargs.attn_implementation": "attn_implementation",
        "lora_rank": "lora_r",
        "max_new_tokens": "max_completion_length",
        "use_liger": "use_liger_kernel",
        "reward_model_path": "reward_model_name_or_path",
        "response_length": "max_completion_length",
    },
    (
        *(
            OptionMapping(
                {"framework": "deepspeed", "zero": zero, "offload": "none"}, {"accelerate_config": f"zero{zero}"}
            )
            for zero in (1, 2, 3)
        ),
        *hf.FSDP_PRESETS,
    ),
    folders=("trl", "transformers"),
)
# A script that is not TRL's has only the Trainer's own defaults.
OTHER_SCRIPT = replace(TABLE, label=hf.TRAINER.label, defaults=hf.DEFAULTS, presets=hf.FSDP_PRESETS)
