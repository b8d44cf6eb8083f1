"""Opening a file from Python gives the shell's answer."""

from pathlib import Path

import pytest

from llmplan.catalogs import open_scenario
from llmplan.engine import InputError, plan
from support.plans import ROOT

EXAMPLES = ROOT / "examples"


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("2-fine-tune.toml", {}),
        ("8-will-it-run.yaml", {"gpu": "4090", "gpus": 1}),
        ("11-programme.toml", {"stage": "sft"}),
    ],
)
def test_it_plans_as_the_shell_does(name, keys, llmplan):
    opened = open_scenario(EXAMPLES / name, **keys)
    record = llmplan("plan --json", EXAMPLES / name, *(f"--{key}={value}" for key, value in keys.items())).record
    assert plan(opened.scenario, opened.catalog).prediction.time.seconds == record["time"]["seconds"]
    assert bool(opened.notes) == name.endswith(".yaml")


def test_a_model_is_found_beside_the_file():
    Path("runs/m").mkdir(parents=True)
    Path("runs/m/config.json").write_text('{"model_type": "gpt2"}')
    Path("runs/a.toml").write_text('model = "m"\n')
    opened = open_scenario("runs/a.toml")
    assert plan(opened.scenario, opened.catalog).rule.flops == 6 * 124_439_808 * 20 * 124_439_808


def test_what_is_wrong_is_an_input_error():
    with pytest.raises(InputError, match=r"missing\.toml"):
        open_scenario("missing.toml")
    with pytest.raises(InputError, match="the stages are"):
        open_scenario(EXAMPLES / "11-programme.toml")
