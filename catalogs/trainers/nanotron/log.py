"""nanotron's step lines."""

from llmplan.catalogs.readers.logs import metrics
from llmplan.catalogs.readers.logs.formats import GRAD_NORM, Format, fields_in
from llmplan.catalogs.readers.logs.quantities import Values
from llmplan.engine.tracking.contradictions import roundest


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


FORMATS = (
    Format("nanotron", ("time_per_iteration_ms",), fields_in(
        r"iteration: *<step> */ *<total_steps> *\|.*?time_per_iteration_ms: *<step_ms>",
        r"consumed_tokens: *<tokens_done>", r"tokens_per_sec: *<job_rate>", r"tokens_per_sec_per_gpu: *<gpu_rate>",
        r"global_batch_size: *<size>", r"lm_loss: *<loss>", GRAD_NORM), _nanotron),
)  # fmt: skip
