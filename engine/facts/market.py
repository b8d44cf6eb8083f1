"""What sellers ask for a GPU-hour."""

from typing import NamedTuple


class Quote(NamedTuple):
    seller: str
    least_gpus: int  # in its smallest instance
    on_demand_usd: float | None
    spot_usd: float | None


class Market(NamedTuple):
    quotes: tuple[Quote, ...]
    date: str

    @property
    def on_demand_usd(self) -> list[float]:
        """Cheapest first, as is `spot_usd`."""
        return sorted(quote.on_demand_usd for quote in self.quotes if quote.on_demand_usd)

    @property
    def spot_usd(self) -> list[float]:
        return sorted(quote.spot_usd for quote in self.quotes if quote.spot_usd)

    @property
    def sellers(self) -> int:
        return len({quote.seller for quote in self.quotes})

    @property
    def median_usd(self) -> float | None:
        prices, middle = self.on_demand_usd, len(self.on_demand_usd) // 2  # importing statistics would slow the start
        return round((prices[middle] + prices[~middle]) / 2, 2) if prices else None

    def least_gpus(self, seller: str) -> int:
        """From this seller, if it is among them."""
        own = [quote for quote in self.quotes if quote.seller == seller.lower()]
        return min(quote.least_gpus for quote in own or self.quotes)
