"""The step lines of Megatron-LM, and of the stacks that are built on it."""

import math

from llmplan.catalogs.readers.logs.formats import GRAD_NORM, Format, batch_from_rate, fields_in, from_one
from llmplan.catalogs.readers.logs.quantities import Values


def _megatron(values: Values, memo: Values) -> None:
    if values.get("nan_steps") and "loss" not in values:  # it prints no loss when every step was skipped
        values["grad_norm"] = math.nan
    batch_from_rate(values, memo)


FORMATS = (
    Format("GPT-NeoX", ("samples/sec: ",), fields_in(
        r"samples/sec: <samples_per_s> \| iteration +<step>/ *<total_steps> \|.*?per iteration \(ms\): <step_ms>",
        r"lm_loss: <loss>", r"nan iterations: +<nan_steps>"), _megatron, rank=0),
    Format("Megatron-LM", ("elapsed time per iteration",), fields_in(
        r"iteration +<step> */ *<total_steps> *\|.*?time per iteration \((?:ms\): *<step_ms>|s\): *<step_s>)",
        r"global batch size: *<batch>", r"consumed samples: *<sequences_done>", r"lm[ _]loss: *<loss>",
        GRAD_NORM, r"nan iterations: +<nan_steps>"), _megatron),
    Format("NeMo", ("train_step_timing",), fields_in(
        r"global_step: <step> .*?train_step_timing in s: <step_s>",
        r"global_batch_size: <batch>", r"reduced_train_loss: <loss>", r"consumed_samples: <sequences_done>"),
        from_one),
    Format("Megatron-Bridge", ("Step Time : ",), fields_in(r"Step Time : <step_s>s"), has_steps=False, rank=4),
)  # fmt: skip
