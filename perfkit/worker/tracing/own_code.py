"""A hash of what a project's benchmark is made of, so that an edited one is not compared with its old self.

That is its functions, and whatever they name among the benchmarks' files: other functions, classes, constants and
data files. Comments, layout, the other benchmarks and the code under test are no part of it.
"""

import ast
import functools
import hashlib
import inspect
import os
import re
import sys
import textwrap
from collections.abc import Iterable
from typing import Any

from ...protocol.specs import Place

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class OwnCode:
    def __init__(self, place: Place) -> None:
        self._modules = {path for path in place.helper_paths if path.endswith(".py")}
        self._data: dict[str, list[str]] = {}
        for path in sorted(place.helper_paths.keys() - self._modules):
            self._data.setdefault(os.path.basename(path), []).append(path)

    def hash(self, functions: Iterable[Any], owner: type | None = None) -> tuple[str, str]:
        """Return the hash that stored results have, and one that does not depend on how this Python prints code.

        `owner` is the class whose attributes the functions reach through `self`.
        """
        pending = [own for function in functions if (own := self._own(function))]
        seen: set[tuple[int, str]] = set()
        parts: dict[str, str] = {}  # the portable form of each
        classes = [own for base in getattr(owner, "__mro__", ()) if (own := self._own(base))]
        while pending:
            item = pending.pop()
            module = sys.modules.get(item.__module__)
            nodes = list(_tree(item).body)
            scopes = [*classes, *filter(None, [module])]
            while nodes:
                node = nodes.pop()
                parts[_text(node)] = _structure(node)
                names = _names(node)
                scopes += [m for n in names if inspect.ismodule(m := getattr(module, n, None)) and self._own(m)]
                for scope, name in [(one, name) for one in scopes for name in names & vars(one).keys()]:
                    if (id(scope), name) not in seen:
                        seen.add((id(scope), name))
                        nodes += _assignments(scope).get(name, ())
                        if not inspect.ismodule(value := vars(scope)[name]) and (own := self._own(value)):
                            pending.append(own)
        words = {word for part in parts for word in re.findall(r"[\w.-]+", part)}
        parts |= {_digest(path): _digest(path) for name in words & self._data.keys() for path in self._data[name]}
        stored, portable = ("\n".join(sorted(texts)).encode(errors="replace") for texts in (parts, parts.values()))
        return hashlib.sha256(stored).hexdigest(), hashlib.sha256(portable).hexdigest()

    def _own(self, value: Any) -> Any:
        """Return the function, class or module behind any wrappers, or None unless the benchmarks define it."""
        if isinstance(value, staticmethod | classmethod) or inspect.ismethod(value):
            value = value.__func__
        if inspect.isfunction(value) or isinstance(value, functools._lru_cache_wrapper):
            value = inspect.unwrap(value)
        if inspect.isfunction(value):
            file: str | None = value.__code__.co_filename
        elif inspect.isclass(value) or inspect.ismodule(value):
            module = sys.modules.get(value.__module__) if inspect.isclass(value) else value
            file = getattr(module, "__dict__", {}).get("__file__")
        else:
            return None
        return value if file in self._modules else None


@functools.cache
def _tree(item: Any) -> ast.Module:
    try:
        source = inspect.getsource(item)
        # A string's lines may stand further left than the method that holds it.
        tree = ast.parse(f"if True:\n{source}" if source[:1].isspace() else textwrap.dedent(source))
    except (OSError, TypeError, SyntaxError):  # it was generated, or is a lambda in the middle of a statement
        return ast.Module([], [])
    return ast.Module(tree.body[0].body, []) if source[:1].isspace() and isinstance(tree.body[0], ast.If) else tree


@functools.cache
def _assignments(scope: Any) -> dict[str, list[ast.stmt]]:
    """Return the statements of a module or class that give each of its variables a value."""
    body = _tree(scope).body
    if inspect.isclass(scope):
        body = body[0].body if body and isinstance(body[0], ast.ClassDef) else []
    found: dict[str, list[ast.stmt]] = {}
    for statement in (statement for statement in body if not isinstance(statement, _DEFINITIONS)):
        for node in ast.walk(statement):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                found.setdefault(node.id, []).append(statement)
    return found


_text = functools.cache(ast.unparse)


def _structure(node: object) -> str:
    """Return a syntax tree as text, without the empty fields and pieces of f-strings that vary between Pythons."""
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.AST):
        fields = dict(ast.iter_fields(node))
        if isinstance(node, ast.JoinedStr):
            fields["values"] = [part for part in node.values if getattr(part, "value", None) != ""]
        parts = [f"{name}={_structure(value)}" for name, value in fields.items() if value not in (None, [])]
        return f"{type(node).__name__}({','.join(parts)})"
    if isinstance(node, list):
        return f"[{','.join(map(_structure, node))}]"
    return ascii(node)


@functools.cache
def _names(tree: ast.AST) -> set[str]:
    nodes = list(ast.walk(tree))
    variables = {node.arg for node in nodes if isinstance(node, ast.arg)}
    used = {node.id for node in nodes if isinstance(node, ast.Name)} - variables
    return used | {node.attr for node in nodes if isinstance(node, ast.Attribute)}


@functools.cache
def _digest(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.sha256(file.read().replace(b"\r\n", b"\n")).hexdigest()
