"""The fitted constants, and what the fit found out about them."""

import tomllib
from typing import Any

from llmplan.catalogs.text import data_text
from llmplan.engine.facts.constants import Calibration, Constants, Overrun, Spread


def builtin_calibration() -> Calibration:
    fit = tomllib.loads(data_text("fit.toml"))
    rows = fit["constants"] | fit["rollout_constants"]
    constants = Constants(**{name: row["value"] for name, row in rows.items()})
    overrun = Overrun(**tomllib.loads(data_text("campaigns.toml")))
    return Calibration(constants, Spread(**fit["spread"]), fit["labs_by_trait"], overrun)


def held_out_errors() -> dict[str, Any]:
    """With each lab left out of the fit in turn. The tables are those of held_out.toml."""
    return tomllib.loads(data_text("held_out.toml"))
