"""What a site says of itself."""

from typing import Annotated

from llmplan.engine.inputs import kinds
from llmplan.engine.inputs.entries import Entry, Text, read_as


class Site(Entry):
    name: Text = ""
    billing_unit: Text = ""
    units_per_gpu_hour: Annotated[float | None, read_as(kinds.number(1e-6, 1e9))] = None
    units_per_node_hour: Annotated[float | None, read_as(kinds.number(1e-6, 1e9))] = None
    account: Text = ""  # for sbatch
