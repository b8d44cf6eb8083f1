"""A GPU's price over sellers."""

from collections.abc import Sequence

from llmplan.engine import formatting as fmt
from llmplan.engine.facts.market import Market
from llmplan.engine.jobs.job import Job
from llmplan.tui.views import headline

CREDIT = "gpurentalprices.com, CC BY 4.0"


def price_range(prices: Sequence[float]) -> str:
    return " to ".join(dict.fromkeys(map(fmt.usd, (prices[0], prices[-1])))) if prices else ""


def market_text(market: Market) -> str:
    kinds = {"on demand": market.on_demand_usd, "spot": market.spot_usd}
    ranges = ", ".join(f"{price_range(prices)} {kind}" for kind, prices in kinds.items() if prices)
    return f"{ranges}, from {fmt.counted(market.sellers, 'seller')} on {market.date} ({CREDIT})"


def market_lines(job: Job) -> list[tuple[str, str]]:
    sellers = [("Sellers", market_text(market))] if (market := job.market) else []
    return [("Price", headline.price_of(job)), *sellers]


def market_record(market: Market | None) -> dict[str, object] | None:
    if market is None:
        return None
    return {
        "low_usd": min(market.on_demand_usd, default=None),
        "high_usd": max(market.on_demand_usd, default=None),
        "spot_low_usd": min(market.spot_usd, default=None),
        "spot_high_usd": max(market.spot_usd, default=None),
        "sellers": market.sellers,
        "date": market.date,
        "source": CREDIT,
    }
