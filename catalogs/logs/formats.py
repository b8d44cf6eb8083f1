"""The formats of step lines. Each entry says how to find its lines, and what is in them."""

import math
import re
from collections.abc import Callable
from datetime import date
from functools import cache
from typing import NamedTuple

from llmplan.catalogs.logs import metrics
from llmplan.catalogs.logs.quantities import NUMBER, Values, number
from llmplan.engine.questions.tracking.contradictions import roundest
from llmplan.engine.questions.tracking.readings import Counted

# Takes a line or a block, and the day on which its file was last written.
Reader = Callable[[str, date], Values | None]
# Corrects the values in place. The second argument lasts from one line of a file to the next.
Adjuster = Callable[[Values, Values], None]


class Format(NamedTuple):
    name: str
    markers: tuple[str, ...]  # plain text, one of which is in each of its lines
    read: Reader
    adjust: Adjuster | None = None
    is_block: bool = False  # its metrics follow on lines of their own
    counted: Counted = "padded"
    has_steps: bool = True


@cache
def compiled(pattern: str) -> re.Pattern[str]:
    """<name> stands for a number, and names the quantity that it is."""
    return re.compile(re.sub(r"(?<!\?P)<([a-z_]+)>", lambda name: f"(?P<{name[1]}>{NUMBER})", pattern))


def found_in(text: str, pattern: str) -> Values | None:
    if not (match := compiled(pattern).search(text)):
        return None
    numbers = ((name, number(part)) for name, part in match.groupdict().items() if part)
    return {name: value for name, value in numbers if value is not None}


def _fields(needed: str, *optional: str) -> Reader:
    def read(text: str, written: date) -> Values | None:
        values = found_in(text, needed)
        if values is not None:
            for pattern in optional:
                values.update(found_in(text, pattern) or ())
        return values

    return read


def _dict(needed: str) -> Reader:
    def read(text: str, written: date) -> Values | None:
        return metrics.values_of(metrics.pairs_in(text), written) if compiled(needed).search(text) else None

    return read


def _verl(text: str, written: date) -> Values | None:
    if "timing" not in text or not (start := re.search(r"\bstep:\d+ - ", text)):
        return None
    pairs = (field.rpartition(":")[::2] for field in text[start.start() :].strip().split(" - "))
    return metrics.values_of(((name, re.sub(r"^np\.\w+\(|\)$", "", value)) for name, value in pairs), written)


def _megatron(values: Values, memo: Values) -> None:
    if values.get("nan_steps") and "loss" not in values:  # it prints no loss when every step was skipped
        values["grad_norm"] = math.nan
    _batch_from_rate(values, memo)


def _batch_from_rate(values: Values, memo: Values) -> None:
    step_s = values.get("step_s") or values.get("step_ms", 0) / 1000
    if "batch" not in values and 0 < (batch := values.get("samples_per_s", 0) * step_s) < 1e9:
        values["batch"] = roundest(batch, metrics.THREE_DIGITS)


def _nanotron(values: Values, memo: Values) -> None:
    """It cuts numbers to three digits. Since March 2025 its batch is in tokens, and before that in sequences."""
    tokens, size = values.get("job_rate", 0) * values.get("step_ms", 0) / 1000, values.pop("size", 0)
    if not 0 < size < 1e12:
        values["step_tokens"] = tokens
    elif size > (tokens / 4 if tokens else 1e5):
        values["step_tokens"] = size
    else:
        values["batch"] = roundest(size, metrics.THREE_DIGITS) if size >= 1000 else size
        values["step_tokens"] = tokens


def _litgpt(values: Values, memo: Values) -> None:
    """Its time is one micro-batch's, and the one marked (step) also ran the optimizer."""
    micro_ms = values.get("micro_ms", 0)
    if "last_ms" not in values:
        memo["sum_ms"], memo["count"] = memo.get("sum_ms", 0) + micro_ms, memo.get("count", 0) + 1
        values.pop("step", None)
    elif values.get("step"):
        count, last_ms = memo.pop("count", 0), values["last_ms"]
        other_ms = memo.pop("sum_ms") / count if count else last_ms
        values["step_ms"] = last_ms + (values.get("iters", 0) / values["step"] - 1) * other_ms


def _nemo_rl(values: Values, memo: Values) -> None:
    values["score_s"] = sum(values.get(part, 0) for part in ("logprobs_s", "reward_s"))


def _from_one(values: Values, memo: Values) -> None:
    """For programs that call their first step 0."""
    values["step"] = values.get("step", math.nan) + 1


_GRAD_NORM = r"grad[ _]norm:? *<grad_norm>"
# Where a job is logged in several formats, the first here is read. Progress bars rank at BAR_RANK.
# fmt: off
_BETTER_THAN_A_BAR = (
    Format("GPT-NeoX", ("samples/sec: ",), _fields(
        r"samples/sec: <samples_per_s> \| iteration +<step>/ *<total_steps> \|.*?per iteration \(ms\): <step_ms>",
        r"lm_loss: <loss>", r"nan iterations: +<nan_steps>"), _megatron),
    Format("Megatron-LM", ("elapsed time per iteration",), _fields(
        r"iteration +<step> */ *<total_steps> *\|.*?time per iteration \((?:ms\): *<step_ms>|s\): *<step_s>)",
        r"global batch size: *<batch>", r"consumed samples: *<sequences_done>", r"lm[ _]loss: *<loss>",
        _GRAD_NORM, r"nan iterations: +<nan_steps>"), _megatron),
    Format("nanotron", ("time_per_iteration_ms",), _fields(
        r"iteration: *<step> */ *<total_steps> *\|.*?time_per_iteration_ms: *<step_ms>",
        r"consumed_tokens: *<tokens_done>", r"tokens_per_sec: *<job_rate>", r"tokens_per_sec_per_gpu: *<gpu_rate>",
        r"global_batch_size: *<size>", r"lm_loss: *<loss>", _GRAD_NORM), _nanotron),
    Format("NeMo", ("train_step_timing",), _fields(
        r"global_step: <step> .*?train_step_timing in s: <step_s>",
        r"global_batch_size: <batch>", r"reduced_train_loss: <loss>", r"consumed_samples: <sequences_done>"),
        _from_one),
    Format("verl", (" - timing",), _verl, counted="real"),
    Format("NeMo-RL", ("======= Step ",), _fields(
        r"(?s)= Step <step>/<total_steps> =.*?Total step time: <step_s>s",
        r"• generation: <generate_s>s", r"policy_training: <update_s>s",
        r"policy_and_reference_logprobs: <logprobs_s>s", r"reward_calculation: <reward_s>s",
        r"(?:prepare_for_generation(?:/total)?|weight_sync): <sync_s>s",
        r"Mean Generation Length: <response_tokens>"), _nemo_rl, is_block=True, counted="real"),
    Format("OLMo-core", ("[step=",), _fields(
        r"\[step=<step>/(?:<total_steps>)?",
        r"throughput/device/BPS=<steps_per_s>", r"throughput/device/BPS \(actual avg\)=<mean_steps_per_s>",
        r"throughput/device/TPS=<gpu_rate>", r"train/CE loss=<loss>", r"total grad norm=<grad_norm>",
        r"GPU reserved mem \(GiB\)=<reserved_gib>"), is_block=True),
    Format("Composer", ("[batch=", "[token="), _fields(
        r"\[(?:batch=<step>/<total_steps>|token=\d+/\d+)\]:",
        r"Train time/batch: <step>", r"throughput/batches_per_sec: <steps_per_s>",
        r"throughput/device/tokens_per_sec: <gpu_rate>", r"throughput/tokens_per_sec: <job_rate>",
        r"loss/train/total: <loss>"), is_block=True),
    Format("litgpt", ("| iter time: ",), _fields(
        r"iter <iters> step <step> \|.*?iter time: (?:<last_ms> ms \(step\)|<micro_ms> ms)",
        r"loss train: <loss>"), _litgpt),
    Format("nanoGPT", ("ms, mfu ",), _fields(r"iter <step>: loss <loss>, time <step_ms>ms")),
    # While step_avg is nan, the clock is about to be set back to zero.
    Format("modded-nanogpt", (" train_time:",), _fields(
        r"step:<step>/<total_steps> .*?train_time:<clock_ms>ms(?! step_avg:nan)", r"train_loss:<loss>")),
    Format("nanochat", ("ms | tok/sec: ",), _fields(
        r"step <step>/<total_steps> .*?loss: <loss> .*?dt: <step_ms>ms", _GRAD_NORM), _from_one),
    Format("llm.c", (" MFU | ",), _fields(
        r"step +<step>/<total_steps> \| loss +<loss>.*?\| <step_ms> ms \|", r"\| norm +<grad_norm>")),
    Format("torchtitan", (" tps: ", "mtps: ", " wps: ", "mwps: "), _fields(
        r"(?<!validate )step: *<step> .*?\b[tw]ps: *<gpu_rate>",
        r"loss: *<loss>", _GRAD_NORM, r"memory: *(?P<reserved_gib>[0-9.]+)GiB")),
    Format("ms-swift", ("global_step/max_steps",), _dict("elapsed_time")),
    Format("LLaMA-Factory", ('"current_steps"',), _dict("elapsed_time")),
)
_WORSE_THAN_A_BAR = (
    Format("Megatron-Bridge", ("Step Time : ",), _fields(r"Step Time : <step_s>s"), has_steps=False),
    Format("DeepSpeed pipeline", ("iter time (s): ",), _fields(
        r"iter time \(s\): <step_s> samples/sec: <samples_per_s>", r"steps: <step> loss: <loss>"), _batch_from_rate),
    Format("DeepSpeed", ("RunningAvgSamplesPerSec",), _fields(
        r"global_step=<step>, Running", r"MaxMemAllocated=(?P<allocated_gib>[0-9.]+)GB")),
    Format("NeMo Automodel", (" | tps ",), _fields(
        r"step <step> \| epoch .*?\| tps <job_rate>", r"\| loss <loss>", _GRAD_NORM, r"mem:? <allocated_gib> GiB"),
        counted="real"),
    Format("torchtune", ("tokens_per_second_per_gpu:",), _fields(
        r"Step <step> \|.*?tokens_per_second_per_gpu:<gpu_rate>", r"\bloss:<loss>", _GRAD_NORM,
        r"peak_memory_alloc:<allocated_gib>", r"peak_memory_reserved:<reserved_gib>"), counted="labelled"),
    Format("llm.c main.log", (" trl:",), _fields(r"s:<step> trl:<loss>")),
    Format("Trainer", ("{'loss': ",), _dict(r"'epoch': (?!.*(?:step|steps)': )"), has_steps=False),
    Format("JSON lines", ('{"', "{'"), _dict(
        r"""^(?!.*(?:max_steps['"]: ['"]|"current_steps")).*?(?i:steps?|iter|iteration)['"]\s*:""")),
)
# fmt: on
FORMATS = (*_BETTER_THAN_A_BAR, *_WORSE_THAN_A_BAR)
BAR_RANK = len(_BETTER_THAN_A_BAR)
RANKS = {each.name: at if at < BAR_RANK else at + 1 for at, each in enumerate(FORMATS)}
LAST_RANK = len(FORMATS) + 1
