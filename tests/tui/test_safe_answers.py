"""Money, dates and job scripts are safe by default."""

import re
from datetime import timedelta
from pathlib import Path

import pytest

from support.logs import FLAGS, START, megatron, slurm

DAY_S = 86400
SINFO = """
for i in $(seq 240); do echo "gh$i|booster*|gpu:gh200:4(S:0-3)|(null)|1-00:00:00|alloc"; done
for i in $(seq 32); do echo "h$i|h100|gpu:h100:4(S:0-1)|ib|1-00:00:00|idle"; done
"""


def test_a_safe_answer_is_not_starved(llmplan):
    answer = llmplan("solve --model qwen3-30b-a3b --tokens 10T --deadline 21d --gpu h100 --json").record
    assert (answer["meets_limits"], answer["cluster"]["gpus"] <= 1536) == (True, True)


def test_solve_stays_within_the_partition(llmplan, program):
    program("sinfo", SINFO)
    answer = llmplan("solve --model llama-3.1-8b --tokens 2T --deadline 10d --partition h100 --gpu h100 --json").record
    assert (answer["cluster"]["gpus"], answer["meets_limits"]) == (128, False)
    assert "A job in h100 can have only 128 GPUs" in answer["reason"]
    assert (
        llmplan("solve --budget 5M --deadline 10d --partition h100 --gpu h100 --json").record["cluster"]["gpus"] == 128
    )


def test_pcie_cards_stay_in_one_machine_unless_a_network_is_given(llmplan):
    command = "solve --params 1B --tokens 100B --deadline 1w --gpu 5090 --json"
    alone, linked = llmplan(command).record, llmplan(f"{command} --network-gbit-per-gpu 100").record
    assert (alone["cluster"]["nodes"], alone["meets_limits"], "one machine" in alone["reason"]) == (1, False, True)
    assert (linked["cluster"]["nodes"] > 1, linked["meets_limits"]) == (True, True)
    others = llmplan("solve --budget 50k --gpus 64 --json").record["alternatives"]
    assert others
    assert not any(other["gpu"].startswith("rtx") for other in others)


def test_a_question_has_one_size_and_no_winner_far_outside_a_laws_data(llmplan):
    command = "solve --budget 5M --deadline 90d --gpu h100"
    answer = llmplan(f"{command} --json").record
    assert answer["designs"][0]["params"] == answer["model"]["params"]
    assert not any(design["is_best"] for design in answer["designs"])
    assert "has the lowest expected loss" not in llmplan(command).out
    assert "has the lowest expected loss" in llmplan("solve --budget 500 --deadline 3d --gpu h100").out


def test_repeated_data_is_said(llmplan):
    answer = llmplan("solve --budget 1M --deadline 60d --gpu h100 --unique-tokens 200B --json").record
    epochs = f"{answer['data']['tokens'] / 200e9:.1f}".removesuffix(".0")
    assert f"This is {epochs} epochs of the 200B unique tokens." in answer["warnings"]


def test_margins_lengthen_the_calendar(llmplan):
    flags = "--model llama-3.1-70b --tokens 3T --gpus 512 --max-gpus 512 --start 2027-01-20"
    Path("p.toml").write_text("")
    whole = llmplan(f"schedule p.toml --json {flags}").record
    months = {month["name"]: month["request_gpu_hours"] for month in whole["months"]}
    assert months["2027-02"] == pytest.approx(512 * 28 * 24)
    assert sum(months.values()) == pytest.approx(whole["total"]["request_gpu_hours"])
    assert whole["total"]["request_s"] == pytest.approx(whole["total"]["request_gpu_hours"] / 512 * 3600)


def test_a_report_counts_the_datas_storage(llmplan):
    rows = {row["kind"]: row for row in llmplan("report --tokens 3T --gpus 512 --json").records}
    assert rows["data"]["storage_gb"] == 12_000  # 4 bytes a token
    assert rows["total"]["storage_gb"] == pytest.approx(12_000 + rows["item"]["storage_gb"])


def day_long_jobs(count, wait_h):
    """Each runs 28,800 steps of 3 s. The last is half done."""
    text = ""
    for number in range(count):
        start, is_last = START + timedelta(hours=number * (24 + wait_h)), number == count - 1
        text += megatron([3] * (144 if is_last else 288), every=100, first=number * 28_800, total=288_000, start=start)
        text += "" if is_last else slurm("TIME LIMIT", start + timedelta(hours=24))
    return text


def test_track_counts_the_waits_between_jobs(llmplan):
    """7.5 days of steps are left: the rest of this job, and seven more with 20 hours before each."""
    Path("a.log").write_text(day_long_jobs(3, wait_h=20))
    record = llmplan(f"track --log a.log --json {FLAGS} --job-limit 24h --deadline 10d").record
    assert record["remaining_seconds"] == pytest.approx(7.5 * DAY_S, rel=0.02)
    assert record["finish_s"] == pytest.approx(7.5 * DAY_S + 7 * 20 * 3600, rel=0.08)
    assert any("It will miss the deadline" in finding for finding in record["findings"])
    unlimited = llmplan(f"track --log a.log --json {FLAGS}").record
    assert unlimited["finish_s"] == pytest.approx(record["finish_s"], rel=0.08)


def test_queue_wait_counts_before_any_wait_is_logged(llmplan):
    Path("a.log").write_text(day_long_jobs(1, wait_h=0))
    record = llmplan(f"track --log a.log --json {FLAGS} --job-limit 24h --queue-wait 10h").record
    assert record["finish_s"] - record["remaining_seconds"] in (9 * 10 * 3600, 10 * 10 * 3600)


def test_what_is_remembered_includes_the_stalls(llmplan):
    """Every tenth line comes 80 s late, so 21% of the time is stalls, and a step takes 3.8 s in all."""
    Path("a.log").write_text(megatron([3] * 200, total=480_000, pauses_s=dict.fromkeys(range(5, 200, 10), 80)))
    assert llmplan(f"track --log a.log --remember --json {FLAGS}").record["stall_share"] == pytest.approx(
        0.21, abs=0.01
    )
    time = llmplan(f"plan --json --steps 480k {FLAGS}").record["time"]
    assert time["seconds"] == pytest.approx(480_000 * 3.8, rel=0.06)
    assert time["low"] < 480_000 * 3.8 < time["high"]


def test_a_job_script_suits_the_cluster_that_it_is_written_on(llmplan, program):
    program("sinfo", SINFO)
    result = llmplan("export sbatch --params 7B --tokens 100B --gpus 64")
    asked = {"--partition=h100", "--gres=gpu:h100:4", "--nodes=16", "--time=1-00:00:00"}
    assert asked <= set(re.findall(r"#SBATCH (\S+)", result.out))
    assert "partition is not set, so this is for 64 × H100 SXM in h100" in result.err
    assert "--partition=booster" in llmplan("export sbatch --gpu gh200").out
    assert "none here has the B200, only gh200" in llmplan("export sbatch --gpu b200").err


def test_no_two_scenarios_share_a_checkpoint_folder(llmplan):
    def folder(words):
        return re.search(r"PWD/checkpoints/([\w.-]+)", llmplan(f"export sbatch {words}").out)[1]

    for name in ("abl-a.toml", "abl-b.toml"):
        Path(name).write_text('params = "1B"\ntokens = "30B"\ngpus = 16\n')
    others = ["abl-b.toml", "abl-a.toml --tokens 60B", "abl-a.toml --precision fp8", "--params 1B", "--params 2B"]
    assert len({folder(words) for words in ["abl-a.toml", *others]}) == 6
    assert folder("abl-a.toml").startswith("abl-a-")
    assert folder("abl-a.toml --job-limit 4h --speed-factor 0.8 --budget 9k") == folder("abl-a.toml")


def test_repeats_are_a_job_array_with_a_folder_and_a_seed_each(llmplan):
    script = llmplan("export sbatch --params 1B --tokens 30B --gpus 16 --repeat 12 --max-gpus 64").out
    assert "#SBATCH --array=1-12%4\n" in script
    assert "/run-$SLURM_ARRAY_TASK_ID\n" in script
    assert '--seed "$SLURM_ARRAY_TASK_ID"' in script


def test_the_time_left_to_save_is_safe_on_a_slow_file_system(llmplan):
    """A 70B's checkpoint is about 1 TB, which takes 500 s at 2 GB/s."""

    def lead_s(flags=""):
        script = llmplan(f"export sbatch --model llama-3.1-70b --gpus 512 --job-limit 24h {flags}").out
        return int(re.search(r"USR1@(\d+)", script)[1])

    assert lead_s() > 600
    assert lead_s("--checkpoint-gb-per-s 100") < 200


@pytest.mark.parametrize("link", ["https://me:SECRET@huggingface.co/Qwen/Qwen3-4B", "https://a.example/m?token=SECRET"])
@pytest.mark.parametrize("command", ["report", "plan --json", "export sbatch"])
def test_credentials_in_a_link_are_never_printed(link, command, llmplan):
    Path("a.toml").write_text(f'model = "{link}"\ntokens = "1B"\n')
    result = llmplan(command, "a.toml")
    assert "SECRET" not in result.out + result.err
    assert ("Qwen3" in result.out) == ("Qwen3" in link)


def test_solve_raises_a_fine_tunes_batch_before_it_adds_gpus(llmplan):
    flags = "--model qwen3-30b-a3b --examples 100k --deadline 15min --gpu h100"
    answer = llmplan(f"solve {flags} --json").record
    assert answer["cluster"]["gpus"] <= 16
    assert answer["data"]["steps"] >= 100
    applied = " ".join(f"--{key.replace('_', '-')} {value}" for key, value in answer["changes"].items())
    assert llmplan(f"plan {flags} {applied} --json").record["time"] == answer["time"]


def test_a_layout_that_pads_more_is_not_shown_as_faster(llmplan):
    out = llmplan("layouts --objective dpo --examples 20k --gpus 8 --tokens-per-example 200").out
    assert re.search(r" -[0-9.]+%", out)
    assert not re.search(r"\+[0-9.]+%", out.partition("The plan takes")[0])
