"""Branches, loops and jumps. Where only running the script would settle a test, every way is followed."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import partial
from typing import NamedTuple

from tree_sitter import Node

from llmplan.catalogs.readers.settings import is_unresolved
from llmplan.catalogs.readers.shell.arithmetic import UnknownNumberError, calculated, number
from llmplan.catalogs.readers.shell.expansion import Variables, is_unknown
from llmplan.catalogs.readers.shell.state import ShellState, merged
from llmplan.catalogs.readers.shell.syntax import between, line_of, part, parts, text_of
from llmplan.catalogs.readers.shell.utilities import holds
from llmplan.engine.errors import InputError

MAX_STATEMENTS = 20_000
_MOST_ROUNDS = 200  # of a while loop, after which what it changes is unknown
_OTHER_DEVICE = re.compile(r"(?<!!= )(?<!!= \")\b(npu|ascend|xpu)\b")  # scripts test for these, and else use GPUs

# A command's status: true, false, or None where only running it would tell.
Status = bool | None


class JumpError(Exception):
    """break, continue, return or exit."""

    def __init__(self, kind: str, status: Status = None) -> None:
        self.kind, self.status = kind, status


class _Landing(NamedTuple):
    """Where jumps of one kind end, with the paths that have jumped there."""

    kind: str
    states: list[ShellState]
    statuses: list[Status]


def _all(statuses: Iterable[Status]) -> Status:
    found = set(statuses)
    if False in found:
        return False
    return None if None in found else True


def _not(status: Status) -> Status:
    return None if status is None else not status


def agreed(statuses: Iterable[Status]) -> Status:
    found = set(statuses)
    return found.pop() if len(found) == 1 else None


def _gives_up(body: Sequence[Node]) -> bool:
    return any(statement.type == "command" and text_of(part(statement, "name")) == "exit" for statement in body)


class Flow:
    """A node of type T is run by the method _on_T, or else its parts are."""

    variables: Variables

    def __init__(self, *, is_lenient: bool) -> None:
        """A lenient reading goes on where the script would stop for want of an argument."""
        self._is_lenient = is_lenient
        self.guesses: list[str] = []
        self.faults: list[str] = []
        self._statements = self._doubts = 0
        self._landings: list[_Landing] = []

    def _run_all(self, nodes: Iterable[Node]) -> Status:
        """The status of the last."""
        status: Status = True
        for node in nodes:
            if node.next_sibling and node.next_sibling.type == "&":
                self._in_subshell(partial(self._run, node))
                status = True
            else:
                status = self._run(node)
        return status

    def _run(self, node: Node) -> Status:
        self._statements += 1
        if self._statements > MAX_STATEMENTS:
            raise InputError(f"the script takes more than the limit of {MAX_STATEMENTS:,} statements")
        if node.is_error:
            self.faults.append(f"Line {line_of(node)} of the script could not be parsed.")
        if node.type == "compound_statement" and node.children[0].type == "((":
            return self._is_nonzero(node)
        if handler := getattr(self, f"_on_{node.type}", None):
            status: Status = handler(node)
            return status
        return self._run_all(parts(node))

    def _is_nonzero(self, node: Node) -> Status:
        try:
            return bool(number(node, self.variables))
        except UnknownNumberError:
            return None

    @contextmanager
    def _landing(self, kind: str, line: int) -> Iterator[_Landing]:
        outer = self._landings
        self._landings = [*outer, landing := _Landing(kind, [], [])]
        try:
            yield landing
        except JumpError as jump:
            if jump.kind == kind:
                landing.statuses.append(jump.status)
            elif landing.states:  # the paths that landed go on without this one
                self._set_aside(jump)
                self.variables.restore(landing.states[0])
            else:
                raise
        finally:
            self._landings = outer
        if landing.states:
            self.variables.restore(merged([*landing.states, self.variables.state()], line))

    def _set_aside(self, jump: JumpError) -> None:
        if landing := next((each for each in reversed(self._landings) if each.kind == jump.kind), None):
            landing.states.append(self.variables.state())
            landing.statuses.append(jump.status)

    def _in_subshell(self, run: Callable[[], Status]) -> Status:
        """What it sets is lost, and a jump ends only it."""
        before, landings = self.variables.state(), self._landings
        self._landings = [exits := _Landing("exit", [], [])]
        try:
            status = run()
        except JumpError as jump:
            status = jump.status
        self._landings = landings
        self.variables.restore(before)
        return agreed([status, *exits.statuses])

    def _any_of(self, ways: Sequence[Callable[[], Status]], line: int) -> Status:
        before, states, statuses, jumps = self.variables.state(), [], [], []
        self._doubts += 1
        for way in ways:
            self.variables.restore(before)
            try:
                statuses.append(way())
                states.append(self.variables.state())
            except JumpError as jump:
                self._set_aside(jump)
                jumps.append(jump)
        self._doubts -= 1
        if not states:
            raise jumps[-1]
        self.variables.restore(merged(states, line))
        return agreed(statuses)

    def _if(self, status: Status, then: Callable[[], Status], otherwise: Callable[[], Status], line: int) -> Status:
        if status is None:
            return self._any_of((then, otherwise), line)
        return then() if status else otherwise()

    def _on_subshell(self, node: Node) -> Status:
        return self._in_subshell(partial(self._run_all, parts(node)))

    def _on_pipeline(self, node: Node) -> Status:
        return [self._in_subshell(partial(self._run, each)) for each in parts(node)][-1]

    def _on_negated_command(self, node: Node) -> Status:
        return _not(self._run_all(parts(node)))

    def _on_list(self, node: Node) -> Status:
        left, *right = parts(node)
        status, go_on = self._run(left), partial(self._run_all, right)
        if any(child.type == "&&" for child in node.children):
            return self._if(status, go_on, lambda: False, line_of(node))
        return self._if(status, lambda: True, go_on, line_of(node))

    def _test(self, node: Node, *, is_double: bool) -> Status:
        inner = [child for child in parts(node) if child.type != "test_operator"]
        sign, test = text_of(part(node, "operator")), partial(self._test, is_double=is_double)
        if sign in ("&&", "-a"):
            return _all(map(test, inner))
        if sign in ("||", "-o"):
            return _not(_all(_not(test(side)) for side in inner))
        if sign == "!":
            return _not(test(inner[0]))
        if node.type in ("test_command", "parenthesized_expression"):
            return test(inner[0]) if inner else False
        if not sign or not inner:
            return holds([self.variables.text(node)])
        *left, right = map(self.variables.text, inner)
        is_quoted = inner[-1].type in ("string", "raw_string") and "=" in sign
        return holds([*left, sign, right], is_pattern=is_double and not is_quoted)

    def _on_test_command(self, node: Node) -> Status:
        return self._test(node, is_double=node.children[0].type == "[[")

    def _guess(self, branch: Node, reason: str) -> None:
        self.guesses.append(f"The branch at line {line_of(branch)} is taken, as {reason}.")

    def _clauses(self, clauses: Sequence[Node], otherwise: Callable[[], Status]) -> Status:
        if not clauses:
            return otherwise()
        clause = clauses[0]
        status = self._run_all(child for child in parts(clause) if child.start_byte < _then_byte(clause))
        if status is None and _OTHER_DEVICE.search(between(clause, clause.start_byte, _then_byte(clause))):
            status = False
        later = partial(self._clauses, clauses[1:], otherwise)
        return self._if(status, partial(self._run_all, _body_of(clause)), later, line_of(clause))

    def _on_if_statement(self, node: Node) -> Status:
        clauses = [node, *(child for child in node.children if child.type == "elif_clause")]
        last = next((parts(child) for child in node.children if child.type == "else_clause"), [])
        doubts = self._doubts

        def otherwise() -> Status:
            if len(clauses) > 1 and _gives_up(last) and self._doubts == doubts and self._is_lenient:
                self._guess(node, "the script needs an argument or a variable to choose one")
                return self._run_all(_body_of(node))
            return self._run_all(last)

        return self._clauses(clauses, otherwise)

    def _on_case_statement(self, node: Node) -> Status:
        subject = self.variables.text(part(node, "value"))
        items = [child for child in node.children if child.type == "case_item"]
        patterns = {item: item.children_by_field_name("value") for item in items}
        bodies = {item: [child for child in parts(item) if child not in patterns[item]] for item in items}
        on_gpus = [item for item in items if not _OTHER_DEVICE.search(text_of(part(item, "value")))] or items
        if any(child.type in (";&", ";;&") for item in items for child in item.children):
            return agreed([self._if(None, partial(self._run_all, bodies[item]), bool, line_of(node)) for item in items])
        if is_unknown(subject):
            has_default = any(text_of(each) == "*" for item in items for each in patterns[item])
            has_default |= on_gpus != items  # the device is a GPU
            ways = [
                partial(self._run_all, body) for body in (*map(bodies.__getitem__, on_gpus), *[[]] * (not has_default))
            ]
            return self._any_of(ways, line_of(node))
        text = re.sub(r"\$\{\w+\}", "", subject)  # a variable that is never set is empty
        texts = {item: [self.variables.text(each) for each in patterns[item]] for item in items}
        chosen = next((item for item in items if any(fnmatchcase(text, each) for each in texts[item])), None)
        is_open = is_unresolved(subject) or not subject
        if items and is_open and (chosen is None or _gives_up(bodies[chosen])) and self._is_lenient:
            chosen = on_gpus[0]
            self._guess(chosen, f"{subject or 'what chooses one'} is not known")
        return self._run_all(bodies[chosen]) if chosen else True

    def _round(self, body: Node) -> None:
        with self._landing("continue", line_of(body)):
            self._run(body)

    def _repeat(self, test: Callable[[], Status], one_round: Callable[[], object], line: int) -> None:
        """Once it is not known whether it goes on, a round is run until that changes nothing more."""

        def more() -> Status:
            one_round()
            return True

        with self._landing("break", line) as landing:
            for _ in range(_MOST_ROUNDS):
                if (status := test()) is False:
                    return
                if status is None or landing.states:
                    break
                one_round()
            for _ in range(_MOST_ROUNDS):
                before = self.variables.state()
                self._any_of((more, bool), line)
                test()
                if self.variables.state() == before:
                    return

    def _on_while_statement(self, node: Node) -> Status:
        *conditions, body = parts(node)
        is_until = node.children[0].type == "until"

        def test() -> Status:
            status = self._run_all(conditions)
            return _not(status) if is_until else status

        self._repeat(test, partial(self._round, body), line_of(node))
        return None

    def _on_c_style_for_statement(self, node: Node) -> Status:
        def calculate(field: str) -> Status:
            texts = [text_of(each) for each in node.children_by_field_name(field) if each.is_named]
            return self._calculate(",".join(texts)) if texts else True

        def one_round() -> None:
            self._round(part(node, "body") or node.children[-1])
            calculate("update")

        calculate("initializer")
        self._repeat(partial(calculate, "condition"), one_round, line_of(node))
        return None

    def _calculate(self, expression: str) -> Status:
        result = calculated(expression, self.variables)
        return None if is_unresolved(result) else result != "0"

    def _on_for_statement(self, node: Node) -> Status:
        name, body = text_of(part(node, "variable")), part(node, "body") or node.children[-1]
        words = [word for value in node.children_by_field_name("value") for word in self.variables.words(value)]
        if not any(child.type == "in" for child in node.children):
            words = self.variables.arguments[1:]

        def one_round(word: str) -> None:
            self.variables.assign(name, word)
            self._round(body)

        with self._landing("break", line_of(node)):
            for word in words:
                if is_unresolved(word) or re.search("[*?]", word):  # it may be any number of words
                    unknown = word if is_unresolved(word) else "$(files)"
                    self._repeat(lambda: None, partial(one_round, unknown), line_of(node))
                else:
                    one_round(word)
        return None


def _then_byte(clause: Node) -> int:
    return next((child.start_byte for child in clause.children if child.type == "then"), clause.end_byte)


def _body_of(clause: Node) -> list[Node]:
    after = (child for child in parts(clause) if child.start_byte > _then_byte(clause))
    return [child for child in after if not child.type.endswith("_clause")]
