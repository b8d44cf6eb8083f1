"""The models that torchtitan builds, which it calls flavors (torchtitan/models in 0.4.0)."""

from typing import NamedTuple

from llmplan.catalogs.data.builtin import builtin_catalog
from llmplan.engine.model.shape import Model

OWN_FAMILY = "your_model"  # stands where the name of a model that someone must register goes


class Flavor(NamedTuple):
    family: str
    flavor: str


LONGEST_SEQ_LEN = {"llama3": 131_072, "qwen3": 40_960, "deepseek_v3": 16_384, "gpt_oss": 131_072}  # that it builds
FLAVORS = {
    **{f"llama-3.2-{size.lower()}": Flavor("llama3", size) for size in ("1B", "3B")},
    **{f"llama-3.1-{size.lower()}": Flavor("llama3", size) for size in ("8B", "70B", "405B")},
    **{
        f"qwen3-{size.lower()}": Flavor("qwen3", size)
        for size in ("0.6B", "1.7B", "4B", "8B", "14B", "32B", "30B-A3B", "235B-A22B")
    },
    "deepseek-v2-lite": Flavor("deepseek_v3", "16B"),
    "deepseek-v2": Flavor("deepseek_v3", "236B"),
    "deepseek-v3": Flavor("deepseek_v3", "671B"),
    "gpt-oss-20b": Flavor("gpt_oss", "20b"),
    "gpt-oss-120b": Flavor("gpt_oss", "120b"),
}
# Only earlier releases have these, and their configs are still read.
EARLIER_FLAVORS = {"llama-4-scout": Flavor("llama4", "17bx16e"), "llama-4-maverick": Flavor("llama4", "17bx128e")}


def flavor_of(model: Model) -> Flavor:
    """A model that it lacks gets a name that stops the run, where no name would train its tiny default."""
    known = builtin_catalog().models
    alike = (flavor for name, flavor in FLAVORS.items() if name in known and known[name].shape == model.shape)
    return FLAVORS.get(model.id) or next(alike, Flavor(OWN_FAMILY, model.id or OWN_FAMILY))
