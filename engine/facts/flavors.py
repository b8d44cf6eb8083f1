"""The models that torchtitan builds, which it calls flavors (torchtitan/models in 0.2.2 and 0.4.0)."""

from typing import NamedTuple

FLAGS_RELEASE, RECIPE_RELEASE = "0.2.2", "0.4"
OWN_FAMILY = "your_model"  # stands where the name of a model that someone must register goes
_BOTH = (FLAGS_RELEASE, RECIPE_RELEASE)


class Family(NamedTuple):
    longest_seq_len: int = 0  # that 0.4 builds it for
    lacks_axes: tuple[str, ...] = ()  # in any release that has it


class Flavor(NamedTuple):
    family: str
    flavor: str
    releases: tuple[str, ...] = _BOTH


# 0.2.2 has no pipeline for Qwen3 or gpt-oss, and no cp for the families that use FlexAttention.
FAMILIES = {
    "llama3": Family(131_072),
    "llama4": Family(lacks_axes=("cp",)),
    "qwen3": Family(40_960, ("pp",)),
    "deepseek_v3": Family(16_384, ("cp",)),
    "gpt_oss": Family(131_072, ("pp", "cp")),
}
FLAVORS = {
    "llama-3.2-1b": Flavor("llama3", "1B", (RECIPE_RELEASE,)),
    "llama-3.2-3b": Flavor("llama3", "3B", (RECIPE_RELEASE,)),
    **{f"llama-3.1-{size.lower()}": Flavor("llama3", size) for size in ("8B", "70B", "405B")},
    # _irope has the chunked attention of the published models.
    "llama-4-scout": Flavor("llama4", "17bx16e_irope", (FLAGS_RELEASE,)),
    "llama-4-maverick": Flavor("llama4", "17bx128e_irope", (FLAGS_RELEASE,)),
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
