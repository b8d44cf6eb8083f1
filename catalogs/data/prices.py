"""Sellers' list prices, from gpurentalprices.com (CC BY 4.0)."""

import csv
from collections import defaultdict
from functools import cache

from llmplan.catalogs.text import data_text
from llmplan.engine.facts.market import Market, Quote

DATE = "2026-08-22"
# An offer that states no form is counted with the form that most sellers have.
_USUAL_FORMS = {
    "h100": "h100-sxm",
    "a100": "a100-80gb",
    "v100": "v100-16gb",
    "rtx-pro-6000-any": "rtx-pro-6000-server",
}


@cache
def _markets() -> dict[str, Market]:
    quotes = defaultdict(list)
    for row in csv.DictReader(line for line in data_text("prices.csv").splitlines() if not line.startswith("#")):
        on_demand, spot = (float(row[column]) if row[column] else None for column in ("on_demand_usd", "spot_usd"))
        quote = Quote(row["seller"], int(row["least_gpus"] or 1), on_demand, spot)
        quotes[_USUAL_FORMS.get(row["gpu"], row["gpu"])].append(quote)
    return {gpu: Market(tuple(each), DATE) for gpu, each in quotes.items()}


def market_of(gpu_id: str) -> Market | None:
    return _markets().get(gpu_id)


def median_price(gpu_id: str) -> dict[str, object]:
    """As a GPU's fields, for one that the catalog gives no price."""
    market = market_of(gpu_id)
    if market is None or market.median_usd is None:
        return {}
    sellers = [quote.seller for quote in market.quotes if quote.on_demand_usd]
    seller = f"median of {len(sellers)} sellers" if sellers[1:] else sellers[0]
    return {"usd_per_hour": market.median_usd, "price_seller": seller, "price_date": DATE}
