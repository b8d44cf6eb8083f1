import json
from typing import NamedTuple


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def records(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def record(self):
        assert self.status == 0, self.err
        (record,) = self.records
        return record
