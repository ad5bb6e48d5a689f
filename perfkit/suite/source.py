"""A suite's text, and the line on which each key stands."""

import ast
import keyword
import textwrap
import tomllib
import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from perfkit._errors import PerfkitError
from perfkit.protocol.specs import Snippet

Key = tuple[str, ...]


@dataclass(frozen=True)
class Source:
    name: str
    text: str

    def parse(self) -> dict[str, Any]:
        try:
            return tomllib.loads(self.text)
        except tomllib.TOMLDecodeError as error:
            raise PerfkitError(f"{self.name}: not valid TOML: {error}") from None
        except (RecursionError, ValueError):
            raise PerfkitError(f"{self.name}: its values are too long or nest too deeply") from None

    @cached_property
    def _places(self) -> dict[Key, tuple[int, bool]]:
        """Each key's line, and whether its value starts on the next. tomllib keeps no positions."""
        places: dict[Key, tuple[int, bool]] = {}
        table: Key = ()
        statement: list[str] = []
        for number, line in enumerate(self.text.split("\n"), start=1):
            statement.append(line)
            if len(statement) > 1 and not any(closer in line for closer in ("]", "}", '"""', "'''")):
                continue
            if len(statement) > 1 and line.rstrip().endswith("},"):
                continue  # one entry of a long list
            try:
                keys = _paths(tomllib.loads("\n".join(statement)))
            except tomllib.TOMLDecodeError:
                continue
            opens = len(statement) > 1 and statement[0].endswith(('"""', "'''"))
            is_header = statement[0].lstrip().startswith("[")
            for key in keys:
                places.setdefault(key if is_header else table + key, (number - len(statement) + 1, opens))
            table = keys[-1] if is_header else table
            statement = []
        return places

    def _nearest(self, key: Key) -> Key:
        while key and key not in self._places:
            key = key[:-1]
        return key

    def _as_written(self, key: Key) -> Key:
        """Return a key as its author typed it, without the `default` that a single value stands for."""
        return key[:-1] if key[-1:] == ("default",) and key not in self._places else key

    def place(self, key: Key) -> str:
        line = f":{self._places[nearest][0]}" if (nearest := self._nearest(key)) else ""
        return f"{self.name}{line}: {'.'.join(self._as_written(key))}"

    def error(self, key: Key, cause: str, hint: str | None = None) -> PerfkitError:
        return PerfkitError(f"{self.place(key)}: {cause}", hint)

    def snippet(self, key: Key, text: str, *, expression: bool = False) -> Snippet:
        """Return a snippet after checking it by compiling, which runs nothing."""
        line, opens = self._places.get(self._nearest(key), (1, False))
        text = textwrap.dedent(text).rstrip()
        body = text.lstrip("\n")
        snippet = Snippet(".".join(self._as_written(key)), body, line + opens + len(text) - len(body))
        try:
            with warnings.catch_warnings(action="ignore"):
                flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT if "run" in key[1:] else 0
                compile(body, snippet.key, "eval" if expression else "exec", flags, dont_inherit=True)
                if "run" in key[1:] and "*" in body:
                    _refuse_star_import(body)
        except SyntaxError as error:
            lines = body.split("\n")
            offset = min(error.lineno or 1, len(lines)) - 1
            kind = "an expression" if expression else "Python"
            raise PerfkitError(
                f"{self.name}:{snippet.line + offset}: {snippet.key}: not valid as {kind}: "
                f"SyntaxError: {error.msg}\n    {lines[offset].strip()}"
            ) from None
        except (ValueError, RecursionError, MemoryError) as error:
            raise self.error(key, f"cannot be compiled: {error}") from None
        return snippet

    def check_name(self, key: Key, name: str) -> None:
        if not name or name != name.strip() or not name.isprintable():
            raise self.error(key, f"{name!r} cannot be a name", "use printable text with no space at either end")

    def check_variable(self, key: Key, name: str, reserved: tuple[str, ...]) -> None:
        if not name.isidentifier() or keyword.iskeyword(name):
            raise self.error((*key, name), "becomes a variable, so it must be a Python name")
        if name in reserved:
            raise self.error((*key, name), f"the name `{name}` is taken", "choose another")


def _refuse_star_import(text: str) -> None:
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.ImportFrom) and node.names[0].name == "*":
            raise SyntaxError("`import *` belongs in `setup`", ("", node.lineno, 1, ""))


def _paths(table: dict[str, Any]) -> list[Key]:
    return [
        (name, *rest)
        for name, value in table.items()
        for rest in [(), *(_paths(value) if isinstance(value, dict) else [])]
    ]
