import gzip
import json
import tracemalloc
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llmplan.catalogs.readers.logs import lines
from llmplan.catalogs.readers.logs.files import LogFiles
from llmplan.catalogs.readers.logs.lines import FORMATS
from llmplan.engine import InputError
from llmplan.engine.tracking.progress import progress_of
from support.logs import FLAGS, KEYS, OOM, START, bar, event_file, measured, megatron, read
from support.plans import DATA, job

# Each is 4 seconds a step. With KEYS, that is 8,192 tokens a second on each GPU.
LINES = {
    "trial": "Trial step {step}/1000: 4.0000 s, 6.97 GiB allocated, 7.85 GiB reserved",
    "GPT-NeoX": " samples/sec: 128.000 | iteration {step:8}/    1000 | elapsed time per iteration (ms): 4000.0 | "
    "approx flops per GPU: 151.2TFLOPS | lm_loss: 2.500000E+00 | number of nan iterations:   0 |",
    "Megatron-LM": "12:  iteration {step:8}/    1000 | elapsed time per iteration (s): 4.00 | lm loss: 2.5E+00 |",
    "nanotron": "{now:%m/%d %H:%M:%S} [INFO|DP=0|TP=0]: iteration: {step} / 1000 | time_per_iteration_ms: 4K | "
    "tokens_per_sec: 524K | tokens_per_sec_per_gpu: 8.19K | global_batch_size: 2.1M | lm_loss: 2.5",
    "NeMo": "Training epoch 0, iteration 3/999 | lr: 2.1e-05 | global_batch_size: 512 | global_step: {step} | "
    "reduced_train_loss: 2.5 | train_step_timing in s: 4.0",
    "verl": "\x1b[36m(TaskRunner pid=1)\x1b[0m step:{step} - response_length/mean:250.000 - timing_s/gen:1.000 - "
    "timing_s/update_actor:2.500 - timing_s/step:4.000 - perf/total_num_tokens:25600.000 - perf/throughput:100.000",
    "verl SFT": "step:{step} - train/loss:2.5 - train/lr(1e-3):0.01 - train/time(s):4.000",
    "NeMo-RL": "========================= Step {step}/1000 =========================\nTiming:\n"
    "  • Total step time: 4.00s\n  • generation: 1.00s (25.0%)\n  • policy_training: 2.50s (62.5%)",
    "OLMo-core": "{now} INFO [step={step}/1000,epoch=1,eta=1h42m]\n    train/CE loss=2.500\n"
    "    throughput/device/BPS=0.2500\n    throughput/device/BPS (actual avg)=0.1557\n    throughput/device/TPS=8,192",
    "Composer": "[batch={step}/1000]:\n\t Train loss/train/total: 2.5000\n\t Train throughput/batches_per_sec: 0.2500\n"
    "\t Train throughput/device/batches_per_sec: 0.0039\n\t Train throughput/device/tokens_per_sec: 8192.0000",
    "litgpt": "Epoch 1 | iter {odd} step {before} | loss train: 2.500, val: n/a | iter time: 1500.00 ms\n"
    "Epoch 1 | iter {even} step {step} | loss train: 2.500, val: n/a | iter time: 2500.00 ms (step)",
    "nanoGPT": "step {step}: train loss 9.0, val loss 9.0\niter {step}: loss 2.5000, time 4000.00ms, mfu 40.12%",
    "modded-nanogpt": "step:{step}/1000 train_loss:2.5000 train_time:{s}001ms step_avg:144.03ms",
    "nanochat": "step {step:05}/1000 (0.25%) | loss: 2.500000 | lrm: 1.00 | dt: 4000.00ms | tok/sec: 1,048 | mfu: 46",
    "llm.c": "step {step:4}/1000 | loss 2.500000 (+nanz)| norm 1.2040 (-0.31z)| lr 3.43e-05 | 4000.00 ms | "
    "56.1% bf16 MFU | 524288 tok/s",
    "torchtitan": "[rank0]:[titan] {now},118 - root - INFO - \x1b[31mstep: {step:2}  \x1b[32mloss:  2.5000  "
    "\x1b[36mmemory: 40.10GiB(50.2%)  \x1b[34mtps: 8,192  mfu: 37.5%",
    "ms-swift": "{{'loss': 2.5, 'epoch': 0.1, 'global_step/max_steps': '{step}/1000', 'elapsed_time': '{m}m {r}s', "
    "'remaining_time': '1h 42m 48s', 'memory(GiB)': 18.92, 'train_speed(s/it)': 6.425}}",
    "LLaMA-Factory": '{{"current_steps": {step}, "total_steps": 1000, "loss": 2.5, '
    '"elapsed_time": "1 day, 0:{m:02}:{r:02}", "remaining_time": "1:42:48"}}',
    "Megatron-Bridge": "Step Time : 4.00s GPU utilization: 512.3MODEL_TFLOP/s/GPU",
    "DeepSpeed pipeline": "steps: {step} loss: 2.5000 iter time (s): 4.000 samples/sec: 128.000",
    "DeepSpeed": "[{now},120] [INFO] [timer.py:264:stop] epoch=0/micro_step=160/global_step={step}, "
    "RunningAvgSamplesPerSec=190.9, CurrSamplesPerSec=190.9, MemAllocated=21.5GB, MaxMemAllocated=58.31GB",
    "NeMo Automodel": "step {step} | epoch 0 | loss 2.5000 | grad_norm 0.8812 | lr 1.00e-05 | mem 41.20 GiB | "
    "tps 524288.00(10200.00/gpu) | num_label_tokens 301122",
    "torchtune": "Step {step} | loss:2.5 lr:2e-05 tokens_per_second_per_gpu:8192.0 peak_memory_alloc:18.92 ",
    "JSON lines": '{{"step": {step}, "timestamp": "{now:%Y-%m-%dT%H:%M:%S}Z", "metrics": {{"train/loss": 2.5}}}}',
}
NO_LOSS = ("trial", "verl", "NeMo-RL", "Megatron-Bridge", "DeepSpeed")


def written(template, count=40):
    def line(step):
        s = 4 * step
        sizes = {"s": s, "m": s // 60, "r": s % 60, "odd": 2 * step - 1, "even": 2 * step, "before": step - 1}
        return template.format(step=step, now=START + timedelta(seconds=s), epoch_s=1.77e9 + s, **sizes) + "\n"

    return "".join(map(line, range(1, count + 1)))


def step_s(data, **keys):
    return progress_of(job(**KEYS | keys), measured(data, **keys)).pace.step_s


def test_every_format_with_a_time_has_a_sample():
    assert {each.name for each in FORMATS} - LINES.keys() == {"llm.c main.log", "Trainer"}


@pytest.mark.parametrize("name", LINES)
def test_each_format_gives_the_step_time_and_the_loss(name):
    measurement = measured("starting up\n" + written(LINES[name]))
    progress, history = progress_of(job(**KEYS), measurement), measurement.history
    assert (history.series.format, progress.pace.step_s) == (name, pytest.approx(4, rel=0.005))
    assert (history.events, measurement.stall_share < 0.01) == ([], True)
    assert [each.key for each in progress.settings.contradictions] == ["objective"] * (name in ("verl", "NeMo-RL"))
    assert {reading.loss for reading in history.losses} == (set() if name in NO_LOSS else {2.5})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le"])
@pytest.mark.parametrize(
    "text", [megatron([4] * 9), written(LINES["NeMo-RL"]), bar(99, 4)], ids=["line", "block", "bar"]
)
def test_however_it_was_saved(text, encoding):
    assert step_s(text.replace("\n", "\r\n").encode(encoding)) == pytest.approx(4)


@pytest.mark.parametrize("name", ["Megatron-LM", "OLMo-core", "NeMo-RL", "litgpt"])
def test_where_the_blocks_are_cut_makes_no_difference(name):
    text = written(LINES[name], 8) + OOM
    assert read(text, block_bytes=37) == read(text)


@pytest.mark.parametrize("label", ["", "Train: ", "Training Progress: ", "[rank0]: Epoch 0: ", "3: ", "Steps: "])
def test_the_training_bar_among_others(label):
    loading = bar(400, 9, label="Loading checkpoint shards: ") + bar(70, 9, label="Generating train split: ")
    history = measured(loading + bar(1000, 4, last=50, label=label) + bar(900, 1, label="Val: ")).history
    assert (history.last.step, history.stretches[-1].step_s) == (50, pytest.approx(4))


def test_a_long_evaluation_or_an_earlier_bar_is_not_the_training():
    text = bar(90, 1) + bar(1000, 4, last=50) + bar(600, 1) + bar(1000, 4, first=51, last=300)
    for ending in ("", bar(600, 1, last=500)):
        history = measured(text + ending).history
        assert (history.last.step, history.stretches[-1].step_s, history.events) == (300, pytest.approx(4), [])


def test_a_first_evaluation_that_outlasts_the_training_so_far_is_not_the_training():
    assert measured(bar(1000, 4, last=50) + bar(600, 1, last=500)).history.last.step == 50


def test_losses_that_come_in_a_burst_at_the_end_are_placed_by_their_epochs():
    losses = "".join(f"\n{{'loss': {4 - at}, 'epoch': {at}}}" for at in (1, 2, 3))
    history = measured(bar(300, 4) + bar(20, 1) + losses + "\n").history
    assert [(each.step, each.loss) for each in history.losses] == [(100, 3), (200, 2), (300, 1)]


def test_a_bar_that_starts_again_with_each_epoch_is_no_restart():
    history = measured("".join(bar(50, 4, label=f"Epoch {epoch}/5: ") for epoch in (1, 2, 3))).history
    assert (history.last.step, history.last.total_steps, history.events) == (150, 250, [])


def test_the_trainers_losses_take_their_steps_from_the_bar():
    scored = "\n{{'loss': '{}', 'grad_norm': '0.88', 'epoch': '0.1'}}\n"
    text = "".join(bar(100, 4, first=step - 9, last=step) + scored.format(step / 100) for step in (10, 20, 30))
    assert [(each.step, each.loss) for each in measured(text).history.losses] == [(10, 0.1), (20, 0.2), (30, 0.3)]


def test_dated_losses_take_their_steps_from_the_header():
    header = "Num Epochs = 2\nTotal optimization steps = 1,000\n"
    line = "[INFO|{}] logging.py:157 >> {{'loss': 2.28, 'epoch': {:.2f}}}\n"
    text = "".join(line.format(START + timedelta(seconds=4 * step), step / 500) for step in range(5, 205, 5))
    assert (step_s(header + text), measured(header + text).history.last.step) == (pytest.approx(4), 200)


def test_ranks_that_lag_are_no_restart():
    line = "[rank{}]:[titan] step: {} loss: 7.4 tps: 8,192\n"
    text = "".join(line.format(rank, step - 10 * (rank % 2)) for step in range(20, 200, 10) for rank in range(4))
    assert measured(text).history.events == []


def test_nanotrons_older_batch_is_in_sequences_and_rounded():
    line = "iteration: 9 / 99 | elapsed_time_per_iteration_ms: 4.10K | tokens_per_sec: 1.02M | global_batch_size: 1.02K"
    assert measured(line).history.last.batch == 1024


def test_the_phases_of_reinforcement_learning():
    line = (
        "step:{step} - response_length/mean:250.0 - timing_s/gen:60.0 - timing_s/reshard:5.0 - timing_s/ref:10.0 - "
        "timing_s/old_log_prob:20.0 - timing_s/update_actor:110.0 - timing_s/step:200.0"
    )
    validating = "step:41 - timing_s/gen:60.0 - timing_s/testing:30.0 - timing_s/step:230.0\n"
    measurement = measured(written(line) + validating)
    rollout = measurement.history.stretches[-1].spans[0].end.rollout
    assert (measurement.step_s, rollout.response_tokens) == (pytest.approx(200), 250)
    assert rollout.phases_s == {"generate": 55, "score": 30, "update": 110, "sync": 5}


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("step,timestamp,loss", "{step},{now},2.5"),
        ("My run\n\nGlobal Step;Step time (s)", "{step};4,0"),
        ("iteration\telapsed_time", "{step}\t0:{m:02}:{r:02}"),
        ("Wall time,Step,Value", "{epoch_s},{step},2.5"),
        ("step,time", "{step},{s}"),
        ("step,time", "{step},4.0"),
        ("_step,_timestamp,train/global_step", "{even},{epoch_s},{step}"),
        ('"Step","a - perf/time_per_step","a - perf/time_per_step__MIN"', '"{step}","4.0","1.0"'),
    ],
)
def test_any_csv_with_a_step_and_a_time(header, row):
    assert step_s(f"{header}\n{written(row)}") == pytest.approx(4)


@pytest.mark.parametrize(
    "text",
    [
        "step;step_time\n500;2,375\n1.000;2,375\n1 500;2,375\n",
        "step;elapsed\n1.000;2.375,0\n1.500;3.562,5\n",
        "step,timestamp\n500,46083.5\n1500,46083.527488426\n",
        '[\n {\n  "step": 1500,\n  "step_time": 2.375\n }\n]',
    ],
)
def test_as_spreadsheets_and_scripts_save_it(text):
    measurement = measured(text)
    assert (measurement.step_s, measurement.history.last.step) == (pytest.approx(2.375), 1500)


@pytest.mark.parametrize(
    ("text", "cause"),
    [("step;elapsed\n1;1.200\n", "thousands"), ("step,timestamp\n1,2 Mar 2026 10:04\n", "2 Mar 2026")],
)
def test_a_cell_that_is_ambiguous_is_named(text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


def test_a_chart_of_several_runs_is_refused():
    with pytest.raises(InputError, match="times of 2 runs"):
        read('"Step","a - step_time","b - step_time"\n"1","4","5"\n')


def trainer_state(*more):
    history = [{"epoch": step / 10, "loss": 2.5, "step": step} for step in (10, 20)]
    history.append({"eval_runtime": 50, "eval_steps_per_second": 9, "step": 20})
    return json.dumps({"global_step": 30, "log_history": [*history, *more], "max_steps": 30}, indent=2)


def test_a_finished_trainer_state_gives_the_mean_and_the_batch():
    summary = {"step": 30, "train_runtime": 120, "train_samples_per_second": 24.0, "train_steps_per_second": 0.25}
    measurement = measured(trainer_state(summary))
    assert (measurement.step_s, measurement.history.stated["batch"]) == (4, 96)


@pytest.mark.parametrize("tag", ["train/loss", "my own metric"])
def test_tensorboard_even_with_its_last_record_cut_short(tag):
    scalars = [(1.77e9 + 4 * step, step, tag, 2.5) for step in range(10, 400, 10)]
    measurement = measured(event_file([(1.77e9, 0, "eval/loss", 9), *scalars])[:-7])
    assert (measurement.step_s, measurement.history.last.step) == (pytest.approx(4), 380)


def test_tensorboards_own_files():
    """With a loss of 1 / step every 4 seconds, as simple values from tensorboardX and as tensors from tensorboard."""
    for name in ("simple.tfevents", "tensor.tfevents"):
        measurement = measured((DATA / name).read_bytes())
        assert (measurement.step_s, measurement.history.losses[-1].loss) == (pytest.approx(4), pytest.approx(1 / 12))


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("hello", "log each step's number with the date and time"),
        (written("s:{step} trl:7.4 lr:0.000034"), "standard output"),
        (trainer_state(), "include_num_input_tokens_seen"),
        ('"Step","a - train/loss"\n"1","2.5"\n"2","2.4"\n', "add a column such as timestamp"),
        (written("{{'loss': 2.5, 'epoch': 0.{step}}}"), "progress bar"),
    ],
    ids=["text", "llm.c", "checkpoint", "chart", "losses"],
)
def test_a_file_with_no_time_says_what_to_log(llmplan, text, advice):
    Path("a.log").write_text(text)
    result = llmplan("track --log a.log")
    assert (result.status, advice in result.err) == (2, True)


def test_a_gzipped_log(llmplan):
    Path("a.log.gz").write_bytes(gzip.compress(megatron([4] * 20).encode()))
    assert llmplan(f"track {FLAGS} --log a.log.gz --json").record["step_s"] == pytest.approx(4)


def test_a_long_log_is_skimmed_in_little_memory_and_keeps_its_events(monkeypatch):
    monkeypatch.setattr(lines, "READ_WHOLE_CHARS", 2**20)
    first = megatron([4] * 20_000, every=1, total=90_000) + OOM
    losses = [2.5] * 15_000 + [float("nan")] * 5000
    second = megatron([8] * 20_000, every=1, first=19_000, total=90_000, start=START + timedelta(days=2), losses=losses)
    data = ("x" * 20_000_000 + "\n" + first + second).encode()
    tracemalloc.start()
    measurement = measured(data)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    events = {event.kind: event.step for event in measurement.history.events}
    assert (measurement.step_s, peak_bytes < 15e6) == (pytest.approx(8), True)
    assert events == {"oom": 20_000, "restart": 19_000, "slowdown": pytest.approx(19_000, abs=5), "nan": 34_001}


def test_thinning_keeps_the_speed_and_the_stalls(monkeypatch):
    """One step in a hundred takes 104 s in place of 4, so stalls are a fifth of the time."""
    monkeypatch.setattr(lines, "READ_WHOLE_CHARS", 2**24)
    measurement = measured(megatron(([4] * 99 + [104]) * 300, every=1, start=None))
    assert sum(len(stretch.spans) for stretch in measurement.history.stretches) < 20_000
    assert (measurement.step_s, measurement.stall_share) == (pytest.approx(4), pytest.approx(0.2, abs=0.002))


def test_only_what_is_new_is_read_and_a_rewritten_file_is_read_again():
    text, counts = megatron([4] * 100), []
    (path := Path("a.log")).write_text(text[:-150])
    files = LogFiles([Path()])

    def last_step():
        return files.read(lambda done, total: counts.append(done))[0].series[0].readings[-1].step

    assert (last_step(), files.has_changed()) == (990, False)
    with path.open("a") as file:
        file.write(text[-150:])
    assert (files.has_changed(), last_step(), counts[-1]) == (True, 1000, 150)
    path.write_text(megatron([5] * 120, first=7000))
    assert files.read(lambda *_: None)[0].series[0].readings[0].step == 7010


SAMPLES = [
    *(written(template, 4).encode() for template in LINES.values()),
    bar(12, 4).encode(),
    trainer_state().encode(),
]
SAMPLES += [event_file([(1.77e9 + step, step, "loss", 2) for step in range(9)]), b"step,time\n1,4\n2,8\n3,12\n"]


@settings(max_examples=400)
@given(st.sampled_from(SAMPLES), st.data())
def test_a_damaged_log_gives_a_speed_or_our_own_error(sample, data):
    at = data.draw(st.integers(0, len(sample)))
    damage = data.draw(st.text("0.,:e9K- \n") | st.sampled_from(["nan", "inf", "0"])).encode()
    with suppress(InputError):
        measurement = measured(sample[:at] + damage + sample[at + 3 :])
        assert (measurement.step_s or measurement.tokens_per_s_per_gpu or 0) > 0 or measurement.history.ending
