"""A Python file as its parts: each statement that runs at import, and each function, with what it could read."""

import ast
import copy
import functools
import os
import re
import secrets
import sys
import warnings
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field

from perfkit._cache import key
from perfkit.protocol.names import Names

_Function = ast.FunctionDef | ast.AsyncFunctionDef
# With these, code can reach a name that it does not spell out.
_DYNAMIC_NAMES = {"getattr", "hasattr", "globals", "locals", "vars", "eval", "exec", "__import__"}
_DYNAMIC_ATTRIBUTES = {
    "__dict__", "__globals__", "__getattribute__", "__subclasses__", "f_globals", "f_locals", "modules", "getmembers",
    "attrgetter", "methodcaller", "import_module", "locate", "resolve_name",
}  # fmt: skip
# On `self` or `cls`, only these lead beyond the class.
_BEYOND_THE_CLASS = {"__globals__", "__subclasses__", "f_globals", "f_locals"}
# Python or pytest looks for these in a module, though no code names them.
_HOOKS = re.compile(r"__(getattr|dir|path|package|name|file|spec|builtins)__|pytest.*|collect_ignore.*")
_WORD, _BEFORE_ENDING = re.compile(r"\w+"), re.compile(r"[/\\*?}]|%\w")
_ACTIONS = (ast.Expr, ast.For, ast.While, ast.With, ast.Raise, ast.Assert, ast.Match, ast.Import, ast.ImportFrom)
# Enough for a large project's modules on two sides.
_KEPT_OUTLINES = 4096


@dataclass
class Reads:
    """What some code could use."""

    names: set[str] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)  # the names after a dot, and the strings that are one name
    globals: set[str] = field(default_factory=set)  # the other names in its code
    imports: set[str] = field(default_factory=set)  # the dotted names in its import statements
    values: set[str] = field(default_factory=set)  # the names that it uses whole, and not only for an attribute
    aliases: set[tuple[str, str]] = field(default_factory=set)  # each name that may be a module, and that module's
    endings: set[str] = field(default_factory=set)  # of its strings, as each may name a file, a folder or a suffix
    paths: set[str] = field(default_factory=set)  # those of its strings that are absolute paths
    is_dynamic: bool = False

    def add(self, other: "Reads") -> None:
        for name, value in vars(other).items():
            vars(self)[name] |= value

    def add_text(self, text: str) -> None:
        self.names.update(_WORD.findall(text))
        self.attributes.update([text] * text.isidentifier())
        self.endings.add(_BEFORE_ENDING.split(text.rstrip("/"))[-1])
        if os.path.isabs(text) and not text.startswith(("/proc", "/sys", "/dev")):
            self.paths.add(text)


def reads_of(nodes: Iterable[ast.AST], variables: Container[str] = ()) -> Reads:
    """Return what the nodes could use. The `variables` are local, so they refer to nothing of the same name outside."""
    reads, writes_documentation = Reads(), False
    owners: set[ast.AST] = set()
    harmless: set[ast.AST] = set()
    for node in (node for top in nodes for node in ast.walk(top)):  # a node comes before those inside it
        match node:
            case ast.Call(ast.Name("getattr" | "hasattr"), [ast.Name("self" | "cls"), *_] | [_, ast.Constant(), *_]):
                harmless.add(node.func)
            case ast.Call(ast.Name(called)):
                reads.is_dynamic |= called == "dir" or called in _DYNAMIC_ATTRIBUTES
            case ast.Attribute(attr="__doc__", ctx=ast.Store()):
                writes_documentation = True
            case ast.Name(name) | ast.Attribute(attr=name):
                if isinstance(node, ast.Attribute) or name not in variables:
                    reads.names.add(name)
                    (reads.attributes if isinstance(node, ast.Attribute) else reads.globals).add(name)
                reads.values.update([] if node in owners or isinstance(node.ctx, ast.Store) else [name])
                if isinstance(node, ast.Name):
                    reads.is_dynamic |= name in _DYNAMIC_NAMES and node not in harmless
                else:
                    owners.add(node.value)
                    reads.aliases.add((name, name))
                    is_own = _name_of(node.value) in ("self", "cls")
                    reads.is_dynamic |= name in (_BEYOND_THE_CLASS if is_own else _DYNAMIC_ATTRIBUTES)
            case ast.ImportFrom(str(module)):
                reads.imports.add(module)
            case ast.alias(name, alias):
                reads.names.update(name.split("."))
                reads.globals.add(name)
                reads.imports.add(name)
                reads.aliases.add((alias, name.rpartition(".")[2]) if alias else (name.partition(".")[0],) * 2)
                reads.is_dynamic |= name == "modules" or bool(alias and name in _DYNAMIC_NAMES | _DYNAMIC_ATTRIBUTES)
            case ast.Constant(str() | bytes() as value):
                reads.add_text(value if isinstance(value, str) else value.decode(errors="replace"))
    # Code that copies documentation, as a decorator does, does no work that depends on it.
    reads.names -= {"__doc__"} if writes_documentation else set()
    return reads


@dataclass(eq=False)
class Part:
    nodes: list[ast.AST]
    binds: set[str] = field(default_factory=set)
    fills: set[str] = field(default_factory=set)  # the objects that it assigns into, or calls a method of
    acts: bool = False  # it may do more than give its names their values
    calls: set[str] = field(default_factory=set)  # decorators included
    bases: set[str] = field(default_factory=set)
    imported: str | None = None  # the name that it takes from another module

    @functools.cached_property
    def digest(self) -> str:
        try:
            return key(*map(ast.dump, self.nodes))
        except RecursionError:  # such as a generated formula, which then differs whenever its file does
            return secrets.token_hex()

    @functools.cached_property
    def reads(self) -> Reads:
        try:
            with warnings.catch_warnings(action="ignore"):
                variables = Names("\n".join(map(ast.unparse, self.nodes))).local
        except (SyntaxError, ValueError, RecursionError):  # a class without its methods' bodies is no valid code
            variables = set()
        return reads_of(self.nodes, variables)


class Outline:
    """Comments, docstrings and line numbers are in no part. A class is one statement, without its methods' bodies."""

    def __init__(self, source: bytes) -> None:
        self.functions: dict[str, Part] = defaultdict(lambda: Part([]))
        self.docstrings: list[object] = []
        self._lines = source.splitlines()
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(source)
        self._hollow(module, "")
        self.statements = [part for statement in module.body for part in parts_of(statement)]
        self.functions = dict(self.functions)

    @functools.cached_property
    def makers(self) -> dict[str, list[Part]]:
        """The statements that give each name its value, or that fill it, as `TABLE["a"] = f` does."""
        makers = defaultdict(list)
        for part in self.statements:
            for name in part.binds | part.fills:
                makers[name].append(part)
        return dict(makers)

    @functools.cached_property
    def members(self) -> dict[str, list[tuple[str, tuple[str, Part]]]]:
        """The items of `functions` with their own names, by the name of their class, which is empty at the top."""
        members = defaultdict(list)
        for qualified, part in self.functions.items():
            owner, _, name = qualified.rpartition(".")
            members[owner.rpartition(".")[2]].append((name, (qualified, part)))
        return dict(members)

    @functools.cached_property
    def reads_of_statements(self) -> Reads:
        reads = Reads()
        for part in self.statements:
            reads.add(part.reads)
        return reads

    def digests_of(self, name: str) -> tuple[str, ...]:
        """Return the digests of everything that defines a name."""
        parts = [self.functions.get(name), *(part for part in self.statements if name in part.binds)]
        return tuple(part.digest for part in parts if part)

    def _hollow(self, node: ast.AST, prefix: str) -> None:
        """Move the functions' bodies out of a node, and drop its docstrings."""
        for name in ("body", "orelse", "finalbody", "handlers", "cases"):
            if inner := getattr(node, name, None):
                setattr(node, name, [self._hollowed(one, prefix) for one in self._without_docstrings(inner)])

    def _hollowed(self, node: ast.AST, prefix: str) -> ast.AST:
        if not isinstance(node, _Function):
            if isinstance(node, ast.If) and _name_of(node.test) == "TYPE_CHECKING":
                node.body = []
            self._hollow(node, f"{prefix}{node.name}." if isinstance(node, ast.ClassDef) else prefix)
            return node
        text = b"".join(self._lines[node.lineno : node.end_lineno]) + self._lines[node.lineno - 1]
        for inner in ast.walk(node) if text.count(b"def ") + text.count(b"class ") > 1 else [node]:
            if isinstance(inner, _Function | ast.ClassDef):
                inner.body = self._without_docstrings(inner.body)
        self.functions[prefix + node.name].nodes.append(node)
        # A generator can be called without running, which would not be so without its `yield`.
        yields = b"yield" in text and any(isinstance(inner, ast.Yield | ast.YieldFrom) for inner in ast.walk(node))
        head = copy.copy(node)
        head.body = [ast.Pass()] * yields
        return head

    def _without_docstrings(self, body: list[ast.stmt]) -> list[ast.stmt]:
        found = {one: one.value.value for one in body if type(one) is ast.Expr and type(one.value) is ast.Constant}
        self.docstrings += found.values()
        return [one for one in body if one not in found]


@functools.lru_cache(_KEPT_OUTLINES)
def outline_of(source: bytes) -> Outline | None:
    """Return the outline of a source, or None if this Python cannot read it."""
    try:
        return Outline(source)
    except (SyntaxError, ValueError, RecursionError):
        return None


def is_edited(function: str, old: Outline | None, new: Outline | None) -> bool:
    """Return whether a function, given by its qualified name, differs. Code inside a function is part of it."""
    name = function.partition("<")[0].rstrip(".")

    def digests(outline: Outline | None) -> tuple[str, ...]:
        if not outline:
            return ()
        return outline.digests_of(name) if name else tuple(part.digest for part in outline.statements)

    return digests(old) != digests(new)


def parts_of(statement: ast.stmt) -> Iterator[Part]:
    if isinstance(statement, ast.Import | ast.ImportFrom):
        yield from _imports(statement)
        return
    part, loop_variables = Part([statement]), set[ast.AST]()
    for node in ast.walk(statement):
        part.acts |= isinstance(node, _ACTIONS)
        match node:
            case ast.comprehension(target):
                loop_variables.update(ast.walk(target))
            case ast.Name(name, ast.Store() | ast.Del()) if node not in loop_variables:
                part.binds.add(name)
            case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
                part.acts = True
                part.fills.add(_name_of(node))
            case ast.Expr(ast.Call(ast.Attribute(owner))):
                part.fills.add(_name_of(owner))
            case ast.AugAssign(target):  # it may change a list that has another name too
                part.acts |= _name_of(target) != "__all__"
            case ast.Call(function):
                # A method called `set` is not the built-in of that name.
                is_namesake = isinstance(function, ast.Attribute) and function.attr in ("set", "list", "dict")
                part.calls.add("" if is_namesake else _name_of(function))
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                part.binds.add(node.name)
                part.calls.update(map(_name_of, node.decorator_list))
                part.bases.update(map(_name_of, getattr(node, "bases", ())))
                part.acts |= bool(getattr(node, "keywords", ())) or node.name == "__init_subclass__"
    if isinstance(statement, _Function | ast.ClassDef):
        part.binds = {statement.name}
    part.acts |= any(map(_HOOKS.fullmatch, part.binds))
    yield part


def _imports(statement: ast.Import | ast.ImportFrom) -> Iterator[Part]:
    """Yield the parts of an import: one for running the module, and one for each name that is taken from it."""
    source, level = getattr(statement, "module", None), getattr(statement, "level", 0)
    for module in [alias.name for alias in statement.names] if isinstance(statement, ast.Import) else [source or ""]:
        if level or module == "__future__" or module.partition(".")[0] not in sys.stdlib_module_names:
            yield Part([ast.ImportFrom(module, [], level)], acts=True)
    for alias in statement.names:
        name, is_star = alias.asname or alias.name.partition(".")[0], alias.name == "*"
        nodes = [ast.ImportFrom(source, [alias], level), *([ast.Name("__all__", ast.Load())] if is_star else [])]
        acts = is_star or source == "__future__" or bool(_HOOKS.fullmatch(name) and source)
        yield Part([*nodes], {name} - {"*"}, acts=acts, imported=alias.name)


def _name_of(node: ast.AST) -> str:
    """Return the last name in `a.b`, `a.b(c)` or `a.b[c]`."""
    match node:
        case ast.Name(name) | ast.Attribute(attr=name):
            return name
        case ast.Call(inner) | ast.Subscript(inner):
            return _name_of(inner)
    return ""
