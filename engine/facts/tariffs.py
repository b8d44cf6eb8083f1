"""What time on a cluster is charged at: in dollars, in hours or in the site's own unit."""

from typing import NamedTuple

from llmplan.engine import formatting as fmt
from llmplan.engine.errors import InputError, quoted
from llmplan.engine.facts.hardware import Cluster, Gpu
from llmplan.engine.facts.site import Site
from llmplan.engine.inputs.budgets import GPU_HOURS, NODE_HOURS
from llmplan.engine.inputs.names import folded

DOLLARS = "$"


class Tariff(NamedTuple):
    unit: str
    per_gpu_hour: float
    per_node_hour: float = 0

    def of(self, gpu_hours: float, cluster: Cluster) -> float:
        """A node is charged whole."""
        return gpu_hours * (self.per_gpu_hour + self.per_node_hour * cluster.nodes / cluster.gpus)

    def text(self, amount: float) -> str:
        return fmt.usd(amount) if self.unit == DOLLARS else f"{fmt.amount(amount)} {self.unit}"


def site_tariff(site: Site, gpu: Gpu) -> Tariff | None:
    unit = site.billing_unit or "units"
    if rate := gpu.units_per_gpu_hour or site.units_per_gpu_hour:
        return Tariff(unit, rate)
    return Tariff(unit, 0, site.units_per_node_hour) if site.units_per_node_hour else None


def tariff_in(unit: str, site: Site, gpu: Gpu) -> Tariff:
    """`unit` is a grant's."""
    if unit in (GPU_HOURS, NODE_HOURS):
        return Tariff(unit, unit == GPU_HOURS, unit == NODE_HOURS)
    if folded(unit).removesuffix("s") != folded(site.billing_unit).removesuffix("s"):
        known = fmt.listed(filter(None, ("dollars", GPU_HOURS, NODE_HOURS, site.billing_unit)))
        raise InputError(f"{quoted(unit)} is no unit that is known here; give {known}", "budget")
    if (tariff := site_tariff(site, gpu)) is None:
        raise InputError(f"the site's catalog gives no units_per_gpu_hour or units_per_node_hour for the {gpu.label}")
    return tariff
