"""Generated scripts, run by bash and read by us. Each value that we give must be bash's, or be marked as unknown."""

import random
import subprocess
from pathlib import Path

import pytest

from llmplan.catalogs.readers.settings import is_unresolved
from llmplan.catalogs.readers.shell.script import Script

NAMES = ("A", "B", "C", "D")
# The last three depend on the machine, so we can't know them.
TESTS = (
    "[ $N -gt 3 ]", '[ "$N" = 2 ]', "(( N % 2 == 0 ))", "[[ $N == 1* ]]", '[ -z "${UNSET:-}" ]', "true", "false",
    "! [ $N -lt 5 ]", '[ "$N" != "1*" ]', "test $N -eq 4", "[ -f here ]", "[ -d nowhere ]", "grep -q x here",
)  # fmt: skip
SIMPLE = (
    "N=K", "N=$M", "N=$((M + K))", "N=$((M * K % 17))", "((N += K))", "N=${UNSET:-K}", "export N=K", "export N",
    "let N=M+1", "N=$(expr $M + K)", "N=${#M}", "N=$(seq K | wc -l)", "N=$(wc -c < here)", "read N M <<< 'K 7'",
    "IFS=, read -ra LIST <<< K,2,3; N=${#LIST[@]}", "LIST=(K 5 6); N=${LIST[-1]}", "LIST=(K 5 6); N=${LIST[@]:1:1}",
    "echo K | read N", "N=K true", "printf -v N %d K", "read N < number", "N=$(echo -n 1,2,K | tr , '\\n' | wc -l)",
    "mapfile -t LIST < number; N=${LIST[0]}", "set -- K 9; shift; N=$1", "N=$(cat number)", "eval N=K", ": ${N:=K}",
    "bash child.sh", "source child.sh", "bash -c 'train a$A b$B c$C d${D:-none}'", "N=K & wait", "N=$((0K % 8 + 1))",
    "train a$A b$B c$C d$D",
)  # fmt: skip
COMPOUND = (
    "if TEST; then BODY; fi", "if TEST; then BODY; elif TEST; then BODY; else BODY; fi", "TEST && { BODY; }",
    "TEST || { BODY; }", "TEST && N=K || M=K", "( BODY )", "{ BODY; } | cat", "for N in 1 K 8; do LOOP; done",
    "for N in {1..3}; do LOOP; done", "for ((iID = 0; iID < 3; iID++)); do N=$iID; LOOP; done",
    "iID=0; while [ $iID -lt 2 ]; do iID=$((iID + 1)); LOOP; done", "while read N; do LOOP; done < number",
    "for file in *.sh; do LOOP; done", "case $N in 1|2) BODY;; 4) BODY;; *) BODY;; esac",
    "fID() { local N=K; BODY; }; fID", "fID() { BODY; TEST && return; BODY; }; fID",
    "fID() { TEST || return 1; N=$1; }; if fID K; then BODY; fi", "( TEST || exit 1; BODY ) && N=K",
)  # fmt: skip
CHILD = "A=$((${B:-1} + 20))\ntrain child a$A c${C:-none}\n"


def statement(rng, depth):
    text = rng.choice(COMPOUND if depth and rng.random() < 0.5 else SIMPLE).replace("ID", str(rng.randrange(10**6)))
    text = text.replace("LOOP", rng.choice(["BODY", "BODY; TEST && break; BODY", "if TEST; then continue; fi; BODY"]))
    while "TEST" in text:
        text = text.replace("TEST", rng.choice(TESTS), 1)
    for word, value in (("UNSET", "unset_one"), ("N", rng.choice(NAMES)), ("M", rng.choice(NAMES))):
        text = text.replace(word, value)
    text = text.replace("K", str(rng.randrange(1, 8)))
    first, *rest = text.split("BODY")
    return first + "".join(statement(rng, depth - 1) + after for after in rest)


def both_readings(seed):
    rng = random.Random(seed)
    text = "\n".join(["A=1; B=2; C=3; D=4", *(statement(rng, 2) for _ in range(3)), "train last a$A b$B c$C d$D\n"])
    ran = subprocess.run(["bash", "-c", text], capture_output=True, text=True, check=False, timeout=20)
    script = Script({"child.sh": CHILD}.get, {})
    script.read(text, ["run.sh"])
    read = [command.words[1:] for command in script.commands if command.words[0] == "train"]
    return text, [line.split() for line in ran.stdout.splitlines()], read


def agrees(real, read):
    pairs = zip(real, read, strict=False)
    return len(real) == len(read) and all(is_unresolved(ours) or ours == its for its, ours in pairs)


@pytest.fixture(autouse=True)
def folder(program):
    program("train", 'echo "$@"')
    for name, text in (("here", "x\n"), ("number", "6\n"), ("child.sh", CHILD)):
        Path(name).write_text(text)


@pytest.mark.parametrize("first_seed", range(0, 400, 100))
def test_what_is_read_is_what_bash_does(first_seed):
    known = 0
    for seed in range(first_seed, first_seed + 100):
        text, real, read = both_readings(seed)
        if real[-1:] and real[-1][0] == "last":  # bash may give up a line, as on an empty operand
            assert agrees(real[-1], read[-1]), (text, real[-1], read[-1])
        assert all(any(agrees(run, ours) for ours in read) for run in real), (text, real, read)
        known += sum(not is_unresolved(word) for word in read[-1][1:])
    assert known > 280  # of 400: calling everything unknown would pass the rest
