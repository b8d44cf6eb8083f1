import math

import pytest
from hypothesis import given

from llmplan.engine import InputError
from llmplan.engine.planning import pinned_to, rank_layouts, replanned
from llmplan.engine.search.searcher import Searcher
from llmplan.engine.search.space import Space
from support.plans import job, planned, predicted, scenarios

LONG_70B = {"model": "llama-3.1-70b", "gpus": 512, "seq_len": "32k", "global_batch": 128}


def check_against_brute_force(work):
    searcher = Searcher(work)
    layouts = list(Space(work).layouts())
    every = [(searcher.steps(work).step_s(one), searcher.memory.share_of_capacity(one)) for one in layouts]
    for most_share in (0.9, 1):
        expected = sorted(step_s for step_s, share in every if share <= most_share)[:5]
        ranking = Searcher(work).rank(work, most_share=most_share, top=5)
        assert [candidate.step_s for candidate in ranking.fastest[:5]] == expected
        assert ranking.considered == len(layouts)
    smallest = Searcher(work).smallest(work)
    assert (smallest.share_of_capacity if smallest else math.inf) == min(
        (share for _, share in every), default=math.inf
    )


@given(scenarios)
def test_the_search_is_exact(keys):
    check_against_brute_force(job(**keys))


@pytest.mark.parametrize(
    "keys",
    [
        LONG_70B,
        {"model": "gpt-3-175b", "gpus": 1024},
        {"model": "deepseek-v3", "gpus": 256, "cp": 1},
        {"framework": "nanotron", "gpus": 32},
    ],
)
def test_the_search_is_exact_at_scale(keys):
    check_against_brute_force(job(**keys))


@given(scenarios)
def test_pins_and_the_batch_are_kept_and_a_pinned_row_plans_the_same(keys):
    plan = planned(**keys)
    for row in rank_layouts(plan, 3).fastest:
        layout = row.layout
        assert layout.tp * layout.pp * layout.cp * layout.dp == keys["gpus"]
        assert layout.micro_batch * layout.accumulation * layout.dp == keys.get(
            "global_batch", plan.job.data.global_batch
        )
        assert all(getattr(layout, key) == keys[key] for key in ("tp", "pp", "zero") if key in keys)
        assert predicted(**keys | pinned_to(plan.job, layout)).layout == layout


@pytest.mark.parametrize(("framework", "stages"), [("fsdp", {0, 2, 3}), ("hf", {0, 1, 2, 3})])
def test_only_what_the_framework_runs_is_offered(framework, stages):
    layouts = list(Space(job(framework=framework, gpus=64)).layouts())
    assert {layout.dp for layout in layouts} == {64}
    assert {layout.zero for layout in layouts} == stages


def test_a_pin_beyond_the_framework_is_estimated_with_a_warning():
    plan = planned(framework="fsdp", tp=2)
    assert plan.prediction.layout.tp == 2
    assert "fsdp doesn't usually offer tp" in plan.warnings[0]


def test_the_plan_plainly_fits_and_is_a_near_tie_of_the_fastest():
    plan = planned(**LONG_70B, tp=8)
    layouts = rank_layouts(plan, 5)
    assert plan.prediction.memory.verdict == "fits"
    assert plan.prediction.speed.step_s <= 1.02 * layouts.fastest[0].speed.step_s
    assert layouts.rejected["too little memory"] + layouts.rejected["slower"] + 5 == layouts.considered


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"tp": 3}, "tp: 3 must divide the 32 heads.*try 2 or 4"),
        ({"tp": 4, "pp": 4}, r"pp: 4 must divide gpus/tp \(2\); try 2"),
        ({"ep": 2}, "needs an MoE model"),
        ({"model": "mixtral-8x7b", "ep": 3}, "try 2 or 4"),
        ({"pp": 1, "vpp": 2}, "needs pp above 1"),
        ({"framework": "hf", "global_batch": 64, "micro_batch": 3}, "try 2 or 4"),
    ],
)
def test_an_illegal_pin_names_the_rule_and_the_nearest_values(keys, message):
    with pytest.raises(InputError, match=message):
        job(**keys)


def test_with_no_legal_layout_the_nearest_counts_are_named():
    plan = planned(framework="fsdp", gpus=24, global_batch=64)
    assert plan.prediction is None
    assert "16 and 32" in plan.warnings[0]


def test_a_search_is_reused_only_when_nothing_physical_changed():
    plan = planned()
    assert replanned(plan, job(tokens="200B", speed_factor=0.5)).prediction == predicted(
        tokens="200B", speed_factor=0.5
    )
    assert replanned(plan, job(tokens="10T")) is None  # its batch is larger
    assert replanned(plan, job(seq_len=2048)) is None


def test_pinned_interleaving_with_uneven_rounds_is_estimated_with_a_warning():
    plan = planned(gpus=8, tp=2, pp=4, cp=1, vpp=2, global_batch=6)
    assert plan.prediction.layout.vpp == 2
    assert any("multiple of pp" in warning for warning in plan.warnings)
