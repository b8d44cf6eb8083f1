"""Where a log and its scenario disagree, and which key is probably wrong."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from llmplan.engine import formatting as fmt
from llmplan.engine.errors import InputError
from llmplan.engine.facts.gpu_names import candidates
from llmplan.engine.inputs.keys import LENGTH_KEYS
from llmplan.engine.jobs.job import Job
from llmplan.engine.tracking.measurement import History
from llmplan.engine.tracking.readings import LoggedRound

# Logs round to three digits, and a data set's last batch or a dropped example moves the total a little.
TOLERANCE = 0.05
_SAME_CARD_MEMORY = 0.1  # ECC and the driver take a few percent
_RATIO_WORDS = {2: "twice", 0.5: "half", 4: "four times", 0.25: "a quarter of"}


class Contradiction(NamedTuple):
    key: str
    value: float | str | None  # that would settle it, if one would
    text: str


class Settings(NamedTuple):
    """What the log says of the scenario's keys."""

    adopted: dict[str, object]  # the scenario left these open
    contradictions: list[Contradiction]
    is_ramping: bool = False

    @property
    def changes(self) -> dict[str, object]:
        return self.adopted | {each.key: each.value for each in self.contradictions if each.value is not None}

    @property
    def card_changes(self) -> dict[str, object]:
        return {key: value for key, value in self.changes.items() if key in ("gpu", "gpu_memory_gb")}


def _differ(a: float, b: float) -> bool:
    return abs(a / b - 1) > TOLERANCE


def roundest(value: float, tolerance: float = 0.015) -> int:
    """The whole number within this share of `value` that has the most factors of two: 1.02K is 1,024."""
    for power in range(max(1, int(value)).bit_length(), 0, -1):
        candidate = round(value / (1 << power)) << power
        if abs(candidate - value) <= tolerance * value:
            return candidate
    return max(1, round(value))


def has_length(job: Job) -> bool:
    return job.scenario.has(*LENGTH_KEYS)


def has_batch(job: Job) -> bool:
    return job.scenario.has("global_batch", "accumulation")


def _has_full_rows(job: Job) -> bool:
    """Whether a step's tokens are its batch times seq_len."""
    return job.data.processed_per_step(1) == job.data.global_batch * job.data.seq_len


def _logged_gpus(job: Job, stated: Mapping[str, float]) -> int | None:
    if "gpus" in stated:
        return round(stated["gpus"])
    if all(name in stated for name in ("batch", "micro_batch", "accumulation")):
        scenario = job.scenario
        replicas = stated["batch"] / stated["micro_batch"] / stated["accumulation"]
        return max(1, round(replicas)) * (scenario.tp or 1) * (scenario.pp or 1) * (scenario.cp or 1)
    return None


def _logged_seq_len(job: Job, stated: Mapping[str, float]) -> int | None:
    if "seq_len" in stated:
        return round(stated["seq_len"])
    if "batch" in stated and "step_tokens" in stated and _has_full_rows(job):
        return roundest(stated["step_tokens"] / stated["batch"], 0.03)
    return None


def _logged_batch(job: Job, stated: Mapping[str, float], *, seq_len: int, gpus: int) -> int | None:
    if "batch" in stated:
        return round(stated["batch"])
    tokens = stated.get("step_tokens") or stated.get("gpu_step_tokens", 0) * gpus
    if not tokens or not _has_full_rows(job):
        return None
    batch = tokens / seq_len
    return roundest(batch, 0.03) if _differ(batch, job.data.global_batch) else job.data.global_batch


def _times(ratio: float) -> str:
    words = (word for value, word in _RATIO_WORDS.items() if not _differ(ratio, value))
    return next(words, f"{ratio:.3g} times")


def _is_unpacked(job: Job, total_steps: int, batch: int) -> bool:
    """Whether the log has a row for each example, where the scenario packs them only because that is the default."""
    scenario = job.scenario
    if not scenario.examples or scenario.has("packing") or job.data.filling != "packed":
        return False
    return not _differ(total_steps, scenario.examples * scenario.epochs / batch)


def _of_length(job: Job, total_steps: int, batch: int | None) -> Iterator[Contradiction]:
    """With the log's batch unknown, a total that differs is put down to the batch, which is the easier to get wrong."""
    scenario, data = job.scenario, job.data
    steps = scenario.steps or data.steps * data.global_batch / (batch or data.global_batch)
    if not _differ(total_steps, steps) or abs(total_steps - steps) <= scenario.epochs:
        return
    ratio = total_steps / steps
    seen = f"The log runs to {total_steps:,} steps and the scenario to {round(steps):,}"
    if scenario.steps:
        yield Contradiction("steps", total_steps, f"{seen}: steps is probably wrong.")
    elif _is_unpacked(job, total_steps, batch or data.global_batch):
        yield Contradiction(
            "packing", False, f"{seen}, but unpacked examples take just so many: packing is probably off."
        )
    elif batch is None:
        implied = roundest(data.global_batch / ratio)
        other = "examples or epochs" if scenario.examples else "tokens"
        text = (
            f"{seen}, so the batch must be {_times(1 / ratio)} the scenario's: global_batch is probably {implied:,}, "
            f"not {data.global_batch:,}. If it is not, {other} is wrong."
        )
        yield Contradiction("global_batch", implied, text)
    elif scenario.examples:
        epochs = float(f"{scenario.epochs * ratio:.3g}")
        yield Contradiction("epochs", epochs, f"{seen}: epochs is probably {epochs:g}, or else examples is wrong.")
    else:
        tokens = round(total_steps * batch * data.tokens_per_sequence)
        yield Contradiction("tokens", tokens, f"{seen}: tokens is probably {fmt.compact(tokens)}.")


def _logged_prompts(job: Job, rollout: LoggedRound) -> int | None:
    responses = job.objective.responses
    return roundest(rollout.sequences / responses.samples_per_prompt) if rollout.sequences and responses else None


def _logged_keys(job: Job, history: History) -> dict[str, int | None]:
    stated = history.stated
    gpus = _logged_gpus(job, stated)
    if history.rollout:  # a step is a round of generation, whose sizes mean other things
        return {"gpus": gpus, "prompts_per_step": _logged_prompts(job, history.rollout)}
    seq_len = _logged_seq_len(job, stated)
    batch = _logged_batch(job, stated, seq_len=seq_len or job.data.seq_len, gpus=gpus or job.cluster.gpus)
    layout = {key: round(stated[key]) for key in ("tp", "pp", "micro_batch") if key in stated}
    return {"gpus": gpus, "seq_len": seq_len, "global_batch": batch, **layout}


def _of_sizes(job: Job, history: History) -> Settings:
    logged, data = _logged_keys(job, history), job.data
    batch = logged.get("global_batch")
    full_batch = history.stated.get("full_batch", 0)
    is_growing = history.batch_has_grown or bool(batch and batch < full_batch)
    is_ramping = is_growing and bool(batch and batch < (data.global_batch if has_batch(job) else full_batch))
    planned = {"gpus": job.cluster.gpus, "seq_len": data.seq_len, "global_batch": data.global_batch}
    adopted: dict[str, object] = {}
    found = []
    for key, value in logged.items():
        ours = planned.get(key) or getattr(job.scenario, key)
        if value is None or (ours and not _differ(value, ours)):
            continue
        is_given = has_batch(job) if key == "global_batch" else key == "gpus" or job.scenario.has(key)
        if not is_given or (key == "global_batch" and is_ramping):
            adopted[key] = value
        else:
            text = f"The log has {key} = {value:,} and the scenario {ours:,}: {key} is probably wrong."
            found.append(Contradiction(key, value, text))
    if batch and not has_batch(job) and (adopted or found):  # the default batch would move with them
        adopted.setdefault("global_batch", batch)
    total_steps, series = history.stated.get("total_steps"), history.series
    is_comparable = series and not series.total_is_of_epoch and not is_growing
    if job.scenario.generates:  # where only a round's steps are the plan's
        is_comparable = bool(history.rollout and job.scenario.steps)
    if total_steps and has_length(job) and is_comparable and "seq_len" not in {*adopted, *(each.key for each in found)}:
        found += _of_length(job, round(total_steps), batch)
    return Settings(adopted, found, is_ramping)


def _of_rounds(job: Job, history: History, rollout: LoggedRound) -> Settings:
    """Responses change as a policy learns, so the log's lengths replace the scenario's and contradict nothing."""
    lengths = {"prompt_tokens": rollout.prompt_tokens, "response_tokens": rollout.response_tokens}
    adopted: dict[str, object] = {key: round(tokens) or 1 for key, tokens in lengths.items() if tokens}
    if history.series and history.series.framework and not job.scenario.has("framework"):
        adopted["framework"] = history.series.framework
    found = []
    if not job.scenario.generates:
        text = "The log is of reinforcement learning, and the scenario is not: objective is probably grpo, or ppo."
        found.append(Contradiction("objective", "grpo", text))
        with suppress(InputError):
            job = job.changed(objective="grpo")
    responses, mean = job.objective.responses, rollout.response_tokens or 0
    if responses and mean > responses.max_response_tokens and job.scenario.has("max_response_tokens", "seq_len"):
        key = "max_response_tokens" if job.scenario.has("max_response_tokens") else "seq_len"
        text = f"Responses average {mean:,.0f} tokens, above the scenario's cap: {key} is probably wrong."
        found.append(Contradiction(key, None, text))
    if (rollout.prompt_tokens or 0) > (job.scenario.max_prompt_tokens or math.inf):
        adopted["max_prompt_tokens"] = None
    sizes = _of_sizes(job, history)
    return Settings(adopted | sizes.adopted, found + sizes.contradictions)


def _of_gpu(job: Job, history: History) -> Settings:
    """A log may name the card. Running out of memory gives only its size, which several cards may share."""
    gpu, catalog, capacity_gib = job.cluster.gpu, job.catalog, history.stated.get("capacity_gib")
    if named := candidates(catalog, [history.gpu_name], capacity_gib):
        if gpu.id in named:
            return Settings({}, [])
        if not job.scenario.has("gpu", "partition"):
            return Settings({"gpu": named[0]}, [])
        text = f"The log is of the {catalog.gpu(named[0]).label}, and the scenario of the {gpu.label}: gpu is wrong."
        return Settings({}, [Contradiction("gpu", named[0], text)])
    if not capacity_gib or math.isclose(capacity_gib, gpu.capacity_gib, rel_tol=_SAME_CARD_MEMORY):
        return Settings({}, [])
    seen = f"The log's GPU has {fmt.figure(capacity_gib)} GiB, and the {gpu.label} {fmt.figure(gpu.capacity_gib)}"
    nearest = min(catalog.gpus.values(), key=lambda each: abs(math.log(each.capacity_gib / capacity_gib)))
    if _differ(nearest.capacity_gib, capacity_gib):  # a slice of a card
        size_gb = math.ceil(capacity_gib)
        return Settings({}, [Contradiction("gpu_memory_gb", size_gb, f"{seen}: gpu_memory_gb is probably {size_gb}.")])
    return Settings({}, [Contradiction("gpu", nearest.id, f"{seen}: gpu is wrong, and is taken as {nearest.id}.")])


def _of_work(job: Job, history: History) -> Settings:
    if rollout := history.rollout:
        return _of_rounds(job, history, rollout)
    settings, responses, mean = _of_sizes(job, history), job.objective.responses, history.response_tokens
    if responses and mean:
        settings.adopted["response_tokens"] = min(round(mean) or 1, responses.max_response_tokens)
    return settings


def settings_of(job: Job, history: History) -> Settings:
    gpu, work = _of_gpu(job, history), _of_work(job, history)
    return Settings(gpu.adopted | work.adopted, gpu.contradictions + work.contradictions, work.is_ramping)
