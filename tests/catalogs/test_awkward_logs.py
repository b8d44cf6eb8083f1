"""Logs as they are found: shared by two jobs, prefixed, reversed, rotated, and dated in local ways."""

import json
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from llmplan.catalogs.readers.logs.files import LogFiles
from llmplan.engine.tracking.progress import progress_of
from llmplan.tui.files.logs import measure_files
from support.logs import KEYS, OOM, TRACEBACK, bar, measured, megatron
from support.plans import job

LATE = datetime(2026, 12, 3, 23)


def factory_line(step, seconds):
    return json.dumps({"current_steps": step, "total_steps": 9000, "elapsed_time": str(timedelta(seconds=seconds))})


def dated_csv(form, heading="timestamp"):
    rows = (f"{step},{LATE + timedelta(seconds=4 * step):{form}}" for step in range(100, 3001, 100))
    return "\n".join([f"step,{heading}", *rows, ""])


def assert_steady(measurement, last_step, step_s=4):
    history = measurement.history
    assert (history.lost.restarts, history.last.step) == (0, last_step)
    assert measurement.step_s == pytest.approx(step_s, rel=0.02)
    assert measurement.stall_share < 0.02


@pytest.mark.parametrize("slower_s", [4.01, 4.05, 4.2])
def test_of_two_writers_the_leader_is_followed(slower_s):
    moments = sorted((round(step * step_s), step) for step_s in (4, slower_s) for step in range(10, 3001, 10))
    assert_steady(measured("\n".join(factory_line(step, at_s) for at_s, step in moments)), 3000)


def test_a_job_that_goes_back_to_its_checkpoint_is_still_a_restart():
    steps = [(step, 4 * step) for step in range(10, 301, 10)] + [
        (step, 4 * step - 1120) for step in range(290, 601, 10)
    ]
    assert measured("\n".join(factory_line(*each) for each in steps)).history.lost.restarts == 1


@pytest.mark.parametrize("form", ["%d/%m/%Y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p", "%d.%m.%Y %H:%M:%S", "%H:%M:%S"])
def test_dates_and_midnight(form):
    assert_steady(measured(dated_csv(form)), 3000)


def test_an_elapsed_time_that_starts_again_near_a_day_is_a_restart():
    rows = (f"{step},{timedelta(seconds=(4 * step) % 86_000)}" for step in range(500, 30_001, 500))
    assert measured("\n".join(["step,elapsed_time", *rows])).history.lost.restarts == 1


@pytest.mark.parametrize("rows", [30, 30_000])
def test_the_newest_row_may_come_first(rows):
    assert_steady(measured("step,step_time\n" + "".join(f"{step},4\n" for step in range(rows, 0, -1))), rows)


PREFIXES = [
    "123.4s\t56\t",
    "  0: ",
    "trainer-1  | ",
    "2026-03-02T10:00:00.123456789Z ",
    "\x1b[36m(Worker pid=7)\x1b[0m ",
]
BODIES = {
    "step lines": megatron([4] * 30, start=None),
    "a bar": bar(1000, 4, last=300).replace("\r", "\n"),
    "a labelled bar": bar(1000, 4, last=300, label="Training: ").replace("\r", "\n"),
    "JSON": "\n".join(factory_line(step, 4 * step) for step in range(10, 301, 10)),
    "verl's SFT": "\n".join(f"step:{step} - train/loss:0.7 - train/time(s):4.0" for step in range(1, 301)),
}


@pytest.mark.parametrize("prefix", PREFIXES)
@pytest.mark.parametrize("body", BODIES)
def test_a_prefix_changes_nothing(prefix, body):
    assert_steady(measured("".join(f"{prefix}{line}\n" for line in BODIES[body].splitlines())), 300)


def test_epochs_whose_bars_were_seen_only_halfway():
    lines = (f"Epoch {epoch}/6:  50%|##| 31/62 [02:04<02:04,  4.00s/it]\n" for epoch in range(1, 7))
    assert_steady(measured("".join(lines)), 5 * 62 + 31)


@pytest.mark.parametrize(("older", "restarts"), [("train.log.1", 0), ("train.log-20260302", 0), ("first.log", 1)])
def test_a_rotated_log_is_one_job(older, restarts):
    lines = megatron([4] * 60).splitlines(keepends=True)
    Path("logs").mkdir()
    Path("logs", older).write_text("".join(lines[:30]))
    Path("logs/train.log").write_text("".join(lines[30:]))
    history = measure_files(job(**KEYS), LogFiles([Path("logs")]), lambda *_: None).measurement.history
    assert (history.lost.restarts, history.first_step, history.last.step) == (restarts, 9, 600)


@pytest.mark.parametrize(
    ("save", "blamed"), [("saving checkpoint at iteration 9\n", "saves, of 1.7 minutes"), ("", "loader")]
)
def test_stalls_are_put_down_to_the_saves_that_they_follow(save, blamed):
    pauses_s = dict.fromkeys(range(10, 100, 10), 100)
    lines = megatron([4] * 100, pauses_s=pauses_s).splitlines(keepends=True)
    text = "".join(save * (at in pauses_s) + line for at, line in enumerate(lines))
    findings = progress_of(job(**KEYS), measured(text)).findings
    assert any(blamed in finding.text for finding in findings), findings


@pytest.mark.parametrize(("rise", "kinds"), [(0.8, ["spike"]), (0.1, [])])
def test_a_spike_of_the_loss_is_an_event(rise, kinds):
    losses = [2.5 + 0.01 * (at % 3) + rise * (50 <= at < 70) for at in range(100)]
    events = measured(megatron([4] * 100, losses=losses)).history.events
    assert [(event.kind, event.step) for event in events] == [(kind, 510) for kind in kinds]


def test_advice_about_memory_is_no_failure():
    advice = "WARNING: set expandable_segments:True to avoid CUDA out of memory errors\n"
    assert measured(megatron([4] * 30) + advice).history.ending is None


@pytest.mark.parametrize(("frames", "where"), [
    (("training_step", "forward", "fixed_cross_entropy"), "in the loss, which holds the logits"),
    (("training_step", "backward"), "in the backward pass"),
    (("step", "_init_group"), "in the optimizer's step"),
    (("from_pretrained",), "while loading the model"),
    (("evaluation_loop", "forward", "cross_entropy"), "during evaluation"),
])  # fmt: skip
def test_the_traceback_says_where_memory_ran_out(frames, where):
    traceback = TRACEBACK + "".join(f'  File "a.py", line 1, in {name}\n' for name in frames)
    assert measured(bar(100, 4, last=20) + "\n" + traceback + OOM).history.ending.detail == where


@pytest.mark.parametrize("command", ["track --log oom.log", "oom.log"])
def test_a_log_alone_says_what_it_shows_and_asks_for_the_job(llmplan, command):
    Path("oom.log").write_text(bar(100, 4, last=20) + "\n" + TRACEBACK + OOM)
    out = llmplan(command).out
    assert all(part in out for part in ("out of GPU memory", "20 of 100", "7.83 GiB more", "track CONFIG")), out
    assert "Llama" not in out
    assert llmplan(f"{command} --json").record["remaining_seconds"] == pytest.approx(80 * 4)


def test_the_trainers_mean_completion_is_the_response_length():
    scores = "\n{'loss': 0.1, 'completions/mean_length': 300.0, 'epoch': 0.1}\n"
    text = "".join(bar(100, 40, first=step, last=step) + scores for step in range(1, 20))
    keys = {"objective": "grpo", "gpus": 8, "seq_len": None, "global_batch": None, "max_response_tokens": 2048}
    progress = progress_of(job(**keys), measured(text, **keys))
    assert progress.job.objective.responses.response_tokens == 300


@pytest.mark.parametrize(("line", "name"), [
    ("step:{} - timing_s/step:4.0 - perf/max_memory_allocated_gb:18.5", "allocated_gib"),
    ('{{"current_steps": {0}, "elapsed_time": "0:{0:02}:00", "vram_reserved": 18.5}}', "reserved_gib"),
])  # fmt: skip
def test_peak_memory_is_read(line, name):
    assert measured("\n".join(map(line.format, range(1, 20)))).history.stated[name] == 18.5
