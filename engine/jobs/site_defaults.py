"""What a centre's staff have set, for the keys that a scenario leaves open."""

from collections.abc import Mapping

from llmplan.engine.facts.catalog import Catalog
from llmplan.engine.inputs.keys import keys_in, rivals_of
from llmplan.engine.inputs.scenario import Scenario

NAMES_OF_THE_SITE = ("partition", "qos")  # which mean nothing elsewhere
_OF_ONE_MACHINE = {
    *keys_in("Nodes"),
    *("gpu", "usd_per_gpu_hour", "purchase_usd_per_gpu", "queue_wait", "max_gpus", "speed_factor"),
}

Values = Mapping[str, object]


def _gpu_id(keys: Values, catalog: Catalog) -> str | None:
    return catalog.gpu(str(keys["gpu"])).id if "gpu" in keys else None


def _of_partition(name: str | None, catalog: Catalog) -> dict[str, object]:
    """The general defaults may describe one machine, and then they say nothing of another."""
    general = catalog.defaults.given()
    named = catalog.partition_defaults.get((name or "").lower().removesuffix("*"), Scenario())
    own = named.given() | ({"partition": name} if name else {})
    usual = str(general.get("partition") or name or "").lower()
    is_other_gpu = "gpu" in general and _gpu_id(own, catalog) not in (None, _gpu_id(general, catalog))
    if is_other_gpu or ("gpu" not in own and usual != (name or "").lower()):
        general = {key: value for key, value in general.items() if key not in _OF_ONE_MACHINE}
    return {key: value for key, value in general.items() if own.keys().isdisjoint(rivals_of(key))} | own


def _for_gpu(scenario: Scenario, catalog: Catalog) -> dict[str, object]:
    """A GPU that the centre lacks gets nothing that describes the centre's."""
    others = [each.partition for each in catalog.partition_defaults.values()]
    names = [scenario.partition] if scenario.partition else [catalog.defaults.partition, *others]
    choices = [_of_partition(name, catalog) for name in names]
    if scenario.gpu is None:
        return choices[0]
    wanted = catalog.gpu(scenario.gpu).id
    matching = [keys for gpu in (wanted, None) for keys in choices if _gpu_id(keys, catalog) == gpu]
    return matching[0] if matching else {key: each for key, each in choices[0].items() if key not in _OF_ONE_MACHINE}


def site_keys_for(scenario: Scenario, catalog: Catalog) -> dict[str, object]:
    if not catalog.partition_defaults and not catalog.defaults.model_fields_set:
        return {}
    return {key: value for key, value in _for_gpu(scenario, catalog).items() if not scenario.has(key, *rivals_of(key))}
