"""Gather the files that a program names: its scripts, which count as code, and its data."""

import ast
import os
import re
import shlex
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePath

from evaluators.fingerprint import code, format3, source
from evaluators.fingerprint.code import digest
from evaluators.fingerprint.incidental import environment_variable, is_no_setting
from evaluators.fingerprint.record import Place
from evaluators.fingerprint.source import Source, syntax_digest
from evaluators.fingerprint.syntax import dotted, statements_in
from evaluators.fingerprint.uses import Use, Uses

_MOST_PLACES = 1000
_STARTERS = re.compile(r"subprocess|os\.(system|popen)|Popen|check_(call|output)|run_path|^run$")
_LONGEST_PATH = 1024
_NAMES_A_PLACE = re.compile(r"(dir|directory|path|file|filename|folder|root|^out|^output)$", re.I)
_NAMES_AN_OUTPUT = re.compile(
    r"(^|[_/.-])(out|outputs?|logs?|save|ckpts?|checkpoints?|cache|tmp|temp|results?)"
    r"(dir|file|path)?($|[_/.-])",
    re.I,
)


class Places:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.sources: dict[str, Source] = {}
        self.reached: list[ast.AST] = []
        """The code that counts. It says how each path is used."""
        self.scripts: dict[str, str] = {}
        self.format3: dict[str, str] = {}
        self.environment: set[str] = set()
        self._texts: dict[str, None] = {}
        self._held: dict[str, tuple[str, str, bool]] = {}

    def mention(self, text: str) -> None:
        """A text in the code, which may be a path."""
        if 0 < len(text) < _LONGEST_PATH:
            self._texts[text] = None

    def hold(self, name: str, label: str, text: str, is_momentary: bool = False) -> None:
        """A variable's value, which may be a path."""
        if len(self._held) < _MOST_PLACES and self._exists(text):
            self._held[name] = (label, text, is_momentary)

    def counts_by_content(self, label: str, value: str | PurePath) -> bool:
        """Whether it only says where something lies, so that it may be spelt otherwise."""
        text, use = str(value), self._use(label)
        if isinstance(value, PurePath) or os.path.isabs(text):
            return True
        if use & Use.WRITTEN and not use & Use.PASSED_ON:
            return True
        if _NAMES_A_PLACE.search(label):
            return self._exists(text) or self._is_output(label, text)
        return self._exists(text) and bool(use & Use.READ or re.search(r"[/.]", text))

    def data(self) -> dict[str, Place]:
        named = {text: ("", text, False) for text in self._texts if self._could_be_a_path(text)}
        named |= self._held
        read = [text for text in self._texts if self._use(text) == Use.READ]
        folders = [(name, text) for name, (_, text, _) in named.items()]
        for name, folder in [*folders, *(("", os.path.dirname(file)) for file in self.sources)]:
            for text in read if os.path.isdir(self._folder / folder) else ():
                inner = os.path.join(folder, text.lstrip("/"))
                if text not in named and self._exists(inner):
                    named[os.path.join(name, text.lstrip("/"))] = (text, inner, False)
        found, starts_programs = {}, self._starts_programs
        for name, (label, text, is_momentary) in named.items():
            is_only_read = self._use(label, text) & ~Use.GLANCED_AT == Use.READ
            if is_only_read or not (is_momentary or self._is_output(label, text)):
                # Another program, or a library, may write the file that the code then reads.
                is_only_read &= not (starts_programs or self._is_output(label, text))
                found[self.relative(name) if name == text else name] = Place(
                    self.relative(text), is_only_read
                )
        return {n: place for n, place in found.items() if place.path not in self.scripts}

    def stamp(self) -> str:
        texts = filter(self._exists, self._uses.words)
        read = [self._folder / text for text in sorted(texts) if self._use(text) & Use.READ]
        versions = [(stat.st_size, stat.st_mtime_ns) for stat in map(os.stat, read)]
        sources = sorted(source.version for source in self.sources.values())
        return digest(sources, self.scripts, versions)

    def command(self, words: list[str], beside: Path = Path()) -> None:
        with suppress(ValueError):
            words = [*words, *shlex.split(" ".join(words[1:]))]  # as after `sh -c`
        for before, word in zip(["", *words], words, strict=False):
            flag, _, text = word.rpartition("=")
            flag = flag or (before if before.startswith(("-", ">")) else "")
            path = self._folder / (text if self._exists(text) else beside / text)
            if before == "-m":
                self.imported(word, Path())
                self.imported(f"{word}.__main__", Path())
            elif not self._exists(text and str(path)) or code.is_library(str(path)):
                continue
            elif path.is_file() and source.is_script(path):
                self._script(path, as_module=False)
            elif not (os.path.isabs(text) and path.is_file() and os.access(path, os.X_OK)):
                label = "out" if ">" in flag else flag.lstrip("-").replace("-", "_")
                self.hold(text, label, self.relative(str(path)))

    def imported(self, module: str, beside: Path) -> None:
        """A module that is imported only later, or by another process, is read as source."""
        for folder in (beside, Path(), *map(Path, sys.path)):
            home = self._folder / folder
            if module.partition(".")[0] in code.OUR_PACKAGES and all(
                os.path.isdir(home / name) for name in code.OUR_PACKAGES
            ):
                return None  # evoladder itself, in whichever checkout
            stem = home.joinpath(*module.split("."))
            for path in filter(os.path.isfile, (Path(f"{stem}.py"), stem / "__init__.py")):
                is_library = code.is_library(os.path.abspath(path))
                return None if is_library else self._script(path, as_module=True)
        return None

    def relative(self, text: str) -> str:
        """The project may have moved."""
        path = Path(os.path.abspath(self._folder / text))
        return str(path.relative_to(self._folder) if path.is_relative_to(self._folder) else path)

    def _script(self, path: Path, as_module: bool) -> None:
        name = self.relative(str(path))
        if name in self.scripts:
            return
        with suppress(OSError, SyntaxError, ValueError, RecursionError):
            if python := source.python_script(path):
                body = python.body(as_module)
                self.scripts[name], self.sources[python.filename] = syntax_digest(body), python
                self._follow(body, path.parent)
            else:
                lines = source.script_lines(path)
                self.scripts[name] = digest(lines)
                for line in lines:
                    self.command(re.findall(r">+|[\w./=-]+", line), path.parent)
            self.format3[name] = format3.of_script(path, as_module)

    def _follow(self, body: Iterable[ast.stmt], beside: Path) -> None:
        self.reached += body
        for module in source.imported_by(body):
            self.imported(module, beside)
        for node in (node for statement in body for node in ast.walk(statement)):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                self.mention(node.value)
            elif (variable := environment_variable(node)) and not is_no_setting(variable):
                self.environment.add(variable)

    def run_scripts(self) -> None:
        """A script that the code names is one that it starts."""
        for text in list(self._texts) if self._starts_programs else ():
            for word in text.split():
                path = self._folder / word
                is_other = str(path) not in self.sources and not code.is_library(str(path))
                is_script = is_other and os.path.isfile(path) and source.is_script(path)
                if is_script and not Uses(self.reached).of(text) & Use.WRITTEN:
                    self._script(path, as_module=False)

    @property
    def _starts_programs(self) -> bool:
        nodes = (node for part in self.reached for node in ast.walk(part))
        return any(isinstance(n, ast.Call) and _STARTERS.search(dotted(n.func)) for n in nodes)

    def _could_be_a_path(self, text: str) -> bool:
        """A key or a message is none, though a folder has that name."""
        is_used = not self.reached or text in self._uses.words
        return self._exists(text) and (is_used or "." in text or "/" in text)

    def _is_output(self, label: str, text: str) -> bool:
        use = self._use(label, text)
        is_named_so = any(map(_NAMES_AN_OUTPUT.search, (label, os.path.basename(text))))
        return bool(use & Use.WRITTEN) or use == Use.GLANCED_AT or is_named_so

    def _use(self, label: str, text: str = "") -> Use:
        return self._uses.of(label) | self._uses.of(text if text in self._texts else "")

    @cached_property
    def _uses(self) -> Uses:
        """Ask once all the code is known. What the rest of a script does with a path is apart."""
        settings = (
            statement
            for found in self.sources.values()
            for statement in statements_in(found.tree.body)
            if isinstance(statement, ast.Assign | ast.AnnAssign)
        )
        return Uses([*self.reached, *settings])

    def _exists(self, text: str) -> bool:
        return 0 < len(text) < _LONGEST_PATH and os.path.exists(self._folder / text)
