"""A training framework: one named trait for each behaviour. Each trainer's traits.toml has the rows."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

_EVERYONES_BLOCKS = ("attention", "latent_attention", "mlp", "experts")

Change = tuple[str, str, Any]  # a subject, one of its traits, and the value


class LayoutTraits(NamedTuple):
    axes: tuple[str, ...] = ()  # the parallelism that is searched, besides dp
    pinned_axes: tuple[str, ...] = ()  # that it has too, but that people turn on only when they must
    moe_axes: tuple[str, ...] = ()  # those that are searched for an MoE, if they differ
    zero_stages: tuple[int, ...] = (0,)
    hybrid_sharding: bool = True
    sequence_parallel: bool = True
    splits_context_by_head: bool = False  # Ulysses, where cp divides the heads; otherwise a ring
    pads_for_cp: bool = False  # so cp need not divide the sequence
    balances_stages: bool = False  # it splits the pipeline by work, counting the output layer
    tp_splits_kv_heads: bool = False  # tp can't exceed the KV heads
    # cp and ep are carved out of the GPUs that share the states, and a pipeline must be kept full.
    single_mesh: bool = False
    selective: Literal["core", "matmuls", "layers"] | None = None  # see operations/recomputation.py


class StateTraits(NamedTuple):
    """Of the weights, gradients and optimizer states. A back end is the name of a file in engine/sharding."""

    backend: str = "fsdp"  # which is ddp below ZeRO-2
    split_backend: str = ""  # where it differs under tp, pp or ZeRO-1
    offload_backend: str = ""  # where it differs for ZeRO-1 and offload, which FSDP lacks or does all or nothing
    syncs_each_batch: bool = True
    accumulates_in_fp32: bool = False  # the whole gradients that it keeps between syncs; otherwise 16-bit
    fuses_optimizer: bool = True  # otherwise a step makes a copy of one of the optimizer's states
    upcasts_for_qlora: bool = False  # peft raises what is not quantised to FP32, unless the weights are sharded
    upcasts_trained: bool = False  # it raises to FP32 all that is trained beside the adapters
    # With adapters on sharded weights, each recomputed layer holds twice its input. Three labs' runs show it.
    keeps_frozen_inputs: bool = False
    offers_qlora: bool = False
    quantises_experts: bool = True
    offloads_activations: bool = False
    loads_towers: bool = False  # even when no image is used
    base_precision: str = "bf16"  # in which it loads frozen weights
    expands_segments: bool = False  # it sets the allocator's expandable_segments itself
    eval_micro_batch: int = 0  # with 0, that of training


class KernelTraits(NamedTuple):
    attention: Literal["flash1", "flash2", "vendor"] = "flash2"  # vendor: cuDNN's, FlashAttention-3 or later
    unpadded_attention: Literal["flash2"] | None = None  # the kernel that it needs for rows without padding
    fused_kernels: bool = False
    fuses_gate: bool = True  # its fused kernels include the gated activation
    compiles: bool = False
    compiles_loss: bool = False  # with the model, when that is compiled
    offers_cuda_graphs: bool = False
    compile_helps: bool = True
    fuses_loss: bool = False
    chunks_own_loss: bool = False  # tile by tile (operations/loss.py), so a fused loss needs no other package
    fused_logit_bytes: float = 0  # held for each logit by its fused loss; 0 if it works chunk by chunk
    fuses_adapters: bool = False
    fuses_accumulation: bool = False  # it adds to a gradient inside the matmul that makes it
    fuses_fp8_casts: bool = False
    groups_experts: bool = True  # otherwise they run one by one
    pads_vocabulary: bool = False


class OverlapTraits(NamedTuple):
    """The communication that runs behind computation."""

    gradients: bool = True
    tp: bool = False
    pipeline: bool = False


class ModelTraits(NamedTuple):
    blocks: tuple[str, ...] = ()  # the kinds that it runs, beyond those that every framework does
    runs_any_block: bool = False
    fused_model_types: tuple[str, ...] = ()  # if its fused kernels are an option, and for only some
    slow_blocks: tuple[str, ...] = ()  # kinds that it runs without their fast kernel
    has_optional_kernels: bool = False  # it uses a block's fast kernel only if that package is installed

    def can_run(self, kind: str) -> bool:
        return self.runs_any_block or kind in _EVERYONES_BLOCKS or kind in self.blocks

    def can_fuse(self, model_type: str) -> bool:
        """A shape with no model type is taken to be built as Llama is."""
        return not self.fused_model_types or (model_type or "llama").removesuffix("_text") in self.fused_model_types


class VisionTraits(NamedTuple):
    """Its caps, which come before the model's own. 0 is none."""

    image_max_pixels: int = 0
    video_max_pixels: int = 0  # of a frame
    frame_max_tokens: int = 0
    most_frames: int = 768  # qwen-vl-utils' and the Qwen3-VL processor's
    resizes_first: bool = False  # otherwise a cap replaces the processor's, where that has one


class PostTrainingTraits(NamedTuple):
    drops_reference_for: tuple[str, ...] = ()  # the objectives that it runs with no reference model, unless told
    swaps_reference: bool = False  # in from host RAM, in the place of the policy's own weights
    holds_reward_model: bool = True  # for ppo; otherwise rewards come from rules
    heads_share_policy: bool = False  # ppo's critic and reward model are heads or adapters on the policy
    skips_old_scores: bool = False  # where the policy itself generated, and is updated once
    distils_top_logits: bool = True  # otherwise the loss works on both models' whole vocabularies
    fuses_distillation_on_text: bool = True  # if it fuses its loss; otherwise only on what the student writes
    ppo_epochs: int = 1
    usual_round: int = 128  # responses in a step: 8 for each of the median 16 prompts in 154 trainers' examples
    removes_padding: bool = True  # from generated text and from pairs
    pads_to_max: bool = True  # it can; otherwise it pads only to a micro-batch's longest
    scores_responses_only: bool = False  # so a prompt has no logits
    logit_share: float = 1  # of the 12 bytes a logit of plain cross-entropy, that its policy's loss holds
    offers_rollout_gpus: bool = True
    offers_rollout_offload: bool = True
    engine: str = "vllm"
    engine_share: float = 0.6  # of a card on which it is colocated with the trainer
    engine_sequences: int = 1024  # that one engine decodes at once
    engine_sleeps: bool = True  # it drops its weights and KV cache during the update
    engine_shares_weights: bool = False
    engine_serves_adapters: bool = False  # otherwise they are merged into its weights
    gathers_base_to_sync: bool = False  # it reaches the adapters by gathering each layer of the sharded base
    rollout_offload: str = "all"  # the trainer's states that go to host RAM; with all, also while a teacher runs
    decodes_with_graphs: bool = True


class Framework(NamedTuple):
    name: str
    based_on: str = ""  # the framework that it is a variant of
    launcher: str = ""  # the trainer whose limits and launching it has. With none, a script of the user's starts it
    has_trials: bool = False  # its launching needs no script or data of the user's, so probe can write one
    is_for_fine_tuning: bool = False  # its users seldom tune it, so its range leans slow
    default_for: tuple[tuple[str, int], ...] = ()  # kinds of job, each with its place in the order of choice
    suggested_for: tuple[str, ...] = ()  # kinds of job for which people move to it; see jobs/framework_choice.py
    layouts: LayoutTraits = LayoutTraits()
    states: StateTraits = StateTraits()
    kernels: KernelTraits = KernelTraits()
    overlaps: OverlapTraits = OverlapTraits()
    models: ModelTraits = ModelTraits()
    vision: VisionTraits = VisionTraits()
    post_training: PostTrainingTraits = PostTrainingTraits()
    shardings: tuple[tuple[str, tuple[Change, ...]], ...] = ()  # what each value of the key `sharding` changes
    earlier: tuple[tuple[int, tuple[Change, ...]], ...] = ()  # traits before a year, latest first

    def changed(self, changes: Iterable[Change]) -> "Framework":
        subjects: dict[str, Any] = {}
        for subject, trait, value in changes:
            subjects[subject] = subjects.get(subject, getattr(self, subject))._replace(**{trait: value})
        return self._replace(**subjects)

    def in_year(self, year: int) -> "Framework":
        return self.changed(change for since, changes in self.earlier if year < since for change in changes)

    def sharded_by(self, library: str | None) -> "Framework":
        return self.changed(change for name, changes in self.shardings if name == library for change in changes)

    @property
    def measured_as(self) -> str:
        """The name that its measured runs go by."""
        return self.based_on or self.name
