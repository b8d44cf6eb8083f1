from pathlib import Path

import pytest

from llmplan.catalogs import load_catalog
from llmplan.engine import InputError, Scenario, plan
from support.plans import CATALOG, speed


def loaded(text):
    Path("site.toml").write_text(text)
    return load_catalog([Path("site.toml")])


@pytest.mark.parametrize("name", ["H100", "h100_sxm", "NVIDIA H100", "H100 SXM5 80GB"])
def test_names_ignore_case_and_punctuation(name):
    assert CATALOG.gpu(name).id == "h100-sxm"


@pytest.mark.parametrize(
    ("name", "message"), [("a100", r"a100-40gb or a100-80gb\?"), ("h1000", "did you mean h100-sxm")]
)
def test_an_unclear_gpu_gets_a_question(name, message):
    with pytest.raises(InputError, match=message):
        CATALOG.gpu(name)


def test_every_gpu_has_sources_and_every_price_a_seller():
    assert len(CATALOG.gpus) == 82
    assert all(gpu.sources and bool(gpu.usd_per_hour) == bool(gpu.price_seller) for gpu in CATALOG.gpus.values())


def test_later_catalogs_win(monkeypatch):
    for folder, text in (
        ("etc", "usd_per_hour = 1\ntdp_w = 500"),
        ("xdg_config_home/llmplan", "usd_per_hour = 2"),
        ("mine", 'usd_per_hour = "$2,25"'),
    ):
        Path(folder).mkdir(parents=True)
        Path(folder, "a.toml").write_text(f"[gpus.H100]\n{text}")
    assert load_catalog().gpus["h100-sxm"].usd_per_hour == 2
    monkeypatch.setenv("LLMPLAN_CATALOG", "mine")
    gpu = load_catalog().gpus["h100-sxm"]
    assert (gpu.usd_per_hour, gpu.tdp_w, gpu.price_date, gpu.rule_tflops) == (2.25, 500, "", 989)


def test_new_gpus_and_models():
    catalog = loaded(
        "[gpus.x1]\nrule_tflops = 100\nmemory_gb = 32\nmemory_bandwidth_gb_s = 900\n"
        '[gpus.big]\nbase = "h100"\nmemory_gb = 160\n[models.short]\nbase = "llama-3.1-8b"\nlayers = 8'
    )
    assert (catalog.gpu("X1").usd_per_hour, catalog.gpu("big").capacity_gib) == (None, 159.5)
    assert (catalog.model("short").shape.layers, catalog.model("short").shape.vocab) == (8, 128256)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[gpus.h100]\nusd_per_huor = 1", "did you mean usd_per_hour"),
        ("[gpus.h100]\nusd_per_hour = nan", "gpus.h100-sxm.usd_per_hour: wants US dollars"),
        ("[gpus.h100-smx]\nusd_per_hour = 1", "did you mean h100-sxm"),
        ("[gpu.h100]", "did you mean gpus"),
        ("[models.llama-3.1-8b]\nlayers = 2", "needs quotes"),
        ("[models.m]\nlayers = 2", "hidden: is needed"),
        ("format = 2", "newer"),
    ],
)
def test_a_bad_catalog_names_the_file_and_the_cause(text, message):
    with pytest.raises(InputError, match=f"site.toml: .*{message}"):
        loaded(text)


def test_a_sites_node_size_and_peak_mean_what_the_scenarios_do():
    catalog = loaded("[gpus.h100]\ngpus_per_node = 4\nrule_tflops = 500")
    keys = {"gpus": 16, "tp": 8, "precision": "fp8"}
    from_site = plan(Scenario(**keys), catalog).prediction.speed.tokens_per_s_per_gpu
    assert from_site == pytest.approx(speed(**keys, gpus_per_node=4, tflops=500), rel=0.05)
