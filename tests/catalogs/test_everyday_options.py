"""Trainers' options for rollouts, heads, evaluation and kernels."""

import pytest

from support.configs import assert_reads, imported

FACTORY = "model_name_or_path: Qwen/Qwen3-8B\ntemplate: qwen3\nbf16: true\n"
AXOLOTL = "base_model: Qwen/Qwen3-8B\nadapter: lora\nmicro_batch_size: 2\n"
TRL = "trl grpo --model_name_or_path Qwen/Qwen3-4B --use_peft --max_completion_length 512 "
SWIFT = "swift rlhf --rlhf_type grpo --model Qwen/Qwen3-VL-8B-Instruct "
VERL = "python -m verl.trainer.main_ppo algorithm.adv_estimator=grpo actor_rollout_ref.model.path=Qwen/Qwen3-4B "
ACTOR = "actor_rollout_ref.actor."


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.sh", TRL + "--max_prompt_length 2048 --vllm_gpu_memory_utilization 0.5",
         {"framework": "trl", "rollout_engine": "transformers", "base_precision": "fp32", "max_prompt_tokens": 2048,
          "rollout_memory": None}),
        ("a.sh", TRL + "--use_vllm --vllm_enable_sleep_mode --dtype bfloat16 --num_iterations 2 --max_steps 100",
         {"rollout_engine": "vllm", "rollout_sleeps": True, "base_precision": "bf16", "update_epochs": 2, "steps": 50}),
        ("a.sh", "trl reward --model_name_or_path Qwen/Qwen3-4B --attn_implementation kernels-community/flash-attn3",
         {"objective": "reward", "attention_kernel": "flash3"}),
        ("a.yaml", FACTORY + "stage: rm\nflash_attn: fa2\nadditional_target: embed_tokens,lm_head",
         {"framework": "llamafactory", "objective": "reward", "attention_kernel": "flash2", "train_embeddings": True}),
        ("a.yaml", FACTORY + "val_size: 0.1\neval_strategy: steps\neval_steps: 500\nper_device_eval_batch_size: 4",
         {"eval_examples": 0.1, "eval_every": 500, "eval_micro_batch": 4}),
        ("a.yaml", FACTORY + "val_size: 0.1\nper_device_eval_batch_size: 4", {"eval_examples": None}),
        ("a.yaml", FACTORY + "eval_dataset: mine\neval_strategy: steps\neval_steps: 5",
         {"eval_micro_batch": 8, "eval_every": None}),
        ("a.yaml", AXOLOTL + "val_set_size: 200\nload_in_8bit: true\nflash_attention: true",
         {"framework": "axolotl", "eval_examples": 200, "base_precision": "int8", "attention_kernel": "flash2"}),
        ("a.sh", "IMAGE_MAX_TOKEN_NUM=1024 " + SWIFT + "--use_vllm true --sleep_level 1 --offload_optimizer true",
         {"framework": "ms-swift", "image_max_pixels": 1024 * 32**2, "rollout_sleeps": True,
          "rollout_offload": "optimizer"}),
        ("a.sh", "swift sft --model Qwen/Qwen3-4B --task_type embedding --deepspeed zero2",
         {"objective": "embed", "sharding": "deepspeed"}),
        ("a.sh", VERL + f"{ACTOR}use_dynamic_bsz=True {ACTOR}ppo_max_token_len_per_gpu=24000 "
         f"{ACTOR}fsdp_config.param_offload=True actor_rollout_ref.rollout.name=sglang",
         {"micro_batch_tokens": 24_000, "micro_batch": None, "rollout_offload": "all", "rollout_engine": "sglang"}),
        ("a.sh", VERL + f"{ACTOR}ppo_micro_batch_size_per_gpu=4 {ACTOR}ppo_max_token_len_per_gpu=24000 "
         "actor_rollout_ref.rollout.free_cache_engine=False reward_model.enable=True reward_model.model.path=gpt2",
         {"micro_batch_tokens": None, "micro_batch": 4, "rollout_sleeps": False, "reward_model": "gpt2"}),
    ],
)  # fmt: skip
def test_an_option_sets_its_keys(name, text, expected):
    assert_reads(imported(name, text), **expected)
