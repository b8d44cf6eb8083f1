"""A file that a release saved opens, whole, in every later one. Each folder holds files that its release wrote."""

import shutil
import tomllib
from pathlib import Path

import pytest

from llmplan.catalogs import load_catalog
from llmplan.catalogs.scenarios.files import read_scenario
from llmplan.engine import Scenario
from llmplan.tui.app.document import Document
from llmplan.tui.files.scenarios import save_programme
from llmplan.tui.files.state import _read_draft
from support.plans import CATALOG

RELEASE = Path(__file__).parent / "1.0"
LATER_RELEASE = RELEASE.with_name("1.1")


def keys_of(name):
    return {key: value for key, value in tomllib.loads((RELEASE / name).read_text()).items() if key != "format"}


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
    save_programme(path, opened.programme, opened)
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


def test_a_file_of_stages_opens_whole_plans_and_saves_unchanged(llmplan):
    path = Path(shutil.copy(LATER_RELEASE / "stages.toml", "stages.toml"))
    written, opened = tomllib.loads(path.read_text()), read_scenario(path)
    assert [set(stage.given()) for stage in opened.stages] == [set(table) for table in written.pop("stage")]
    assert {"format", *opened.scenario.given()} == set(written)
    tokens = {record["stage"]: record["data"]["tokens"] for record in llmplan("plan --json stages.toml").records}
    assert tokens == {"moe": 1000 * 4 * 8 * 4096, "vision": 900_000, "distil": 10**6, "rl": 100 * 16 * 4 * 1000}
    save_programme(path, opened.programme, opened)
    assert path.read_text() == (LATER_RELEASE / "stages.toml").read_text()


def test_a_draft_of_stages_opens_whole():
    draft = _read_draft(LATER_RELEASE / "draft.toml")
    assert (draft.texts, draft.opened) == ({"gpus": "16", "model": "qwen3-8b"}, {"gpus": "8"})
    assert draft.stages == ({"name": "one", "tokens": "2B"}, {"name": "two", "tokens": "3x"})
    assert (draft.file, draft.opened_stages) == (Path("/runs/a.toml"), ({"name": "one"},))


def test_a_later_site_catalog_and_its_remembered_runs_are_used(llmplan, monkeypatch):
    monkeypatch.setenv("LLMPLAN_CATALOG", f"{LATER_RELEASE / 'site.toml'}:{LATER_RELEASE / 'remembered.csv'}")
    record = llmplan("plan --json --gpus 64").record
    assert (record["speed"]["site_runs"], record["cost"]["usd_per_gpu_hour"]) == (1, 2.10)
    assert "module load cuda/12.8 nccl" in llmplan("export sbatch --gpus 64").out
