"""Shell scripts, read as text. What a word expands to is checked against bash itself."""

import subprocess
from pathlib import Path

import pytest

from llmplan.catalogs.readers.shell.script import Script
from llmplan.catalogs.trainers.what_if import changes
from llmplan.engine import InputError, plan
from support.configs import assert_reads, imported
from support.plans import CATALOG


@pytest.mark.parametrize(
    "script",
    [
        'A=${X:-3}; : "${B:=4}"; C=${A:+yes}; show $A $B $C ${Y-} ${Y:+--no}',
        'A=7 B=2\nshow $((A / B)) $((-7 / 2)) $(($A * (B + 1) % 4)) $((A > B ? 1 : 0)) $((2 ** 10)) $[A+1] "$((A<<1))"',
        'N=4; let M=N*2; ((M += 1)); ((N++)); show $M $N $(expr 64 / $N) `expr 2 \\* 3` $(echo "6 * 7" | bc)',
        'A=(--a 1 "--b 2" # a comment\n #--gone 3\n); A+=(--c); show ${A[@]} "${A[@]}" ${#A[@]} ${A[1]} "${A[*]}"',
        'O="--a 1 \\\n   --b \\"2\\""; O="$O --c"; O+=" $((1+1))"; show $O "$O"',
        'O="\n  --a 1\n  --b 2\n"; P=" ${O} ${O}"; show $P',
        "P=/a/b/c.tar.gz; show ${P##*/} ${P%.*} ${P%%.*} ${P#*/} ${P/a/x} ${P//a/x} ${P:1:3} ${P^^} $(basename $P .gz)",
        'S=7b; if [ "$S" = 1b ]; then L=1; elif [[ $S == 7* && -z $U ]]; then L=7; else L=0; fi; show $L',
        "S=2; if [ $S -gt 1 -a $S -lt 2 ]; then L=a; elif ! test $S -ne 2; then L=b; fi; show $L",
        'case "${S:-b}" in a) L=1;; b|c) L=2;; *) L=3;; esac; [ $L = 2 ] && M=x || M=y; ((L>5)) || N=z; show $L$M$N',
        "if false; then E=--extra; fi; show --a $E --b",
        'f() { local n=$1; shift; show --n $n "$@"; }; f 3 a "b c"',
        "for n in 1 2 3; do A+=(--x$n); done; for n in $(seq 2); do A+=($n); done; show ${A[@]}",
        'declare -A M=([a]=1 [b]=2); K=b; M[c]=5; show ${M[$K]} ${M[a]} ${M["c"]}',
        "C=\"show --a 'b c' $((2*3))\"; eval $C",
        "D=0,1,2; show $(echo $D | tr ',' '\\n' | wc -l) $(echo $D | awk -F, '{print NF}')",
        "show --a 1 \\\n  `# a comment` \\\n  --b=2 +c.d=['e'] 2>&1 | cat",
        "A=-7; N=4; show $((A % 2)) $((7 % -2)) $((++N)) $((N++)) $((--N)) $((N--)) $N",
        "A=0; B=1; show $((A && B++)) $((B || A++)) $((A != 0 && 8 / A)) $A $B",
        "A=1; A=2 true; export B=$A; O=$(cat <<EOF\n--a $B\n--b\nEOF\n); show $O",
    ],
)
def test_words_are_what_bash_makes_of_them(script):
    stand_ins = "show() { printf '%s\\0' \"$@\"; }; bc() { echo $(($(cat))); }\n"
    by_bash = subprocess.run(["bash", "-c", stand_ins + script], capture_output=True, text=True, check=True).stdout
    reader = Script(lambda name: None, {})
    reader.read(script, ["run.sh"])
    assert [command.words[1:] for command in reader.commands if command.words[0] == "show"] == [
        by_bash.split("\0")[:-1]
    ]


MEGATRON = """\
#!/bin/bash
#SBATCH -N 4 --gres=gpu:a100_80gb:8
#SBATCH --time=1-12
##SBATCH --nodes=99
TP=${TP:-2}
MODEL_ARGS=(
  --num-layers 24 --hidden-size 2048 --num-attention-heads 16 --swiglu
  # --fp8-format hybrid
  --seq-length 4096 --vocab-size 50_000
)
MODEL_ARGS+=(--bf16 $EXTRA --tensor-model-parallel-size $TP)
echo pretrain_gpt.py --num-layers 1
srun torchrun --nproc_per_node $SLURM_GPUS_ON_NODE --nnodes $SLURM_NNODES pretrain_gpt.py ${MODEL_ARGS[@]} \\
  --micro-batch-size 2 --global-batch-size $((TP * 128)) --train-samples 1_000_000 \\
"""


def test_megatron():
    config = imported("run.sbatch", MEGATRON + "  --recompute-activations --use-distributed-optimizer")
    assert_reads(config, gpus=32, gpus_per_node=8, gpu="a100-80gb", job_limit=36 * 3600, tp=2, pp=1, zero=1)
    # 8/3 of 2,048 is 5,461, and Megatron rounds that down to a multiple of 64.
    assert_reads(config, layers=24, ffn=5440, vocab=50_000, gated_mlp=True, tied_embeddings=True, model=None)
    assert_reads(config, global_batch=256, tokens=4_096_000_000, precision="bf16", recompute="selective")
    assert "`--overlap-grad-reduce` and `--overlap-param-gather`, which the script lacks" in config.ignored[0]
    assert config.ignored[1:] == ("${EXTRA} is not known, and may hold more options.",)
    assert any("$TP = 2" in line for line in config.assumed)


def test_megatrons_defaults():
    config = imported(
        "a.sh", "python pretrain_gpt.py --num-layers 2 --hidden-size 64 --num-attention-heads 2 --num-experts 4"
    )
    assert_reads(config, gpus=1, ffn=256, precision="fp32", zero=0, recompute="none", fused_loss=False)
    assert_reads(config, experts_per_token=2, accumulation=1, gated_mlp=False)


def test_what_is_not_known_is_named_and_left_unset():
    config = imported(
        "a.sh", MEGATRON + "  --pipeline-model-parallel-size $(touch ran) --context-parallel-size $((CP + 1))"
    )
    assert_reads(config, pp=None, cp=None)
    assert "`--pipeline-model-parallel-size $(touch)` could not be worked out from the text." in config.ignored
    assert any("${CP}" in line for line in config.ignored)
    assert not Path("ran").exists()


def test_megatron_deepspeed_with_a_here_document():
    config = imported("a.sh", """\
case $1 in 1b) L=12;; 7b) L=32;; *) exit 1;; esac
STAGE=1
cat <<EOT > $DIR/ds.json
{"train_batch_size": $BATCH, "zero_optimization": {"stage": $STAGE}, "fp16": {"enabled": true}}
EOT
deepspeed --num_gpus 4 pretrain_gpt.py --num-layers $L --hidden-size 768 --num-attention-heads 12 \\
  --deepspeed --deepspeed_config=$DIR/ds.json --checkpoint-activations
""")  # fmt: skip
    assert_reads(config, framework="megatron-deepspeed", layers=12, gpus=4, zero=1, precision="fp16", recompute="full")
    assert any("line 1" in line for line in config.assumed)


@pytest.mark.parametrize(
    ("script", "tool", "expected"),
    [
        ("NPROC_PER_NODE=4 swift sft --model Qwen/Qwen3-8B --dataset 'a#500' b#250", "ms-swift",
         {"gpus": 4, "method": "lora", "lora_rank": 8, "accumulation": 4, "recompute": "full", "examples": 750}),
        ("n=2\nNNODES=2 NPROC_PER_NODE=$n \\\nswift pt --model m --train_type full --deepspeed zero3_offload"
         " --gradient_accumulation_steps $(expr 64 / $n)", "ms-swift",
         {"gpus": 4, "method": "full", "accumulation": 32, "zero": 3, "offload": "all", "precision": None}),
        ("swift sft --model m --tuner_type full", "ms-swift", {"gpus": 1, "precision": "pure-bf16"}),
        ("CUDA_VISIBLE_DEVICES=0,1 swift sft --model m --quant_bits 4", "ms-swift", {"pp": 2, "method": "qlora"}),
        ("swift rlhf --model m", "ms-swift", {"objective": "dpo"}),
        ("swift rlhf --rlhf_type gkd --model m --teacher_model t", "ms-swift",
         {"objective": "distill", "teacher": "t"}),
        ("swift rlhf --rlhf_type grpo --model m --use_vllm true --vllm_tensor_parallel_size 2", "ms-swift",
         {"samples_per_prompt": 8, "max_response_tokens": 512, "accumulation": 1, "rollout_tp": 2, "tp": None}),
        ("NPROC_PER_NODE=8 megatron sft --model m --tensor_model_parallel_size 2", "ms-swift",
         {"framework": "megatron", "method": "full", "global_batch": 16, "recompute": "selective", "zero": 1, "tp": 2}),
        ("trl dpo --model_name_or_path m --use_peft --lora_r 4 --num_processes 2 --accelerate_config zero2", "trl",
         {"objective": "dpo", "method": "lora", "lora_rank": 4, "gpus": 2, "zero": 2}),
        ("python scripts/sft.py --model_name_or_path m --dtype bfloat16 --packing", "trl",
         {"gpus": 1, "zero": 0, "precision": "pure-bf16", "packing": True}),
        ("torchrun --nproc-per-node 4 train.py --model_name_or_path m --fsdp 'full_shard auto_wrap'", "trainer",
         {"gpus": 4, "zero": 3, "recompute": "none", "micro_batch": 8}),
        ("python3 -m verl.trainer.main_ppo actor_rollout_ref.model.path=$HOME/m $@", "verl",
         {"objective": "ppo", "gpus": 8, "prompts_per_step": 1024, "global_batch": 256, "seq_len": 1024,
          "model": "${HOME}/m"}),
        ("python3 -m verl.trainer.main_ppo algorithm.adv_estimator=grpo actor_rollout_ref.rollout.n=2 trainer.nnodes=2"
         " +actor_rollout_ref.rollout.n=5 actor_rollout_ref.actor.ppo_mini_batch_size=64"
         " actor_rollout_ref.actor.fsdp_config.param_offload=True critic.model.lora_rank=8"
         " actor_rollout_ref.actor.use_kl_loss=True actor_rollout_ref.rollout.tensor_model_parallel_size=4", "verl",
         {"objective": "grpo", "gpus": 16, "samples_per_prompt": 5, "global_batch": 320, "offload": "none",
          "method": "full", "reference": True, "rollout_tp": 4, "tp": 1}),
        ("torchrun --nproc_per_node=4 -m verl.trainer.fsdp_sft_trainer model.partial_pretrain=m", "verl",
         {"objective": "train", "gpus": 4, "global_batch": 256, "micro_batch": 4, "seq_len": 1024, "epochs": 4}),
    ],
)  # fmt: skip
def test_a_command_sets_its_keys(script, tool, expected):
    config = imported("run.sh", script)
    assert config.tool == tool
    assert_reads(config, **expected)


def test_the_files_that_a_script_names_are_followed():
    Path("sizes.env").write_text("BATCH=3\n")
    Path("fsdp.yaml").write_text("distributed_type: FSDP\nnum_processes: 8\nfsdp_config: {fsdp_version: 2}\n")
    Path("recipe.yaml").write_text("model_name_or_path: m\nper_device_train_batch_size: 1\nmax_length: 99\n")
    Path("inner.sh").write_text('accelerate launch --config_file fsdp.yaml --num_processes=4 sft.py "$@"\n')
    script = 'source "$(dirname $0)/sizes.env"\n'
    script += 'srun bash -c "bash inner.sh --config recipe.yaml --per_device_train_batch_size $BATCH"'
    assert_reads(imported("run.sh", script), gpus=4, zero=3, micro_batch=3, seq_len=99)


def test_overrides_on_a_llamafactory_command():
    Path("job.yaml").write_text("model_name_or_path: m\nstage: sft\ncutoff_len: 512\n")
    config = imported("run.sh", "CUDA_VISIBLE_DEVICES=0,1 llamafactory-cli train job.yaml cutoff_len=64")
    assert_reads(config, gpus=2, seq_len=64)


def test_changes_to_megatrons_flags():
    config = imported("a.sh", MEGATRON + "  --recompute-activations")
    assert changes(config, plan(config.scenario.changed(recompute="none", zero=1, tp=4), CATALOG)) == (
        "set `--tensor-model-parallel-size 4`",
        "remove `--recompute-activations`",
        "set `--use-distributed-optimizer`",
        "set `--overlap-param-gather`",
    )


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo hello", "found no command"),
        ("trl sft --config gone.yaml", "gone.yaml, which can't be opened"),
        ("A=x\n" + "A=$A$A\n" * 40, "limit of 1 MiB"),
        ("f() { f; f; f; }; f", "deeper than the limit of 16"),
        ("A=B; B=A; x $((A))", "defined by itself"),
    ],
)
def test_a_script_that_cannot_be_read_says_why(script, message):
    with pytest.raises(InputError, match=message):
        imported("run.sh", script)


def test_each_of_slurms_tasks_is_a_gpu_and_a_blank_to_fill_in_hides_nothing():
    command = "python -u pretrain_gpt.py --num-layers 2 --merge-file <PATH TO merges.txt> --fp16"
    config = imported("a.sh", f'#SBATCH --nodes=16 --ntasks-per-node=8\nsrun -l sh -c "{command}"')
    assert_reads(config, gpus=128, precision="fp16")


def test_a_device_that_only_running_would_tell_is_a_gpu():
    script = "D=$(probe)\ncase $D in npu) N=16;; gpu) N=4;; esac\nif [ $D = npu ]; then N=2; fi\n"
    assert_reads(imported("a.sh", script + "python -m verl.trainer.main_ppo trainer.n_gpus_per_node=$N"), gpus=4)


@pytest.mark.parametrize(("nodes", "gres"), [(256, "2048"), (2048, "h100:16384")])
def test_slurms_count_of_gpus_is_for_the_whole_job(nodes, gres):
    script = f"#SBATCH --nodes={nodes} --gpus={gres}\nsrun python pretrain_gpt.py --num-layers 2"
    assert_reads(imported("a.sh", script), gpus=8 * nodes, gpus_per_node=8)


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("swift sft --config job.yaml", "job.yaml"),
        ("trl sft --config job.yaml", "job.yaml"),
        ("axolotl train job.yaml", "job.yaml"),
        ("torchrun -m torchtitan.train --job.config_file job.toml", "job.toml"),
        ("torchrun -m torchtitan.train --module job", "job.py"),
    ],
)
def test_a_fault_in_a_file_that_a_script_names_is_said_to_be_there(command, name):
    Path(name).write_text("a: [")
    with pytest.raises(InputError, match=f"run.sh: {name}: line 1"):
        imported("run.sh", command)
