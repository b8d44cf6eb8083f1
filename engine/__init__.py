"""The planner, with no I/O. What `__all__` lists is the public API; see docs/commands.md."""

from llmplan.engine.errors import InputError
from llmplan.engine.facts.catalog import Catalog
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.planning import Plan, plan

__all__ = ["Catalog", "InputError", "Plan", "Scenario", "plan"]
