"""torchtune's step lines."""

from llmplan.catalogs.readers.logs.formats import GRAD_NORM, Format, fields_in

FORMATS = (
    Format("torchtune", ("tokens_per_second_per_gpu:",), fields_in(
        r"Step <step> \|.*?tokens_per_second_per_gpu:<gpu_rate>", r"\bloss:<loss>", GRAD_NORM,
        r"peak_memory_alloc:<allocated_gib>", r"peak_memory_reserved:<reserved_gib>"), counted="labelled", rank=6),
)  # fmt: skip
