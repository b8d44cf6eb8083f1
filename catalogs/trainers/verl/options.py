"""verl's options (0.5 to 0.9: verl/trainer/config), which are Hydra's overrides."""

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
from llmplan.catalogs.trainers.transformers import common as trainer

MODEL, ACTOR, ROLLOUT = (f"actor_rollout_ref.{role}." for role in ("model", "actor", "rollout"))
_MINI_BATCH, _SAMPLES = f"{ACTOR}ppo_mini_batch_size", f"{ROLLOUT}n"
_KL = (f"{ACTOR}use_kl_loss", "algorithm.use_kl_in_reward")
_DEGREES = {
    "tp": "tensor_model",
    "pp": "pipeline_model",
    "vpp": "virtual_pipeline_model",
    "cp": "context",
    "ep": "expert_model",
}
USUAL_PROMPT_TOKENS = 512
USUAL_TOKEN_BUDGET, USUAL_SFT_TOKEN_BUDGET = 16_384, 8192
_USUAL_MINI_BATCH = 256
USUAL_GPUS_PER_NODE = 8


def _model_rows(model: str, megatron: str) -> tuple[Row, ...]:
    return (
        DirectOption("model", f"{model}path"),
        DirectOption("lora_rank", f"{model}lora_rank"),
        OptionMapping({"method": "lora"}, {f"{model}lora_rank": Pattern("^[1-9]")}),
        OptionMapping({"method": "lora"}, {}),
        OptionMapping({"method": "full"}, {f"{model}lora_rank": 0}),
        trainer.targets_row(f"{model}target_modules", {f"{model}target_modules": "all-linear"}),
        *choices(
            "recompute",
            f"{megatron}override_transformer_config.recompute_granularity",
            {mode: Pattern(mode) for mode in ("full", "selective")},
        ),
        *switch("recompute", f"{model}enable_gradient_checkpointing", "full", "none"),
        *switch("offload_activations", f"{model}enable_activation_offload"),
        *switch("fused_loss", f"{model}use_fused_kernels"),
        *switch("fused_kernels", f"{model}use_liger"),
        *(DirectOption(key, f"{megatron}{name}_parallel_size") for key, name in _DEGREES.items()),
        DirectOption("steps", "trainer.total_training_steps"),
        DirectOption("epochs", "trainer.total_epochs"),
    )


def _offload_rows(backend: str) -> tuple[Row, ...]:
    params, optimizer = f"{backend}param_offload", f"{backend}optimizer_offload"
    return (
        OptionMapping({"rollout_offload": "all"}, {params: True}, {optimizer: True}),
        OptionMapping({"rollout_offload": "optimizer"}, {optimizer: True}),
    )


def _read_mini_batch(settings: Settings) -> Values:
    """It counts prompts."""
    return {"global_batch": whole(settings, _MINI_BATCH, _USUAL_MINI_BATCH) * whole(settings, _SAMPLES, 1)}


def _write_mini_batch(values: Values) -> Settings:
    return {_MINI_BATCH: max(1, values["global_batch"] // (values["samples_per_prompt"] or 1))}


_DEFAULTS = {"method": "full", "recompute": "full", "optimizer": "adamw", "fused_loss": False, "offload": "none"}
TABLE = OptionTable(
    "verl",
    (
        *_model_rows(MODEL, f"{ACTOR}megatron."),
        OptionMapping({"objective": "ppo"}, {"algorithm.adv_estimator": "gae"}),
        OptionMapping({"objective": "grpo"}, {"algorithm.adv_estimator": Pattern(".", "grpo")}),
        DirectOption("prompts_per_step", "data.train_batch_size"),
        DirectOption("samples_per_prompt", _SAMPLES),
        DirectOption("max_response_tokens", "data.max_response_length"),
        Derived(("global_batch",), (_MINI_BATCH, _SAMPLES), _read_mini_batch, _write_mini_batch),
        DirectOption("micro_batch_tokens", f"{ACTOR}ppo_max_token_len_per_gpu"),
        DirectOption("micro_batch", f"{ACTOR}ppo_micro_batch_size_per_gpu"),
        DirectOption("rollout_tp", f"{ROLLOUT}tensor_model_parallel_size"),
        DirectOption("rollout_memory", f"{ROLLOUT}gpu_memory_utilization"),
        *switch("cuda_graphs", f"{ROLLOUT}enforce_eager", False, True),
        *choices("rollout_engine", f"{ROLLOUT}name", {"vllm": "vllm", "sglang": "sglang"}),
        *switch("rollout_sleeps", f"{ROLLOUT}free_cache_engine"),
        *(row for backend in ("fsdp_config", "megatron") for row in _offload_rows(f"{ACTOR}{backend}.")),
        DirectOption("score_micro_batch", f"{ROLLOUT}log_prob_micro_batch_size_per_gpu"),
        DirectOption("update_epochs", f"{ACTOR}ppo_epochs"),
        DirectOption("reward_model", "reward.reward_model.model_path"),
        OptionMapping({"base_precision": "bf16"}, {f"{ACTOR}fsdp_config.model_dtype": Pattern("16", "bf16")}),
        OptionMapping({"base_precision": "fp32"}, {f"{ACTOR}fsdp_config.model_dtype": Pattern("32", "fp32")}),
        *switch("packing", f"{MODEL}use_remove_padding"),
        DirectOption("cp", f"{ACTOR}fsdp_config.ulysses_sequence_parallel_size"),
        OptionMapping({"optimizer": "adamw-8bit"}, {f"{ACTOR}optim.optimizer": Pattern("adam.*8bit")}),
        OptionMapping({"optimizer": "muon"}, {f"{ACTOR}optim.optimizer": Pattern("muon")}),
        OptionMapping({"optimizer": "adamw"}, {f"{ACTOR}optim.optimizer": Pattern("adam", "AdamW")}),
        *switch("train_vision", f"{ACTOR}freeze_vision_tower", False, True),
        *(OptionMapping({"reference": True}, {name: True}) for name in _KL),
        *switch("offload", f"{ACTOR}fsdp_config.offload_policy", "all", "none"),
        DirectOption("checkpoints_kept", "trainer.max_actor_ckpt_to_keep"),
        DirectOption("learning_rate", f"{ACTOR}optim.lr"),
    ),
    {
        **_DEFAULTS,
        "objective": "ppo",
        "epochs": 30,
        "prompts_per_step": 1024,
        "samples_per_prompt": 1,
        "max_response_tokens": 512,
        "rollout_tp": 2,
        "reference": False,
    },
    {
        f"{MODEL}lora.rank": f"{MODEL}lora_rank",
        "reward_model.model.path": "reward.reward_model.model_path",
        f"{ACTOR}ulysses_sequence_parallel_size": f"{ACTOR}fsdp_config.ulysses_sequence_parallel_size",
    },
    folders=("verl",),
)
SFT = OptionTable(
    "verl",
    (
        *_model_rows("model.", "engine."),
        DirectOption("seq_len", "data.max_length"),
        DirectOption("learning_rate", "optim.lr"),
        DirectOption("checkpoints_kept", "trainer.max_ckpt_to_keep"),
        OptionMapping({"base_precision": "bf16"}, {"engine.model_dtype": Pattern("16", "bf16")}),
        OptionMapping({"base_precision": "fp32"}, {"engine.model_dtype": Pattern("32", "fp32")}),
        DirectOption("global_batch", "data.train_batch_size"),
        DirectOption("micro_batch_tokens", "data.max_token_len_per_gpu"),
        DirectOption("micro_batch", "data.micro_batch_size_per_gpu"),
        DirectOption("cp", "engine.ulysses_sequence_parallel_size"),
        *switch("offload", "engine.offload_policy", "all", "none"),
        *choices("padding", "data.pad_mode", {"none": "no_padding", "max": Pattern("right", "right")}),
        *switch("offload", "model.fsdp_config.cpu_offload", "all", "none"),
    ),
    {
        **_DEFAULTS,
        "objective": "train",
        "epochs": 4,
        "seq_len": 1024,
        "global_batch": 256,
        "packing": False,
    },
    {
        "model.partial_pretrain": "model.path",
        "model.lora.rank": "model.lora_rank",
        "ulysses_sequence_parallel_size": "engine.ulysses_sequence_parallel_size",
    },
    folders=("verl",),
)
