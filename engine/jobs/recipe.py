"""How the model is trained, with every default filled in."""

from typing import NamedTuple

from llmplan.engine.errors import InputError
from llmplan.engine.facts.frameworks import FRAMEWORKS, Framework
from llmplan.engine.facts.hardware import Gpu
from llmplan.engine.inputs.scenario import Scenario


class Recipe(NamedTuple):
    framework: Framework
    method: str
    lora_rank: int
    lora_targets: str
    precision: str
    optimizer: str
    flash_attention: bool
    compiled: bool
    fused_loss: bool
    offload: str

    @property
    def is_lora(self) -> bool:
        return self.method != "full"

    @property
    def is_mixed(self) -> bool:
        return self.precision in ("bf16", "fp16", "fp8")

    @property
    def is_fused(self) -> bool:
        return self.compiled or self.framework.fused_kernels

    @property
    def value_bytes(self) -> int:
        """Of an activation, and of a weight in use."""
        return 4 if self.precision == "fp32" else 2

    def state_style(self, zero: int) -> str:
        """PyTorch has no ZeRO-1 and offloads all or nothing, so transformers leaves those to DeepSpeed."""
        by_deepspeed = self.framework.name == "hf" and (zero == 1 or self.offload != "none")
        return "deepspeed" if by_deepspeed else self.framework.states

    @property
    def selective(self) -> str:
        return self.framework.selective or "layers"


def _precision(asked: str | None, gpu: Gpu) -> str:
    usual = "bf16" if gpu.has_bf16 else "fp16"
    lacks = gpu.fp8_tflops is None if asked == "fp8" else asked in ("bf16", "pure-bf16") and not gpu.has_bf16
    if lacks:
        raise InputError(f"the {gpu.label} has no {asked}; use {usual}, or another GPU", "precision")
    return asked or usual


def recipe_of(scenario: Scenario, gpu: Gpu) -> Recipe:
    is_fine_tune = scenario.method != "full" or scenario.examples is not None
    framework = FRAMEWORKS[scenario.framework or ("hf" if is_fine_tune else "megatron")]
    return Recipe(
        framework,
        scenario.method,
        scenario.lora_rank,
        scenario.lora_targets,
        _precision(scenario.precision, gpu),
        scenario.optimizer,
        scenario.flash_attention,
        framework.compiles if scenario.compiled is None else scenario.compiled,
        framework.fuses_loss if scenario.fused_loss is None else scenario.fused_loss,
        scenario.offload,
    )
