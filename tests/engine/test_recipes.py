"""solve chooses a fine-tune's method, trainer and GPUs."""

import pytest

from llmplan.catalogs.data.prices import market_of
from llmplan.engine.money.solve import solve
from llmplan.engine.planning import plan_job
from support.plans import job

CHATS = {"model": "qwen3.5-9b", "examples": "30k", "deadline": "1d"}
QUESTIONS = [
    CHATS,
    {"model": "llama-3.1-70b", "examples": "100k", "deadline": "6h"},
    {"model": "gemma-3-1b", "examples": "1M", "tokens_per_example": 2000, "deadline": "2d"},
    {"model": "qwen3-8b", "objective": "dpo", "examples": "60k"},
]


@pytest.mark.parametrize("keys", QUESTIONS)
def test_each_recipe_plainly_fits_can_be_rented_and_plans_forward(keys):
    recipes = solve(job(**keys)).recipes
    assert sorted(each.plan.job.recipe.method for each in recipes) == ["full", "lora", "qlora"]
    for recipe in recipes:
        planned = plan_job(job(**keys | recipe.changes))
        cluster = planned.job.cluster
        assert planned.prediction == recipe.plan.prediction
        assert planned.prediction.memory.verdict == "fits"
        assert planned.prediction.time.high <= (planned.job.deadline_s or float("inf"))
        assert cluster.gpus in (1, 2, 4) or cluster.gpus % cluster.gpus_per_node == 0
        assert planned.job.data.tokens == job(**keys).data.tokens


@pytest.mark.parametrize("keys", QUESTIONS)
def test_passing_over_cards_loses_little(keys):
    quick, thorough = (solve(job(**keys), everything=every).answers[0] for every in (False, True))
    assert quick.score <= 1.1 * thorough.score


def test_the_answer_is_cheaper_than_the_default_recipe():
    best = solve(job(**CHATS)).answers[0].plan.prediction
    assert best.usd < 0.5 * plan_job(job(**CHATS, gpus=4)).prediction.usd


def test_what_was_set_stays():
    keys = CHATS | {"method": "qlora", "framework": "llamafactory", "gpu": "4090", "fused_kernels": False}
    (recipe,) = solve(job(**keys)).recipes
    chosen = recipe.plan.job
    assert (chosen.recipe.framework.name, chosen.cluster.gpu.id) == ("llamafactory", "rtx-4090")
    assert (chosen.recipe.fused_kernels, chosen.recipe.fused_loss) == (False, True)


def test_a_card_that_comes_in_eights_is_offered_only_so():
    assert market_of("mi355x").least_gpus("") == 8
    answers = solve(job(**CHATS), everything=True).answers
    assert {each.changes["gpus"] for each in answers if each.changes["gpu"] == "mi355x"} == {8}


def test_prices_are_a_dated_range_with_their_credit(llmplan):
    market = llmplan("cost --json").record["market"]
    assert (market["low_usd"], market["high_usd"], market["date"]) == (1.99, 12.29, "2026-08-22")
    assert market["spot_low_usd"] == 0.94
    assert "CC BY 4.0" in llmplan("cost").out
    assert llmplan("cost --usd-per-gpu-hour 2 --json").record["market"] is None
