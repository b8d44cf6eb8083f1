"""The money commands and tabs, as they are used."""

import pytest

from support.app import app_with, drive

OWNING = "cost --gpus 64 --duration 3y --usd-per-gpu-hour 2 --utilization 70%"
HOURS = 64 * 3 * 8760


def test_owning_is_of_the_gpus_given_against_the_hours_used(llmplan):
    record = llmplan(f"{OWNING} --json").record
    assert record["own_usd"] == pytest.approx(64 * 30_000 + 0.625 * HOURS)
    assert (record["busy_rent_usd"], record["rent_usd"]) == pytest.approx((0.7 * 2 * HOURS, 2 * HOURS))
    text = llmplan(OWNING).out
    assert "$2.97M for 64 GPUs and 3 years" in text
    assert f"${0.7 * 2 * HOURS:,.0f} for 1.18M GPU-hours: the 70% of the time that they are used" in text
    assert (text.count("Rent  "), "Renting  " in text, "Tokens bought" in text, "GPUs by cost" in text) == (
        2,
        False,
        False,
        False,
    )  # the second is the grid's
    assert "4.24M" not in text


def test_a_plans_share_of_owning_pays_for_the_idle_hours(llmplan):
    busy, half = (llmplan(f"cost --json --utilization {use}").record for use in ("100%", "50%"))
    assert half["own_usd"] == pytest.approx(2 * busy["own_usd"])
    assert half["busy_rent_usd"] == pytest.approx(half["rent_usd"])


def test_a_budgets_answer_affords_its_request_and_has_a_hopeful_one_beside_it(llmplan):
    record = llmplan("solve --budget 250k --deadline 6w --json").record
    assert 240_000 < record["cost"]["request_usd"] <= 250_000
    assert record["time"]["high"] <= 42 * 86400
    hopeful = record["expected"]
    forward = llmplan("plan --json", *(f"--{key}={hopeful[key]}" for key in ("gpu", "gpus", "params", "tokens"))).record
    assert 240_000 < forward["cost"]["usd"] <= 250_000 < forward["cost"]["high"]
    assert [design["sparsity"] for design in record["designs"]] == [1, 4, 8, 16, 32]
    assert all(design["extrapolated"] for design in record["designs"])


def test_the_budget_pays_for_serving(llmplan):
    command = "solve --model llama-3.1-8b --gpu h100 --budget 250k --deadline 6w --inference-tokens 500B --no-safe"
    record = llmplan(f"{command} --json").record
    assert record["serving_usd"] > 10_000
    assert 245_000 < record["serving_usd"] + record["cost"]["usd"] <= 250_000
    assert "Serving 500B tokens" in llmplan(command).out


def test_pins_get_a_count_of_gpus(llmplan):
    record = llmplan("solve --model llama-3.1-70b --tokens 1.4T --deadline 30d --gpu h100 --tp 8 --pp 4 --json").record
    assert (record["layout"]["tp"], record["layout"]["pp"], record["cluster"]["gpus"] % 32) == (8, 4, 0)
    assert record["time"]["seconds"] <= 30 * 86400


def test_a_deadline_in_the_past(llmplan):
    assert "the deadline, 2020-01-01, has passed" in llmplan("solve --deadline 2020-01-01").out
    assert llmplan("solve --deadline 2020-01-01 --json").record["meets_limits"] is False


def test_cost_itemises_what_to_ask_for(llmplan):
    text = llmplan("cost").out
    assert all(part in text for part in ("slow end", "Lost and repeated work", "Evaluation", "published trainings"))
    assert "pretrainings, which this is not" in llmplan("cost --objective dpo").out


def test_a_sweep_shows_the_loss_only_when_the_model_or_the_tokens_vary(llmplan):
    text = llmplan("sweep --params 70B --gpus 512 --vary tokens=700B,1.4T").out
    assert "1.973" in text  # Besiroglu's L(70B, 1.4T)
    assert "Loss" not in llmplan("sweep --vary gpus=8,16").out
    assert "Loss" not in llmplan("sweep --method lora --vary tokens=1B,2B").out


def test_a_sweep_with_experts_takes_one_law_for_all_and_marks_extrapolation(llmplan):
    text = llmplan("sweep --tokens 100B --gpus 64 --vary model=gpt2,qwen3-30b-a3b").out
    dense, sparse = (next(line for line in text.splitlines() if name in line) for name in ("gpt2 ", "qwen3-30b-a3b "))
    assert ("*" in dense, "*" in sparse) == (False, True)
    assert "Ludziejewski" in text
    assert "Besiroglu" not in text


def test_a_design_is_chosen_by_its_letter_and_undone():
    async def script(keys):
        await keys.press("f8")
        assert "8 of 256" in keys.screen
        await keys.press("e")
        assert keys.app.document.job.shape.experts == 256
        assert keys.app.answers.plan.fitting.time.seconds <= 60 * 86400
        await keys.press("ctrl+z")
        assert "Dense or MoE" in keys.screen

    drive(app_with(gpu="h200", gpus=256, duration="60d"), script, size=(80, 24))


def test_the_hopeful_answer_is_chosen_by_its_key():
    async def script(keys):
        await keys.press("f8")
        await keys.press("0")
        time = keys.app.answers.plan.fitting.time
        assert time.seconds <= 30 * 86400 < time.high

    drive(app_with(model="llama-3.1-70b", tokens="1.4T", deadline="30d", gpu="h100", tp=8, pp=4), script)
