"""Drafts of benchmarks for given functions, as the text of a suite."""

import ast
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

import tomli_w

Definition = ast.FunctionDef | ast.AsyncFunctionDef
# No such name exists, so a draft that was not filled in fails, and cannot pass for a measurement.
PLACEHOLDER = "TODO"
_HEADER = f"""\
# A draft of a benchmark for each changed function. Replace every {PLACEHOLDER} with an input of realistic size, and
# delete the drafts that you do not want.
"""


@dataclass(frozen=True)
class Function:
    module: str
    name: str  # with its class in front, if it is a method
    definition: Definition
    constructor: Definition | None = None  # its class's `__init__`


def draft_suite(functions: Sequence[Function]) -> str:
    names = [function.name for function in functions]
    titles = [one.name if names.count(one.name) == 1 else f"{one.module}.{one.name}" for one in functions]
    return "\n".join([_HEADER, *map(_draft, titles, functions)])


def _draft(title: str, function: Function) -> str:
    definition, (owner, _, name) = function.definition, function.name.rpartition(".")
    decorators = {ast.unparse(one).rpartition(".")[2] for one in definition.decorator_list}
    setup = [f"from {function.module} import {function.name.partition('.')[0]}"]
    lines, arguments = _arguments(definition, is_bound=bool(owner) and "staticmethod" not in decorators)
    if not owner or decorators & {"staticmethod", "classmethod"}:
        call = f"{function.name}({arguments})"
    elif name in ("__init__", "__new__"):
        call = f"{owner}({arguments})"
    else:
        own_lines, given = _arguments(function.constructor, is_bound=True) if function.constructor else ([], "")
        setup += [*own_lines, f"instance = {owner}({given})"]
        if name.startswith("__") and not name.endswith("__"):  # Python renames a private method
            name = f"_{owner.rpartition('.')[2].lstrip('_')}{name}"
        call = f"instance.{name}" if decorators & {"property", "cached_property"} else f"instance.{name}({arguments})"
    if isinstance(definition, ast.FunctionDef) and _yields(definition) and not decorators & {"contextmanager"}:
        call = f"list({call})"  # a generator does its work only as it is read
    returns = f" -> {ast.unparse(definition.returns)}" if definition.returns else ""
    signature = textwrap.indent(f"def {definition.name}({ast.unparse(definition.args)}){returns}", "# ")
    table = {"setup": "\n".join([*setup, *lines, ""]), "run": call}
    return f"{signature}\n" + tomli_w.dumps({"benchmarks": {title: table}}, multiline_strings=True)


def _arguments(definition: Definition, *, is_bound: bool) -> tuple[list[str], str]:
    """Return the lines that assign the arguments which have no default, and those arguments as a call gives them."""
    declared = definition.args
    positional = [*declared.posonlyargs, *declared.args]
    required = [one.arg for one in positional[is_bound : len(positional) - len(declared.defaults)]]
    named = [one.arg for one, default in zip(declared.kwonlyargs, declared.kw_defaults, strict=True) if not default]
    many = [declared.vararg.arg] if declared.vararg else []
    given = [*required, *(f"*{name}" for name in many), *(f"{name}={name}" for name in named)]
    return [f"{name} = {PLACEHOLDER}" for name in (*required, *many, *named)], ", ".join(given)


def _yields(node: ast.AST) -> bool:
    inner = (one for one in ast.iter_child_nodes(node) if not isinstance(one, Definition | ast.Lambda))
    return any(isinstance(one, ast.Yield | ast.YieldFrom) or _yields(one) for one in inner)
