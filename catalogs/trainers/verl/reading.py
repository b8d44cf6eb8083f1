"""verl (0.5 to 0.9: verl/trainer/config), whose options are Hydra's overrides."""

from llmplan.catalogs.readers.settings import from_overrides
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
    is_on,
    matches,
    switch,
    whole,
)
from llmplan.catalogs.trainers.readers import CommandReader
from llmplan.catalogs.trainers.reading import ConfigReading, OptionSource
from llmplan.catalogs.trainers.transformers import common as trainer

_MODEL, _ACTOR, _ROLLOUT = (f"actor_rollout_ref.{role}." for role in ("model", "actor", "rollout"))
_MINI_BATCH, _SAMPLES = f"{_ACTOR}ppo_mini_batch_size", f"{_ROLLOUT}n"
_KL = (f"{_ACTOR}use_kl_loss", "algorithm.use_kl_in_reward")
_DEGREES = {
    "tp": "tensor_model",
    "pp": "pipeline_model",
    "vpp": "virtual_pipeline_model",
    "cp": "context",
    "ep": "expert_model",
}
_USUAL_PROMPT_TOKENS = 512
_USUAL_TOKEN_BUDGET, _USUAL_SFT_TOKEN_BUDGET = 16_384, 8192
_USUAL_MINI_BATCH = 256
_USUAL_GPUS_PER_NODE = 8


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
        *_model_rows(_MODEL, f"{_ACTOR}megatron."),
        OptionMapping({"objective": "ppo"}, {"algorithm.adv_estimator": "gae"}),
        OptionMapping({"objective": "grpo"}, {"algorithm.adv_estimator": Pattern(".", "grpo")}),
        DirectOption("prompts_per_step", "data.train_batch_size"),
        DirectOption("samples_per_prompt", _SAMPLES),
        DirectOption("max_response_tokens", "data.max_response_length"),
        Derived(("global_batch",), (_MINI_BATCH, _SAMPLES), _read_mini_batch, _write_mini_batch),
        DirectOption("micro_batch_tokens", f"{_ACTOR}ppo_max_token_len_per_gpu"),
        DirectOption("micro_batch", f"{_ACTOR}ppo_micro_batch_size_per_gpu"),
        DirectOption("rollout_tp", f"{_ROLLOUT}tensor_model_parallel_size"),
        DirectOption("rollout_memory", f"{_ROLLOUT}gpu_memory_utilization"),
        *switch("cuda_graphs", f"{_ROLLOUT}enforce_eager", False, True),
        *choices("rollout_engine", f"{_ROLLOUT}name", {"vllm": "vllm", "sglang": "sglang"}),
        *switch("rollout_sleeps", f"{_ROLLOUT}free_cache_engine"),
        *(row for backend in ("fsdp_config", "megatron") for row in _offload_rows(f"{_ACTOR}{backend}.")),
        DirectOption("score_micro_batch", f"{_ROLLOUT}log_prob_micro_batch_size_per_gpu"),
        DirectOption("update_epochs", f"{_ACTOR}ppo_epochs"),
        DirectOption("reward_model", "reward.reward_model.model_path"),
        OptionMapping({"base_precision": "bf16"}, {f"{_ACTOR}fsdp_config.model_dtype": Pattern("16", "bf16")}),
        OptionMapping({"base_precision": "fp32"}, {f"{_ACTOR}fsdp_config.model_dtype": Pattern("32", "fp32")}),
        *switch("packing", f"{_MODEL}use_remove_padding"),
        DirectOption("cp", f"{_ACTOR}ulysses_sequence_parallel_size"),
        *(OptionMapping({"reference": True}, {name: True}) for name in _KL),
        *switch("offload", f"{_ACTOR}fsdp_config.offload_policy", "all", "none"),
        DirectOption("checkpoints_kept", "trainer.max_actor_ckpt_to_keep"),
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
    {f"{_MODEL}lora.rank": f"{_MODEL}lora_rank", "reward_model.model.path": "reward.reward_model.model_path"},
    # The other roles' options are not the policy's.
    covered=r".*(param|optimizer|grad)_offload|critic\.|reward|actor_rollout_ref\.(ref|rollout)\.|.*expert_tensor_par",
)
SFT = OptionTable(
    "verl",
    (
        *_model_rows("model.", "engine."),
        DirectOption("seq_len", "data.max_length"),
        DirectOption("global_batch", "data.train_batch_size"),
        DirectOption("micro_batch_tokens", "data.max_token_len_per_gpu"),
        DirectOption("micro_batch", "data.micro_batch_size_per_gpu"),
        DirectOption("cp", "ulysses_sequence_parallel_size"),
        *switch("offload", "model.fsdp_config.cpu_offload", "all", "none"),
    ),
    {
        **_DEFAULTS,
        "objective": "train",
        "epochs": 4,
        "seq_len": 1024,
        "global_batch": 256,
        "micro_batch": 4,
        "packing": False,
    },
    {"model.partial_pretrain": "model.path", "engine.ulysses_sequence_parallel_size": "ulysses_sequence_parallel_size"},
)


def _read_gpus(reading: ConfigReading, source: OptionSource) -> None:
    """Ray starts the workers, so the launcher doesn't decide."""
    settings, values = source.settings, reading.values
    values.pop("gpus", None)
    values.pop("gpus_per_node", None)
    sizes = {"trainer.nnodes": 1, "trainer.n_gpus_per_node": _USUAL_GPUS_PER_NODE}
    if unknown := [name for name in sizes if name in settings and not whole(settings, name)]:
        reading.ignore(source, unknown[0], "could not be worked out from the text; set gpus")
        return
    nodes, per_node = (whole(settings, name, usual) for name, usual in sizes.items())
    generating = whole(settings, "rollout.nnodes") * whole(settings, "rollout.n_gpus_per_node", per_node)
    values |= {"gpus": nodes * per_node + generating, "rollout_gpus": generating}
    if generating:
        values["asynchronous"] = True
    if nodes > 1:
        values["gpus_per_node"] = per_node
    if not sizes.keys() & settings.keys():
        reading.assume("gpus", values["gpus"], "verl's default")


def _read_engine(reading: ConfigReading, source: OptionSource, words: list[str]) -> None:
    settings, values = source.settings, reading.values
    is_megatron = (
        any(".megatron." in name for name in settings)
        or any("=" in word and "megatron" in word for word in words[:6])  # as in --config-name=ppo_megatron_trainer
        or matches(settings.get("engine"), "megatron")
    )
    sft_framework = "megatron" if is_megatron else "fsdp"
    values["framework"] = "verl" if source.table is TABLE else sft_framework
    if is_megatron:
        reading.fill_defaults("verl", {"tp": 1, "pp": 1, "cp": 1, "ep": 1, "vpp": 1, "zero": 1})
    else:
        reading.default("zero", 3, "verl shards fully, with FSDP")
        reading.fill_defaults("verl", {"cp": 1})


def _read_token_budget(reading: ConfigReading, source: OptionSource) -> None:
    """Its switch decides which of the two sizes counts, and covers the scoring passes too."""
    values, switches = reading.values, (f"{_ACTOR}use_dynamic_bsz", "data.use_dynamic_bsz")
    reading.understood.update(switches)
    if not any(is_on(source.settings.get(name)) for name in switches):
        values.pop("micro_batch_tokens", None)
        return
    values.pop("micro_batch", None)
    values.pop("score_micro_batch", None)
    budget = _USUAL_TOKEN_BUDGET if source.table is TABLE else _USUAL_SFT_TOKEN_BUDGET
    reading.fill_defaults("verl", {"micro_batch_tokens": budget})


def _read_command(reading: ConfigReading, words: list[str]) -> None:
    reading.tool = "verl"
    source = reading.take(SFT if "sft" in words[0] else TABLE, from_overrides(words), "overrides")
    settings, values = source.settings, reading.values
    _read_engine(reading, source, words)
    _read_token_budget(reading, source)
    is_lora = values.get("method") == "lora"
    reading.fill_defaults("verl", {**source.table.defaults, **({"lora_targets": "all"} if is_lora else {})})
    if source.table is TABLE:
        _read_gpus(reading, source)
        if not any(is_on(settings.get(f"{table}.enable")) for table in ("reward_model", "reward.reward_model")):
            values.pop("reward_model", None)
        trainer.rollouts(reading, whole(settings, "data.max_prompt_length", _USUAL_PROMPT_TOKENS))
    for name in trainer.names_in(settings.get("data.train_files")):
        reading.add_data(name)


_COMMAND = r"verl\.\S*(main_\w+|sft_trainer\w*)|\S+ .*actor_rollout_ref\."
READERS = (CommandReader("verl", _COMMAND, _read_command, own_words=r"^(verl|recipe)\."),)
