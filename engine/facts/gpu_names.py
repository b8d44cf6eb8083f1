"""From what Slurm, nvidia-smi or a log calls a GPU to the catalog's entry, or to the entries that it might be."""

import re
from collections.abc import Iterable

from llmplan.engine.facts.catalog import Catalog
from llmplan.engine.facts.hardware import Gpu

_NOISE = {
    "nvidia",
    "geforce",
    "tesla",
    "amd",
    "instinct",
    "intel",
    "rtx",
    "gpu",
    "sku",
    "generation",
    "edition",
}
_FORMS = {
    "sxm": "sxm",
    "nvlink": "sxm",
    "hbm3": "sxm",
    "hgx": "sxm",
    "pcie": "pcie",
    "pci": "pcie",
    "nvl": "nvl",
}
# Words that make it another card if only one side has them.
_VARIANTS = {"ti", "laptop", "super", "ada", "pro", "server", "gcd", "max", "3e"}
_MIG = re.compile(r"(?<![0-9a-z])[0-9]g\.[0-9]+gb")
_MEMORY_TOLERANCE = 0.09  # 48 GB cards show 45 GiB
_GRACE_MEMORY_GB = (120, 240, 480)  # "GH200 120GB" names its CPU's memory


def _words(text: str) -> list[str]:
    spaced = re.sub(r"(?<=rtx)|(?<=[0-9])(?=ti\b)|(?<=sxm)[0-9]", " ", text.lower().replace("4090 d", "4090d"))
    return [word for word in re.split(r"[^a-z0-9]+", spaced) if word and word not in _NOISE]


def _chip(gpu: Gpu) -> str:
    return next((word for word in _words(gpu.id) if re.search("[0-9]", word)), gpu.id)


def _form(gpu: Gpu) -> str:
    if "nvl" in gpu.id:
        return "nvl"
    return "pcie" if gpu.link == "pcie" else "sxm"


def is_mig(gres_type: str) -> bool:
    return bool(_MIG.search(gres_type.lower().replace("_", " ")))


def candidates(catalog: Catalog, names: Iterable[str], memory_gib: float | None = None) -> tuple[str, ...]:
    """Whole words are matched, so that A10 is not A100. The first name with a known chip in it gives the
    chip; every name may narrow the size and the form factor."""
    worded = [_words(name) for name in names]
    for own in worded:
        if found := [gpu for gpu in catalog.gpus.values() if _chip(gpu) in own]:
            break
    else:
        return ()
    variants = _VARIANTS.intersection(own)
    found = [gpu for gpu in found if variants == _VARIANTS.intersection(_words(gpu.id))]
    everything = [*own, *(word for words in worded for word in words)]
    sizes = (float(match[1]) for word in everything if (match := re.fullmatch(r"([0-9]{1,3})gb?", word)))
    if size := memory_gib or next((size for size in sizes if size not in _GRACE_MEMORY_GB), None):
        found = [gpu for gpu in found if abs(size / gpu.memory_gb - 1) <= _MEMORY_TOLERANCE]
    if form := next((_FORMS[word] for word in everything if word in _FORMS), None):
        found = [gpu for gpu in found if _form(gpu) == form]
    # Sites write "v100-32" too. A chip's plain name is the card that is sold under it, as "H200" is.
    found = [gpu for gpu in found if f"{gpu.memory_gb:g}" in own] or found
    found = [gpu for gpu in found if gpu.id.removeprefix("rtx-") == _chip(gpu)] or found
    # Every tool shows an MI250X as two devices.
    return tuple("mi250x-gcd" if gpu.id == "mi250x" else gpu.id for gpu in found)
