"""Named metrics, as in JSON lines, CSV columns and TensorBoard's tags."""

import re
from collections.abc import Iterable
from datetime import date
from functools import lru_cache

from llmplan.catalogs.readers.logs.quantities import Values, number, seconds, stamp_s
from llmplan.engine.tracking.contradictions import roundest
from llmplan.engine.units import DAY_S

# Each quantity's names, the most telling first, in lower case with _ for anything but letters and digits.
_NAMES = {
    "step": "global_step_max_steps global_step current_steps optimizer_step iteration step steps iter",
    "call": "_step",  # Weights & Biases counts calls to log()
    "total_steps": "total_steps max_steps",
    "step_s": "timing_s_step perf_time_per_step step_s step_time step_time_s step_time_sec step_time_seconds "
    "time_per_step sec_per_step seconds_per_step step_duration iteration_time iter_time step_timing_in_s "
    "time_metrics_end_to_end_s timing_train_total_step_time total_step_time dt train_time_s",
    "step_ms": "step_ms step_time_ms time_per_iteration_ms elapsed_time_per_iteration_ms iteration_time_ms "
    "iter_time_ms dt_ms",
    "steps_per_s": "throughput_batches_per_sec throughput_device_bps",
    "clock_s": "elapsed_time elapsed elapsed_s elapsed_sec elapsed_seconds elapsed_time_s runtime _runtime "
    "relative_time_process relative_time_wall relative_time total_time",
    "wall_s": "_timestamp timestamp wall_time walltime datetime date_time date created_at",
    "time": "time time_s seconds",  # a date, a clock or a step time, as its values show
    "gpu_rate": "tokens_per_sec_per_gpu tokens_per_s_per_gpu tps_per_gpu throughput_tps throughput_device_tps "
    "throughput_device_tokens_per_sec",
    "job_rate": "tokens_per_sec tokens_per_s tps",
    "batch": "global_batch_size global_batch",
    "sequences_done": "consumed_samples",
    "samples_per_s": "samples_per_second",
    "mean_steps_per_s": "steps_per_second speed_iter_s",
    "mean_step_s": "speed_s_it",
    "epoch": "epoch",
    "loss": "loss lm_loss reduced_train_loss loss_metrics_global_avg_loss loss_train_total ce_loss training_loss",
    "grad_norm": "grad_norm actor_grad_norm",
    "allocated_gib": "memory_max_allocated_gib memory_max_active_gib peak_memory_alloc vram_allocated "
    "perf_max_memory_allocated_gb actor_perf_max_memory_allocated_gb",
    "reserved_gib": "memory_gib memory_max_reserved_gib peak_memory_reserved vram_reserved "
    "memory_device_reserved_gib perf_max_memory_reserved_gb actor_perf_max_memory_reserved_gb",
    "response_tokens": "response_length_mean mean_gen_tokens_per_sample completions_mean_length completion_length",
    "prompt_tokens": "prompt_length_mean",
    "rollout_tokens": "perf_total_num_tokens",
    "rollout_rate": "perf_throughput",
    "interruption_s": "timing_s_testing timing_s_save_checkpoint timing_testing",
    "reshard_s": "timing_s_reshard",
}
# The parts of each phase of reinforcement learning, by verl's names for them. They add up.
_PHASE_PARTS = {
    "generate_s": "gen",
    "score_s": "reward old_log_prob ref values adv",
    "update_s": "update_actor update_critic",
    "sync_s": "update_weights sync_rollout_weights",
}
_QUANTITIES = {name: (quantity, rank) for quantity, names in _NAMES.items() for rank, name in enumerate(names.split())}
_QUANTITIES |= {
    f"{prefix}_{part}": (phase, 0)
    for phase, parts in _PHASE_PARTS.items()
    for part in parts.split()
    for prefix in ("timing", "timing_s")
}
_PAIR = re.compile(r"""["']([^"'\n]{1,80})["']\s*:\s*(?:"([^"\n]{0,80})"|'([^'\n]{0,80})'|([^\s,{}\[\]]{1,40}))""")
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d:\d\d(\.\d+)?")
_SPREADSHEET_DAYS = (43_000, 50_000)  # a date as a count of days, from 2017 to 2036
_SPREADSHEET_DAY_OF_1970 = 25_569
_LEAST_DATE_S, _LEAST_DATE_MS = 1e9, 1e12
THREE_DIGITS = 0.005  # the share by which a figure that is rounded to them may be off


@lru_cache(maxsize=4096)
def quantity_of(name: str) -> tuple[str, int] | None:
    """With its rank among that quantity's names."""
    folded = re.sub(r"[^a-z0-9]+", "_", name.strip().lower()).rstrip("_")
    return _QUANTITIES.get(folded) or _QUANTITIES.get(re.sub(r"^train(?:ing|er)?_", "", folded))


def pairs_in(text: str) -> list[tuple[str, str]]:
    """From JSON or a printed Python dict, at any depth."""
    return [(name, double or single or bare) for name, double, single, bare in _PAIR.findall(text)]


def _value(quantity: str, text: str, written: date) -> tuple[str, float | None]:
    if quantity not in ("wall_s", "time", "clock_s"):
        return quantity, number(text)
    if wall_s := stamp_s(text, written):
        return "wall_s", wall_s
    value = seconds(text)
    if value and value > _LEAST_DATE_S:
        return "wall_s", value / 1000 if value > _LEAST_DATE_MS else value
    if quantity == "wall_s" and value and value % 1 and _SPREADSHEET_DAYS[0] < value < _SPREADSHEET_DAYS[1]:
        return "wall_s", round((value - _SPREADSHEET_DAY_OF_1970) * DAY_S)
    if quantity != "clock_s" and _TIME_OF_DAY.fullmatch(text):
        return "day_s" if quantity == "wall_s" else "hms_s", value
    return "clock_s" if quantity == "wall_s" else quantity, value


def _settle_rollout(values: Values) -> None:
    if reshard_s := values.get("reshard_s"):  # verl times it within generation
        values["generate_s"] -= reshard_s
        values["sync_s"] = values.get("sync_s", 0) + reshard_s
    if "step_s" not in values and "update_s" in values:
        values["step_s"] = sum(values.get(phase, 0) for phase in _PHASE_PARTS)
        values.pop("interruption_s", None)
    if tokens := values.get("rollout_tokens"):
        values["step_tokens"] = tokens
        if values.get("step_s") and values.get("rollout_rate"):
            values["gpus"] = tokens / values["step_s"] / values["rollout_rate"]


def values_of(pairs: Iterable[tuple[str, str]], written: date) -> Values:
    values: Values = {}
    ranks: dict[str, int] = {}
    for name, text in pairs:
        if (known := quantity_of(name)) is None:
            continue
        if known[0] == "step" and "/" in text:
            text, _, total = text.partition("/")
            values["total_steps"] = number(total) or 0
        quantity, value = _value(known[0], text, written)
        if value is not None and quantity in _PHASE_PARTS:
            values[quantity] = values.get(quantity, 0) + value
        elif value is not None and known[1] < ranks.get(quantity, len(_QUANTITIES)):
            values[quantity], ranks[quantity] = value, known[1]
    if "generate_s" in values:
        _settle_rollout(values)
    batch = values.get("samples_per_s", 0) / (values.get("mean_steps_per_s") or float("inf"))
    if 0 < batch < 1e9 and values["mean_steps_per_s"] >= 0.02:  # the Trainer rounds both to three decimals
        values["batch"] = roundest(batch, 0.0006 / values["mean_steps_per_s"] + THREE_DIGITS)
    return values
