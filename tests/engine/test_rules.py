import pytest

from llmplan.engine.rules import chinchilla_table, per_gpu_table, rule_of, shader_peak
from support.plans import CATALOG, job


def test_the_6pt_rule():
    rule = rule_of(job(params="8B", tokens="160B", gpus=1024))
    assert rule.flops == pytest.approx(7.68e21)
    assert (round(rule.seconds / 3600, 1), round(rule.gpu_hours)) == (5.3, 5393)


def test_the_rule_uses_active_parameters_and_exact_counts():
    assert job(model="qwen3-30b-a3b").data.tokens == 20 * 3_353_032_704
    assert rule_of(job(model="qwen2.5-7b", tokens=1e9)).flops == 6 * 7_615_616_512 * 1e9


def test_the_per_gpu_table():
    table = per_gpu_table(job(params="8B", tokens="160B"))
    assert [row.tflops for row in table] == [25.5, 44, 142, 330, 419, 312, 312, 989, 989, 2250, 1307]
    assert [row.gpu.label for row in table if row.gpu.trains_at_half_rate] == [
        "RTX 3090",
        "RTX 4090",
        "RTX 5090",
    ]
    assert table[0].seconds == pytest.approx(7.68e21 / (25.5e12 * 0.4))


def test_the_chinchilla_table_follows_the_inputs():
    row = chinchilla_table(job(mfu=0.5, tokens_per_param=200, gpu="b200"))[1]
    assert row.cluster_seconds == pytest.approx(6 * 70e9 * 14e12 / (2250e12 * 0.5 * 1024))


@pytest.mark.parametrize(
    ("params", "gb", "h100s", "mi300xs"),
    [
        ("7B", (28, 56), (1, 1), (1, 1)),
        ("13B", (52, 104), (1, 2), (1, 1)),
        ("70B", (280, 560), (4, 7), (2, 3)),
        ("130B", (520, 1040), (7, 13), (3, 6)),
        ("405B", (1620, 3240), (21, 41), (9, 17)),
    ],
)
def test_the_memory_rule(params, gb, h100s, mi300xs):
    rule = rule_of(job(params=params))
    assert (rule.memory_gb, rule.gpus_to_fit) == (gb, h100s)
    assert rule_of(job(params=params, gpu="mi300x")).gpus_to_fit == mi300xs


def test_the_shader_peak_is_checked_against_the_vendor():
    right = shader_peak(job(gpu="a100-80gb", cores=6912, clock_mhz=1410))
    assert (round(right.tflops, 1), right.agrees) == (19.5, True)
    assert shader_peak(job(gpu="h100", cores=6912, clock_mhz=1410)).agrees is False


@pytest.mark.parametrize("gpu", CATALOG.gpus)
def test_the_catalogs_own_figures_never_disagree(gpu):
    peak = shader_peak(job(gpu=gpu))
    assert peak is None or peak.agrees is not False
