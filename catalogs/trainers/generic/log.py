"""The step lines of programs that llmplan knows nothing else of."""

from llmplan.catalogs.readers.logs.formats import GRAD_NORM, Format, dict_with, fields_in, from_one
from llmplan.catalogs.readers.logs.quantities import Values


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


FORMATS = (
    Format("trial", ("Trial step ",), fields_in(  # trial_hook.py prints these
        r"Trial step <step>/<total_steps>: <step_s> s", r"<allocated_gib> GiB allocated, <reserved_gib> GiB"), rank=0),
    Format("OLMo-core", ("[step=",), fields_in(
        r"\[step=<step>/(?:<total_steps>)?",
        r"throughput/device/BPS=<steps_per_s>", r"throughput/device/BPS \(actual avg\)=<mean_steps_per_s>",
        r"throughput/device/TPS=<gpu_rate>", r"train/CE loss=<loss>", r"total grad norm=<grad_norm>",
        r"GPU reserved mem \(GiB\)=<reserved_gib>"), is_block=True),
    Format("Composer", ("[batch=", "[token="), fields_in(
        r"\[(?:batch=<step>/<total_steps>|token=\d+/\d+)\]:",
        r"Train time/batch: <step>", r"throughput/batches_per_sec: <steps_per_s>",
        r"throughput/device/tokens_per_sec: <gpu_rate>", r"throughput/tokens_per_sec: <job_rate>",
        r"loss/train/total: <loss>"), is_block=True),
    Format("litgpt", ("| iter time: ",), fields_in(
        r"iter <iters> step <step> \|.*?iter time: (?:<last_ms> ms \(step\)|<micro_ms> ms)",
        r"loss train: <loss>"), _litgpt),
    Format("nanoGPT", ("ms, mfu ",), fields_in(r"iter <step>: loss <loss>, time <step_ms>ms")),
    # While step_avg is nan, the clock is about to be set back to zero.
    Format("modded-nanogpt", (" train_time:",), fields_in(
        r"step:<step>/<total_steps> .*?train_time:<clock_ms>ms(?! step_avg:nan)", r"train_loss:<loss>")),
    Format("nanochat", ("ms | tok/sec: ",), fields_in(
        r"step <step>/<total_steps> .*?loss: <loss> .*?dt: <step_ms>ms", GRAD_NORM), from_one),
    Format("llm.c", (" MFU | ",), fields_in(
        r"step +<step>/<total_steps> \| loss +<loss>.*?\| <step_ms> ms \|", r"\| norm +<grad_norm>")),
    Format("NeMo Automodel", (" | tps ",), fields_in(
        r"step <step> \| epoch .*?\| tps <job_rate>", r"\| loss <loss>", GRAD_NORM, r"mem:? <allocated_gib> GiB"),
        counted="real", rank=6),
    Format("llm.c main.log", (" trl:",), fields_in(r"s:<step> trl:<loss>"), rank=6),
    Format("JSON lines", ('{"', "{'"), dict_with(
        r"""^(?!.*(?:max_steps['"]: ['"]|"current_steps")).*?(?i:steps?|iter|iteration)['"]\s*:"""), rank=8),
)  # fmt: skip
