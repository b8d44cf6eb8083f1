"""A training framework: one named trait for each behaviour. catalogs/data/frameworks.toml has the rows."""

from typing import Any, Literal, NamedTuple

# Where the high-precision copy of a weight lives in mixed precision:
# "megatron" keeps 16-bit weights, FP32 gradients and an FP32 master with the optimizer;
# "master" does the same with 16-bit gradients, and "deepspeed" adds DeepSpeed's buckets to that;
# "torch" keeps FP32 weights and casts them for use.
StateStyle = Literal["megatron", "master", "deepspeed", "torch"]
_EVERYONES_BLOCKS = ("attention", "latent_attention", "mlp", "experts")


class Framework(NamedTuple):
    name: str
    based_on: str = ""  # the framework that it is a variant of
    launcher: Literal["megatron", "torchtitan", "trainer", "script"] = "script"
    is_for_fine_tuning: bool = False  # errors are reported by kind of run

    # Layouts
    axes: tuple[str, ...] = ()  # the parallelism that is searched, besides dp
    pinned_axes: tuple[str, ...] = ()  # that it has too, but that people turn on only when they must
    zero_stages: tuple[int, ...] = (0,)
    hybrid_sharding: bool = True
    sequence_parallel: bool = True
    splits_context_by_head: bool = False  # Ulysses, where cp divides the heads; otherwise a ring
    pads_for_cp: bool = False  # so cp need not divide the sequence
    balances_stages: bool = False  # it splits the pipeline by work, counting the output layer
    tp_splits_kv_heads: bool = False  # tp can't exceed the KV heads
    # cp and ep are carved out of the GPUs that share the states, and a pipeline must be kept full.
    single_mesh: bool = False
    selective: Literal["core", "products", "layers"] | None = None  # see operations/recomputation.py

    # States
    states: StateStyle = "torch"
    split_states: StateStyle | None = None  # where they differ under tp, pp or ZeRO-1
    leaves_to_deepspeed: bool = False  # ZeRO-1 and offload, which PyTorch lacks or does all or nothing
    syncs_each_batch: bool = True
    accumulates_in_fp32: bool = False  # the whole gradients that it keeps between syncs; otherwise 16-bit
    fuses_optimizer: bool = True  # otherwise a step makes a copy of one of the optimizer's states
    upcasts_for_qlora: bool = False  # peft raises what is not quantised to FP32, unless the weights are sharded
    # With adapters on sharded weights, each recomputed layer holds twice its input. Three labs' runs show it.
    keeps_frozen_inputs: bool = False
    offers_qlora: bool = False
    quantises_experts: bool = True
    offloads_activations: bool = False
    loads_towers: bool = False  # even when no image is used

    # Kernels
    attention: Literal["flash1", "flash2", "vendor"] = "flash2"  # vendor: cuDNN's, FlashAttention-3 or later
    fused_kernels: bool = False
    fuses_gate: bool = True  # its fused kernels include the gated activation
    compiles: bool = False
    compiles_loss: bool = False  # with the model, when that is compiled
    offers_cuda_graphs: bool = False
    compile_helps: bool = True
    fuses_loss: bool = False
    chunks_own_loss: bool = False  # so a fused loss needs no other package
    fused_logit_bytes: float = 0  # held for each logit by its fused loss; 0 if it works chunk by chunk
    fuses_adapters: bool = False
    fuses_accumulation: bool = False  # it adds to a gradient inside the product that makes it
    fuses_fp8_casts: bool = False
    groups_experts: bool = True  # otherwise they run one by one
    pads_vocabulary: bool = False

    # Traffic that runs behind computation
    overlaps_gradients: bool = True
    overlaps_tp: bool = False
    overlaps_pipeline: bool = False

    # Models
    blocks: tuple[str, ...] = ()  # the kinds that it runs, beyond those that every framework does
    runs_any_block: bool = False
    model_types: tuple[str, ...] = ()  # if it has kernels for only some
    slow_blocks: tuple[str, ...] = ()  # kinds that it runs without their fast kernel
    has_optional_kernels: bool = False  # it uses a block's fast kernel only if that package is installed

    # Post-training
    keeps_reference_for: tuple[str, ...] = ("dpo", "grpo", "ppo")
    swaps_reference: bool = False  # in from host RAM, in the place of the policy's own weights
    holds_reward_model: bool = True  # for ppo; otherwise rewards come from rules
    distils_top_logits: bool = True  # otherwise the loss works on both models' whole vocabularies
    ppo_epochs: int = 1
    # Responses in a step: 8 for each of the median 16 prompts in 154 trainers' examples. verl's own have 128 prompts.
    usual_round: int = 128
    removes_padding: bool = True  # from generated text and from pairs
    offers_rollout_gpus: bool = True
    engine_share: float = 0.6  # of a card that it shares with the trainer
    engine_sequences: int = 1024  # that one engine decodes at once
    engine_sleeps: bool = True  # it drops its weights and cache during the update
    engine_shares_weights: bool = False
    parks_trainer: bool = True  # in host RAM, while the engine or a teacher runs
    decodes_with_graphs: bool = True

    earlier: tuple[tuple[int, tuple[tuple[str, Any], ...]], ...] = ()  # traits before a year, latest first

    def in_year(self, year: int) -> "Framework":
        return self._replace(
            **{name: value for since, traits in self.earlier if year < since for name, value in traits}
        )

    def can_run(self, kind: str) -> bool:
        return self.runs_any_block or kind in _EVERYONES_BLOCKS or kind in self.blocks

    def has_kernels_for(self, model_type: str) -> bool:
        """A shape with no model type is taken to be built as Llama is."""
        return not self.model_types or not model_type or model_type.removesuffix("_text") in self.model_types

    @property
    def measured_as(self) -> str:
        """The name that its measured runs go by."""
        return self.based_on or self.name
