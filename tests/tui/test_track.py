import io
import json
import os
import random
import sys
import time
from datetime import timedelta
from itertools import permutations
from pathlib import Path

import pytest

from llmplan.tui.cli import track as track_command
from llmplan.tui.files import logs
from support.app import app_with, drive, wait_for_answer
from support.logs import FLAGS, KEYS, NCCL, OOM, START, TRACEBACK, bar, event_file, megatron, slurm
from support.plans import predicted, speed

NORMAL_S = round(predicted(**KEYS).speed.step_s, 1)
NAN = float("nan")
HOUR_S = 3600


@pytest.fixture
def track(llmplan):
    def run(*texts, flags=FLAGS):
        for at, text in enumerate(texts):
            Path(f"{at}.log").write_text(text)
        return llmplan(f"track --json {flags} " + " ".join(f"--log {at}.log" for at in range(len(texts)))).record

    return run


def events(record):
    return [(event["kind"], event["step"]) for event in record["events"]]


def test_a_healthy_run(track):
    record = track(megatron([40, 9] + [NORMAL_S] * 20))
    assert (record["verdict"], record["events"], record["stall_share"]) == ("normal", [], pytest.approx(0, abs=0.005))
    assert record["remaining_low"] < (50_000 - 220) * NORMAL_S < record["remaining_seconds"] < record["remaining_high"]


@pytest.mark.parametrize("every", [1, 100, 1000])
def test_a_lasting_slow_down_sets_the_forecast(track, every):
    steps_s = [3.7] * (6000 // every) + [7.4] * (4000 // every)
    record = track(megatron(steps_s, every=every), flags=f"{FLAGS} --deadline 60h")
    assert (record["verdict"], events(record), record["step_s"]) == ("slow", [("slowdown", 6000)], pytest.approx(7.4))
    assert record["remaining_seconds"] == pytest.approx(40_000 * 7.4, rel=0.02)
    assert "Slow since step 6,000" in record["findings"][0]
    assert "will miss the deadline" in record["findings"][1]


def test_a_run_that_has_recovered_is_normal(track):
    record = track(megatron([NORMAL_S] * 100 + [2 * NORMAL_S] * 50 + [NORMAL_S] * 100))
    assert (record["verdict"], events(record)) == ("normal", [("slowdown", 1000), ("speedup", 1500)])


@pytest.mark.parametrize("noise", [0.02, 0.1, 0.3])
def test_noise_and_checkpoints_are_no_change_but_a_third_is(track, noise):
    draw = random.Random(0)
    steps_s = [4 * draw.lognormvariate(0, noise) + 30 * (at % 50 == 49) for at in range(2000)]
    assert events(track(megatron(steps_s))) == []
    slowed = [step_s * (1.33 if at >= 1500 else 1) for at, step_s in enumerate(steps_s)]
    assert events(track(megatron(slowed))) == [("slowdown", pytest.approx(15_000, abs=150))]


def test_stalls_are_left_out_of_the_speed_and_counted(track):
    record = track(megatron([40] + [4] * 9 + [14] + [4] * 10))
    assert (record["step_s"], record["stall_share"]) == (pytest.approx(4), pytest.approx(10 / 90))


def test_a_pause_that_only_the_dates_show_is_a_stall(track):
    assert track(megatron([4] * 20, pauses_s={10: 200}))["stall_share"] == pytest.approx(
        200 / (200 + 19 * 40), abs=0.001
    )


def test_a_growing_batch_is_no_slow_down_and_is_not_saved(llmplan):
    Path("a.toml").write_text('gpus = 64\nglobal_batch = 1024\ntokens = "100B"\nallocation_gpu_hours = 1000\n')
    Path("a.log").write_text(megatron([1.3] * 30 + [2.2] * 30 + [4] * 30, batches=[128] * 30 + [256] * 30 + [512] * 30))
    record = llmplan("track a.toml --log a.log --save --json").record
    sequences_left = 100e9 / 4096 - 300 * (128 + 256 + 512)
    assert (record["events"], record["step_s"]) == ([], pytest.approx(4, rel=0.05))
    assert record["remaining_seconds"] == pytest.approx(sequences_left / 512 * 4, rel=0.07)
    assert "global_batch = 1024" in Path("a.toml").read_text()
    assert "allocation will not last" in record["findings"][1]


def test_a_nan_loss_has_diverged_and_meets_no_deadline(track):
    record = track(megatron([NORMAL_S] * 200, losses=[2.5] * 150 + [NAN] * 50), flags=f"{FLAGS} --deadline 1y")
    assert (record["verdict"], events(record)) == ("diverged", [("nan", 1510)])
    assert not any("will meet" in finding for finding in record["findings"])


def test_a_loss_that_blows_up_has_diverged_but_a_spike_has_not(track):
    record = track(megatron([NORMAL_S] * 200, losses=[2.5] * 150 + [7.0] * 50))
    assert (record["verdict"], events(record)) == ("diverged", [("divergence", 1510)])
    assert track(megatron([NORMAL_S] * 200, losses=[2.5] * 150 + [7.0] * 20 + [2.5] * 30))["verdict"] == "normal"


@pytest.mark.parametrize(("loss", "verdict"), [(0.0, "diverged"), (2.5, "normal")])
def test_the_trainer_hides_a_nan_loss_but_one_overflow_is_routine(track, loss, verdict):
    text = bar(1000, NORMAL_S, last=100) + f"\n{{'loss': {loss}, 'grad_norm': nan, 'epoch': 0.1}}\n"
    assert track(text)["verdict"] == verdict


def test_a_rollback_puts_a_divergence_behind_it(track):
    diverged = megatron([NORMAL_S] * 30, losses=[6.9] * 25 + [NAN] * 5, start=None)
    record = track(diverged + megatron([NORMAL_S] * 30, first=200, start=None))
    assert (record["verdict"], events(record)) == ("normal", [("nan", 260), ("restart", 200)])


def test_three_outages_of_six_hours(track):
    record = track(megatron([NORMAL_S] * 400, pauses_s=dict.fromkeys((100, 200, 300), 6 * HOUR_S)))
    assert events(record) == [("restart", 1000), ("restart", 2000), ("restart", 3000)]
    assert (record["lost_s"], record["stall_share"] < 0.01) == (pytest.approx(18 * HOUR_S, abs=5), True)
    assert "3 restarts, and 18 hours lost." in record["findings"]
    assert record["remaining_high"] > 3 * record["remaining_seconds"]


@pytest.mark.parametrize("is_dated", [True, False])
def test_jobs_are_joined_in_any_order(track, is_dated):
    starts = [START + timedelta(hours=hours) if is_dated else None for hours in (0, 3, 6)]
    jobs = [
        megatron([4] * 90, start=starts[0]) + NCCL * 8 + TRACEBACK,
        megatron([4] * 90, first=800, start=starts[1]) + slurm("TIME LIMIT"),
        megatron([4] * 90, first=1700, start=starts[2]),
    ]
    for texts in (*permutations(jobs), ["".join(jobs)]):
        record = track(*texts)
        assert events(record) == [("nccl", 900), ("restart", 800), ("time_limit", 1700), ("restart", 1700)]
        assert (record["step"], record["redone_steps"]) == (2600, 100)
        assert record["between_jobs_s"] == (4 * HOUR_S if is_dated else None)


@pytest.mark.parametrize(
    ("ending", "kind"),
    [
        (TRACEBACK + OOM, "oom"),
        (NCCL, "nccl"),
        (slurm("TIME LIMIT"), "time_limit"),
        (slurm("TIME LIMIT") + megatron([4], first=200, start=None), "time_limit"),
        (slurm("PREEMPTION"), "preemption"),
        (slurm("NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS"), "node_failure"),
        ("slurmstepd: error: Detected 1 oom_kill event in StepId=4.0\n", "host_oom"),
        (TRACEBACK, "crash"),
    ],
    ids=lambda value: value[:12],
)
def test_a_run_that_has_died_is_never_normal(track, ending, kind):
    record = track(megatron([NORMAL_S] * 20, start=None) + ending)
    assert (record["verdict"], [event["kind"] for event in record["events"]]) == ("died", [kind])


def test_an_exception_that_was_survived_or_came_after_the_end_is_no_death(track):
    assert track(megatron([4] * 20, start=None) + TRACEBACK + megatron([4] * 9, first=200, start=None))["events"] == []
    assert track(megatron([4] * 20, total=200) + TRACEBACK)["events"] == []


def test_a_folder_with_copies_other_formats_and_standard_error(llmplan):
    (folder := Path("run/tensorboard")).mkdir(parents=True)
    (folder / "events.out.tfevents.1.node").write_bytes(event_file([(1.77e9 + n, n, "loss", 2) for n in range(200)]))
    for name in ("job-1.out", "rank1.log"):
        Path("run", name).write_text(megatron([4] * 20))
    Path("run/job-1.err").write_text(OOM)
    Path("run/broken.log.gz").write_bytes(b"\x1f\x8bnot really")
    result = llmplan(f"track {FLAGS} --json --log run")
    assert (events(result.record), result.record["step_s"]) == ([("oom", 200)], pytest.approx(4))
    assert "skipped run/broken.log.gz" in result.err


@pytest.mark.parametrize(("job_id", "verdict"), [(4241, "normal"), (4243, "died")])
def test_a_job_that_died_before_its_first_step_is_placed_by_its_number(llmplan, job_id, verdict):
    Path("slurm-4242.out").write_text(megatron([NORMAL_S] * 20))
    Path(f"slurm-{job_id}.out").write_text(OOM)
    record = llmplan(f"track {FLAGS} --json --log .").record
    assert (record["verdict"], [event["kind"] for event in record["events"]]) == (verdict, ["oom"])


def test_a_slow_down_after_a_ramp_of_the_batch(track):
    record = track(megatron([3] * 30 + [4] * 30 + [6] * 30, batches=[128] * 30 + [512] * 60))
    assert (events(record), "Slow since step 600" in record["findings"][0]) == ([("slowdown", 600)], True)


def test_following_a_file_ends_when_its_job_does(llmplan):
    Path("a.log").write_text(megatron([4] * 20) + slurm("TIME LIMIT"))
    assert "Stopped after step 200" in llmplan(f"track {FLAGS} --follow --log a.log").out


def test_a_rerun_with_another_total_replaces_the_run_that_ran_out_of_memory(track):
    failed, rerun = bar(500, 2, last=10) + "\n" + OOM, bar(1000, NORMAL_S, last=300)
    for texts in ([failed + rerun], [failed, rerun], [rerun, failed]):
        record = track(*texts)
        assert (record["verdict"], record["step"], events(record)) == ("normal", 300, [("oom", 10)])


def test_running_out_of_memory_before_any_step_gives_changes_that_fit(track, llmplan):
    flags = "--gpus 8 --framework fsdp --micro-batch 8 --recompute none --seq-len 8192"
    record = track(TRACEBACK + OOM, flags=flags)
    assert (record["verdict"], record["step_s"], events(record)) == ("died", None, [("oom", 0)])
    assert "Changes that would make it fit" in llmplan(f"track {flags} --log 0.log").out


def test_remedies_even_where_the_plan_said_that_it_fits(track):
    assert predicted(**KEYS).memory.verdict == "fits"
    assert any("recompute" in remedy for remedy in track(megatron([4] * 9) + OOM)["remedies"])


def test_running_out_of_memory_in_evaluation_asks_for_a_smaller_batch_there(track):
    frame = '  File "transformers/trainer.py", line 4321, in evaluation_loop\n'
    flags = "--gpus 1 --framework hf --method lora --micro-batch 1 --examples 5000"
    for texts in ([bar(500, 2, last=100) + "\n" + TRACEBACK + frame + OOM], [bar(500, 2, last=100), frame + OOM]):
        record = track(*texts, flags=flags)
        assert (record["remedies"], record["events"][0]["detail"]) == (["eval_micro_batch = 1"], "during evaluation")


@pytest.mark.parametrize(
    ("keys", "missing", "named"),
    [
        ({"model": "qwen3.5-4b", "seq_len": 4096}, {"linear_attention_kernels": False}, "flash-linear-attention"),
        ({"model": "qwen3-4b", "seq_len": 65_536, "gpu": "b200"}, {"attention_kernel": "flash2"}, "FlashAttention-2"),
    ],
)
def test_a_slow_run_names_the_missing_kernel(llmplan, keys, missing, named):
    keys |= {"framework": "trl", "gpus": 1, "global_batch": 8, "micro_batch": 1, "recompute": "full", "steps": 100}
    flags = " ".join(f"--{key.replace('_', '-')} {value}" for key, value in keys.items())
    step_s = predicted(**keys, **missing).speed.step_s
    assert f"explained by {named}" in " ".join(llmplan(f"track {flags} --step-time {step_s:.1f}s").out.split())


def test_a_step_for_each_batch_of_examples_means_no_packing(llmplan):
    Path("a.toml").write_text(
        "gpus = 1\nmethod = 'lora'\nexamples = 10992\ntokens_per_example = 900\nglobal_batch = 16\n"
    )
    Path("a.log").write_text(bar(10992 // 16, 6, last=100))
    assert llmplan("track a.toml --log a.log --json").record["contradictions"] == [{"key": "packing", "value": False}]


def test_a_typed_speed_is_said_to_count_padding(llmplan):
    flags = "--gpus 1 --method lora --examples 1000 --tokens-per-example 1024 --no-packing --padding max --speed 5000"
    assert "multiply it by 4.00" in " ".join(llmplan(f"track {flags} --json").record["findings"])


def test_half_the_steps_mean_twice_the_batch_and_nothing_is_saved(llmplan):
    text = "gpus = 4\nmethod = 'lora'\nexamples = 10992\nglobal_batch = 16\npacking = false\n"
    Path("a.toml").write_text(text)
    Path("a.log").write_text(bar(344, 6, last=100))
    result = llmplan("track a.toml --log a.log --save --json")
    (record,) = result.records
    assert (record["verdict"], record["contradictions"]) == ("mismatch", [{"key": "global_batch", "value": 32}])
    assert "344 steps and the scenario to 687, so the batch must be twice" in record["findings"][0]
    assert (result.status, "settle global_batch" in result.err, Path("a.toml").read_text()) == (2, True, text)
    assert llmplan("track a.toml --log a.log --json --global-batch 32").record["contradictions"] == []


@pytest.mark.parametrize(
    ("flags", "key", "value"),
    [
        ("--gpus 32", "gpus", 64),
        ("--gpus 64 --global-batch 1024", "global_batch", 512),
        ("--gpus 64 --steps 900", "steps", 50_000),
        ("--gpus 64 --tokens 1T", "tokens", 50_000 * 512 * 4096),
    ],
)
def test_the_key_that_the_log_contradicts(track, flags, key, value):
    record = track("using world size: 64, data-parallel-size: 64\n" + megatron([4] * 20), flags=flags)
    assert (record["verdict"], record["contradictions"]) == ("mismatch", [{"key": key, "value": value}])


def test_nanotrons_batch_in_tokens(track):
    line = (
        "12/20 10:01:00 [INFO|DP=0|TP=0]: iteration: 9 / 10000 | consumed_tokens: 18.9M | time_per_iteration_ms: 4.1K"
        " | tokens_per_sec: 512K | tokens_per_sec_per_gpu: 7.99K | global_batch_size: 2.1M | lm_loss: 3.2\n"
    )
    record = track(line, flags="--gpus 64")
    assert record["remaining_seconds"] == pytest.approx(11.4 * HOUR_S, rel=0.01)
    assert record["measured_tokens_per_s_per_gpu"] == pytest.approx(7990, rel=0.005)


def test_unpadded_steps_are_timed_at_their_real_length(llmplan):
    """ms-swift's run of 6,188 steps in 3.5 hours: a micro-batch of one has no padding."""
    flags = (
        "--model qwen2.5-7b --gpu a100-80gb --gpus 4 --framework deepspeed --zero 3 --seq-len 8192 --micro-batch 1 "
        "--global-batch 8 --recompute full --examples 9900 --epochs 5 --tokens-per-example 1500 --no-packing"
    )
    record = llmplan(f"track {flags} --step-time 2.036 --json").record
    assert record["verdict"] != "impossible"
    assert record["measured_tokens_per_s_per_gpu"] == pytest.approx(8 * 1500 / 4 / 2.036, rel=0.001)


VERL = "".join(
    f"step:{step} - response_length/mean:900.0 - prompt_length/mean:100.0 - timing_s/gen:60.0 - timing_s/ref:20.0 - "
    "timing_s/update_actor:110.0 - timing_s/step:200.0 - perf/total_num_tokens:4096000.0 - perf/throughput:2560.0\n"
    for step in range(1, 9)
)
GRPO = "--model qwen2.5-7b --gpus 8 --objective grpo --samples-per-prompt 4 --prompt-tokens 100 --steps 100"


def test_the_phases_and_the_response_length_are_set_beside_the_plans(track, llmplan):
    flags = f"{GRPO} --prompts-per-step 1024 --framework verl"
    record = track(VERL, flags=f"{flags} --response-tokens 300")
    assert (record["phases_s"], record["contradictions"]) == ({"generate": 60, "score": 20, "update": 110}, [])
    assert (record["response_tokens"], record["planned_response_tokens"]) == (900, 300)
    assert (
        record["predicted_phases_s"]
        == llmplan(f"plan {flags} --response-tokens 900 --json").record["speed"]["phases_s"]
    )
    assert record["measured_tokens_per_s_per_gpu"] == pytest.approx(2560)
    assert record["remaining_seconds"] == pytest.approx(92 * 200, rel=0.02)
    assert "Planned" in llmplan(f"track {flags} --log 0.log").out


@pytest.mark.parametrize(
    ("flags", "key", "value"),
    [
        ("--model qwen2.5-7b", "objective", "grpo"),
        (f"{GRPO} --prompts-per-step 256", "prompts_per_step", 1024),
        (f"{GRPO} --max-response-tokens 512", "max_response_tokens", None),
    ],
)
def test_the_key_that_a_log_of_rounds_contradicts(track, flags, key, value):
    assert track(VERL, flags=flags)["contradictions"] == [{"key": key, "value": value}]


def test_good_news_is_not_marked_as_a_warning(llmplan):
    out = llmplan(f"track {FLAGS} --step-time {NORMAL_S} --deadline 1y --allocation-gpu-hours 10").out
    assert ("\n  It will meet the deadline" in out, "\n! The allocation will not last" in out) == (True, True)


def test_speed_and_loss_are_plotted(llmplan):
    Path("a.log").write_text(megatron([4] * 30, losses=[9 - at / 5 for at in range(30)]))
    out = llmplan(f"track {FLAGS} --log a.log").out
    assert ("Tokens/s per GPU against steps" in out, "Loss against steps" in out) == (True, True)


def test_a_log_that_has_gone_silent(llmplan):
    Path("a.log").write_text(megatron([4] * 30))
    os.utime("a.log", (time.time() - 3 * HOUR_S,) * 2)
    assert "Nothing has been logged for 3 hours" in llmplan(f"track {FLAGS} --log a.log").out


def test_the_measurement_is_saved_and_outlasts_a_change_of_count(llmplan):
    Path("a.toml").write_text("# mine\ngpus = 64\nglobal_batch = 512\n")
    Path("a.log").write_text(megatron([4] * 20))
    record = llmplan("track --log a.log a.toml --save --json").record
    assert "# mine" in Path("a.toml").read_text()
    assert llmplan("plan a.toml --json").record["speed"]["step_s"] == pytest.approx(4, rel=0.001)
    larger = llmplan("plan a.toml --json --gpus 128").record["speed"]["tokens_per_s_per_gpu"]
    assert larger == pytest.approx(record["speed_factor"] * speed(**KEYS | {"gpus": 128}))
    assert llmplan("track a.toml --step-time 4 --json").record["speed_factor"] == record["speed_factor"]


def test_a_measurement_of_another_gpu_is_not_saved(llmplan):
    Path("a.toml").write_text("")
    assert llmplan("track a.toml --gpu b200 --speed 9000 --save").status == 2


@pytest.mark.parametrize(("times", "finding"), [(1, "Normal"), (64, "whole job's speed"), (0.2, "Slow")])
def test_verdicts_on_a_typed_speed(llmplan, times, finding):
    assert finding in llmplan("track --gpus 64 --json --speed", round(times * speed(gpus=64))).record["findings"][0]


def test_standard_input(llmplan, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(megatron([4] * 9).encode())))
    assert llmplan(f"track {FLAGS} --json --log -").record["step_s"] == pytest.approx(4)


def test_following_waits_for_steps_reports_each_change_and_ends_with_the_run(llmplan, monkeypatch):
    lines = megatron([4] * 30, total=300).splitlines(keepends=True)
    parts = ["".join(lines[:10]), "", "a warning\n", "".join(lines[10:])]
    Path("a.log").write_text("starting\n")

    def write_more(seconds):
        with Path("a.log").open("a") as file:
            file.write(parts.pop(0))

    monkeypatch.setattr(track_command.time, "sleep", write_more)
    result = llmplan(f"track {FLAGS} --json --follow --log a.log")
    assert ([json.loads(line)["step"] for line in result.out.splitlines()], result.status) == ([100, 300], 0)
    assert result.err.startswith("Waiting.")


def test_the_run_tab_settles_a_contradiction_and_keeps_up_with_the_log(monkeypatch):
    monkeypatch.setattr(logs, "poll_interval_s", lambda worked_s: 0.02)
    Path("a.log").write_text(megatron([4] * 20))

    async def script(keys):
        await keys.command("from its log")
        await keys.press("enter")
        assert "The log has global_batch = 512" in keys.screen
        await keys.press("enter")
        assert (keys.app.document.job.data.global_batch, "Keep this measurement" in keys.screen) == (512, True)
        with Path("a.log").open("a") as file:
            file.write(slurm("TIME LIMIT"))
        await wait_for_answer(keys, "Stopped after step 200: time limit")

    drive(app_with(gpus=64, global_batch=256), script)


def test_evaluations_in_a_short_log_are_stalls_not_slow_steps(track):
    """Its clock is to the second, and every stretch long enough to read holds an evaluation of 4 seconds."""
    times = ((step, step // 2 + 4 * (step // 35)) for step in range(1, 101))
    log = "".join(f"\r{step:3}%|█▍  | {step}/100 [{s // 60:02}:{s % 60:02}<00:00,  2.00it/s]" for step, s in times)
    record = track(log)
    assert record["step_s"] == pytest.approx(0.5)
    assert record["stall_share"] > 0.1
