"""Rent, calendar time, energy, rent or own, and GPUs ranked for the job."""

from collections.abc import Sequence

from llmplan.engine import formatting as fmt
from llmplan.engine.jobs.job import Job
from llmplan.engine.money.cost import (
    Offer,
    Ownership,
    Rental,
    ownership_of,
    power_of,
    rent_or_own,
    rental_of,
)
from llmplan.engine.planning import Plan
from llmplan.engine.prediction import Prediction
from llmplan.tui.views import headline
from llmplan.tui.views.blocks import (
    Apply,
    Block,
    Curve,
    GoTo,
    Heading,
    Plot,
    Row,
    Span,
    Table,
    aside,
    columns,
    facts,
    say,
)
from llmplan.tui.views.money.prices import market_lines, price_range
from llmplan.tui.views.money.request import request_view

_UNLIKELY_RATIO = 20
_GRID_USE = (0.25, 0.5, 0.75, 1)
_GRID_PRICE = (0.5, 0.75, 1, 1.5, 2)


def _tokens_text(job: Job, rental: Rental) -> str:
    if rental.tokens is None:
        return "none: no layout fits"
    tokens = fmt.compact(rental.tokens)
    if rental.tokens_low != rental.tokens_high:
        tokens += f" ({fmt.compact(rental.tokens_low or 0)} to {fmt.compact(rental.tokens_high or 0)})"
    price = (
        "" if rental.usd_per_billion_tokens is None else f", at {fmt.usd(rental.usd_per_billion_tokens)} per billion"
    )
    return f"{tokens} of {job.model.name}{price}"


def _rent_text(planned: Plan, rental: Rental) -> str:
    rent = f"${rental.usd:,.0f}" if rental.usd and rental.usd >= 100 else fmt.usd(rental.usd)
    if rental.usd_low != rental.usd_high:
        rent += f" ({fmt.usd(rental.usd_low)} to {fmt.usd(rental.usd_high)})"
    rent += f" for {fmt.amount(rental.gpu_hours)} GPU-hours"
    if not planned.job.scenario.duration:
        return rent if planned.fitting else f"{rent}, if it fitted"
    use = planned.job.scenario.utilization
    return rent if use == 1 else f"{rent}: the {fmt.percent(use)} of the time that they are used"


def _rent_view(planned: Plan, rental: Rental) -> list[Block]:
    job = planned.job
    used = rental.while_busy(job.scenario.utilization) if job.scenario.duration else rental
    lines = [
        ("Rent", _rent_text(planned, used)),
        *([] if job.scenario.only_rents else [("Tokens bought", _tokens_text(job, used))]),
        *market_lines(job),
    ]
    if power := power_of(job, used.seconds):
        lines += [
            (
                "Power",
                f"provision {fmt.figure(power.provision_kw)} kW for the servers; cooling is on top of that",
            ),
            (
                "Energy",
                f"{fmt.amount(power.kwh)} kWh with cooling; "
                f"{fmt.figure(power.kg_co2 / 1000)} t CO2 at {job.scenario.grid_kg_co2_per_kwh:g} kg/kWh",
            ),
        ]
    return [Heading(f"Renting {job.cluster.label} for {fmt.duration(rental.seconds)}"), facts(*lines)]


def calendar_view(prediction: Prediction) -> list[Block]:
    time, reliability = prediction.time, prediction.time.reliability
    useful = (
        f"{fmt.duration(time.training_s)} of {fmt.duration(time.seconds)} "
        f"({fmt.percent(time.training_s / time.seconds)})"
    )
    if time.jobs > 1:
        useful += f", in {time.jobs:,} jobs"
    kept = fmt.size(reliability.storage_bytes)
    saving = f"every {fmt.duration(reliability.interval_s)}, {fmt.duration(reliability.write_s)} each; {kept} kept"
    if reliability.interval_s > time.seconds and time.jobs == 1:
        saving = f"one at the end is enough, and takes {fmt.duration(reliability.write_s)}; {kept} is set aside"
    failures = f"one every {fmt.duration(reliability.mtbf_s)}"
    if time.seconds < reliability.mtbf_s / _UNLIKELY_RATIO:
        failures = "unlikely in a run this short"
    return [
        Heading("Calendar time"),
        facts(
            ("Useful", useful),
            ("Failures", failures),
            ("Checkpoints", saving if reliability.write_s else "none"),
        ),
    ]


def _advice(owning: Ownership) -> str:
    years = fmt.counted(owning.years, "year")
    if owning.rent_usd_per_hour is None:
        return "Set usd_per_gpu_hour to compare owning with renting."
    if (share := owning.break_even_utilization) is None:
        return f"Buying never pays within {years}: renting is cheaper even if they are always busy."
    return f"Buy only if they stay more than {fmt.decimal(100 * share)}% busy for {years}."


def _ownership_grid(owning: Ownership, rent: float) -> Table:
    def cell(price: float, use: float) -> Span:
        saving = 1 - owning._replace(utilization=use).usd_per_useful_hour / price
        return (
            Span(f"own saves {saving:.0%}", "green") if saving > 0 else Span(f"rent saves {1 - 1 / (1 - saving):.0%}")
        )

    rows = [
        Row([fmt.usd(rent * times), *(cell(rent * times, use) for use in _GRID_USE)], is_marked=times == 1)
        for times in _GRID_PRICE
    ]
    return Table(columns("Rent", *(f"{use:.0%} busy" for use in _GRID_USE)), rows)


def _owning_text(job: Job, rental: Rental, owning: Ownership) -> str:
    owned = "as this run's share"
    if job.scenario.duration:
        owned = f"for {fmt.counted(job.cluster.gpus, 'GPU')} and {fmt.duration(rental.seconds)}"
    rate = f"{fmt.usd(owning.usd_per_useful_hour)} per useful GPU-hour at {fmt.percent(owning.utilization)} use"
    return f"{fmt.usd(rent_or_own(job, rental, owning).own_usd)} {owned}: {rate}"


def _ownership_view(job: Job, rental: Rental) -> list[Block]:
    heading, gpus = Heading("Rent or own"), job.cluster.gpus
    if (owning := ownership_of(job)) is None:
        return [
            heading,
            say("Set purchase_usd_per_gpu to compare owning with renting.", "", GoTo("purchase_usd_per_gpu")),
        ]
    hours, days, rent = owning.break_even_gpu_hours, owning.break_even_days, owning.rent_usd_per_hour
    even = "never" if hours is None or days is None else f"{hours:,.0f} busy hours for each GPU: {days:,.0f} days"
    use = fmt.percent(owning.utilization)
    blocks: list[Block] = [
        heading,
        say(_advice(owning), "accent", GoTo("utilization")),
        facts(
            (
                "Purchase",
                f"{fmt.usd(owning.purchase_usd * gpus)} ({fmt.usd(owning.purchase_usd)} each), "
                f"and ${owning.overhead_usd_per_hour:g} an hour each",
            ),
            ("Owning", _owning_text(job, rental, owning)),
            *([("Break-even", f"{even} at {use} use")] if rent else []),
        ),
    ]
    if rent is None:
        return blocks
    months = [owning.years * 12 * step / 6 for step in range(7)]
    renting, buying = zip(*(owning.cumulative_usd(month * 365 / 12) for month in months), strict=True)
    series = [
        Curve(name, months, [gpus * usd for usd in totals]) for name, totals in (("rent", renting), ("own", buying))
    ]
    plot = Plot(series, "months", "Dollars spent", {month: fmt.decimal(month) for month in months})
    return [*blocks, Heading("By rent and by use"), _ownership_grid(owning, rent), Heading("Over time"), plot]


def _offer_rows(planned: Plan, offers: Sequence[Offer]) -> tuple[list[Row], list[Row], list[str]]:
    by_cost, by_time, misfits = [], [], []
    for offer in offers:
        label, is_chosen = planned.job.catalog.gpus[offer.gpu_id].label, offer.plan is planned
        if offer.plan is None or (fitting := offer.plan.fitting) is None:
            misfits.append(label)
            continue
        price, action = offer.plan.job.price, Apply(planned.job.changes_for_gpu(offer.gpu_id))
        tie = "" if offer.tie_usd_per_gpu_hour is None else fmt.usd(offer.tie_usd_per_gpu_hour)
        seller = f"{fmt.usd(price.usd_per_gpu_hour)} {price.seller} {price.date or 'undated'}" if price else ""
        sellers = price_range(market.on_demand_usd) if (market := offer.plan.job.market) else ""
        cells = [label, headline.cost_range(fitting), "≈" if offer.ties_on_cost else "", tie, seller, sellers]
        by_cost.append(Row(cells, action, is_chosen))
        cells = [label, headline.time_range(fitting), "≈" if offer.ties_on_time else "", fitting.speed.evidence.level]
        by_time.append((fitting.time.seconds, Row(cells, action, is_chosen)))
    return by_cost, [row for _, row in sorted(by_time, key=lambda pair: pair[0])], misfits


def offers_view(planned: Plan, offers: Sequence[Offer]) -> list[Block]:
    if (job := planned.job).scenario.only_rents:
        return []
    by_cost, by_time, misfits = _offer_rows(planned, offers)
    work = f"{fmt.compact(job.data.tokens)} tokens on {job.cluster.gpus:,} of each"
    return [
        Heading(f"GPUs by cost: {work}"),
        Table(columns("<GPU", "Cost", "", "Ties at", "<Price per GPU-hour", "<Over sellers?"), by_cost),
        aside(
            f"≈ marks a tie with the {job.cluster.gpu.label}, within the ranges. "
            "Ties at is the price that would cost the same."
        ),
        Heading("GPUs by time"),
        Table(columns("<GPU", "Time", "", "<Evidence"), by_time),
        *([aside(f"It doesn't fit, or lacks the precision, on: {fmt.listed(misfits, 'and')}.")] if misfits else []),
    ]


def cost_view(planned: Plan) -> list[Block]:
    if (rental := rental_of(planned)) is None:
        return [say(str(planned.no_layout), "warn")]
    job, blocks = planned.job, _rent_view(planned, rental)
    if planned.prediction and not job.scenario.duration:
        blocks += request_view(job, planned.prediction) if planned.fitting else []
        blocks += calendar_view(planned.prediction)
    return [*blocks, *_ownership_view(job, rental)]
