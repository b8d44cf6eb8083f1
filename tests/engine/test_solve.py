import math
from dataclasses import replace
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llmplan.engine import InputError, Scenario
from llmplan.engine.jobs.job import resolve
from llmplan.engine.money.counts import GpuCounts
from llmplan.engine.money.serving import serving_of
from llmplan.engine.money.solve import solve
from llmplan.engine.planning import plan_job
from support.plans import CATALOG, job, planned, predicted, scenarios

DAY = 86400


def brief(asked):
    return solve(asked, brief=True)


def forward(asked, answer):
    return planned(**asked.scenario.changed(**answer.changes).given()).fitting


@settings(max_examples=40)
@given(
    st.sampled_from(
        [
            {},
            {"model": "llama-3.2-1b"},
            {"model": "llama-3.1-8b", "tokens": "50B"},
            {"params": "3B", "framework": "fsdp"},
        ]
    ),
    st.sampled_from([None, 900, 30_000, 250_000]),
    st.sampled_from(["36h", "10d", "6w"]),
    st.sampled_from(["h100", "a100-80gb"]),
    st.sampled_from([{}, {"job_limit": "1d"}, {"job_limit": "1d", "queue_wait": "5h"}]),
    st.booleans(),
)
def test_an_answer_planned_forward_meets_its_limits(keys, budget, deadline, gpu, queue, safe):
    asked = job(**keys, **queue, budget=budget, deadline=deadline, gpu=gpu, safe=safe)
    (answer,) = brief(asked).answers
    forward = planned(**asked.scenario.changed(**answer.changes).given()).fitting
    time = forward.time
    seconds, usd = (time.finish_high_s, forward.request_usd) if safe else (time.finish_s, forward.usd)
    assert time.finish_s == time.seconds + time.jobs * (asked.scenario.queue_wait or 0)
    assert answer.meets_limits == (seconds <= asked.deadline_s and usd <= (budget or math.inf))
    assert answer.meets_limits or "tokens" in keys


@pytest.mark.parametrize(
    "keys",
    [{"tokens": "1T", "deadline": "20d"}, {"model": "llama-3.1-70b", "tokens": "100B", "deadline": "3w"}],
)
def test_no_fewer_nodes_meet_the_deadline(keys):
    (answer,) = brief(asked := job(gpu="h100", **keys)).answers
    assert (answer.binding, answer.changes["gpus"] % 8) == ("deadline", 0)
    for gpus in range(8, answer.changes["gpus"], 8):
        fitting = planned(gpus=gpus, **keys).fitting
        assert fitting is None or fitting.time.high > asked.deadline_s


def test_a_budget_is_nearly_all_spent_on_the_best_model():
    solution = brief(job(budget="250k", deadline="6w", gpu="h100"))
    (answer,) = solution.answers
    assert solution.question == "model"
    assert answer.plan.prediction.request_usd == pytest.approx(250_000, rel=0.05)
    assert 11e9 < answer.changes["params"] < 44e9  # 40,000 GPU-hours at 40% MFU are 6e22 FLOPs: 22B at 20 to 1


def test_across_types_the_cheapest_comes_first():
    costs = [
        answer.plan.prediction.usd for answer in brief(job(tokens="20B", deadline="30d")).answers if answer.meets_limits
    ]
    assert len(costs) > 5
    assert costs == sorted(costs)


def test_memory_can_bind():
    (answer,) = brief(job(model="llama-3.1-70b", tokens="1B", deadline="1y", gpu="h100")).answers
    assert (answer.binding, answer.changes["gpus"]) == ("memory", 16)


def test_an_impossible_deadline_gets_the_nearest_answer():
    solution = brief(job(tokens="15T", deadline="1h", gpu="h100"))
    assert not solution.answers[0].meets_limits
    assert "No answer within 60 minutes. The nearest is" in solution.reason


def test_solve_needs_a_limit():
    with pytest.raises(InputError, match="budget, deadline or duration"):
        brief(job())


def test_more_gpus_than_the_fewest_may_be_what_meets_a_budget():
    budget = 1.05 * predicted(tokens="160B", gpus=8).request_usd
    (answer,) = brief(job(model="llama-3.1-8b", tokens="160B", budget=budget, gpu="h100")).answers
    assert (answer.meets_limits, answer.plan.prediction.request_usd <= budget) == (True, True)


def test_a_budget_alone_still_chooses_the_cluster():
    (free,), (fixed,) = (brief(job(model="llama-3.1-70b", budget="1M", gpu="h100", gpus=n)).answers for n in (None, 64))
    assert free.changes["tokens"] >= 0.98 * fixed.changes["tokens"]
    assert brief(job(budget="10M", gpu="h100")).answers[0].plan.prediction.time.seconds < 120 * DAY


@pytest.mark.parametrize("keys", [{"tokens_per_param": 200}, {"tokens": "1T"}])
def test_with_tokens_and_no_model_the_size_is_what_varies(keys):
    (answer,) = brief(job(budget="250k", deadline="6w", gpu="h100", **keys)).answers
    assert set(answer.changes) == {"gpu", "params", "gpus"}
    assert 200_000 < answer.plan.prediction.request_usd <= 250_000
    assert answer.plan.prediction.time.high <= 42 * DAY


@settings(max_examples=25)
@given(scenarios, st.sampled_from([0.9, 1, 1.01, math.inf]))
def test_a_bounded_search_finds_the_plans_own_layout_or_a_later_step(keys, slack):
    asked = job(**keys)
    fitting = plan_job(asked).fitting
    found = GpuCounts(asked).plan_on(keys["gpus"], slack * 1.000001 * fitting.speed.step_s if fitting else math.inf)
    if found or (fitting and slack >= 1):
        assert found.prediction.layout == fitting.layout


@pytest.mark.parametrize(
    "keys",
    [
        {"model": "llama-3.1-70b", "tokens": "1.4T", "deadline": "30d", "safe": False},
        {"model": "qwen3-32b", "tokens": "4T", "deadline": "30d"},
    ],
)
def test_above_32_nodes_no_nearby_count_meets_the_deadline(keys):
    (answer,) = brief(asked := job(gpu="h100", **keys)).answers
    gpus = answer.changes["gpus"]
    assert gpus > 256
    for fewer in range(gpus - 8, gpus * 3 // 4, -8):
        fitting = planned(gpus=fewer, **keys).fitting
        assert fitting is None or (fitting.time.seconds if "safe" in keys else fitting.time.high) > asked.deadline_s


@pytest.mark.parametrize(
    "keys",
    [
        {"model": "llama-3.1-8b", "tokens": "1T", "deadline": "20d"},
        {"model": "llama-3.1-8b", "budget": "30k", "deadline": "20d"},
        {"model": "llama-3.1-8b", "gpus": 64, "duration": "20d"},
        {"params": "30B", "active_params": "3B", "budget": "30k", "deadline": "20d", "job_limit": "1d"},
    ],
)
def test_the_safe_answer_meets_the_limits_with_its_margins_and_the_hopeful_one_does_not(keys):
    asked = job(gpu="h100", **keys)
    solution, budget = solve(asked), asked.scenario.budget or math.inf
    safe, expected = (forward(asked, answer) for answer in (solution.answers[0], solution.beside))
    assert safe.time.high <= 20 * DAY
    assert safe.request_usd <= budget
    assert expected.time.high > 20 * DAY or expected.request_usd > budget
    turned = solve(asked.changed(safe=False))
    assert (turned.answers[0].changes, turned.beside.changes) == (solution.beside.changes, solution.answers[0].changes)


def test_where_nothing_is_safe_the_reason_says_so():
    days = 1.05 * predicted(tokens="100B", gpus=16).time.seconds / DAY
    asked = job(tokens="100B", gpus=16, gpu="h100", deadline=f"{days:.2f}d")
    solution = solve(asked)
    assert (solution.answers[0].meets_limits, solution.beside.meets_limits) == (False, True)
    assert "With the margins, this type of GPU has no answer" in solve(asked.changed(safe=False)).reason


def test_serving_costs_about_what_generating_the_responses_does():
    served = serving_of(job(model="llama-3.1-8b", prompt_tokens=500, response_tokens=1500), 4 * 10**9)
    keys = {"objective": "generate", "prompt_tokens": 500, "response_tokens": 1500}
    assert served.usd == pytest.approx(predicted(examples="2M", **keys).usd, rel=0.05)


def test_serving_is_paid_from_the_budget_and_favours_a_smaller_model():
    limits = {"budget": "250k", "deadline": "6w", "gpu": "h100"}
    (alone,), (served,) = (brief(job(**limits, inference_tokens=tokens)).answers for tokens in (None, "1T"))
    assert served.changes["params"] < alone.changes["params"] / 1.5
    assert 240_000 < served.plan.prediction.request_usd + served.serving.usd_high <= 250_000


def test_serving_can_put_a_run_over_its_budget_or_take_all_of_it():
    keys = {"model": "llama-3.1-8b", "gpu": "h100", "budget": "25k"}
    assert brief(job(**keys, tokens="100B")).answers[0].meets_limits
    assert not brief(job(**keys, tokens="100B", inference_tokens="1T")).answers[0].meets_limits
    assert "before any training" in brief(job(**keys, inference_tokens="100T")).reason


def test_each_design_fits_is_in_time_and_has_the_joint_laws_loss():
    asked = job(gpu="h200", gpus=256, duration="60d")
    designs = solve(asked).designs
    assert [design.changes.get("experts") for design in designs] == [None, 32, 64, 128, 256]
    for design in designs:
        assert 59 * DAY < forward(asked, design).time.high <= 60 * DAY
    # The paper's table 4, for 1 and 32 experts.
    for design, (m, mu, n, nu) in (
        (designs[0], (30.3640, -0.1817, 53.9838, -0.1965)),
        (designs[-1], (16.5424, -0.1557, 234.6726, -0.2652)),
    ):
        loss = m * design.plan.job.active_params**mu + n * design.changes["tokens"] ** nu + 1.3637
        assert design.score == pytest.approx(loss, abs=0.003)


def test_with_a_ratio_set_each_design_keeps_it_and_nearly_fills_the_time():
    asked = job(gpu="h200", gpus=256, duration="60d", tokens_per_param=100)
    designs = solve(asked).designs
    assert len(designs) == 5
    for design in designs:
        assert design.plan.job.data.tokens == pytest.approx(100 * design.plan.job.active_params)
        assert 40 * DAY < forward(asked, design).time.high <= 60 * DAY


@pytest.mark.parametrize("keys", [{"model": "llama-3.1-8b"}, {"objective": "dpo"}, {"method": "lora"}])
def test_only_an_open_pretraining_gets_designs(keys):
    solution = solve(job(gpu="h100", budget="2k", **keys))
    assert (solution.question, list(solution.designs)) == ("tokens", [])


OBJECTIVES = [
    {"objective": "dpo", "tokens_per_example": 800},
    {"objective": "distill", "teacher": "qwen3-32b"},
    {"objective": "distill", "teacher": "qwen3-32b", "response_tokens": 512},
    {"objective": "grpo"},
    {"objective": "grpo", "rollout_gpus": 16},
    {"objective": "ppo"},
    {"objective": "generate"},
]


@pytest.mark.parametrize("keys", OBJECTIVES, ids=str)
@pytest.mark.parametrize("amount", [{"examples": "100k"}, {"steps": 300}, {"budget": 900}], ids=str)
def test_every_objective_is_solved_for_the_same_work(keys, amount):
    asked = job(model="qwen3-4b", gpu="h100", deadline="12h", **keys, **amount)
    (answer,) = brief(asked).answers
    fitting = forward(asked, answer)
    assert answer.meets_limits
    assert fitting.time.seconds <= DAY / 2
    if "budget" in amount:
        assert 800 < fitting.request_usd <= 900
    else:
        assert answer.plan.job.data.tokens == asked.data.tokens


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"objective": "generate"}, "how much to generate"),
        ({"steps": 1000, "accumulation": 4}, "set global_batch instead"),
        ({"active_params": "3B", "budget": "9k"}, "needs params"),
    ],
)
def test_a_question_that_makes_no_sense_says_why(keys, message):
    with pytest.raises(InputError, match=message):
        solve(job(deadline="1d", **keys))


@pytest.mark.parametrize(
    ("pins", "unit"),
    [({"tp": 8, "pp": 4}, 32), ({"tp": 4, "pp": 5}, 40), ({"cp": 16, "seq_len": "128k"}, 16)],
)
def test_pins_are_not_held_to_the_default_count(pins, unit):
    asked = job(model="llama-3.1-70b", tokens="100B", deadline="30d", gpu="h100", **pins)
    (answer,) = brief(asked).answers
    assert (answer.meets_limits, answer.changes["gpus"] % unit) == (True, 0)
    with pytest.raises(InputError, match="must divide gpus"):
        asked.changed(gpus=8)


@pytest.mark.parametrize(("day", "words"), [(1, "2030-06-01, has passed"), (10, "is today")])
def test_a_date_that_leaves_no_time(day, words):
    catalog = replace(CATALOG, today=date(2030, 6, 10))
    solution = solve(resolve(Scenario(deadline=date(2030, 6, day)), catalog))
    assert (solution.answers, solution.binding) == ([], "deadline")
    assert words in solution.reason


def test_a_far_dearer_type_is_named_unless_all_are_asked_for():
    asked = job(model="llama-3.1-405b", tokens="1T", deadline="60d", network_gbit_per_gpu=50)
    usual, everything = brief(asked), solve(asked, everything=True, brief=True)
    assert usual.too_dear
    assert not everything.too_dear
    costs = {answer.plan.job.cluster.gpu.label: answer.plan.prediction.usd for answer in everything.answers}
    assert all(costs[label] > 1.5 * usual.answers[0].plan.prediction.usd for label in usual.too_dear)
