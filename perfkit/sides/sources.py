"""Whether a function's source differs between two trees."""

import ast
import functools
from collections import defaultdict
from pathlib import Path


class Sources:
    def __init__(self, base: Path, new: Path) -> None:
        self._roots = base, new
        self._read = functools.cache(_definitions)

    def differ(self, file: str, function: str) -> bool:
        """Comments and layout do not count. A lambda or comprehension counts as the function that holds it."""
        names = [name for name in function.split(".") if name != "<locals>"]
        while names and names[-1].startswith("<"):
            names.pop()
        old, now = (self._read(root / file).get(".".join(names)) for root in self._roots)
        return old != now


def _definitions(path: Path) -> dict[str, list[str]]:
    """The code of each function and class by its dotted name, and of the whole module under an empty one."""
    try:
        pending: list[tuple[tuple[str, ...], ast.AST]] = [((), ast.parse(path.read_bytes()))]
    except (OSError, SyntaxError, ValueError):
        return {}
    found = defaultdict(list, {"": [ast.dump(pending[0][1])]})
    while pending:
        names, node = pending.pop()
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names = (*names, node.name)
            found[".".join(names)].append(ast.dump(node))
        pending += [(names, child) for child in ast.iter_child_nodes(node)]
    return found
