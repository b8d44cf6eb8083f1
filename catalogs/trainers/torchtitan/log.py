"""torchtitan's step lines."""

from llmplan.catalogs.readers.logs.formats import GRAD_NORM, Format, fields_in

FORMATS = (
    Format("torchtitan", (" tps: ", "mtps: ", " wps: ", "mwps: "), fields_in(
        r"(?<!validate )step: *<step> .*?\b[tw]ps: *<gpu_rate>",
        r"loss: *<loss>", GRAD_NORM, r"memory: *(?P<reserved_gib>[0-9.]+)GiB")),
)  # fmt: skip
