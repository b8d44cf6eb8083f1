import math

import pytest

from llmplan.engine.calendar import daly_interval_s
from llmplan.engine.money import scaling_laws as laws
from llmplan.engine.money.allocation import request_for
from llmplan.engine.money.cost import ownership_of, power_of, rank_gpus, rental_of
from llmplan.engine.money.sparse_law import joint_law
from support.plans import job, planned, predicted

DAY = 86400


@pytest.mark.parametrize(
    ("keys", "usd"),
    [
        ({"gpus": 8, "duration": "30d"}, 20_160),
        ({"gpus": 4, "gpu": "mi300x", "duration": "30d"}, 11_520),
        ({"gpus": 32, "duration": "2w"}, 37_632),
        ({"gpus": 32, "duration": "4w"}, 75_264),
    ],
)
def test_rent(keys, usd):
    assert rental_of(planned(**keys)).usd == pytest.approx(usd)


def test_the_cheaper_rental_buys_fewer_tokens():
    h100, mi300x = (rental_of(planned(gpu=gpu, gpus=n, duration="30d")) for gpu, n in (("h100", 8), ("mi300x", 4)))
    assert round(1 - mi300x.usd / h100.usd, 2) == 0.43
    assert mi300x.tokens < h100.tokens


def test_32_h100s_train_405b_on_only_6_to_13b_tokens():
    days = [planned(params="405B", tokens=tokens, gpus=32).rule.seconds / DAY for tokens in ("6.3B", "12.6B")]
    assert days == pytest.approx([14, 28], rel=0.01)


@pytest.mark.parametrize(("overhead", "saving", "days"), [(0.5, 0.53, 417), (0.75, 0.46, 455), (0, 0.67, 357)])
def test_owning(overhead, saving, days):
    owning = ownership_of(job(overhead_usd_per_gpu_hour=overhead))
    assert (round(1 - owning.usd_per_useful_hour / 3.5, 2), round(owning.break_even_days)) == (saving, days)


def test_break_even():
    assert round(ownership_of(job(overhead_usd_per_gpu_hour=0)).break_even_gpu_hours) == 8571
    assert ownership_of(job()).break_even_utilization == pytest.approx(0.5, abs=0.01)
    half = ownership_of(job(utilization=0.5))
    rent, own = half.cumulative_usd(half.break_even_days)
    assert rent == pytest.approx(own)


def test_never_is_an_answer():
    owning = ownership_of(job(usd_per_gpu_hour=0.5))
    assert (owning.break_even_days, owning.break_even_utilization) == (None, None)


def test_a_gpu_with_no_price_has_no_cost():
    assert (predicted(gpu="h800").usd, planned(gpu="h800").rule.usd) == (None, None)


def test_a_node_is_provisioned_at_its_rating():
    assert power_of(job(), 0).provision_kw == pytest.approx(10.2, rel=0.02)  # a DGX H100


def test_at_its_tie_price_a_gpu_costs_the_same():
    plan = planned(gpus=64)
    offer = next(offer for offer in rank_gpus(plan) if offer.gpu_id == "b200")
    assert predicted(gpus=64, gpu="b200", usd_per_gpu_hour=offer.tie_usd_per_gpu_hour).usd == pytest.approx(
        plan.prediction.usd
    )


def test_dalys_interval_minimises_his_expected_time():
    write, mtbf = 60, 10_000
    best = min(range(100, 5000), key=lambda interval: math.expm1((interval + write) / mtbf) / interval)
    assert daly_interval_s(write_s=write, mtbf_s=mtbf) == pytest.approx(best, rel=0.01)


def test_llama_3s_cluster_is_useful_nine_tenths_of_the_time():
    time = predicted(model="llama-3.1-405b", gpus=16384, seq_len=8192).time
    assert time.training_s / time.seconds == pytest.approx(0.9, abs=0.02)


def test_a_chain_of_jobs_pays_for_its_restarts():
    whole, chain = predicted().time, predicted(job_limit="1d").time
    assert chain.jobs == math.ceil(chain.seconds / DAY)
    assert chain.seconds - whole.seconds > (chain.jobs - 1) * 600


@pytest.mark.parametrize(
    ("law", "g", "params", "ratio", "loss"),
    [
        (laws.LAWS["hoffmann"], 1.3447, 32.2e9, 92.6, 1.9366),
        (laws.LAWS["hoffmann-unrounded"], 1.3000, 40.4e9, 58.9, 1.9208),
        (laws.LAWS["besiroglu"], 0.1196, 72.4e9, 18.3, 1.9734),
        (laws.LAWS["sardana"], 1.2973, 41.7e9, 55.2, 1.9323),
        (laws.MUENNIGHOFF, 0.2258, 70.0e9, 19.6, 2.0246),
    ],
)
def test_the_published_fits(law, g, params, ratio, loss):
    best = law.optimum(5.76e23)
    assert (law.g, best.params, best.tokens / best.params) == pytest.approx((g, params, ratio), rel=0.003)
    assert law.loss(70e9, 1.4e12) == pytest.approx(loss, abs=1e-4)
    assert law.cheapest_for(law.loss(*best)) == pytest.approx(best)


@pytest.mark.parametrize(("flops", "params"), [(1.92e19, 400e6), (1.23e22, 10e9), (5.76e23, 67e9), (1.27e26, 1e12)])
def test_twenty_to_one_is_hoffmanns_table_3(flops, params):
    assert laws.twenty_to_one(flops).params == pytest.approx(params, rel=0.05)


@pytest.mark.parametrize(
    ("experts", "m", "mu", "n", "nu"),
    [
        (1, 30.3640, -0.1817, 53.9838, -0.1965),
        (8, 21.8330, -0.1676, 119.9126, -0.2338),
        (32, 16.5424, -0.1557, 234.6726, -0.2652),
    ],
)
def test_the_joint_law_reduces_to_the_papers_table_4(experts, m, mu, n, nu):
    law = joint_law(experts)
    assert (law.a, law.b) == pytest.approx((m, n), rel=0.003)  # its two tables differ by 0.26% for dense
    assert (-law.alpha, -law.beta) == pytest.approx((mu, nu), abs=0.0003)


def test_repeated_data():
    assert laws.loss_with_repeats(6.34e9, 242e9, 25e9) == pytest.approx(2.2256441, abs=1e-5)
    assert laws.loss_with_repeats(8.67e9, 178e9, 25e9) == pytest.approx(2.2269634, abs=1e-5)
    best = laws.optimum_with_repeats(1e22, 25e9)
    assert (best.params, best.tokens / 25e9) == pytest.approx((7.02e9, 9.49), rel=0.03)  # theirs is a grid search


def test_sardanas_example():
    assert laws.LAWS["sardana"].lifetime_optimum(1.947, 2e12) == pytest.approx((2.418e10, 2.657e12), rel=0.002)


def test_a_request_counts_failures_and_contingency_once():
    plan = planned(gpus=16, gpus_per_node=4, repeat=12)
    request = request_for([("a", plan)], unit="node-hours", contingency=0.1)
    assert request.total == pytest.approx(12 * 4 * plan.prediction.time.seconds / 3600 * 1.1)


def test_with_no_legal_layout_there_is_no_rent():
    assert rental_of(planned(model="gpt2", gpus=1021, global_batch=8)) is None
