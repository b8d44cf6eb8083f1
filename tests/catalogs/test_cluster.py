import time
from contextlib import suppress

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llmplan.catalogs.readers.cluster.discovery import discover, parse_nvidia_smi
from llmplan.catalogs.readers.cluster.sinfo import limit_s, parse_sinfo
from llmplan.engine.facts.gpu_names import candidates
from support.plans import CATALOG, DATA, rows

SAMPLES = DATA / "sinfo-samples.txt"
A100S = ("a100-40gb", "a100-40gb-pcie", "a100-64gb", "a100-80gb", "a100-80gb-pcie")


def test_every_form_of_gres():
    found = [
        (p.name, p.gpus_per_node, p.gpu or p.candidates, p.nodes_up) for p in parse_sinfo(SAMPLES.read_text(), CATALOG)
    ]
    assert found == [
        ("gpu", 4, A100S, 1),
        ("H100-PCI", 6, "h100-pcie", 1),
        ("amd", 2, (), 1),
        ("debug", 4, A100S, 1),
        ("lab", 8, ("a100-80gb", "a100-80gb-pcie"), 1),
        ("lab", 4, "a100-40gb", 0),
        ("large", 4, "h200-nvl", 1),
        ("large", 4, "a100-40gb", 0),
        ("legacy", 2, (), 1),
        ("main", 8, "h100-sxm", 2),
        *[("mig", count, (), 1) for count in (2, 1, 6, 28, 21)],
        ("old", 16, "v100-32gb", 0),
        ("old", 4, A100S, 1),
        ("owners", 8, "a100-80gb", 1),
        *[("private", count, (), up) for count, up in ((1, 0), (3, 0), (1, 1))],
        ("private", 1, "rtx-a5000", 1),
        ("rack", 4, "gb200", 1),
        ("shared", 4, ("a100-80gb", "a100-80gb-pcie"), 1),
        ("short", 2, ("v100-16gb", "v100-16gb-pcie"), 1),
        ("viz", 4, "l40s", 0),
        ("ws", 4, "rtx-2080-ti", 1),
    ]


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("30:00", 1800), ("4:00:00", 14400), ("1-12:00:00", 129600), ("infinite", None), ("n/a", None)],
)
def test_time_limits(text, seconds):
    assert limit_s(text) == seconds


@pytest.mark.parametrize("row", rows("nvidia-smi-names.csv"), ids=lambda row: row["name"])
def test_nvidia_smi_names(row):
    (partition,) = parse_nvidia_smi(f"{row['name']}, {row['memory_total_mib']} MiB\n" * 2, CATALOG)
    assert (partition.gpu or "", partition.gpus_per_node) == (row["gpu"], 2)


@settings(max_examples=300)
@given(st.lists(st.text() | st.text("gpu:a10(S-),*", max_size=20), min_size=6, max_size=10))
def test_any_text_from_sinfo_is_survived(fields):
    assert all(partition.gpus_per_node > 0 for partition in parse_sinfo("|".join(fields), CATALOG))


def test_a_dead_controller_times_out_and_leaves_no_process(program, tmp_path):
    program("sinfo", "sleep 60 & echo $! > pid; wait")
    assert "no answer" in discover(CATALOG, timeout_s=1).problem
    with suppress(psutil.NoSuchProcess):
        child, give_up = psutil.Process(int((tmp_path / "pid").read_text())), time.monotonic() + 10
        while child.status() != "zombie":
            assert time.monotonic() < give_up
            time.sleep(0.01)


def test_a_partition_fills_in_what_is_unset_with_one_call(program, llmplan, tmp_path, monkeypatch):
    program("sinfo", f'echo "call $SINFO_PARTITION" >> calls; cat {SAMPLES}')
    monkeypatch.setenv("SINFO_PARTITION", "cpu")
    (tmp_path / "a.toml").write_text('partition = "rack"\ngpus = 16')
    first, _ = llmplan("plan --json a.toml a.toml").records
    assert first["cluster"] == {"gpu": "gb200", "gpus": 16, "gpus_per_node": 4, "nodes": 4}
    assert first["time"]["jobs"] > 1
    assert any("needs 4 nodes" in warning for warning in first["warnings"])
    assert (tmp_path / "calls").read_text() == "call \n"


def test_an_ambiguous_type_is_settled_by_the_user_or_the_site(program, llmplan, tmp_path, monkeypatch):
    program("sinfo", f"cat {SAMPLES}")
    assert "set gpu to say which" in llmplan("plan --partition gpu").err
    assert "#SBATCH --gres=gpu:a100:4" in llmplan("export sbatch --partition gpu --gpu a100-80gb").out
    (tmp_path / "site.toml").write_text('[gres]\na100 = "a100-40gb"')
    monkeypatch.setenv("LLMPLAN_CATALOG", "site.toml")
    assert llmplan("plan --json --partition gpu").record["cluster"]["gpu"] == "a100-40gb"


def test_without_slurm_everything_else_works(llmplan, monkeypatch):
    monkeypatch.setenv("PATH", "/nonexistent")
    assert "neither sinfo nor nvidia-smi" in llmplan("cluster").err
    assert "could not be read" in llmplan("plan --json --partition gpu").record["warnings"][0]


def test_slices_and_unknown_cards_are_not_silently_taken_for_the_chosen_gpu(program, llmplan):
    program("sinfo", "echo 'n1|mig|gpu:1g.10gb:7|(null)|1:00:00|idle'; echo 'n2|amd|gpu:mi210:8|(null)|infinite|idle'")
    assert "only MIG slices" in llmplan("plan --partition mig --gpu h100").err
    assert "(mi210) are taken to be" in llmplan("plan --json --partition amd --gpu h100").record["warnings"][0]


@pytest.mark.parametrize(
    ("gres", "meant"),
    [
        ("h200", ("h200",)),
        ("h200_nvl", ("h200-nvl",)),
        ("v100-16", ("v100-16gb", "v100-16gb-pcie")),
        ("v100-sxm2", ("v100-16gb", "v100-32gb")),
        ("a800-sxm", ("a800-80gb",)),
        ("rtx_4090", ("rtx-4090",)),
        ("h20-3e", ("h20-3e",)),
        ("NVIDIA A800 40GB Active", ("a800-40gb",)),
        ("AMD Instinct MI300A Accelerator", ("mi300a",)),
        ("Radeon RX 7900 XTX", ("rx-7900-xtx",)),
        ("rtx3080", ("rtx-3080",)),
    ],
)
def test_slurm_names(gres, meant):
    assert candidates(CATALOG, [gres]) == meant


def test_a_card_that_shares_the_hosts_memory():
    (partition,) = parse_nvidia_smi("NVIDIA GB10, [N/A]\n", CATALOG)
    assert partition.gpu == "gb10"
