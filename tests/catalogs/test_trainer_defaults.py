"""Options that change the job, each as its trainer's source has it."""

import pytest

from llmplan.catalogs.trainers.what_if import changes
from llmplan.engine import plan
from support.configs import assert_reads, imported
from support.plans import CATALOG

TRL = "--model_name_or_path Qwen/Qwen3-4B"
SWIFT = "NPROC_PER_NODE=8 swift {} --model Qwen/Qwen3-4B"
VERL = "python -m verl.trainer.main_ppo algorithm.adv_estimator=grpo actor_rollout_ref.model.path=Qwen/Qwen3-8B"
ACTOR = "actor_rollout_ref.actor"
MEGATRON = "srun python pretrain_gpt.py --num-layers 32 --hidden-size 1024 --num-attention-heads 16 --bf16"
BLOCKS = "--recompute-granularity full --recompute-method block --recompute-num-layers 4"
SCRIPTS = [
    (f"trl rloo {TRL}", {"samples_per_prompt": 2, "reference": True}),
    (f"trl reward {TRL}", {"objective": "reward"}),
    (f"trl dpo {TRL}", {"fused_loss": True}),
    (f"trl distillation {TRL}", {"objective": "distill", "max_response_tokens": 512}),
    (f"trl sft {TRL} --use_peft --dtype float32", {"base_precision": "fp32"}),
    (f"trl sft {TRL} --max_length none", {"seq_len": None}),
    (f"trl grpo {TRL} --num_iterations 4 ", {"update_epochs": 4}),
    (f"trl grpo {TRL} --use_vllm --vllm_enable_sleep_mode", {"rollout_sleeps": True}),
    (f"""trl sft {TRL} --fsdp true --fsdp_config '{{"cpu_offload": true}}'""", {"offload": "all", "zero": 3}),
    (f"""trl sft {TRL} --fsdp_config '{{"cpu_offload": true}}'""", {"zero": 0}),
    (f"accelerate launch --dynamo_backend inductor sft.py {TRL}", {"compiled": True}),
    (SWIFT.format("sft --sequence_parallel_size 4"), {"accumulation": 2}),
    (SWIFT.format("sft --torch_dtype float32"), {"precision": "fp16"}),
    (SWIFT.format("sft --task_type seq_cls"), {"objective": "classify"}),
    (SWIFT.format("rlhf --rlhf_type grpo"), {"rollout_engine": "transformers"}),
    (f"{VERL} {ACTOR}.ppo_epochs=4", {"update_epochs": 4}),
    (f"{VERL} {ACTOR}.fsdp_config.param_offload=True", {"rollout_offload": "all"}),
    (f"{VERL} {ACTOR}.fsdp_config.ulysses_sequence_parallel_size=2", {"cp": 2}),
    (f"{VERL} model_engine=megatron", {"recompute": "none"}),
    (f"{VERL} trainer.v1.trainer_mode=separate_async actor_rollout_ref.rollout.nnodes=1", {"rollout_gpus": 8}),
    ("python -m verl.trainer.sft_trainer model.path=gpt2", {"micro_batch_tokens": 8192, "padding": "none"}),
    (f"{MEGATRON} {BLOCKS}", {"recompute": "none"}),
    (f"{MEGATRON} --num-experts 8 --moe-layer-freq 4", {"dense_layers": 24}),
    (f"#SBATCH --nodes=2 --ntasks=16 --gpus-per-task=1\n{MEGATRON}", {"gpus": 16}),
    (f"#SBATCH --gpus=16 --gpus-per-node=8\n{MEGATRON}", {"gpus": 16}),
    (f"#SBATCH --nodes=2 --gpus-per-node=8\necho\n#SBATCH --nodes=4\n{MEGATRON}", {"gpus": 16}),
]  # fmt: skip
DOCUMENTS = [
    ("model: Qwen/Qwen2.5-7B\ndataset: [d]", {"framework": "ms-swift", "method": "lora"}),
    ("model: m\ncutoff_len: 99\nenable_activation_checkpointing: false", {"precision": "bf16", "recompute": "none"}),
    ("base_model: m\nreward_model: true", {"objective": "reward"}),
    ("train_batch_size: 8\ntorch_autocast: {enabled: true, dtype: bfloat16}", {"precision": "bf16"}),
]
FACTORY = "model_name_or_path: m\nstage: dpo\n"


@pytest.mark.parametrize(("script", "expected"), SCRIPTS)
def test_a_script(script, expected):
    assert_reads(imported("a.sh", script), **expected)


@pytest.mark.parametrize(("text", "expected"), DOCUMENTS)
def test_a_document(text, expected):
    assert_reads(imported("a.yaml", text), **expected)


@pytest.mark.parametrize(("line", "is_listed"), [
    ("mixture_of_depths: convert", True), ("use_galore: true", True), ("an_option_of_next_year: 3", True),
    ("use_galore: false", False), ("pref_loss: sigmoid", False), ("warmup_ratio: 0.1", False),
])  # fmt: skip
def test_an_option_is_listed_unless_it_is_known_to_be_harmless(line, is_listed):
    assert [line in each for each in imported("a.yaml", FACTORY + line).ignored] == [True] * is_listed


def test_a_shorter_row_of_grpo_is_a_shorter_completion():
    config = imported("a.yaml", "model_name_or_path: Qwen/Qwen3-4B\nnum_generations: 8\nmax_completion_length: 2048")
    planned = plan(config.scenario.changed(seq_len=1024, prompt_tokens=200, max_prompt_tokens=200, gpus=1), CATALOG)
    assert changes(config, planned) == ("set `max_completion_length: 824`",)
