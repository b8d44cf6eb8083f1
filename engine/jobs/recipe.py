"""How the model is trained, with every default filled in."""

from typing import Any, NamedTuple

from llmplan.engine.errors import InputError
from llmplan.engine.facts.hardware import Gpu
from llmplan.engine.frameworks import Framework
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.model.shape import Model
from llmplan.engine.operations.recomputation import Policy
from llmplan.engine.operations.setting import FP32_BYTES, Adapters, Base, Kernels

HALF_BYTES = 2
_BASES: dict[str, Base] = {"bf16": "as used", "fp32": "fp32", "int8": "int8"}
_FIRST_YEAR_OF_CUDNN_SDPA = 2026  # before it, PyTorch's SDPA ran its copy of FlashAttention-2


class Recipe(NamedTuple):
    """Each field but the first is the scenario key of that name."""

    framework: Framework
    method: str
    lora_rank: int
    lora_targets: str
    lora_experts: bool
    train_embeddings: bool
    base_precision: str
    precision: str
    optimizer: str
    flash_attention: bool
    linear_attention_kernels: bool
    compiled: bool
    fused_loss: bool
    fused_kernels: bool
    fp32_logits: bool
    fp32_embeddings: bool
    cuda_graphs: bool
    routing: str
    expert_dispatch: str
    sync_each_batch: bool
    offload: str
    offload_activations: bool
    expandable_segments: bool
    mtp_layers: int
    images_per_example: float
    video_frames: float

    @property
    def is_lora(self) -> bool:
        return self.method != "full"

    @property
    def base(self) -> Base:
        """How frozen weights are stored."""
        if self.method == "qlora":
            return "nf4"
        return _BASES[self.base_precision]

    @property
    def is_mixed(self) -> bool:
        return self.precision in ("bf16", "fp16", "fp8")

    @property
    def value_bytes(self) -> int:
        """Of an activation, and of a weight in use."""
        return FP32_BYTES if self.precision in ("fp32", "tf32") else HALF_BYTES

    @property
    def adapters(self) -> Adapters | None:
        """peft keeps adapters in FP32, so without autocast they work in it."""
        if not self.is_lora:
            return None
        value_bytes = HALF_BYTES if self.is_mixed else FP32_BYTES
        return Adapters(self.lora_rank, self.lora_targets, self.lora_experts, value_bytes)

    def backend_name(self, zero: int, *, is_model_parallel: bool = False) -> str:
        states = self.framework.states
        if states.offload_backend and (zero == 1 or self.offload != "none"):
            return states.offload_backend
        if states.split_backend and (zero == 1 or (is_model_parallel and zero < 3)):
            return states.split_backend
        return "ddp" if states.backend == "fsdp" and zero < 2 else states.backend

    def policy(self, recompute: str) -> Policy:
        if recompute == "selective":
            return self.framework.layouts.selective or "layers"
        return "full" if recompute == "full" else "none"

    def kernels(self, *, autocast: bool = False) -> Kernels:
        """With `autocast`, the stream is FP32. Mixed precision casts it for each product, and pure bf16 doesn't."""
        framework, is_fused = self.framework, self.compiled or self.fused_kernels
        return Kernels(
            value_bytes=FP32_BYTES if autocast and not self.is_mixed else self.value_bytes,
            stream_bytes=FP32_BYTES if autocast else self.value_bytes,
            recasts_inputs=autocast and self.is_mixed and not is_fused,
            fp8=self.precision == "fp8",
            saves_fp8_inputs=self.precision == "fp8" and framework.kernels.fuses_fp8_casts,
            fused=is_fused,
            fuses_gate=self.compiled or (self.fused_kernels and framework.kernels.fuses_gate),
            fuses_routing=is_fused,
            fuses_adapters=self.compiled or framework.kernels.fuses_adapters,
            flash_attention=self.flash_attention,
            fuses_softmax=is_fused,
            fused_loss=self.fused_loss,
            tiles_logits=self.fused_loss and framework.kernels.chunks_own_loss,
            fused_logit_bytes=framework.kernels.fused_logit_bytes,
            compiled=self.compiled,
            compiles_loss=self.compiled and framework.kernels.compiles_loss,
            fp32_logits=self.fp32_logits,
            pads_vocabulary=framework.kernels.pads_vocabulary or self.compiled,
        )


def _precision(asked: str | None, gpu: Gpu) -> str:
    usual = "bf16" if gpu.has_bf16 else "fp16"
    offered = {"fp8": gpu.fp8_tflops, "tf32": gpu.tf32_tflops, "bf16": gpu.has_bf16, "pure-bf16": gpu.has_bf16}
    if asked and not offered.get(asked, True):
        raise InputError(f"the {gpu.label} has no {asked}; use {usual}, or another GPU", "precision")
    return asked or usual


def _with_attention(framework: Framework, scenario: Scenario) -> Framework:
    sdpa = "vendor" if scenario.software_year >= _FIRST_YEAR_OF_CUDNN_SDPA else "flash2"
    kernel = {"sdpa": sdpa, "flash2": "flash2", "flash3": "vendor"}.get(scenario.attention_kernel or "")
    if not scenario.attention_kernel and _drops_padding(scenario):
        kernel = framework.kernels.unpadded_attention
    return framework.changed([("kernels", "attention", kernel)]) if kernel else framework


def _drops_padding(scenario: Scenario) -> bool:
    packs = (
        scenario.packing and scenario.objective_kind.can_pack and (scenario.has("packing") or not scenario.generates)
    )
    return packs or scenario.padding == "none"


def _set_up_well(framework: Framework, scenario: Scenario, model: Model) -> Framework:
    """A framework that was chosen, and not named, gets the options that its experts would turn on."""
    can_fuse = framework.models.fused_model_types and framework.models.can_fuse(model.family)
    if can_fuse and scenario.objective_kind.is_plain:
        return framework.changed([("kernels", "fused_kernels", True)])
    return framework


def _usual_base(scenario: Scenario, framework: Framework) -> str:
    """A framework that was named is taken as it is when left alone. One that was chosen is set up well."""
    # With no sharding to cast it, a reference is loaded as the weights that are trained are.
    follows_policy = scenario.method == "full" and scenario.gpus == 1 and not scenario.generates
    is_left_alone = (scenario.framework or follows_policy) and scenario.precision != "pure-bf16"
    return framework.states.base_precision if is_left_alone else "bf16"


def _fuses_loss(scenario: Scenario, framework: Framework) -> bool:
    distils_text = "teacher" in scenario.objective_kind.keys and not scenario.generates
    return framework.kernels.fuses_loss and (framework.post_training.fuses_distillation_on_text or not distils_text)


def recipe_of(scenario: Scenario, framework: Framework, gpu: Gpu, model: Model) -> Recipe:
    if not scenario.framework:
        framework = _set_up_well(framework, scenario, model)
    if framework.layouts.moe_axes and model.shape.experts:
        framework = framework.changed([("layouts", "axes", framework.layouts.moe_axes)])
    needs_other_backend = scenario.offload != "none" or scenario.zero == 1
    library = scenario.sharding or (framework.states.offload_backend if needs_other_backend else None)
    framework = _with_attention(framework.in_year(scenario.software_year).sharded_by(library), scenario)
    left_alone = {
        "compiled": framework.kernels.compiles,
        "fused_loss": _fuses_loss(scenario, framework),
        "fp32_embeddings": framework.states.upcasts_for_qlora,
        "fused_kernels": framework.kernels.fused_kernels,
        "sync_each_batch": framework.states.syncs_each_batch,
        "offload_activations": framework.states.offloads_activations,
        "expandable_segments": framework.states.expands_segments,
        "base_precision": _usual_base(scenario, framework),
    }
    values: dict[str, Any] = {key: getattr(scenario, key) for key in Recipe._fields}
    values |= {key: usual for key, usual in left_alone.items() if values[key] is None}
    values |= {"framework": framework, "precision": _precision(scenario.precision, gpu)}
    if scenario.attention_kernel == "eager":
        values["flash_attention"] = False
    if scenario.generates:  # the key is then the engine's
        values["cuda_graphs"] = False
    return Recipe(**values)
