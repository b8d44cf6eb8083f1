"""An engine's cache and time, against arithmetic done by hand, and the shipped runs of post-training."""

import math

import pytest

from llmplan.catalogs.data.runs import shipped_runs
from llmplan.engine.jobs.job import resolve
from llmplan.engine.questions.validation import by_kind, figures, try_run
from llmplan.engine.search.searcher import Searcher
from support.plans import CATALOG, job, predicted


def replica(model, tp=1):
    return Searcher(job(objective="generate", model=model)).engines.replica(tp)


def seconds(prompts, mean, cap=None, **keys):
    lengths = {"prompt_tokens": 1, "response_tokens": mean, "max_response_tokens": cap or mean}
    return predicted(objective="generate", gpus=1, prompts_per_step=prompts, **lengths, **keys).speed.step_s


@pytest.mark.parametrize(
    ("model", "tp", "kib"),
    [
        ("qwen2.5-7b", 1, 56),
        ("qwen3-8b", 1, 144),
        ("qwen3-8b", 16, 18),  # its 8 KV heads are split no further
        ("deepseek-v3", 8, 61 * 576 * 2 / 1024),  # the latent is on every GPU
    ],
)
def test_the_cache_of_a_token(model, tp, kib):
    assert replica(model, tp).cost(1000).kv_cache_bytes == pytest.approx(1000 * kib * 1024)


def test_a_window_and_a_recurrent_state_stop_growing():
    windowed, hybrid = replica("mistral-7b-v0.1"), replica("qwen3.5-27b")
    assert windowed.cost(30_000).kv_cache_bytes == windowed.cost(4096).kv_cache_bytes
    # One layer in four has attention: 16 layers of 4 KV heads of 256.
    assert hybrid.cost(2000).kv_cache_bytes - hybrid.cost(1000).kv_cache_bytes == pytest.approx(
        1000 * 16 * 2 * 4 * 256 * 2
    )


def test_one_sequence_waits_on_memory():
    """Qwen3 8B on an H100 was measured at 6.9 ms a token."""
    assert seconds(1, 1000, model="qwen3-8b") == pytest.approx(6.9, rel=0.15)


def test_throughput_stops_rising_once_the_cache_is_full():
    assert seconds(2, 8000) < 1.1 * seconds(1, 8000)
    assert seconds(800, 8000) == pytest.approx(2 * seconds(400, 8000), rel=0.03)


def test_a_round_lasts_until_its_longest_response_ends():
    """The longest of 64 is about 2.3 spreads above their median, and one sequence is little faster than 64."""
    spread = CATALOG.calibration.constants.response_spread
    longest_per_mean = math.exp(2.3 * spread - spread**2 / 2)
    assert 0.75 * longest_per_mean < seconds(64, 1000, 8000) / seconds(64, 1000) < longest_per_mean


def test_a_large_batch_reads_every_expert():
    sparse = replica("qwen3-30b-a3b")
    one, many = (sparse.decode_step_s(count, 1, cuda_graphs=True) for count in (1, 128))
    assert many > 2 * 30e9 / 3350e9 > 3 * one


def test_eager_decoding_has_a_floor_for_each_layer():
    floor_s = 1000 * 28 * CATALOG.calibration.constants.eager_layer_ms / 1e3
    assert seconds(1, 1000, model="qwen3-0.6b", cuda_graphs=False) == pytest.approx(floor_s, rel=0.02)


def test_the_errors_on_published_runs():
    trials = [try_run(run, resolve(run.scenario, CATALOG)) for run in shipped_runs("post_training.csv")]
    errors = {kind: figures(group)["speed_median"] for kind, group in by_kind(trials).items()}
    assert errors["generate"] <= 0.15
    assert errors["grpo"] <= 0.25
    assert figures(trials)["range_covers"] >= 0.75
