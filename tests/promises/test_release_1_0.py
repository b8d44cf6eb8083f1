"""What release 1.0 offered, recorded from it. Later releases may add to this, and never take away."""

import json
import shutil
import tomllib
from pathlib import Path

import pytest

from llmplan.catalogs import load_catalog, with_model_of
from llmplan.engine import Catalog, InputError, Plan, Scenario, plan
from llmplan.tui.app.document import Document
from llmplan.tui.files.scenarios import read_scenario, save_scenario
from llmplan.tui.files.state import _read_draft
from support import surface
from support.plans import CATALOG

RELEASE = Path(__file__).parent / "1.0"
SURFACE = json.loads((RELEASE / "surface.json").read_text())
SCENARIOS = ("every-key.toml", "rivals-fine-tune.toml", "rivals-ratio.toml")


def keys_of(name):
    return {key: value for key, value in tomllib.loads((RELEASE / name).read_text()).items() if key != "format"}


@pytest.mark.parametrize("command", SURFACE["commands"])
def test_flags(command):
    released = SURFACE["commands"][command]
    expected = released["flags"] + (SURFACE["app_flags"] if released["takes_keys"] else [])
    assert set(expected) - set(surface.flags(command)) == set()


def test_the_apps_flags():
    assert set(SURFACE["app_flags"]) - set(surface.flags("")) == set()


@pytest.mark.parametrize("command", SURFACE["json"])
def test_json_keys(command, program):
    Path("a.toml").write_text("")
    program("sinfo", "echo 'n1|gpu|gpu:h200:8|(null)|1:00:00|idle'")
    assert set(SURFACE["json"][command]) - set(surface.json_keys(command)) == set()


def test_choices_and_defaults():
    assert all(set(values) <= set(surface.choices()[key]) for key, values in SURFACE["choices"].items())
    assert SURFACE["defaults"].items() <= surface.defaults().items()


def test_catalog_names():
    assert {name: CATALOG.gpu(name).id for name in SURFACE["gpus"]} == SURFACE["gpus"]
    assert {name: CATALOG.model(name).id for name in SURFACE["models"]} == SURFACE["models"]


def test_the_scenarios_hold_every_key():
    assert {key for name in SCENARIOS for key in keys_of(name)} == set(SURFACE["defaults"])


@pytest.mark.parametrize(
    ("name", "params", "tokens"),
    [
        ("every-key.toml", 1_080_592_384, 100e9),
        ("rivals-fine-tune.toml", 3e9, 90e6),
        ("rivals-ratio.toml", 8_030_261_248, 200 * 8_030_261_248),
    ],
)
def test_a_scenario_opens_whole_plans_and_saves_unchanged(name, params, tokens, llmplan):
    path = Path(shutil.copy(RELEASE / name, name))
    opened = read_scenario(path)
    assert set(opened.scenario.given()) == set(keys_of(name))
    record = llmplan("plan --json", name).record
    assert (record["model"]["params"], record["data"]["tokens"]) == (params, tokens)
    assert record["time"]["seconds"] > 0
    save_scenario(path, opened.scenario, opened)
    assert path.read_text() == (RELEASE / name).read_text()


def test_a_draft_opens_whole():
    texts = {key: str(value).lower() for key, value in keys_of("rivals-fine-tune.toml").items()}
    Path("draft").write_text("format = 1\n[fields]\n" + "".join(f'{key} = "{text}"\n' for key, text in texts.items()))
    document = Document(CATALOG)
    document.apply(_read_draft(Path("draft")).texts)
    assert document.job.scenario == Scenario(**keys_of("rivals-fine-tune.toml"))


def test_a_site_catalog_keeps_every_field():
    written, catalog = keys_of("site.toml"), load_catalog([RELEASE / "site.toml"])
    model = catalog.model("om")
    for table, read in (
        (written["site"], catalog.site.model_dump(mode="json")),
        (written["gpus"]["ours"], catalog.gpu("oc48").model_dump(mode="json")),
        (
            written["models"]["ours"] | {"nominal_params": 10**9},
            model.model_dump(mode="json") | model.shape.model_dump(mode="json"),
        ),
    ):
        assert {key: read[key] for key in table} == table
    assert (catalog.gpu_of_gres["a100"], catalog.gpu_of_partition["legacy"]) == ("a100-80gb", "v100-32gb")
    assert (catalog.gpu("h200-nvl").memory_gb, catalog.model("short").shape.layers) == (141, 16)


def test_a_sites_model_keeps_its_counts(llmplan, monkeypatch):
    monkeypatch.setenv("LLMPLAN_CATALOG", str(RELEASE / "site.toml"))
    model = llmplan("plan --json --model ours --gpu ours --method lora").record["model"]
    assert (model["params"], model["active_params"], model["trainable_params"]) == (239_441_760, 201_643_872, 4_036_608)


def test_a_table_of_runs_opens_whole(llmplan):
    everything = llmplan("validate --json", RELEASE / "runs.csv").records[-1]
    assert (everything["runs"], everything["oom_but_told_fits"]) == (2, 0)


def test_the_python_api():
    scenario = Scenario(model="llama-3.1-70b", tokens="1.4T", gpus=256, deadline=3e6).changed(gpus=512, deadline=None)
    assert scenario.given() == {"model": "llama-3.1-70b", "tokens": 1.4e12, "gpus": 512}
    catalog = with_model_of(scenario=scenario, catalog=load_catalog(paths=None), folder=Path())
    answer = plan(scenario=scenario, catalog=catalog)
    assert (isinstance(catalog, Catalog), isinstance(answer, Plan)) == (True, True)
    prediction = answer.prediction
    for result, attributes in (
        (answer, "min_gpus warnings"),
        (answer.rule, "flops seconds gpu_hours usd memory_gb gpus_to_fit"),
        (prediction, "usd"),
        (prediction.layout, "tp pp cp ep vpp dp zero shard_size micro_batch accumulation recompute"),
        (prediction.memory, "allocated_gib reserved_gib peak_gib capacity_gib parts_gib verdict"),
        (prediction.speed, "tokens_per_s_per_gpu low high mfu step_s"),
        (prediction.time, "seconds low high gpu_hours node_hours"),
    ):
        assert [name for name in attributes.split() if getattr(result, name, None) is None] == []
    with pytest.raises(InputError) as raised:
        Scenario(params=8)
    assert (isinstance(raised.value, ValueError), raised.value.key, "8B" in raised.value.reason) == (
        True,
        "params",
        True,
    )
