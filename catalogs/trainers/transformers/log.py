"""The Trainer's printed dicts, and DeepSpeed's own lines."""

from llmplan.catalogs.readers.logs.formats import Format, batch_from_rate, dict_with, fields_in

FORMATS = (
    Format("DeepSpeed pipeline", ("iter time (s): ",), fields_in(
        r"iter time \(s\): <step_s> samples/sec: <samples_per_s>", r"steps: <step> loss: <loss>"), batch_from_rate,
        rank=4),
    Format("DeepSpeed", ("RunningAvgSamplesPerSec",), fields_in(
        r"global_step=<step>, Running", r"MaxMemAllocated=(?P<allocated_gib>[0-9.]+)GB"), rank=5),
    Format("Trainer", ("{'loss': ",), dict_with(r"'epoch': (?!.*(?:step|steps)': )"), has_steps=False, rank=7),
)  # fmt: skip
