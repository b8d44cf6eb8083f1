import gzip
import io
import tracemalloc
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llmplan.engine import InputError
from llmplan.tui.files.logs import measure_stream
from support.plans import job, speed

KEYS = {"gpus": 64, "seq_len": 4096, "global_batch": 512}
TOKENS_PER_GPU = 512 * 4096 / 64


def megatron(steps_s, every=10, prefix="", pauses_s=None):
    now, lines = datetime(2026, 3, 2), []
    for number, step_s in enumerate(steps_s, 1):
        now += timedelta(seconds=step_s * every + (pauses_s or {}).get(number, 0))
        lines.append(
            f"{prefix} [{now:%Y-%m-%d %H:%M:%S}] iteration {number * every:8}/   50000 | consumed samples: "
            f"{number * every * 512} | "
            f"elapsed time per iteration (ms): {step_s * 1000:.1f} | global batch size:   512 | lm loss: 6.9E+00 |\n"
        )
    return "".join(lines)


def torchtitan(speeds):
    line = (
        "[rank{}]:[titan] 2026-03-02 10:15:42,118 - root - INFO - \x1b[31mstep: {}  \x1b[32mloss: "
        "7.4  \x1b[34mtps: {:,}  mfu: 37.5%\n"
    )
    return "".join(line.format(rank, 10 * n, tps) for n, tps in enumerate(speeds, 1) for rank in range(4))


def nanotron(count):
    line = (
        "03/02/2026 [INFO|DP=0]: iteration: {} / 50000 | consumed_tokens: 252M | elapsed_time_per_iteration_ms: "
        "4.10K | tokens_per_sec: 512K | tokens_per_sec_per_gpu: 8.00K | global_batch_size: 512\n"
    )
    return "".join(line.format(n) for n in range(1, count))


def trainer(count):
    text = "Loading checkpoint shards: 100%|██| 4/4 [00:50<00:00, 12.5s/it]\n"
    for n in range(count):
        text += (
            f"\r {n // 10}%|█ | {n}/1000 [{int(30 + n * 4.096) // 60:02}:{int(30 + n * 4.096) % 60:02}<59:00, "
            " 4.10s/it]"
        )
        text += "\n\r 50%|█ | 5/10 [00:01<00:01,  9.00it/s]\x1b[A" * (n % 20 == 0)
    return text


def measured(text, encoding="utf-8"):
    return measure_stream(job(**KEYS), io.BytesIO(text.encode(encoding)), lambda *_: None)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("text", "name"),
    [
        (megatron([30, 9] + [4.096] * 20, prefix="12: "), "Megatron-LM"),
        (torchtitan([900] + [8000] * 20), "torchtitan"),
        (nanotron(30), "nanotron"),
        (trainer(200), "transformers"),
    ],
    ids=["megatron", "torchtitan", "nanotron", "trainer"],
)
def test_each_format_gives_the_steady_speed(text, name, encoding):
    measurement, found = measured(text.replace("\n", "\r\n"), encoding)
    assert (found, measurement.tokens_per_s_per_gpu) == (name, pytest.approx(8000, rel=0.01))
    assert measurement.stall_share < 0.01


def test_stalls_are_left_out_of_the_speed_and_counted():
    measurement, _ = measured(megatron([40] + [4] * 9 + [14] + [4] * 10))
    assert measurement.tokens_per_s_per_gpu == pytest.approx(TOKENS_PER_GPU / 4)
    assert measurement.stall_share == pytest.approx(10 / 90)


def test_a_pause_that_only_the_clock_shows_is_a_stall():
    assert measured(megatron([4] * 20, pauses_s={10: 200}))[0].stall_share == pytest.approx(
        200 / (200 + 19 * 40), abs=0.001
    )


def test_a_restart_warms_up_again():
    measurement, _ = measured(megatron([40] + [4] * 20) + megatron([40] + [4] * 5))
    assert (measurement.restarts, measurement.last.step, measurement.stall_share) == (1, 60, pytest.approx(0))


def test_a_log_is_streamed():
    stream = io.BytesIO(b"x" * 30_000_000 + b"\n" + megatron([4] * 5000).encode())
    tracemalloc.start()
    measurement, _ = measure_stream(job(**KEYS), stream, lambda *_: None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (measurement.readings, peak < 15e6) == (5000, True)


@settings(max_examples=300)
@given(st.sampled_from([megatron([4] * 3), torchtitan([8000]), nanotron(3), trainer(12)]), st.data())
def test_a_damaged_log_gives_a_speed_or_our_own_error(text, data):
    at = data.draw(st.integers(0, len(text)))
    with suppress(InputError):
        assert measured(text[:at] + data.draw(st.text("0.,:e9K \n")) + text[at + 3 :])[0].tokens_per_s_per_gpu > 0


def test_a_log_with_no_speed_names_the_formats(llmplan):
    Path("a.log").write_text("hello")
    result = llmplan("track --log a.log")
    assert (result.status, "Megatron-LM, torchtitan, nanotron and transformers" in result.err) == (2, True)


def test_the_measurement_is_saved_and_outlasts_a_change_of_count(llmplan):
    Path("a.toml").write_text("# mine\ngpus = 64\nglobal_batch = 512\n")
    Path("a.log.gz").write_bytes(gzip.compress(megatron([4] * 20).encode()))
    record = llmplan("track a.toml --log a.log.gz --save --json").record
    assert record["remaining_seconds"] == pytest.approx((50_000 - 200) * 4, rel=0.01)
    assert "# mine" in Path("a.toml").read_text()
    assert llmplan("plan a.toml --json").record["speed"]["step_s"] == pytest.approx(4, rel=0.001)
    larger = llmplan("plan a.toml --json --gpus 128").record["speed"]["tokens_per_s_per_gpu"]
    assert larger == pytest.approx(record["speed_factor"] * speed(**KEYS | {"gpus": 128}))
    assert llmplan("track a.toml --step-time 4 --json").record["speed_factor"] == record["speed_factor"]


@pytest.mark.parametrize(("typed", "finding"), [("9500", "Normal"), ("600k", "whole job's speed"), ("1500", "Slow")])
def test_verdicts(llmplan, typed, finding):
    assert finding in llmplan("track --gpus 64 --json --speed", typed).record["findings"][0]


def test_a_long_evaluation_or_an_earlier_bar_is_not_the_training():
    def bar(total, seconds, first=1, last=None):
        times = ((n, int(n * seconds)) for n in range(first, (last or total) + 1))
        return "".join(f"\r 1%|█| {n}/{total} [{t // 60:02}:{t % 60:02}<00:00,  {seconds}s/it]\n" for n, t in times)

    text = bar(90, 1) + bar(1000, 4, last=50) + bar(600, 1) + bar(1000, 4, 51, 300)
    assert measured(text)[0].tokens_per_s_per_gpu == pytest.approx(TOKENS_PER_GPU / 4)


def test_a_wait_in_the_queue_is_no_stall():
    assert measured(megatron([4] * 20, pauses_s={10: 72_000}))[0].stall_share == pytest.approx(0)


def test_nanotrons_rounded_batch():
    assert measured(nanotron(5).replace("size: 512", "size: 1.02K"))[0].last.batch == 1024


def test_a_batch_that_is_ramping_up_is_neither_extrapolated_nor_saved(llmplan):
    Path("a.toml").write_text('gpus = 64\nglobal_batch = 4096\ntokens = "100B"\nallocation_gpu_hours = 1000\n')
    Path("a.log").write_text(megatron([4] * 20))
    record = llmplan("track a.toml --log a.log --save --json").record
    assert record["remaining_seconds"] == pytest.approx((100e9 / (512 * 4096) - 200) * 4, rel=0.01)
    assert "global_batch = 4096" in Path("a.toml").read_text()
    assert "allocation will not last" in record["findings"][1]


def test_a_measurement_of_another_gpu_is_not_saved(llmplan):
    Path("a.toml").write_text("")
    assert llmplan("track a.toml --gpu b200 --speed 9000 --save").status == 2
