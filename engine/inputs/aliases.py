"""What trainers and people call the keys. They lead to the keys, but are not read as them: their values differ."""

from llmplan.engine.errors import closest
from llmplan.engine.inputs.keys import KEYS

ALIASES = {
    "model": ("model_name_or_path", "model_name", "base_model"),
    "params": ("num_params", "parameters", "model_size"),
    "tokens": ("train_tokens", "num_tokens", "total_tokens"),
    "gpu": ("gpu_type", "accelerator", "device"),
    "gpus": ("num_gpus", "n_gpus", "world_size", "num_processes", "nodes", "nnodes"),
    "gpus_per_node": ("nproc_per_node",),
    "seq_len": ("max_length", "max_seq_length", "seq_length", "sequence_length", "context_length", "cutoff_len"),
    "global_batch": ("batch_size", "batch", "global_batch_size", "train_batch_size", "gbs"),
    "micro_batch": ("batch_size", "micro_batch_size", "per_device_train_batch_size", "per_device_batch_size", "mbs"),
    "accumulation": ("grad_accum", "gradient_accumulation", "gradient_accumulation_steps", "grad_acc"),
    "steps": ("max_steps", "train_iters", "iterations"),
    "examples": ("num_samples", "samples", "dataset_size", "max_samples"),
    "epochs": ("num_train_epochs", "num_epochs"),
    "packing": ("sample_packing", "sequence_packing"),
    "samples_per_prompt": ("num_generations", "group_size"),
    "max_response_tokens": ("max_completion_length", "max_new_tokens", "max_response_length"),
    "rollout_gpus": ("colocate", "colocated"),
    "rollout_memory": ("gpu_memory_utilization", "kv_cache"),
    "method": ("lora", "qlora", "peft", "use_peft", "load_in_4bit", "finetuning_type"),
    "lora_rank": ("lora_r", "rank"),
    "lora_targets": ("target_modules",),
    "framework": ("trainer", "backend"),
    "precision": ("dtype", "mixed_precision", "bf16", "fp16", "fp8"),
    "optimizer": ("optim",),
    "attention_kernel": ("flash_attn", "attn_implementation", "attn_impl"),
    "train_embeddings": ("modules_to_save", "additional_target"),
    "base_precision": ("load_in_8bit", "model_dtype"),
    "eval_micro_batch": ("per_device_eval_batch_size", "eval_batch_size"),
    "eval_every": ("eval_steps",),
    "micro_batch_tokens": ("ppo_max_token_len_per_gpu", "max_tokens_per_gpu"),
    "max_prompt_tokens": ("max_prompt_length",),
    "update_epochs": ("ppo_epochs", "num_iterations"),
    "rollout_engine": ("use_vllm",),
    "rollout_sleeps": ("free_cache_engine", "vllm_enable_sleep_mode", "sleep_level"),
    "compiled": ("torch_compile", "compile"),
    "fused_loss": ("liger", "use_liger_kernel", "chunked_loss"),
    "tp": ("tensor_parallel", "tensor_parallel_size", "tensor_model_parallel_size"),
    "pp": ("pipeline_parallel", "pipeline_parallel_size", "pipeline_model_parallel_size"),
    "cp": ("context_parallel", "context_parallel_size", "ulysses", "ring_attention"),
    "ep": ("expert_parallel", "expert_parallel_size", "expert_model_parallel_size"),
    "vpp": ("virtual_pipeline", "interleaving"),
    "zero": ("zero_stage", "fsdp", "deepspeed"),
    "shard_size": ("hsdp", "hybrid_shard"),
    "recompute": ("gradient_checkpointing", "activation_checkpointing", "grad_checkpointing", "remat"),
    "offload": ("cpu_offload", "offload_optimizer"),
    "job_limit": ("time_limit", "walltime"),
    "usd_per_gpu_hour": ("price", "cost_per_hour"),
    "experts": ("moe", "num_experts"),
    "experts_per_token": ("top_k", "num_experts_per_tok"),
    "layers": ("num_layers", "num_hidden_layers"),
    "hidden": ("hidden_size", "d_model"),
    "kv_heads": ("gqa", "num_key_value_heads"),
    "ffn": ("intermediate_size",),
}


def keys_meant_by(name: str) -> list[str]:
    """For a name that is no key: those that it is the usual name of, or else the nearest."""
    names = [*KEYS, *(alias for aliases in ALIASES.values() for alias in aliases)]
    nearest = name if name in names else closest(name, names)
    return [key for key in KEYS if nearest in (key, *ALIASES.get(key, ()))]


def help_with_aliases(key: str) -> str:
    return KEYS[key].help + (f" Elsewhere: {', '.join(ALIASES[key])}." if key in ALIASES else "")
