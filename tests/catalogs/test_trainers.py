"""Trainers' configs. The defaults expected here are those in each tool's source, as docs/importing.md lists them."""

import codecs
import json
from pathlib import Path

import pytest

from llmplan.catalogs.trainers.files import is_trainer_config, read_config
from llmplan.catalogs.trainers.what_if import changes
from llmplan.engine import InputError, plan
from support.configs import assert_reads, imported
from support.plans import CATALOG

LLAMAFACTORY = """\
model_name_or_path: Qwen/Qwen3-8B  # 模型
stage: sft
template: qwen3
per_device_train_batch_size: 4
gradient_accumulation_steps: 2
bf16: true
"""
AXOLOTL = "base_model: Qwen/Qwen3-8B\nmicro_batch_size: 2\ngradient_accumulation_steps: 4\nbf16: auto\nwandb_name:\n"
TRL = "model_name_or_path: Qwen/Qwen3-8B\nper_device_train_batch_size: 2\nbf16: true\n"
TORCHTUNE = """\
# First: tune run --nproc_per_node 8 lora_finetune_distributed --config llama3_1/teacher
# Then: tune run --nnodes 2 --nproc_per_node 2 lora_finetune_distributed --config llama3_1/job
size: 3
model:
  _component_: torchtune.models.llama3_1.qlora_llama3_1_8b
  lora_attn_modules: [q_proj, output_proj]
  apply_lora_to_mlp: True
  lora_rank: 32
tokenizer: {max_seq_len: null}
batch_size: ${size}
dtype: bf16
optimizer: {_component_: bitsandbytes.optim.PagedAdamW8bit}
"""
TORCHTITAN = '[model]\nname = "llama3"\nflavor = "70B"\n[validation]\nsteps = 7\n[training]\nsteps = 500\n'
ZERO_2_OFFLOAD = {"zero_optimization": {"stage": 2, "offload_optimizer": {"device": "cpu"}}, "train_batch_size": "auto"}


def test_llamafactory_defaults_to_lora_with_recomputation():
    config = imported("job.yaml", LLAMAFACTORY)
    assert (config.tool, config.missing[:2]) == ("llamafactory", ("gpu", "gpus"))
    assert_reads(config, model="Qwen/Qwen3-8B", method="lora", lora_rank=8, lora_targets="all", seq_len=2048, epochs=3)
    assert_reads(config, recompute="full", packing=False, micro_batch=4, accumulation=2, zero=0, fused_loss=False)
    assert "method = lora" in " ".join(config.assumed)
    assert config.ignored == ()


@pytest.mark.parametrize(
    ("base", "lines", "expected"),
    [
        (LLAMAFACTORY, "quantization_bit: 4\nlora_target: q_proj,v_proj", {"method": "qlora", "lora_targets": "q v"}),
        (LLAMAFACTORY, "quantization_bit: 4", {"fp32_embeddings": False}),
        (LLAMAFACTORY, "stage: pt", {"packing": True}),
        (LLAMAFACTORY, "stage: pt\npacking: false", {"packing": False}),
        (LLAMAFACTORY, "finetuning_type: full\npure_bf16: true", {"precision": "pure-bf16", "lora_rank": None}),
        (LLAMAFACTORY, "max_steps: 90\nnum_train_epochs: 2", {"steps": 90, "epochs": None}),
        (LLAMAFACTORY, "max_steps: -1\nmax_samples: 500\ndataset: a,b", {"steps": None, "examples": 1000}),
        (LLAMAFACTORY, "enable_liger_kernel: true", {"fused_loss": True, "fused_kernels": True}),
        (LLAMAFACTORY, "stage: dpo\nenable_liger_kernel: true", {"objective": "dpo", "fused_loss": False}),
        (LLAMAFACTORY, "stage: dpo\npref_loss: orpo", {"reference": False}),
        (LLAMAFACTORY, "use_unsloth: true\nflash_attn: disabled", {"framework": "unsloth", "flash_attention": False}),
        (LLAMAFACTORY, "pipeline_model_parallel_size: 2", {"framework": "megatron", "pp": 2, "recompute": "none"}),
        (LLAMAFACTORY, "deepspeed: gone/ds_z3_offload_config.json", {"zero": 3, "offload": "all"}),
        (LLAMAFACTORY, "deepspeed: gone/ds_z2_offload_config.json", {"zero": 2, "offload": "optimizer"}),
        (
            LLAMAFACTORY,
            "deepspeed: gone/mine.json",
            {"framework": "llamafactory", "sharding": "deepspeed", "zero": None},
        ),
        (LLAMAFACTORY, "fsdp: shard_grad_op auto_wrap", {"zero": 2, "sync_each_batch": False}),
        (AXOLOTL, "", {"method": "full", "seq_len": 512, "epochs": 1, "recompute": "none", "precision": "pure-bf16"}),
        (AXOLOTL, "sequence_len: 500_000\nsample_packing: true", {"seq_len": 500_000, "packing": True}),
        (AXOLOTL, "pad_to_sequence_len: true", {"packing": False, "padding": "max"}),
        (AXOLOTL, "gradient_accumulation_steps:\nbatch_size: 16", {"accumulation": 8}),
        (AXOLOTL, "gradient_checkpointing: offload", {"recompute": "full", "offload_activations": True}),
        (AXOLOTL, "plugins: [axolotl.integrations.liger.LigerPlugin]", {"fused_loss": False}),
        (AXOLOTL, "plugins: [a.CutCrossEntropyPlugin]", {"fused_loss": True}),
        (AXOLOTL, "fsdp_config: {fsdp_offload_params: true}", {"sharding": "fsdp", "zero": 3, "offload": "all"}),
        (AXOLOTL, "fsdp_config: {reshard_after_forward: false}", {"zero": 2, "precision": None}),
        (AXOLOTL, "fsdp_config: {a: 1}\ndp_shard_size: 4\ndp_replicate_size: 4", {"gpus": 16, "shard_size": 4}),
        (AXOLOTL, "rl: grpo\ntrl: {num_generations: 4}", {"objective": "grpo", "samples_per_prompt": 4}),
        (TRL, "", {"objective": "train", "seq_len": 1024, "recompute": "full", "zero": None, "precision": "bf16"}),
        (TRL, "use_peft: true\nload_in_4bit: true", {"method": "qlora", "lora_rank": 16, "lora_targets": "q v"}),
        (TRL, "beta: 0.1\nmax_seq_length: 2048", {"objective": "dpo", "seq_len": 2048}),
        (TRL, "activation_checkpointing: false", {"recompute": "none"}),
        (TRL, "num_generations: 4\nmax_prompt_length: 100", {"objective": "grpo", "seq_len": 612, "reference": False}),
    ],
)
def test_an_option_sets_its_keys(base, lines, expected):
    assert_reads(imported("job.yaml", base + lines), **expected)


def test_the_web_uis_file():
    text = "top.model_path: Qwen/Qwen3-8B\ntop.finetuning_type: lora\ntop.quantization_bit: '4'\ntrain.batch_size: 2\n"
    config = imported("ui.yaml", text + "train.compute_type: fp16\ntrain.ds_stage: '2'\ntrain.training_stage: DPO")
    assert_reads(
        config, model="Qwen/Qwen3-8B", method="qlora", micro_batch=2, precision="fp16", zero=2, objective="dpo"
    )


def test_torchtune_takes_the_model_from_the_builder_and_the_gpus_from_its_own_comment():
    config = imported("job.yaml", TORCHTUNE)
    assert_reads(config, model="llama-3.1-8b", method="qlora", lora_rank=32, lora_targets="q o gate up down", gpus=4)
    assert_reads(config, micro_batch=3, precision="pure-bf16", optimizer="paged-adamw-8bit", recompute="none", zero=3)
    assert "seq_len" in config.missing


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("", {"model": "llama-3.1-70b", "steps": 500, "micro_batch": 8, "seq_len": 2048, "zero": 3, "compiled": False}),
        ("batch_size = 2\ntensor_parallel_degree = 8\ndata_parallel_degree = 4", {"micro_batch": 2, "gpus": 32}),
        ("[quantize.linear.float8]\nfilter_fqns = ['output']", {"precision": "bf16"}),
        ("[float8]\nenable_float8_linear = true", {"precision": "fp8"}),
        ("[parallelism]\npipeline_parallel_degree = 4", {"micro_batch": 1, "accumulation": 8, "vpp": 1}),
        ("[compile]\nenable = true\ncomponents = ['loss']", {"compiled": False}),
    ],
)
def test_torchtitan(lines, expected):
    assert_reads(imported("job.toml", TORCHTITAN + lines), **expected)


def test_a_named_file_is_found_from_a_folder_above_and_beats_its_name():
    Path("project/ds").mkdir(parents=True)
    Path("project/ds/z3.json").write_text(json.dumps(ZERO_2_OFFLOAD))
    config = imported("project/examples/job.yaml", LLAMAFACTORY + "deepspeed: ds/z3.json")
    assert_reads(config, sharding="deepspeed", zero=2, offload="optimizer", accumulation=2)
    assert not any("guess" in line for line in config.assumed)


def test_data_is_found_through_its_listing():
    Path("data").mkdir()
    Path("data/dataset_info.json").write_text('{"mine": {"file_name": "rows.jsonl"}}')
    Path("data/rows.jsonl").touch()
    assert [path.name for path in imported("a.yaml", LLAMAFACTORY + "dataset: mine").data_files] == ["rows.jsonl"]


def test_what_matters_and_is_not_understood_is_listed():
    config = imported("job.yaml", LLAMAFACTORY + "use_galore: true\nuse_dora: false\noptim: lion_32bit\nseed: 3")
    assert config.ignored == (
        "`optim: lion_32bit` is planned as adamw.",
        "`use_galore: true` is not taken into account.",
    )


def test_deepspeeds_three_batch_sizes_give_the_gpus():
    sizes = {"train_batch_size": 96, "train_micro_batch_size_per_gpu": 2, "gradient_accumulation_steps": 3}
    assert_reads(imported("ds.json", json.dumps(sizes)), gpus=16, global_batch=96, micro_batch=2)


def test_a_whole_number_may_have_a_point():
    assert_reads(imported("ds.json", '{"zero_optimization": {"stage": 2.0}}'), zero=2)


def test_an_optimizer_that_llmplan_lacks_is_not_called_a_default():
    config = imported("job.yaml", AXOLOTL + "optimizer: adamw_torch_4bit")
    assert_reads(config, optimizer="adamw-8bit")
    assert "optimizer" not in " ".join(config.assumed)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(encoding):
    Path("saved.yaml").write_bytes(codecs.encode(LLAMAFACTORY.replace("\n", "\r\n"), encoding))
    assert read_config(Path("saved.yaml")).scenario == imported("job.yaml", LLAMAFACTORY).scenario


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.yaml", "", "empty"),
        ("a.yaml", "a: 1\n\tb: 2", "line 2 .* tabs"),
        ("a.yaml", "colour: red", r"keys \(colour\)"),
        ("a.yaml", LLAMAFACTORY + "cutoff_len: long", "cutoff_len: wants a whole number"),
        ("a.yaml", LLAMAFACTORY + "cutoff_len:\u00a0512", "line 7 .* no-break space"),
        ("a.yaml", "a: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("a.yaml", "a: &a [*a]", "nested deeper"),
        ("a.yaml", "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(9)), "limit"),
        ("config.json", '{"model_type": "llama"}', "give it as the model"),
        ("ds.json", '{"train_batch_size": 8,}', "line 1: remove the comma"),
        ("train.py", "print(1)", "found no training"),
    ],
)
def test_bad_input_names_its_cause(name, text, message):
    with pytest.raises(InputError, match=f"^{name}: .*{message}"):
        imported(name, text)


def test_a_scenario_is_not_taken_for_a_config():
    files = {"plan.toml": 'model = "gpt2"\n[[stage]]\n', "titan.toml": TORCHTITAN, "run": "#!/bin/sh\n"}
    for name, text in files.items():
        Path(name).write_text(text)
    assert [is_trainer_config(Path(name)) for name in (*files, "new.toml")] == [False, True, True, False]


def what_if(config, **keys):
    return changes(config, plan(config.scenario.changed(**keys), CATALOG))


@pytest.mark.parametrize(
    ("name", "text", "keys", "lines"),
    [
        ("a.yaml", LLAMAFACTORY, {"gpu": "4090", "gpus": 1, "examples": 900}, []),
        ("a.yaml", LLAMAFACTORY, {"micro_batch": 2},
         ["set `per_device_train_batch_size: 2`", "that makes the batch 32; give llmplan a global_batch to hold it"]),
        ("a.yaml", LLAMAFACTORY, {"gpus": 1, "micro_batch": 1, "global_batch": 8},
         ["set `per_device_train_batch_size: 1`", "set `gradient_accumulation_steps: 8`"]),
        ("a.yaml", LLAMAFACTORY + "finetuning_type: lora", {"method": "qlora"}, ["set `quantization_bit: 4`"]),
        ("a.yaml", LLAMAFACTORY + "finetuning_type: lora\nquantization_bit: 4", {"method": "lora"},
         ["remove `quantization_bit`"]),
        ("a.yaml", LLAMAFACTORY, {"recompute": "none"}, ["set `disable_gradient_checkpointing: true`"]),
        ("a.yaml", LLAMAFACTORY, {"offload": "all", "zero": 3},
         ["set `deepspeed: examples/deepspeed/ds_z3_offload_config.json`"]),
        ("a.yaml", LLAMAFACTORY, {"recompute": "selective"}, ["this config has no option for recompute = selective"]),
        ("a.yaml", AXOLOTL + "sequence_len: 512", {"seq_len": "8k"}, ["set `sequence_len: 8192`"]),
        ("a.yaml", AXOLOTL + "plugins: [mine.Plugin]", {"fused_loss": True},
         ["set `plugins: [mine.Plugin, axolotl.integrations.liger.LigerPlugin]`",
          "set `liger_fused_linear_cross_entropy: true`"]),
        ("job.yaml", TORCHTUNE, {"method": "lora"},
         ["set `model._component_: torchtune.models.llama3_1.lora_llama3_1_8b`"]),
        ("a.toml", TORCHTITAN, {"recompute": "full"}, ['set `activation_checkpoint.mode = "full"`']),
        ("a.yaml", "distributed_type: MULTI_GPU\nnum_processes: 4", {"gpus": 2}, ["set `num_processes: 2`"]),
    ],
)  # fmt: skip
def test_changes_are_in_the_tools_own_words(name, text, keys, lines):
    assert list(what_if(imported(name, text), **keys)) == lines


def test_a_change_goes_to_the_file_that_decides_it():
    Path("ds.json").write_text(json.dumps(ZERO_2_OFFLOAD))
    config = imported("job.yaml", LLAMAFACTORY + "deepspeed: ds.json")
    assert what_if(config, zero=3) == ("in ds.json, set `zero_optimization.stage: 3`",)


WHAT_IFS = [
    {"method": "qlora", "lora_rank": 4, "lora_targets": "q k"},
    {"method": "lora", "lora_rank": 64},
    {"method": "full", "sharding": "deepspeed", "zero": 3, "offload": "all"},
    {"method": "lora", "base_precision": "int8", "train_embeddings": True, "attention_kernel": "flash3"},
    {"micro_batch": 1, "accumulation": 16, "seq_len": 256, "packing": True},
    {"recompute": "full", "optimizer": "paged-adamw-8bit", "compiled": True},
    {"recompute": "none", "fused_loss": True, "fused_kernels": True, "flash_attention": False},
    {"precision": "fp16"},
]


@pytest.mark.parametrize("keys", WHAT_IFS)
@pytest.mark.parametrize("text", [LLAMAFACTORY, LLAMAFACTORY + "quantization_bit: 4\n", AXOLOTL, TRL])
def test_making_the_changes_gives_the_plan(text, keys):
    lines = dict(line.split(":", 1) for line in text.splitlines())
    for change in what_if(imported("before.yaml", text), **keys):
        if change.startswith(("set `", "remove `")):
            name, _, value = change.split("`")[1].partition(":")
            lines[name] = value
        elif "no option" in change:
            assert (text, keys.get("offload")) == (TRL, "all")  # none of TRL's own files offloads
            return
    assert_reads(imported("after.yaml", "\n".join(f"{name}:{value}" for name, value in lines.items())), **keys)
