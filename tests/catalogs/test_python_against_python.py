"""Generated programs, run by Python with a stand-in library and read by us. Each value is Python's, or unknown."""

import random
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from llmplan.catalogs.readers.python.builtins import BUILTINS
from llmplan.catalogs.readers.python.inputs import INPUTS, give_inputs
from llmplan.catalogs.readers.python.statements import PythonScript, parsed
from llmplan.catalogs.readers.python.values import NotKnownError, plain

START = """\
import argparse, copy, json, os, torch, helpers
from dataclasses import dataclass, field, replace
from functools import partial
from trl import record
cli = argparse.ArgumentParser()
cli.add_argument("--rows", "-r", type=int, default=3)
cli.add_argument("--cut", dest="size", type=int, default="5")
cli.add_argument("--quick", action="store_true")
args = cli.parse_args()
@dataclass
class Options:
    first: int = 2
    second: int = field(default=4)
    def __post_init__(self):
        self.third = self.first + self.second
class Base:
    kept = 6
    def __init__(self, value, **more):
        self.value = value
class Derived(Base):
    def __init__(self, value):
        super().__init__(value + 1)
    @property
    def double(self):
        return 2 * self.value
a, b = 1, 2
table, items, options = {"x": 3, "y": 4}, [5, 6], Options()
alias = table
"""
TARGETS = ("a", "b", "table['x']", "alias['y']", "options.first", "args.rows")
NUMBERS = (
    "K", "T", "T + K", "T * K // 2", "max(T, K)", "T if TEST else K", "len(items)", "items[-1]", "args.size",
    "table.get('z', K)", "int(os.environ.get('ROWS', 'K'))", "int(os.getenv('UNSET', K))", "Options(K).third",
    "Derived(T).double", "Derived(K).kept", "replace(options, second=K).second", "{**table, 'w': K}['x']",
    "sum(n * K for n in items if n > 5)", 'int(f"{T}K") % 97', "json.load(open('file.json'))['size']", "T or K",
    "(lambda n, m=K: n + m)(T)", "partial(lambda n, m: n - m, K)(m=T)", "torch.number()", "getattr(args, 'no', K)",
    "int('K,2'.split(',')[0])", "vars(args)['rows']", "dict(table, x=K)['x']", "int('z' in table)",
)  # fmt: skip
# The last three are the stand-in's, so we can't know them.
TESTS = (
    "T > K", "T == K", "args.quick", "not T % 2", "'z' in table", "T < K and T", "T in (1, 2, K)", "T != K",
    "torch.coin()", "torch.coin()", "T > K or torch.coin()",
)  # fmt: skip
SIMPLE = (
    *["T = NUMBER"] * 8, "T += NUMBER", "a, b = b, NUMBER", "items.append(NUMBER)", "items += [K]", "items.reverse()",
    "table.update(z=NUMBER)", "table.setdefault('z', K)", "table.pop('z', None)", "alias = dict(table)",
    "alias = copy.deepcopy(table)", "helpers.change(table)", "helpers.change(options)", "setattr(args, 'rows', K)",
    "table[torch.key()] = K", "options = Options(**{'first': NUMBER})", "vars(options).update(first=K)",
    "torch.each(lambda n: items.append(n))", "items[0] = K", "*_, a = items", "exec('b = K', globals())",
)  # fmt: skip
COMPOUND = (
    "if TEST:\nBODY", "if TEST:\nBODY\nelif TEST:\nBODY\nelse:\nBODY", "for a in (1, K, 3):\nLOOP",
    "for b in torch.some():\nLOOP", "for a in range(K):\nLOOP\nelse:\nBODY", "while torch.coin():\nLOOP",
    "try:\n    torch.fail()\nBODY\nexcept OSError:\nBODY", "try:\nBODY\nfinally:\nBODY",
    "try:\nBODY\n    torch.fail()\nBODY\nexcept OSError:\n    pass",
    "def f():\n    global a, b, alias, options, items\nBODY\n    if TEST: return K\nBODY\n    return NUMBER\nT = f()",
    "def g():\n    own = {'v': K}\n    if TEST:\n        own['v'] = NUMBER\n        return own\n    return own\n"
    "T = g()['v']",
    "match NUMBER:\n    case 3: T = K\n    case _: pass",
)  # fmt: skip
LOOPS = ("BODY", "BODY\n    if TEST: break\nBODY", "    if TEST: continue\nBODY")


def filled(rng, text, word, choices):
    while word in text:
        text = text.replace(word, rng.choice(choices), 1)
    return text


def statement(rng, depth):
    text = filled(rng, rng.choice(COMPOUND if depth and rng.random() < 0.5 else SIMPLE), "LOOP", LOOPS)
    text = filled(rng, filled(rng, text, "NUMBER", NUMBERS), "TEST", TESTS).replace("UNSET", "unset")
    text = filled(rng, filled(rng, text, "K", "1234567"), "T", TARGETS)
    first, *rest = text.split("BODY")
    bodies = ("\n".join(f"    {line}" for line in statement(rng, depth - 1).splitlines()) for _ in rest)
    return first + "".join(body + after for body, after in zip(bodies, rest, strict=True))


def stand_ins(rng, recorded):
    def fail():
        if rng.random() < 0.5:
            raise OSError

    def change(value):
        (value if isinstance(value, dict) else vars(value)).update(x=90, first=91)

    torch = SimpleNamespace(
        coin=lambda: rng.random() < 0.5,
        number=lambda: rng.randrange(9),
        key=lambda: rng.choice("xyz"),
        some=lambda: range(rng.randrange(3)),
        each=lambda function: [function(n) for n in range(rng.randrange(3))],
        fail=fail,
    )
    trl = SimpleNamespace(record=lambda *values: recorded.extend(values))
    return {"torch": torch, "trl": trl, "helpers": SimpleNamespace(change=change)}


def known(value):
    try:
        return plain(value)
    except NotKnownError:
        return None


def both_readings(seed, monkeypatch):
    rng, real, read = random.Random(seed), [], []
    body = "\n".join(statement(rng, 2) for _ in range(3))
    text = f"{START}{body}\nrecord({', '.join(TARGETS)}, len(items), table.get('z', 0))\n"
    words = ["train.py", *rng.choice([[], ["--quick"], ["-r", "7", "--cu=2"]])]
    monkeypatch.setattr(sys, "argv", words)
    for name, module in stand_ins(rng, real).items():
        monkeypatch.setitem(sys.modules, name, module)
    exec(compile(text, "train.py", "exec"), {"__name__": "__main__"})

    def watch(call):
        read.extend(map(known, call.slots.values()) if call.name == "record" else ())

    script = PythonScript("train.py", {"file.json": '{"size": 8}'}.get, BUILTINS | INPUTS, watch)
    give_inputs(script, words, {"ROWS": "9"})
    script.run(parsed(text))
    return body, real, read


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("first_seed", range(0, 600, 150))
def test_what_is_read_is_what_python_does(first_seed, monkeypatch):
    Path("file.json").write_text('{"size": 8}')
    monkeypatch.setenv("ROWS", "9")
    known_values = 0
    for seed in range(first_seed, first_seed + 150):
        body, real, read = both_readings(seed, monkeypatch)
        assert all(ours in (None, its) for its, ours in zip(real, read, strict=True)), (body, real, read)
        known_values += sum(value is not None for value in read)
    assert known_values > 600  # of 1,200: calling everything unknown would pass the rest
