"""Follows a script's assignments, branches, loops and functions, and collects the commands that it would start."""

import re
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from tree_sitter import Node

from llmplan.catalogs.readers.settings import is_unresolved
from llmplan.catalogs.readers.shell.arithmetic import UnknownNumberError, calculated, number
from llmplan.catalogs.readers.shell.expansion import Variables
from llmplan.catalogs.readers.shell.syntax import between, parse, part, parts, text_of
from llmplan.catalogs.readers.shell.utilities import holds, output_of
from llmplan.engine.errors import InputError

MAX_STATEMENTS = 20_000
MAX_DEPTH = 16  # of functions and scripts within each other
MAX_ITEMS = 100_000
MAX_CHARS = 2**21  # of a script and those that it starts, counted each time
_SILENT = ("echo", "printf", "cat", "cp", "mv", "mkdir", "cd", "pip", "set", "trap", "tee", "pkill", "grep", ":")
_SCRIPT_SUFFIXES = (".sh", ".bash", ".sbatch", ".slurm")
_OTHER_DEVICE = re.compile(r"(?<!!= )(?<!!= \")\b(npu|ascend|xpu)\b")  # scripts test for these, and else use GPUs
_ASSIGNED = re.compile(r"(?:^|[\s;(])([A-Za-z_]\w*)\+?=")

# A command's status: true, false, or None where only running it would tell.
Status = bool | None


class ShellCommand(NamedTuple):
    words: list[str]
    environment: Mapping[str, str]  # every variable, as scripts often leave out `export`
    is_under_srun: bool  # and so on every node of the job


def _all(statuses: Iterable[Status]) -> Status:
    found = set(statuses)
    if False in found:
        return False
    return None if None in found else True


def _not(status: Status) -> Status:
    return None if status is None else not status


class Script:
    """`text_at` gives the text of a script that this one starts, or None."""

    def __init__(self, text_at: Callable[[str], str | None], given: Mapping[str, str]) -> None:
        self.variables = Variables(self._output)
        self.commands: list[ShellCommand] = []
        self.files: dict[str, str] = {}  # written from here-documents
        self.guesses: list[str] = []
        self.faults: list[str] = []
        self._text_at = text_at
        self._functions: dict[str, Node] = {}
        self._statements = self._depth = self._chars = 0
        self._is_under_srun = False
        for name, value in given.items():
            self.variables.assign(name, value)

    def read(self, text: str, arguments: list[str] | None = None) -> None:
        self._chars += len(text)
        if self._chars > MAX_CHARS:
            raise InputError(f"with the scripts that it starts, it is longer than the limit of {MAX_CHARS >> 20} MiB")
        root = parse(text)
        self.variables.assigned_somewhere.update(_ASSIGNED.findall(re.sub(r"(?m)^[ \t]*#.*", "", text)))
        self._call(root, arguments or self.variables.arguments)

    def _call(self, body: Node, arguments: list[str]) -> None:
        if self._depth >= MAX_DEPTH:
            return
        outer, self.variables.arguments = self.variables.arguments, list(arguments)
        self._depth += 1
        self._run(body)
        self._depth -= 1
        self.variables.arguments = outer

    def _run_all(self, nodes: Iterable[Node]) -> Status:
        """The status of the last."""
        status = None
        for node in nodes:
            status = self._run(node)
        return status

    def _run(self, node: Node) -> Status:
        self._statements += 1
        if self._statements > MAX_STATEMENTS:
            raise InputError(f"the script takes more than the limit of {MAX_STATEMENTS:,} statements")
        if node.is_error:
            self.faults.append(f"Line {node.start_point.row + 1} of the script could not be parsed.")
        if node.type == "compound_statement" and node.children[0].type == "((":
            try:
                return bool(number(node, self.variables))
            except UnknownNumberError:
                return None
        if handler := getattr(self, f"_on_{node.type}", None):
            status: Status = handler(node)
            return status
        return self._run_all(parts(node))

    def _on_variable_assignment(self, node: Node) -> None:
        variables, target, value = self.variables, text_of(part(node, "name")), part(node, "value")
        name, _, index = target.removesuffix("]").partition("[")
        appends = any(child.type == "+=" for child in node.children)
        if value is None or value.type != "array":
            before = "".join(variables.items(target) or ()) if appends else ""
            key = index.strip("\"'") if re.fullmatch(r"[\"'\w.-]+", index) else variables.index(name, index or "0")
            text = variables.text(value)
            # In X=$X, the value still comes from outside.
            is_from_outside = not text and re.fullmatch(rf'"?\$\{{?{re.escape(name)}\}}?"?', text_of(value))
            variables.assign(name, f"${{{name}}}" if is_from_outside else before + text, key)
            return
        words = [word for item in parts(value) for word in variables.words(item)]
        array = variables.arrays[name] = variables.arrays.get(name, {}) if appends else {}
        for word in words:
            keyed = re.fullmatch(r"\[([^\]]+)\]=(.*)", word, re.DOTALL)
            array[keyed[1] if keyed else str(len(array))] = keyed[2] if keyed else word
        if len(array) > MAX_ITEMS:
            raise InputError(f"${name} grows past the limit of {MAX_ITEMS:,} items")

    def _on_unset_command(self, node: Node) -> None:
        for name in parts(node):
            self.variables.arrays.pop(text_of(name), None)

    def _on_function_definition(self, node: Node) -> None:
        self._functions[text_of(part(node, "name"))] = part(node, "body") or node.children[-1]

    def _on_negated_command(self, node: Node) -> Status:
        return _not(self._run_all(parts(node)))

    def _on_list(self, node: Node) -> Status:
        """After && an unknown status counts as success, and so does it before ||."""
        left, *right = parts(node)
        is_and = any(child.type == "&&" for child in node.children)
        status = self._run(left)
        if (status is not False) != is_and:
            return status
        last = self._run_all(right)
        return _all((status, last)) if is_and else last

    def _test(self, node: Node) -> Status:
        inner = [child for child in parts(node) if child.type != "test_operator"]
        sign = text_of(part(node, "operator"))
        if sign in ("&&", "-a"):
            return _all(map(self._test, inner))
        if sign in ("||", "-o"):
            return _not(_all(_not(self._test(side)) for side in inner))
        if sign == "!":
            return _not(self._test(inner[0]))
        if node.type in ("test_command", "parenthesized_expression"):
            return self._test(inner[0]) if inner else False
        if not sign:
            return holds([self.variables.text(node)])
        *left, right = map(self.variables.text, inner)
        return holds([*left, sign, right])

    def _on_test_command(self, node: Node) -> Status:
        return self._test(node)

    def _guess(self, branch: Node, reason: str) -> None:
        if re.search(r"\w\+?=", text_of(branch)):
            self.guesses.append(f"The branch at line {branch.start_point.row + 1} is taken, as {reason}.")

    def _on_if_statement(self, node: Node) -> None:
        clauses = [node, *(child for child in node.children if child.type == "elif_clause")]
        otherwise = next((child for child in node.children if child.type == "else_clause"), None)
        bodies = []
        for clause in clauses:
            then = next((child.start_byte for child in clause.children if child.type == "then"), clause.end_byte)
            body = [child for child in parts(clause) if child.start_byte > then and not child.type.endswith("_clause")]
            bodies.append(body)
            status = self._run_all(child for child in parts(clause) if child.start_byte < then)
            is_likely = not _gives_up(body) and not _OTHER_DEVICE.search(between(clause, clause.start_byte, then))
            if status is None and is_likely:
                self._guess(clause, "only running the script would settle its test")
            if status or (status is None and is_likely):
                self._run_all(body)
                return
        if len(clauses) > 1 and otherwise and _gives_up(parts(otherwise)):
            self._guess(node, "the script needs an argument or a variable to choose one")
            self._run_all(bodies[0])
        elif otherwise:
            self._run(otherwise)

    def _on_case_statement(self, node: Node) -> None:
        subject = self.variables.text(part(node, "value"))
        items = [child for child in node.children if child.type == "case_item"]
        for item in items:
            patterns = item.children_by_field_name("value")
            body = [child for child in parts(item) if child not in patterns]
            if any(fnmatchcase(subject, self.variables.text(each)) for each in patterns) and not _gives_up(body):
                self._run_all(body)
                return
        if items and (is_unresolved(subject) or not subject):
            item = next((item for item in items if not _OTHER_DEVICE.search(text_of(part(item, "value")))), items[0])
            self._guess(item, f"{subject or 'what chooses one'} is not known")
            self._run_all(child for child in parts(item) if child not in item.children_by_field_name("value"))

    def _on_for_statement(self, node: Node) -> None:
        for word in [word for value in node.children_by_field_name("value") for word in self.variables.words(value)]:
            self.variables.assign(text_of(part(node, "variable")), word)
            self._run(part(node, "body") or node.children[-1])

    def _on_while_statement(self, node: Node) -> None:
        """Once round is enough to see what it starts."""
        *conditions, body = parts(node)
        if self._run_all(conditions) is not (node.children[0].type == "until"):
            self._run(body)

    def _here_document(self, redirect: Node) -> str:
        body = next((child for child in redirect.children if child.type == "heredoc_body"), None)
        is_literal = any(child.type == "heredoc_start" and text_of(child)[0] in "'\"\\" for child in redirect.children)
        return text_of(body) if is_literal else self.variables.text(body)

    def _on_redirected_statement(self, node: Node) -> Status:
        body, redirects = part(node, "body"), node.children_by_field_name("redirect")
        document = next((self._here_document(each) for each in redirects if each.type == "heredoc_redirect"), None)
        redirects += [inner for each in redirects for inner in each.children_by_field_name("redirect")]
        targets = [each.children_by_field_name("destination") for each in redirects if each.type == "file_redirect"]
        if body is None or body.type != "command":
            return self._run(body) if body else None
        if document is not None and targets and targets[0]:
            self.files[self.variables.text(targets[0][0])] = document
        elif document is not None and text_of(part(body, "name")) in ("bash", "sh", "sbatch", "srun"):
            self.read(document)
        # The parser takes the words after a redirection for more of its targets.
        return self._on_command(body, [word for target in targets for word in target[1:]])

    def _words(self, command: Node, more: Iterable[Node] = ()) -> list[str]:
        nodes = [*command.children_by_field_name("name"), *command.children_by_field_name("argument"), *more]
        return [word for each in nodes for word in self.variables.words(each)]

    def _on_command(self, node: Node, more: Iterable[Node] = ()) -> Status:
        assignments = [child for child in node.children if child.type == "variable_assignment"]
        # The parser joins a line of several assignments to the command on the next.
        gaps = (
            between(node, one.end_byte, other.start_byte)
            for one, other in zip(assignments, parts(node)[1:], strict=False)
        )
        apart = max((count for count, gap in enumerate(gaps, 1) if "\n" in gap.replace("\\\n", "")), default=0)
        self._run_all(assignments[:apart])
        words = self._words(node, more)
        # The rest hold for this command alone.
        assignments = assignments[apart:]
        arrays = self.variables.arrays
        outer = {name: dict(arrays.get(name, ())) for name in (text_of(part(each, "name")) for each in assignments)}
        self._run_all(assignments)
        if words and words[0].startswith("--") and self.commands:
            line = node.start_point.row + 1
            self.faults.append(f"Line {line} is not part of the command above it: a backslash must end each line.")
        status = self._start(words) if words else None
        arrays.update(outer)
        return status

    def _start(self, words: list[str]) -> Status:
        name, *rest = words
        if name in self._functions:
            self._call(self._functions[name], [self.variables.arguments[0], *rest])
        elif name in ("true", "false"):
            return name == "true"
        elif name == "test":
            return holds(rest)
        elif name == "shift":
            del self.variables.arguments[1 : 1 + (int(rest[0]) if rest and rest[0].isdecimal() else 1)]
        elif name == "let":
            calculated(",".join(rest), self.variables)
        elif name == "eval":
            self.read(" ".join(rest))
        elif name not in _SILENT:
            self._launch(words)
        return None

    def _launch(self, words: list[str]) -> None:
        outer = self._is_under_srun
        self._is_under_srun = outer or "srun" in words[:2]
        if not self._follow(words):
            environment = {name: array["0"] for name, array in self.variables.arrays.items() if "0" in array}
            environment |= dict(word.split("=", 1) for word in words if re.match(r"[A-Z_]+=", word))
            self.commands.append(ShellCommand(words, environment, self._is_under_srun))
        self._is_under_srun = outer

    def _follow(self, words: list[str]) -> bool:
        """Reads the script that a command starts, if it starts one: after `bash -c`, or in a file."""
        for at, word in enumerate(words):
            is_after_shell = at > 0 and words[at - 1].rpartition("/")[2] in ("bash", "sh", "source", ".")
            if is_after_shell and re.fullmatch("-[a-z]*c", word) and words[at + 1 :]:
                self.read(words[at + 1], words[at + 2 :] or [words[at - 1]])
                return True
            is_sourced = at == 1 and words[0] in ("source", ".")
            if (is_sourced or word.endswith(_SCRIPT_SUFFIXES)) and (text := self._text_at(word)) is not None:
                self.read(text, None if is_sourced and not words[2:] else words[at:])
                return True
        return False

    def _output(self, node: Node, given: str = "") -> str:
        """What a command substitution prints."""
        if node.type == "command":
            words = self._words(node)
            return output_of(words, given, self.variables) if words else ""
        if node.type == "redirected_statement":
            documents = [self._here_document(each) for each in node.children if each.type == "heredoc_redirect"]
            return self._output(node.children[0], "".join(documents) or given)
        if node.type not in ("command_substitution", "pipeline"):
            return "$(command)"
        for child in parts(node):
            given = self._output(child, given if node.type == "pipeline" else "")
        return given.rstrip("\n") if node.type == "command_substitution" else given


def _gives_up(body: list[Node]) -> bool:
    return any(statement.type == "command" and text_of(part(statement, "name")) == "exit" for statement in body)
