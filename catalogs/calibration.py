"""The fitted constants, and what the fit found out about them."""

import tomllib

from llmplan.catalogs.text import data_text
from llmplan.engine.facts.constants import Calibration, Constants, Spread


def builtin_calibration() -> Calibration:
    fit = tomllib.loads(data_text("fit.toml"))
    constants = Constants(**{name: row["value"] for name, row in fit["constants"].items()})
    return Calibration(constants, Spread(**fit["spread"]))
