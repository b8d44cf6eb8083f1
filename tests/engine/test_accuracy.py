"""The fit against the shipped runs. These limits catch a slide; docs/accuracy.md has the figures."""

import csv
import tomllib
from collections import defaultdict
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest

from llmplan.catalogs import with_model_of
from llmplan.catalogs.data.calibration import held_out_errors
from llmplan.catalogs.data.runs import all_shipped_runs, read_table, shipped_runs
from llmplan.catalogs.text import data_text
from llmplan.engine.facts.constants import Constants
from llmplan.engine.jobs.job import resolve
from llmplan.engine.questions.validation import by_kind, figures, try_run
from llmplan.engine.speed.evidence import traits_of
from support.plans import CATALOG, DATA

HELD_OUT_CONSTANTS = Path(__file__).parents[2] / "scripts" / "fitting" / "held_out_constants.csv"


@cache
def trials(name):
    return [try_run(run, resolve(run.scenario, CATALOG)) for run in shipped_runs(name)]


def missed(name, limit):
    return pytest.param(name, limit, marks=pytest.mark.xfail(reason="a known miss, in docs/accuracy.md", strict=True))


@pytest.mark.parametrize(
    ("name", "limit"),
    [
        missed("speed_median", 0.08),
        missed("fine_tuning", 0.09),
        missed("range_half_width", 0.28),
        ("speed_median", 0.085),
        ("fine_tuning", 0.1),
        ("range_half_width", 0.3),
        ("experts", 0.14),
        ("ranking_loss", 0.04),
        ("memory_median", 0.08),
        ("ran_but_told_no", 0.03),
        ("oom_but_told_fits", 0.09),
    ],
)
def test_the_errors_on_published_runs(name, limit):
    errors = figures(trials("runs.csv"))
    errors |= {kind: figures(group)["speed_median"] for kind, group in by_kind(trials("runs.csv")).items()}
    assert errors[name] <= limit


def test_memory_is_not_biased_and_the_range_holds_most_runs():
    errors = figures(trials("runs.csv"))
    assert abs(errors["memory_bias"]) <= 0.02
    assert 0.78 <= errors["range_covers"] <= 0.9


@pytest.mark.parametrize(
    ("name", "limit"), [missed("speed_median", 0.115), ("speed_median", 0.125), ("memory_median", 0.09)]
)
def test_the_errors_with_each_lab_held_out(name, limit):
    assert held_out_errors()["held_out"]["all"][name] <= limit


def test_the_held_out_figures_are_those_of_todays_model():
    catalogs = {}
    for row in csv.DictReader(HELD_OUT_CONSTANTS.read_text().splitlines()):
        constants = Constants(*(float(row[name]) for name in Constants._fields))
        catalogs[row["lab"]] = replace(CATALOG, calibration=CATALOG.calibration._replace(constants=constants))
    errors = figures([try_run(run, resolve(run.scenario, catalogs[run.lab])) for run in shipped_runs()])
    published = held_out_errors()["held_out"]["all"]
    for name in ("speed_median", "memory_median"):
        assert errors[name] == pytest.approx(published[name], abs=0.002)


def test_the_errors_on_tracked_transformers_steps():
    assert max(abs(trial.memory_error) for trial in trials("hf_memory.csv")) <= 0.01


@pytest.mark.parametrize("run", read_table(DATA / "traced/runs.csv").runs, ids=lambda run: run.id)
def test_memory_is_that_of_the_real_trainers(run):
    job = resolve(run.scenario, with_model_of(run.scenario, CATALOG, DATA / "traced"))
    assert abs(try_run(run, job).memory_error) <= 0.05


def test_memory_is_what_an_h200_held():
    assert max(abs(trial.memory_error) for trial in trials("own_runs.csv")) <= 0.055


@pytest.mark.parametrize(
    ("table", "limits"),
    [
        ("everyday.csv", {"speed_median": 0.16, "speed_p90": 0.65}),
        ("everyday_post_training.csv", {"speed_median": 0.18}),
        ("rl_memory.csv", {"memory_median": 0.06, "oom_but_told_fits": 0.1, "ran_but_told_no": 0.05}),
    ],
)
def test_the_errors_on_everyday_runs(table, limits):
    errors = figures(trials(table))
    assert {name: errors[name] for name, limit in limits.items() if errors[name] > limit} == {}


def test_an_untuned_stacks_range_leans_slow():
    spread = CATALOG.calibration.spread
    assert spread.untuned_slower > max(spread.slower, 1.5 * spread.untuned_faster)
    assert figures(trials("everyday.csv"))["range_covers"] >= 0.75


@pytest.mark.parametrize(("section", "most"), [("constants", 55), ("rollout_constants", 21)])
def test_the_constants_are_few_and_within_their_bounds(section, most):
    constants = tomllib.loads(data_text("fit.toml"))[section]
    assert len(constants) <= most
    assert all(row["bounds"][0] <= row["value"] <= row["bounds"][1] for row in constants.values())


def test_the_evidence_is_counted_from_the_runs():
    labs = defaultdict(set)
    for run in all_shipped_runs():
        for trait in traits_of(resolve(run.scenario, CATALOG)) if run.is_timed else ():
            labs[trait].add(run.lab)
    assert CATALOG.calibration.labs_by_trait == {trait: len(names) for trait, names in labs.items()}
