"""Follows a script's assignments, functions and other scripts, and collects the commands that it would start."""

import posixpath
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple

from tree_sitter import Node

from llmplan.catalogs.readers.settings import is_unresolved, without_secrets
from llmplan.catalogs.readers.shell.expansion import Variables
from llmplan.catalogs.readers.shell.flow import Flow, JumpError, Status, agreed
from llmplan.catalogs.readers.shell.state import Array, ShellState, unknown_from
from llmplan.catalogs.readers.shell.syntax import between, line_of, parse, part, parts, text_of
from llmplan.catalogs.readers.shell.utilities import holds, output_of, read_into
from llmplan.engine.errors import InputError

MAX_DEPTH = 16  # of functions and scripts within each other
MAX_CHARS = 2**21  # of a script and those that it starts, counted each time
_SUCCEED = ("true", ":", "echo", "printf", "cp", "mv", "mkdir", "pip", "trap", "tee", "module", "conda", "sleep")
_SCRIPT_SUFFIXES = (".sh", ".bash", ".sbatch", ".slurm")
# They may name a script, and never start it.
_FILE_TOOLS = (
    *("cat", "chmod", "curl", "diff", "git", "grep", "head", "ln", "ls", "md5sum", "rm", "rsync", "scp", "sed"),
    *("sha256sum", "shellcheck", "tail", "tar", "touch", "wc", "wget"),
)
_SHELLS = ("bash", "sh", "sbatch", "srun")
_ASSIGNED = re.compile(r"(?:^|[\s;(])([A-Za-z_]\w*)\+?=")
# Files and commands that only set up the software.
_SET_UP = re.compile(r"activate|conda|mamba|bashrc|profile|module|lmod|spack|pyenv|set_?(up_?)?(env|vars)|hpcx|/opt/")
_FOLDER = "the working folder"  # kept among the variables, so that a subshell's cd ends with it


class ShellCommand(NamedTuple):
    words: list[str]
    environment: Mapping[str, str]
    is_under_srun: bool  # and so on every node of the job
    folder: str  # that the script has changed to, if any
    submitted: str  # the script that was handed to sbatch for it, with sbatch's own flags as #SBATCH lines


class Script(Flow):
    """`text_at` gives the text of a script that this one starts, or None."""

    def __init__(
        self, text_at: Callable[[str], str | None], environment: Mapping[str, str], *, is_lenient: bool = False
    ) -> None:
        super().__init__(is_lenient=is_lenient)
        self.variables = Variables(self._output)
        self.commands: list[ShellCommand] = []
        self.files: dict[str, str] = {}  # written from here-documents
        self._text_at = text_at
        self._functions: dict[str, Node] = {}
        self._shadowed: list[dict[str, Array | None]] = []  # by the local variables of each function that is running
        self._depth = self._chars = 0
        self._submitted = ""
        self._handed: list[str] = []  # the scripts that are running in other shells
        self._is_under_srun = self._exports_all = False
        for name, value in environment.items():
            self.variables.assign(name, value)
        self.variables.exported = frozenset(environment)

    def read(self, text: str, arguments: list[str]) -> None:
        with suppress(JumpError):
            self._source(text, arguments)

    def _source(self, text: str, arguments: list[str] | None = None, *, may_return: bool = True) -> Status:
        self._chars += len(text)
        if self._chars > MAX_CHARS:
            raise InputError(f"with the scripts that it starts, it is longer than the limit of {MAX_CHARS >> 20} MiB")
        self.variables.assigned_somewhere.update(_ASSIGNED.findall(re.sub(r"(?m)^[ \t]*#.*", "", text)))
        return self._call(parse(text), arguments, "return" if may_return else "")

    def _call(self, body: Node, arguments: list[str] | None, ended_by: str = "return") -> Status:
        if self._depth >= MAX_DEPTH:
            raise InputError(f"its functions and scripts call each other deeper than the limit of {MAX_DEPTH}")
        outer = self.variables.arguments
        self.variables.arguments = list(arguments or outer)
        self._depth += 1
        try:
            with self._landing(ended_by, line_of(body)) as landing:
                landing.statuses.append(self._run(body))
        finally:
            self._depth -= 1
            if arguments:
                self.variables.arguments = outer
        return agreed(landing.statuses)

    def _call_function(self, name: str, arguments: list[str]) -> Status:
        shadowed: dict[str, Array | None] = {}
        self._shadowed.append(shadowed)
        try:
            return self._call(self._functions[name], [self.variables.arguments[0], *arguments])
        finally:
            self._shadowed.pop()
            self._put_back(shadowed)

    def _put_back(self, arrays: Mapping[str, Array | None]) -> None:
        for name, array in arrays.items():
            self.variables.arrays.pop(name, None)
            if array is not None:
                self.variables.arrays[name] = array

    def _in_child(self, text: str, arguments: list[str]) -> Status:
        """Another shell, which has only the exported variables."""

        def run() -> Status:
            state = self.variables.state()
            kept = {name: array for name, array in state.arrays.items() if name in state.exported or name == _FOLDER}
            self.variables.restore(ShellState(kept, arguments, state.exported))
            return self._source(text)

        outer = self._exports_all, self.variables.unread, dict(self._functions)
        self._exports_all = False
        status = self._in_subshell(run)
        self._exports_all, self.variables.unread, self._functions = outer
        return status

    def _hand_to(self, words: list[str], text: str, arguments: list[str]) -> None:
        """`words` start a shell, or submit a job."""
        outer = self._submitted
        if text in self._handed:  # a job that submits itself again does nothing new
            return
        if "sbatch" in words[:2]:
            heading = "".join(takewhile(lambda line: line.lstrip()[:1] in ("", "#"), text.splitlines(keepends=True)))
            self._submitted = f"{heading}\n#SBATCH {' '.join(words[1:])}\n"
        self._handed.append(text)
        self._in_child(text, arguments)
        self._handed.pop()
        self._submitted = outer

    def _on_variable_assignment(self, node: Node) -> Status:
        variables, target, value = self.variables, text_of(part(node, "name")), part(node, "value")
        name, _, index = target.removesuffix("]").partition("[")
        appends = any(child.type == "+=" for child in node.children)
        if self._exports_all:
            variables.exported |= {name}
        if value is not None and value.type == "array":
            words = [word for item in parts(value) for word in variables.words(item)]
            variables.assign_items(name, words, appends=appends)
            return True
        before = "".join(variables.items(target) or ()) if appends else ""
        is_named = re.fullmatch(r"[\"'\w.-]+", index) and index not in variables.arrays
        key = index.strip("\"'") if is_named else variables.index(name, index or "0")
        text = variables.text(value)
        # In X=$X, the value still comes from outside.
        is_from_outside = not text and re.fullmatch(rf'"?\$\{{?{re.escape(name)}\}}?"?', text_of(value))
        if is_unresolved(key):
            variables.forget([name], key)
        else:
            variables.assign(name, f"${{{name}}}" if is_from_outside else before + text, key)
        return None if is_unresolved(text) else True

    def _declare(self, name: str, keyword: str, flags: str, line: int) -> None:
        variables = self.variables
        if is_unresolved(name):
            self._lose_track(name, f"what line {line} exports")
        if self._shadowed and keyword in ("local", "declare", "typeset") and "g" not in flags:
            self._shadowed[-1].setdefault(name, variables.arrays.get(name))
            variables.assigned_somewhere.add(name)
        if keyword == "export" or "x" in flags:
            variables.exported = variables.exported - {name} if "n" in flags else variables.exported | {name}
        elif "n" in flags:
            self._lose_track(unknown_from(line), f"the reference at line {line}")
        elif re.search("[ilu]", flags):  # arithmetic, or a change of case
            variables.unfollowed[name] = unknown_from(line)

    def _on_declaration_command(self, node: Node) -> Status:
        keyword, variables = node.children[0].type, self.variables
        flags = "".join(text_of(each) for each in parts(node) if text_of(each).startswith("-"))
        for each in parts(node):
            if each.type == "variable_assignment":
                self._declare(text_of(part(each, "name")), keyword, flags, line_of(node))
                self._run(each)
                continue
            for name, equals, value in (word.partition("=") for word in variables.words(each) if word[0] != "-"):
                self._declare(name, keyword, flags, line_of(node))
                if equals:
                    variables.assign(name, value)
                elif keyword == "local":
                    variables.arrays.pop(name, None)
        return True

    def _on_unset_command(self, node: Node) -> Status:
        for name, is_item, _ in (self.variables.text(each).partition("[") for each in parts(node)):
            self.variables.arrays.pop(name, None)
            self.variables.exported -= {name}
            self.variables.forget([name] if is_item else [], unknown_from(line_of(node)))
        return True

    def _on_function_definition(self, node: Node) -> Status:
        self._functions[text_of(part(node, "name"))] = part(node, "body") or node.children[-1]
        return True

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
        elif document is not None:
            # The parser puts the `| sbatch` of `cat <<END | sbatch` inside the here-document's node.
            pipes = (inner for each in redirects for inner in each.children if inner.type == "pipeline")
            reader = self._words(next((parts(pipe)[0] for pipe in pipes), body))
            if reader and reader[0] in _SHELLS:
                self._hand_to(reader, document, [""])
        # The parser takes the words after a redirection for more of its targets.
        return self._on_command(body, [word for target in targets for word in target[1:]], self._given(node))

    def _given(self, node: Node) -> str | None:
        """What <<< hands to a command."""
        texts = (parts(each)[-1] for each in node.children if each.type == "herestring_redirect" and parts(each))
        return next(map(self.variables.text, texts), None)

    def _words(self, command: Node, more: Iterable[Node] = ()) -> list[str]:
        nodes = [*command.children_by_field_name("name"), *command.children_by_field_name("argument"), *more]
        return [word for each in nodes for word in self.variables.words(each)]

    def _on_command(self, node: Node, more: Iterable[Node] = (), given: str | None = None) -> Status:
        assignments = [child for child in node.children if child.type == "variable_assignment"]
        # The parser joins a line of several assignments to the command on the next.
        gaps = (
            between(node, one.end_byte, other.start_byte)
            for one, other in zip(assignments, parts(node)[1:], strict=False)
        )
        apart = max((count for count, gap in enumerate(gaps, 1) if "\n" in gap.replace("\\\n", "")), default=0)
        self._run_all(assignments[:apart])
        words = self._words(node, more)
        given = self._given(node) if given is None else given
        if not words:
            return self._run_all(assignments[apart:])
        # The rest hold for this command alone.
        variables, names = self.variables, [text_of(part(each, "name")) for each in assignments[apart:]]
        outer, newly_exported = {name: variables.arrays.get(name) for name in names}, set(names) - variables.exported
        self._run_all(assignments[apart:])
        variables.exported |= newly_exported
        if words[0].startswith("--") and self.commands:
            line = line_of(node)
            self.faults.append(f"Line {line} is not part of the command above it: a backslash must end each line.")
        try:
            return self._start(words, given, line_of(node))
        finally:
            self._put_back(outer)
            variables.exported -= newly_exported

    def _jump(self, kind: str, operand: str, line: int) -> Status:
        if kind == "exit" and self._is_lenient and not self._doubts:
            self.guesses.append(f"With no arguments the script stops at line {line}, which is passed over.")
            return None
        if kind in ("break", "continue") and operand not in ("", "1"):
            self._lose_track(unknown_from(line), f"the {kind} at line {line}")
        raise JumpError(kind, operand == "0" if operand.isdecimal() else None)

    def _start(self, words: list[str], given: str | None, line: int) -> Status:
        variables = self.variables
        match words:
            case [name, *rest] if name in self._functions:
                return self._call_function(name, rest)
            case ["break" | "continue" | "return" | "exit" as kind, *rest]:
                return self._jump(kind, "".join(rest), line)
            case ["false"]:
                return False
            case ["test", *rest]:
                return holds(rest)
            case ["shift", *rest]:
                del variables.arguments[1 : 1 + (int(rest[0][:9]) if rest and rest[0].isdecimal() else 1)]
            case ["let", *rest]:
                return self._calculate(",".join(rest))
            case ["set", "--", *rest]:
                variables.arguments[1:] = rest
            case ["set", *rest]:
                switches = [word[0] == "-" for word in rest if re.fullmatch("[-+][a-z]*a[a-z]*", word)]
                self._exports_all = switches[-1] if switches else self._exports_all or "allexport" in rest
            case ["cd", *rest] if rest:
                variables.assign(_FOLDER, posixpath.join(self._folder, rest[-1]))
            case ["getopts", *_] if not variables.arguments[1:]:
                return False
            case ["read" | "mapfile" | "readarray" | "getopts", *_] | ["printf", "-v", *_]:
                return read_into(variables, words, given, unknown_from(line))
            case ["eval", *rest] if is_unresolved("".join(rest[:1])):
                self._lose_track(rest[0], f"what line {line} evaluates")
            case ["eval", *rest]:
                return self._source(" ".join(rest), may_return=False)
            case ["source" | ".", file, *rest]:
                return self._source_file(file, rest, line)
            case [name, *_] if name not in _SUCCEED:
                return self._launch(words)
        return True

    @property
    def _folder(self) -> str:
        return self.variables.arrays.get(_FOLDER, {}).get("0", "")

    def _script_text(self, name: str) -> str | None:
        in_folder = self._text_at(posixpath.join(self._folder, name)) if self._folder else None
        return in_folder or self.files.get(name) or self._text_at(name)

    def _lose_track(self, unknown: str, what: str) -> None:
        """After code that can't be read, any variable may have any value."""
        if not _SET_UP.search(f"{unknown} {what}"):
            self.faults.append(f"Any variable may be changed by {what}, which could not be read.")
            self.variables.forget([name for name in self.variables.arrays if not name.startswith("SLURM_")], unknown)
            self.variables.arrays.pop(_FOLDER, None)
            self.variables.arrays.pop("IFS", None)
            self.variables.unread = unknown

    def _source_file(self, name: str, arguments: list[str], line: int) -> Status:
        is_users_own = re.search(r"bashrc|profile|activate$|conda\.sh", name)
        if not is_users_own and (text := self._script_text(name)) is not None:
            return self._source(text, [name, *arguments] if arguments else None)
        self._lose_track(unknown_from(line), name)
        return True

    def _launch(self, words: list[str]) -> Status:
        outer = self._is_under_srun
        self._is_under_srun = outer or "srun" in words[:2]
        if words[0] not in _FILE_TOOLS and not self._follow(words):
            environment = self.variables.environment
            environment |= without_secrets(dict(word.split("=", 1) for word in words if re.match(r"[A-Z_]+=", word)))
            self.commands.append(ShellCommand(words, environment, self._is_under_srun, self._folder, self._submitted))
        self._is_under_srun = outer
        return None

    def _follow(self, words: list[str]) -> bool:
        """Reads the script that a command starts, if it starts one: after `bash -c`, or in a file."""
        for at, word in enumerate(words):
            is_after_shell = any(each.rpartition("/")[2] in _SHELLS[:2] for each in words[max(0, at - 3) : at])
            if is_after_shell and re.fullmatch("-[a-z]*c", word) and words[at + 1 :]:
                self._in_child(words[at + 1], words[at + 2 :] or ["bash"])
                return True
            if word.startswith("--wrap=") and words[0] == "sbatch":
                self._hand_to(words[:at] + words[at + 1 :], word.partition("=")[2], [""])
                return True
            if word.endswith(_SCRIPT_SUFFIXES) and (text := self._script_text(word)) is not None:
                self._hand_to(words[:at], text, words[at:])
                return True
        return False

    def _output(self, node: Node, given: str = "") -> str:
        """What a command substitution prints."""
        if node.type == "command":
            words, text = self._words(node), self._given(node)
            return output_of(words, given if text is None else f"{text}\n", self.variables) if words else ""
        if node.type == "redirected_statement":
            documents = [self._here_document(each) for each in node.children if each.type == "heredoc_redirect"]
            return self._output(node.children[0], "".join(documents) or self._given(node) or given)
        if node.type == "pipeline":
            for child in parts(node):
                given = self._output(child, given)
            return given
        if node.type == "command_substitution":
            return "".join(map(self._output, parts(node))).rstrip("\n")
        return "$(command)"
