"""Every scenario key, declared once.

The TOML key, the --flag, the app's field, its help and the reference page all come from here.
Changing a default changes what saved files predict, so CHANGELOG.md gives the key for the earlier behaviour.
"""

from dataclasses import dataclass
from datetime import date
from typing import Annotated

from pydantic import BaseModel, ConfigDict

from llmplan.engine.inputs import kinds
from llmplan.engine.inputs.budgets import BUDGET, Grant
from llmplan.engine.inputs.kinds import FLAG, BatchTokens, Kind, Pixels, choice, count, number, share, usd
from llmplan.engine.inputs.schedule_kinds import DATE, STAGE_NAMES
from llmplan.engine.objectives import OBJECTIVES
from llmplan.engine.units import DAY_S, MINUTE_S, YEAR_S

MAX_GPUS = 1_048_576
MAX_TOKENS = 10**18
LORA_TARGETS = ("q", "k", "v", "o", "gate", "up", "down")
SOFTWARE_YEAR = 2026  # of the frameworks that this release describes
REPORT_UNITS = ("gpu-hours", "node-hours", "site")
RECOMPUTE_MODES = ("none", "selective", "full")
PLAIN_GENERATION = "transformers"
ROLLOUT_ENGINES = ("vllm", "sglang", PLAIN_GENERATION)

LENGTH_KEYS = ("tokens", "tokens_per_param", "examples", "steps")  # each says how long a run is
# Keys in one group say the same thing in different ways, so only one of them can be set.
RIVALS = (
    ("model", "params"),
    LENGTH_KEYS,
    ("global_batch", "accumulation"),
    ("measured_tokens_per_s_per_gpu", "speed_factor"),
    ("micro_batch", "micro_batch_tokens"),
    ("image_tokens", "image_size"),
)
# These may be given together, where they agree. Setting one later clears the other, as with rivals.
_OVERLAPS = (("flash_attention", "attention_kernel"),)
ADAPTER_KEYS = ("lora_rank", "lora_targets", "lora_experts", "train_embeddings")
MODEL_KEYS = ("model", "teacher", "reward_model")  # each names a model, and may hold a path
PATH_KEYS = (*MODEL_KEYS, "dataset")
EVALUATION_KEYS = ("eval_examples", "eval_micro_batch", "eval_every")


@dataclass(frozen=True)
class Key:
    panel: str
    kind: Kind
    help: str
    default: str = ""  # in words, where it depends on other keys
    label: str = ""  # for the app, where the name is too long


_WIDTH = kinds.length(2**22)
_MEAN_LENGTH = number(1, 2**25, kilo=1024)
_LONG_TIME = kinds.duration(1, 100 * YEAR_S)
_OF_MODEL = "the model's"
_OF_GPU = "the catalog's, for the GPU"
_OF_FRAMEWORK = "the framework's"
_SEARCHED = "searched"
_OBJECTIVE = choice(*OBJECTIVES, also={word: kind.name for kind in OBJECTIVES.values() for word in kind.other_names})


# fmt: off
class Keys(BaseModel):
    # Only Scenario is ever validated, and building this class's validator too would slow every start.
    model_config = ConfigDict(frozen=True, extra="forbid", protected_namespaces=(), defer_build=True)

    model: Annotated[str | None, Key("Model", kinds.text(4096),
        "A catalog name or hub id, a config.json or its folder, or a size such as 70B or 30B-A3B.",
        "llama-3.1-8b")] = None
    params: Annotated[int | None, Key("Model", count(10**5, 10**14, in_billions=True),
        "A size such as 8B, in place of a model. A typical shape is assumed, dense without active_params.")] = None
    active_params: Annotated[int | None, Key("Model", count(10**5, 10**14, in_billions=True),
        "With params: those that a token uses, for a typical MoE (mixture of experts) shape.")] = None
    mtp_layers: Annotated[int, Key("Model", count(0, 16),
        "Depths of multi-token prediction to train. Each adds a layer and a set of logits.")] = 0
    images_per_example: Annotated[float, Key("Model", number(0, 10_000),
        "Images in an example, or in a sequence without tokens_per_example. Their tokens are part of it.")] = 0
    image_size: Annotated[Pixels | None, Key("Model", kinds.pixels(10**5),
        "An image's width and height. The trainer's cap and the model's processor turn it into tokens.",
        "1024x1024")] = None
    image_tokens: Annotated[int | None, Key("Model", count(1, 10**6),
        "Tokens that an image becomes, in place of image_size.", "from its size")] = None
    image_max_pixels: Annotated[int | None, Key("Model", count(1, 10**10),
        "The area to which the trainer shrinks a larger image.", _OF_FRAMEWORK)] = None
    video_frames: Annotated[float, Key("Model", number(0, 10**5),
        "Frames taken from an example's video: most trainers take 2 a second. Their tokens are part of it.")] = 0
    video_size: Annotated[Pixels | None, Key("Model", kinds.pixels(10**5),
        "A frame's width and height.", "1280x720")] = None
    video_max_pixels: Annotated[int | None, Key("Model", count(1, 10**10),
        "The area to which the trainer shrinks a larger frame.", _OF_FRAMEWORK)] = None
    train_vision: Annotated[bool, Key("Model", FLAG,
        "Train the vision tower too, with adapters under LoRA. Otherwise it is frozen.")] = False

    tokens: Annotated[int | None, Key("Data", count(1000, MAX_TOKENS, in_billions=True),
        "Tokens to train on, such as 1.4T. Padding is not counted.")] = None
    tokens_per_param: Annotated[float, Key("Data", number(0.0001, 1e6),
        "Tokens per active parameter. 20 is compute-optimal; recent models use 200 or more.")] = 20

    gpu: Annotated[str | None, Key("Cluster", kinds.text(200),
        "The GPU type, from the catalog.", "h100-sxm, or the partition's")] = None
    gpus: Annotated[int, Key("Cluster", count(1, MAX_GPUS), "GPUs in all.")] = 8
    mfu: Annotated[float, Key("Cluster", share(0.001, 1),
        "The share of peak FLOPS that the 6PT rule assumes. The prediction works out its own.",
        label="mfu (rule)")] = 0.4

    seq_len: Annotated[int | None, Key("Batch", kinds.length(2**25),
        "Tokens in a sequence. Here 32k is 32,768.",
        "4,096 to pretrain; to fine-tune, 2,048 or what holds nearly all examples")] = None
    global_batch: Annotated[int | BatchTokens | None, Key("Batch", kinds.batch(2**24),
        'Sequences in an optimizer step, or tokens: "4M tokens" is 4,194,304.',
        "by the run's compute; for a fine-tune, one that leaves at least 100 steps")] = None
    accumulation: Annotated[int | None, Key("Batch", count(1, 2**20),
        "Gradient accumulation, in place of global_batch. micro_batch, tp, pp and cp count as 1 unless set.")] = None
    steps: Annotated[int | None, Key("Batch", count(1, 10**10), "Optimizer steps, in place of tokens.")] = None
    examples: Annotated[int | None, Key("Batch", count(1, 10**12),
        "Examples in a fine-tuning set, in place of tokens: pairs for dpo, reward and embed, and prompts where text "
        "is generated.",
        "1,000, for a fine-tune of no given length")] = None
    tokens_per_example: Annotated[float | None, Key("Batch", number(1, 1e8),
        "The mean length of an example. Of a pair, that of one side, with its prompt.",
        "500 for each 2,048 of seq_len")] = None
    longest_example: Annotated[int | None, Key("Batch", kinds.length(2**25),
        "The longest example. Without packing, it sets the memory peak.", "seq_len")] = None
    epochs: Annotated[float, Key("Batch", number(0.001, 10_000), "Passes over the examples.")] = 1
    packing: Annotated[bool, Key("Batch", FLAG,
        "Fill each sequence with examples. Each still attends only to itself.")] = True
    padding: Annotated[str, Key("Batch", choice("longest", "max", "none"),
        "Without packing: pad to each micro-batch's longest example, to seq_len, or not at all.")] = "longest"
    eval_examples: Annotated[int | float | None, Key("Batch", kinds.count_or_share(10**10),
        "Examples in one evaluation, or a share that is held out of examples. It has its own time and memory peak.",
        "none; with another eval key, 5% of the examples, up to 1,000")] = None
    eval_micro_batch: Annotated[int | None, Key("Batch", count(1, 65_536),
        "Sequences in one forward pass of an evaluation.", "the framework's, or micro_batch")] = None
    eval_every: Annotated[int | None, Key("Batch", count(1, 10**10),
        "Steps between evaluations.", "once an epoch")] = None

    objective: Annotated[str, Key("Objective", _OBJECTIVE,
        f"What a step does: {'; '.join(f'{kind.name}, {kind.about}' for kind in OBJECTIVES.values())}.")] = "train"
    teacher: Annotated[str | None, Key("Objective", kinds.text(4096),
        "The model to distil from, named as model is.", "a copy of the model")] = None
    reward_model: Annotated[str | None, Key("Objective", kinds.text(4096),
        "The model that scores each response, named as model is, or none for a rule.",
        "for ppo, the framework's: none, or one of the policy's size; otherwise none")] = None
    reference: Annotated[bool | None, Key("Objective", FLAG,
        "Score each sequence with a frozen reference model too.", "true for dpo; otherwise the framework's")] = None
    prompts_per_step: Annotated[int | None, Key("Objective", count(1, 2**24),
        "Prompts in one round of generation.",
        "one global_batch, if that is set; otherwise the framework's usual round")] = None
    samples_per_prompt: Annotated[int | None, Key("Objective", count(1, 65_536),
        "Responses to each prompt.", "8 for grpo; otherwise 1")] = None
    prompt_tokens: Annotated[float | None, Key("Objective", _MEAN_LENGTH,
        "The mean length of a prompt.", "256, and its images")] = None
    max_prompt_tokens: Annotated[int | None, Key("Objective", kinds.length(2**25),
        "The longest prompt, or the cap on one. It sets the memory peak.",
        "what seq_len leaves beside max_response_tokens, or the mean", "max prompt")] = None
    response_tokens: Annotated[float | None, Key("Objective", _MEAN_LENGTH,
        "The mean length of a response. For distill, setting it makes the student write the text.",
        "half the cap, or 1,024")] = None
    max_response_tokens: Annotated[int | None, Key("Objective", kinds.length(2**25),
        "The cap on a response. A round lasts until its longest has ended.",
        "what seq_len leaves, or twice the mean", "max response")] = None
    turns: Annotated[float, Key("Objective", number(1, 10**4),
        "The mean number of times that the model speaks in an episode. A tool is called between two.")] = 1
    tool_tokens: Annotated[float, Key("Objective", number(0, 2**25, kilo=1024),
        "Tokens that tools add to an episode, beside response_tokens. They are read and trained over.")] = 0
    tool_time: Annotated[float, Key("Objective", kinds.duration(0, DAY_S),
        "The time of one tool call. The episodes of a round wait side by side.")] = 0.0
    update_epochs: Annotated[int | None, Key("Objective", count(1, 1000),
        "Passes of the update over each round.", "for ppo, the framework's; otherwise 1")] = None
    score_micro_batch: Annotated[int | None, Key("Objective", count(1, 65_536),
        "Sequences in one forward pass that only scores them.", "micro_batch")] = None
    rollout_engine: Annotated[str | None, Key("Objective", choice(*ROLLOUT_ENGINES),
        f"What generates. {PLAIN_GENERATION} is plain model.generate, which is many times slower.",
        "the framework's, if that is set; otherwise vllm")] = None
    rollout_gpus: Annotated[int | None, Key("Objective", count(0, MAX_GPUS),
        "How many of the GPUs only generate. With 0, generation is colocated with training.", _SEARCHED)] = None
    rollout_tp: Annotated[int | None, Key("Objective", count(1, 1024),
        "GPUs that share one copy of the model while generating.", _SEARCHED)] = None
    rollout_memory: Annotated[float | None, Key("Objective", share(0.01, 1, one_is_all=True),
        "The share of a card that the engine takes, weights and cache together.",
        "the framework's, or 90% of a card of its own")] = None
    rollout_sleeps: Annotated[bool | None, Key("Objective", FLAG,
        "A colocated engine frees its weights and KV cache during the update.", _OF_FRAMEWORK)] = None
    rollout_offload: Annotated[str | None, Key("Objective", choice("none", "optimizer", "all"),
        "The trainer's states that wait in host RAM while a colocated engine generates.", _OF_FRAMEWORK)] = None
    asynchronous: Annotated[bool, Key("Objective", FLAG,
        "Let separate GPUs generate the next round during the update. The samples are then a step old.")] = False

    method: Annotated[str, Key("Training", choice("full", "lora", "qlora"),
        "Train every weight, or adapters on a frozen 16-bit (lora) or 4-bit (qlora) base.")] = "full"
    lora_rank: Annotated[int, Key("Training", count(1, 4096), "The adapters' rank.")] = 16
    lora_targets: Annotated[str, Key("Training", kinds.words(*LORA_TARGETS, everything="all"),
        "The matrices that get adapters. Routed experts need lora_experts too.")] = "all"
    lora_experts: Annotated[bool, Key("Training", FLAG, "Put adapters on the routed experts too.")] = False
    train_embeddings: Annotated[bool, Key("Training", FLAG,
        "Beside the adapters, train copies of the embedding and the output layer, as peft's modules_to_save does.")
    ] = False
    base_precision: Annotated[str | None, Key("Training", choice("bf16", "fp32", "int8"),
        "The type in which LoRA's frozen base, or a reference model, is loaded.",
        "the framework's, if that is set; otherwise bf16")] = None
    framework: Annotated[str | None, Key("Training", kinds.FRAMEWORK,
        "The training code. It decides the kernels, the stored states and the layouts on offer.",
        "the fastest usual one for the job")] = None
    sharding: Annotated[str | None, Key("Training", choice("fsdp", "deepspeed"),
        "The library that shards the states, for a framework that has both.",
        "fsdp, but deepspeed for zero = 1 or offload")] = None
    software_year: Annotated[int, Key("Training", count(2018, 2100),
        "The year of the framework's release. It decides which attention and expert kernels it has.")] = SOFTWARE_YEAR
    precision: Annotated[str | None, Key("Training", choice("bf16", "fp16", "fp8", "pure-bf16", "tf32", "fp32"),
        "bf16, fp16 and fp8 are mixed with FP32 states; pure-bf16 keeps none. tf32 is fp32 on tensor cores.",
        "bf16, or fp16 on a GPU without it")] = None
    optimizer: Annotated[str, Key("Training",
        choice("adamw", "adamw-8bit", "paged-adamw-8bit", "adafactor", "sgd", "muon"),
        "Decides the state kept for each weight. sgd has momentum; a paged state spills to host RAM.")] = "adamw"
    flash_attention: Annotated[bool, Key("Training", FLAG,
        "Attention that never stores the matrix of scores.")] = True
    attention_kernel: Annotated[str | None, Key("Training", choice("eager", "sdpa", "flash2", "flash3"),
        "eager stores the scores. flash2 is about half as fast as the others on Hopper and Blackwell.",
        _OF_FRAMEWORK)] = None
    linear_attention_kernels: Annotated[bool, Key("Training", FLAG,
        "flash-linear-attention or mamba-ssm is installed. Without it, such layers run in plain PyTorch.",
        label="linear attn kernels")] = True
    compiled: Annotated[bool | None, Key("Training", FLAG,
        "torch.compile, which fuses the small operations.", _OF_FRAMEWORK)] = None
    fused_loss: Annotated[bool | None, Key("Training", FLAG,
        "A loss that keeps no FP32 copies of the logits.", _OF_FRAMEWORK)] = None
    fused_kernels: Annotated[bool | None, Key("Training", FLAG,
        "Fused norms, rotary and activations: Liger, apex or Transformer Engine.", _OF_FRAMEWORK)] = None
    fp32_logits: Annotated[bool, Key("Training", FLAG, "An unfused loss casts the logits to FP32.")] = True
    fp32_embeddings: Annotated[bool | None, Key("Training", FLAG,
        "Under qlora, raise the embeddings, the norms and so the stream to FP32, as peft's k-bit preparation does.",
        _OF_FRAMEWORK)] = None
    cuda_graphs: Annotated[bool, Key("Training", FLAG,
        "Replay recorded kernels, so that the CPU doesn't launch each one. Where text is generated, it is the "
        "engine's switch, and on unless set.")] = False
    expandable_segments: Annotated[bool | None, Key("Training", FLAG,
        "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, which reduces the allocator's fragmentation.",
        _OF_FRAMEWORK, "expandable segm.")] = None
    routing: Annotated[str, Key("Training", choice("real", "balanced"),
        "Real routing loads the experts unevenly. Benchmarks force it to be balanced.")] = "real"
    expert_dispatch: Annotated[str, Key("Training", choice("alltoall", "allgather", "deepep"),
        "How tokens reach their experts. DeepEP sends one copy to each node.")] = "alltoall"
    sync_each_batch: Annotated[bool | None, Key("Training", FLAG,
        "Shard gradients after every micro-batch. Otherwise FSDP keeps them whole while it accumulates.",
        _OF_FRAMEWORK)] = None
    measured_tokens_per_s_per_gpu: Annotated[float | None, Key("Training", number(0.001, 1e9),
        "A measured speed, which replaces the predicted one.", label="measured tok/s/GPU")] = None
    speed_factor: Annotated[float | None, Key("Training", number(0.001, 100),
        "Multiplies the predicted speed, so it outlasts a change of layout. track writes it.")] = None

    tp: Annotated[int | None, Key("Layout", count(1, 1024),
        "Tensor parallelism: GPUs that share each layer.", _SEARCHED)] = None
    pp: Annotated[int | None, Key("Layout", count(1, 1024),
        "Pipeline parallelism: stages that the layers are split into.", _SEARCHED)] = None
    cp: Annotated[int | None, Key("Layout", count(1, 4096),
        "Context parallelism: GPUs that share each sequence.", _SEARCHED)] = None
    ep: Annotated[int | None, Key("Layout", count(1, 4096),
        "Expert parallelism: GPUs that share a layer's experts.", _SEARCHED)] = None
    vpp: Annotated[int | None, Key("Layout", count(1, 1024),
        "Interleaved chunks on each pipeline stage. More shrink the bubble.", _SEARCHED)] = None
    zero: Annotated[int | None, Key("Layout", count(0, 3),
        "ZeRO stage: 1 shards the optimizer, 2 also gradients, 3 also weights, as FSDP does.", _SEARCHED)] = None
    shard_size: Annotated[int | None, Key("Layout", count(1, MAX_GPUS),
        "Hybrid sharding: data-parallel GPUs that share one copy of the states.", _SEARCHED)] = None
    sequence_parallel: Annotated[bool | None, Key("Layout", FLAG,
        "Split the norms' activations over the tp GPUs too.", "true with tp, where the framework has it")] = None
    micro_batch: Annotated[int | None, Key("Layout", count(1, 65_536),
        "Sequences in one forward pass.", _SEARCHED)] = None
    micro_batch_tokens: Annotated[int | None, Key("Layout", kinds.length(2**27),
        "A budget of tokens for each forward pass on a GPU, in place of micro_batch.")] = None
    recompute: Annotated[str | None, Key("Layout", choice(*RECOMPUTE_MODES),
        "Activation checkpointing: what is computed again in the backward pass, to save memory.", _SEARCHED)] = None
    offload: Annotated[str, Key("Layout", choice("none", "optimizer", "all"),
        "Keep the optimizer's state, or all states, in host RAM. Suggested, never searched.")] = "none"
    offload_activations: Annotated[bool | None, Key("Layout", FLAG,
        "Keep the checkpointed activations in host RAM.", _OF_FRAMEWORK,
        "offload activ.")] = None

    dataset: Annotated[str | None, Key("Launch", kinds.text(4096),
        "A data file or a hub id, for the exports. A file on disk is measured, and a well-known set has its published "
        "size.")] = None
    learning_rate: Annotated[float | None, Key("Launch", number(1e-12, 10),
        "The peak learning rate, for the exports.", "a starting point for the objective and the method")] = None

    partition: Annotated[str | None, Key("Nodes", kinds.text(200),
        "A Slurm partition. It fills in gpu, gpus_per_node and job_limit where they are not set.")] = None
    qos: Annotated[str | None, Key("Nodes", kinds.text(200), "The Slurm QOS that a job script asks for.")] = None
    gpus_per_node: Annotated[int | None, Key("Nodes", count(1, 1024), "GPUs in a node.", _OF_GPU)] = None
    network_gbit_per_gpu: Annotated[float | None, Key("Nodes", number(0.01, 100_000),
        "Gbit/s between nodes: a node's total, divided by its GPUs.", _OF_GPU, "network Gbit/GPU")] = None
    job_limit: Annotated[float | None, Key("Nodes", kinds.duration(MINUTE_S, 100 * YEAR_S),
        "The longest job allowed. A longer run becomes a chain of jobs.", "the partition's")] = None
    gpu_memory_gb: Annotated[float | None, Key("Nodes", number(0.1, 10**5),
        "The memory of one GPU, replacing the catalog's.", _OF_GPU)] = None
    tflops: Annotated[float | None, Key("Nodes", number(0.01, 1e6),
        "Dense 16-bit TFLOPS of one GPU, replacing the catalog's peak.", _OF_GPU)] = None

    usd_per_gpu_hour: Annotated[float | None, Key("Money", usd(0.001, 1000),
        "The rent for one GPU. The catalog's prices are dated examples.", _OF_GPU)] = None
    budget: Annotated[float | Grant | None, Key("Money", BUDGET,
        "The most to spend: $250k, 100k GPU-hours, 25k node-hours, or an amount of the site's unit.")] = None
    deadline: Annotated[float | date | None, Key("Money", kinds.duration_or_date(1, 100 * YEAR_S),
        "The longest the run may take, or the date by which it must have ended.")] = None
    safe: Annotated[bool, Key("Money", FLAG,
        "solve keeps what to ask for within the budget, and the slow end within the deadline. With false, it keeps "
        "only the prediction within them.")] = True
    duration: Annotated[float | None, Key("Money", _LONG_TIME,
        "How long cost and solve rent for. It doesn't change the plan.")] = None
    allocation_gpu_hours: Annotated[float | None, Key("Money", number(0.01, 1e12),
        "GPU-hours granted for the run. track says whether they will last.", label="allocation GPU-h")] = None
    purchase_usd_per_gpu: Annotated[float | None, Key("Money", usd(1, 1e7),
        "The price of buying one GPU, with its share of the server.", _OF_GPU, "purchase $/GPU")] = None
    overhead_usd_per_gpu_hour: Annotated[float, Key("Money", usd(0, 1000),
        "Power, cooling and staff for an owned GPU, paid on idle hours too.", label="overhead $/GPU-h")] = 0.625
    depreciation_years: Annotated[float, Key("Money", number(0.1, 50),
        "Years over which a purchase is written off.")] = 3
    utilization: Annotated[float, Key("Money", share(0.001, 1, one_is_all=True),
        "The share of the time that owned GPUs are busy.")] = 1
    repeat: Annotated[int, Key("Money", count(1, 10**6),
        "How many such runs, as for ablations. Reports and schedules count them; a job script is an array.")] = 1
    report_unit: Annotated[str | None, Key("Money", choice(*REPORT_UNITS),
        "The unit of an allocation request.", "the site's, if it has one; otherwise gpu-hours")] = None
    contingency: Annotated[float | None, Key("Money", share(0, 10),
        "A share that a request adds to its subtotal, in place of the margins that published runs needed.",
        "those margins")] = None
    pue: Annotated[float, Key("Money", number(1, 5),
        "The building's power over the servers'. 1.54 is Uptime Institute's 2025 average.")] = 1.54
    grid_kg_co2_per_kwh: Annotated[float, Key("Money", number(0, 5),
        "CO2 from the grid. The default is an example with no source.", label="grid kg CO2/kWh")] = 0.4

    after: Annotated[tuple[str, ...] | None, Key("Schedule", STAGE_NAMES,
        "The stages that this one waits for, by name. With [], it starts at once.", "the stage before")] = None
    max_gpus: Annotated[int | None, Key("Schedule", count(1, MAX_GPUS),
        "The most GPUs in use at once: by all the stages, by repeats, or in an answer of solve.", "no limit")] = None
    queue_wait: Annotated[float | None, Key("Schedule", kinds.duration(0, YEAR_S),
        "The wait before each job of a run. It counts against a deadline, and is not billed.",
        "the usual wait in the partition, or none")] = None
    start: Annotated[date | None, Key("Schedule", DATE,
        "The schedule's first day. In a stage, the day before which it can't start.", "today")] = None

    gpu_hours_per_failure: Annotated[float, Key("Failures", number(1, 1e12),
        "Mean GPU-hours between failures. The default is Llama 3's.", label="GPU-h per failure")] = 50_700
    restart_time: Annotated[float, Key("Failures", kinds.duration(0, 7 * DAY_S),
        "From a failure, or a job's start, to training. Meta reports 5 to 20 minutes.")] = 600.0
    checkpoint_gb_per_s: Annotated[float | None, Key("Failures", number(0.001, 1e6),
        "How fast the whole job writes a checkpoint.", "0.25 a GPU, from 1 to 500 (no source)",
        "checkpoint GB/s")] = None
    checkpoints_kept: Annotated[int, Key("Failures", count(1, 10**6), "Checkpoints on disk at once.")] = 3

    scaling_law: Annotated[str, Key("Scaling", choice("besiroglu", "hoffmann", "hoffmann-unrounded", "sardana"),
        "The fit that gives the expected loss.")] = "besiroglu"
    inference_tokens: Annotated[int | None, Key("Scaling", count(1000, MAX_TOKENS, in_billions=True),
        "Tokens that the model will serve in its life. Many favour a smaller model.")] = None
    unique_tokens: Annotated[int | None, Key("Scaling", count(1000, MAX_TOKENS, in_billions=True),
        "Distinct tokens to hand. Training on more repeats them.")] = None

    layers: Annotated[int | None, Key("Shape", count(1, 4096), "Transformer blocks.", _OF_MODEL)] = None
    hidden: Annotated[int | None, Key("Shape", _WIDTH, "The width of the residual stream.", _OF_MODEL)] = None
    heads: Annotated[int | None, Key("Shape", count(1, 4096), "Attention heads.", _OF_MODEL)] = None
    kv_heads: Annotated[int | None, Key("Shape", count(1, 4096), "Key and value heads.", _OF_MODEL)] = None
    head_dim: Annotated[int | None, Key("Shape", count(1, 65_536), "The size of a head.", _OF_MODEL)] = None
    ffn: Annotated[int | None, Key("Shape", _WIDTH, "The width of a dense MLP.", _OF_MODEL)] = None
    vocab: Annotated[int | None, Key("Shape", count(1, 10**8), "Tokens in the vocabulary.", _OF_MODEL)] = None
    gated_mlp: Annotated[bool | None, Key("Shape", FLAG,
        "Three matrices in an MLP (SwiGLU), not two.", _OF_MODEL)] = None
    tied_embeddings: Annotated[bool | None, Key("Shape", FLAG,
        "The output layer reuses the embedding's weights.", _OF_MODEL)] = None
    experts: Annotated[int | None, Key("Shape", count(1, 65_536),
        "Routed experts in a layer. 1 is a dense model.", _OF_MODEL)] = None
    experts_per_token: Annotated[int | None, Key("Shape", count(1, 65_536),
        "Routed experts that a token visits.", _OF_MODEL)] = None
    expert_ffn: Annotated[int | None, Key("Shape", _WIDTH, "The width of an expert.", _OF_MODEL)] = None
    shared_experts: Annotated[int | None, Key("Shape", count(0, 1024),
        "Experts that every token visits.", _OF_MODEL)] = None
    dense_layers: Annotated[int | None, Key("Shape", count(0, 4096),
        "Leading dense layers of an MoE.", _OF_MODEL)] = None

    cores: Annotated[int | None, Key("Peak", count(1, 10**8),
        "FP32 cores, for the peak-FLOPS calculator.", _OF_GPU)] = None
    clock_mhz: Annotated[float | None, Key("Peak", number(10, 100_000),
        "The boost clock, for the peak-FLOPS calculator.", _OF_GPU)] = None
    ops_per_cycle: Annotated[float, Key("Peak", number(0.01, 10**6),
        "Operations by a core in a cycle: 2 for a fused multiply-add.")] = 2

    name: Annotated[str | None, Key("About", kinds.text(200), "The name of the scenario or the stage.")] = None
    notes: Annotated[str | None, Key("About", kinds.text(20_000), "Anything worth remembering.")] = None
# fmt: on


KEYS: dict[str, Key] = {name: field.metadata[0] for name, field in Keys.model_fields.items()}


def keys_in(panel: str) -> tuple[str, ...]:
    return tuple(name for name, key in KEYS.items() if key.panel == panel)


def rivals_of(name: str) -> tuple[str, ...]:
    return tuple(other for group in RIVALS + _OVERLAPS if name in group for other in group if other != name)


def default_text(name: str) -> str:
    value = Keys.model_fields[name].default
    return KEYS[name].default if value is None else KEYS[name].kind.text(value)


PANELS = tuple(dict.fromkeys(key.panel for key in KEYS.values()))
SHAPE_KEYS = keys_in("Shape")
