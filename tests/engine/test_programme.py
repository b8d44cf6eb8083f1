"""Schedules are checked on stages with a measured speed and no failures, whose lengths can be worked out by hand."""

from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmplan.engine import InputError, Scenario
from llmplan.engine.inputs.schedule_kinds import MAX_STAGES
from llmplan.engine.inputs.stages import Programme, read_stages
from llmplan.engine.jobs.job import resolve
from llmplan.engine.money.allocation import request_for
from llmplan.engine.programme import schedule as scheduling
from llmplan.engine.programme import searches, usage
from llmplan.engine.programme.booking import Demand, book, critical_path
from llmplan.engine.programme.sizing import size_stage
from support.plans import CATALOG, planned

DAY_S = 86_400
# A step of 8 sequences of 1,000 tokens takes 8 GPUs a second.
STEADY = {
    "model": "gpt2",
    "gpus": 8,
    "seq_len": 1000,
    "global_batch": 8,
    "measured_tokens_per_s_per_gpu": 1000,
    "gpu_hours_per_failure": 1e12,
    "checkpoint_gb_per_s": 1e6,
    "usd_per_gpu_hour": 2,
    "start": "2027-01-30",
}


def programme(*stages, **shared):
    return Programme(Scenario(**shared), read_stages(stages))


def schedule(*stages, **shared):
    whole = programme(*stages, **shared)
    return scheduling.schedule_of(whole, [resolve(whole.scenario(index), CATALOG) for index in whole.indices])


def lasting(name, days, **keys):
    return {"name": name, "steps": round(days * DAY_S), **keys}


def spans_in_days(made):
    return [(round(start / DAY_S, 3), round(end / DAY_S, 3)) for start, end in made.spans_s]


def test_a_stage_overrides_the_shared_keys_and_clears_their_rivals():
    whole = programme({"params": "1B", "steps": 5}, {}, model="gpt2", tokens="1B", gpus=4, name="all")
    assert whole.scenario(0).given() == {"params": 10**9, "steps": 5, "gpus": 4}
    assert whole.scenario(1).given() == {"model": "gpt2", "tokens": 10**9, "gpus": 4}


def test_stages_follow_each_other_unless_after_says_otherwise():
    stages = lasting("a", 1), lasting("b", 2), lasting("c", 1, after=[]), lasting("d", 1, after=["C", "b"])
    made = schedule(*stages, **STEADY)
    assert spans_in_days(made) == [(0, 1), (1, 3), (0, 1), (3, 4)]
    assert made.critical_path == [0, 1, 3]
    assert (made.total.gpu_hours, made.total.usd) == pytest.approx((5 * 24 * 8, 5 * 24 * 8 * 2), rel=1e-4)


def test_repeats_share_max_gpus_and_a_stage_that_waits_for_gpus_is_critical():
    made = schedule(lasting("a", 1, repeat=6), lasting("b", 2, after=[]), max_gpus=24, **STEADY)
    assert spans_in_days(made) == [(0, 2), (2, 4)]
    assert (made.critical_path, usage.peak_gpus(made)) == ([0, 1], 24)


def test_a_stages_own_limit_and_start_hold_it_back():
    made = schedule(lasting("a", 1, repeat=4, max_gpus=16), lasting("b", 1, start="2027-02-09"), **STEADY)
    assert spans_in_days(made) == [(0, 2), (10, 11)]


def test_each_job_of_a_chain_waits_in_the_queue_and_the_waits_are_not_billed():
    made = schedule(lasting("a", 2.5), lasting("b", 0.5), queue_wait="6h", job_limit="1d", restart_time="0s", **STEADY)
    assert spans_in_days(made) == [(0.25, 3.25), (3.5, 4)]
    assert made.total.gpu_hours == pytest.approx(3 * 24 * 8, rel=1e-4)


def test_use_and_storage_by_month():
    made = schedule(lasting("a", 3, repeat=2), lasting("b", 28), checkpoints_kept=4, **STEADY)
    checkpoint = made.stages[0].prediction.memory.checkpoint_bytes
    months = usage.periods_of(made)
    assert [(month.name, month.peak_gpus) for month in months] == [("2027-01", 16), ("2027-02", 16), ("2027-03", 8)]
    assert [month.gpu_hours / 24 for month in months] == pytest.approx([2 * 16, 16 + 27 * 8, 8], rel=1e-3)
    assert [month.storage_bytes / checkpoint for month in months] == pytest.approx([8, 8, 2 + 4])
    assert sum(month.request_gpu_hours for month in months) == pytest.approx(made.total.request_gpu_hours)
    assert usage.day_at(made, made.total.seconds) == date(2027, 3, 2)


def test_ranges_and_requests_add_and_do_not_cancel():
    one, total = planned(model="gpt2", tokens="1B").prediction, schedule(*[{}] * 9, model="gpt2", tokens="1B").total
    assert one.time.low < one.time.seconds < one.time.high
    assert (total.low, total.high) == pytest.approx((9 * one.time.low, 9 * one.time.high))
    assert (total.usd_high, total.request_gpu_hours) == pytest.approx(
        (9 * one.usd_high, 9 * one.time.request_gpu_hours)
    )


def test_a_request_adds_the_margins_or_a_contingency_and_never_both():
    plan = planned(model="gpt2", tokens="1B", repeat=3)
    time = plan.prediction.time
    assert request_for([("a", plan)]).total == pytest.approx(3 * time.request_gpu_hours)
    assert request_for([("a", plan)], contingency=0.2).total == pytest.approx(3 * time.gpu_hours * 1.2)


def test_a_schedule_of_aeons_has_no_dates_and_an_unpriced_stage_no_total_cost():
    made = schedule({"tokens": "1000T", "gpus": 1, "gpu": "a100-64gb"}, {"tokens": "1B"}, model="llama-3.1-70b")
    assert (usage.periods_of(made), made.total.usd) == ([], None)
    assert ["does not fit" in made.warnings[0], "no total cost" in made.warnings[-1]] == [True, True]


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        (
            [{"name": "a", "after": ["b"]}, {"name": "b"}],
            "circle: 'a' waits for 'b', which waits for 'a'. A stage with",
        ),
        ([{"name": "a", "after": "a"}], "circle: 'a' waits for 'a'"),
        ([{"name": "tune"}, {"after": ["tuen"]}], "stage '2': after: no stage is named 'tuen'; did you mean tune"),
        ([{"name": "a"}, {}, {"name": " A"}], "stages 1 and 3 have the same name"),
        ([{"name": "big", "gpus": 128}], r"stage 'big': gpus: 128 is more than max_gpus \(64\)"),
        ([{"name": "a", "gpsu": 8}], "stage 'a': unknown key 'gpsu'; did you mean gpus"),
        ([{}] * (MAX_STAGES + 1), "501 stages are more than the limit of 500"),
    ],
)
def test_faults_are_named(stages, message):
    with pytest.raises(InputError, match=message):
        programme(*stages, max_gpus=64).check()


def test_stages_that_differ_only_in_length_share_one_search(monkeypatch):
    searched, plan_job = [], searches.plan_job
    monkeypatch.setattr(searches, "plan_job", lambda job: searched.append(job) or plan_job(job))
    made = schedule(*({"steps": steps} for steps in range(1, MAX_STAGES + 1)), **STEADY)
    assert made.total.seconds == pytest.approx(500 * 501 / 2, rel=1e-4)
    assert (len(searched), len(made.critical_path)) == (1, 500)


def test_a_million_repeats_take_few_bookings():
    bookings = book([Demand(gpus=8, runs=10**6, run_s=1)], max_gpus=24)
    assert (bookings[-1].end_s, len(bookings) < 200) == (333_334, True)


@st.composite
def demands(draw):
    found = []
    for index in range(draw(st.integers(1, 8))):
        waits_for = tuple(draw(st.sets(st.integers(0, index - 1), max_size=2))) if index else ()
        sizes = draw(st.integers(1, 16)), draw(st.sampled_from([1, 2, 5, 300])), draw(st.integers(1, 9))
        found.append(Demand(*sizes, waits_for, draw(st.sampled_from([0, 0, 20]))))
    return found


@given(demands(), st.integers(16, 64))
def test_every_run_is_booked_once_in_order_and_within_the_limit(wanted, max_gpus):
    bookings = book(wanted, max_gpus)
    for index, demand in enumerate(wanted):
        own = [booking for booking in bookings if booking.stage == index]
        ready_s = max([demand.earliest_s, *(each.end_s for each in bookings if each.stage in demand.waits_for)])
        assert sum(booking.lanes * booking.rounds for booking in own) == demand.runs
        assert own[0].start_s >= ready_s
    for now_s in {booking.start_s for booking in bookings}:
        running = [each for each in bookings if each.start_s <= now_s < each.end_s]
        assert sum(each.lanes * wanted[each.stage].gpus for each in running) <= max_gpus
    assert all(each.follows is None or bookings[each.follows].end_s == each.start_s for each in bookings)
    first = critical_path(bookings)[0]
    assert min(each.start_s for each in bookings if each.stage == first) == wanted[first].earliest_s


@pytest.mark.parametrize(
    ("limit", "days", "binding"),
    [
        ({"deadline": "2027-02-09"}, 7, "deadline"),
        ({"budget": 8 * 24 * 2 * 5, "deadline": "10d", "safe": False}, 2, "budget"),
    ],
)
def test_a_stage_is_given_what_the_others_leave(limit, days, binding):
    best = size_stage(schedule(lasting("a", 1), lasting("b", 30), lasting("c", 2), **STEADY, **limit), 1).answers[0]
    assert days * DAY_S * 0.998 <= best.changes["steps"] <= days * DAY_S
    assert best.binding == binding


@pytest.mark.parametrize("safe", [False, True])
def test_gpus_that_are_not_set_are_sized_for_the_date(safe):
    stages, shared = (
        [{"tokens": "20B", "gpus": 8}, {"tokens": "200B"}],
        {"params": "1B", "deadline": "3d", "safe": safe},
    )
    best = size_stage(schedule(*stages, **shared), 1).answers[0]
    on_these, on_half = (schedule(stages[0], stages[1] | {"gpus": best.changes["gpus"] // n}, **shared) for n in (1, 2))
    pace = "high" if safe else "seconds"
    assert on_these.end_s(pace) <= 3 * DAY_S < on_half.end_s(pace)


@pytest.mark.parametrize(
    ("limit", "words"), [({"budget": 100, "safe": False}, "costs $384"), ({"deadline": "2020-01-01"}, "has passed")]
)
def test_no_answer_says_why(limit, words):
    sizing = size_stage(schedule(lasting("a", 1), lasting("b", 1), **STEADY, **limit), 1)
    assert (sizing.meets_limits, words in sizing.reason) == (False, True)
