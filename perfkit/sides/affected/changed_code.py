"""The code in which two versions differ: the functions whose time a test can show, and whatever else has changed."""

import ast
import builtins
import copy
import difflib
import functools
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from types import CodeType

from perfkit.results.model import Changed
from perfkit.sides.affected.outlines import Outline, Part, parts_of
from perfkit.sides.affected.reach import MODULE_LEVEL
from perfkit.sides.affected.versions import Version

Span = tuple[int, int]  # the first and the last line
BUILD_SCRIPTS = ("setup.py", "noxfile.py")
_Function = ast.FunctionDef | ast.AsyncFunctionDef
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")
# No test has to run these: they end the function with an error, or do no work of their own.
_WITHOUT_COST = (ast.Raise, ast.Pass, ast.Global, ast.Nonlocal, ast.ExceptHandler, ast.match_case)
_NEVER_RUN = (".md", ".rst", ".pyi", ".pyc", ".typed")
_CHEAP_CALLS = {"compile", "getLogger", "TypeVar", "field", "object"}
_TYPING_MODULES = ("__future__", "typing", "typing_extensions", "collections.abc")
# Module-level names that only describe a project. A build may give each side its own version and commit.
_DESCRIPTION = re.compile(r"__(all|author|copyright|license)__|_*(version(_tuple|_info|_json)?|commit_id)_*", re.I)
_EMPTY = Outline(b"")


@dataclass(frozen=True)
class ChangedFunction:
    """A function that was edited or added, or that reads a module-level name which was."""

    name: str
    file: str
    causes: tuple[Changed, ...]  # the function itself if it was edited, and the changed names that it reads
    statements: tuple[Span, ...] = ()  # the changed ones in the new version, but for those that only raise
    is_new: bool = False  # the old code never names it, so only other changed code can call it


def edited_functions(old: Outline | None, new: Outline | None) -> dict[str, Part]:
    """Return the functions of `new` that do other work. Annotations and the names of variables make no difference."""
    before, after = (old or _EMPTY).functions, (new or _EMPTY).functions
    return {
        name: part
        for name, part in after.items()
        if name not in before or (part.digest != before[name].digest and _work_of(part) != _work_of(before[name]))
    }


def spans_of(function: ChangedFunction, version: Version) -> list[Span]:
    """Return where a version defines the function. A property has several definitions."""
    part = (version.outline(function.file) or _EMPTY).functions.get(function.name)
    nodes = [node for node in (part.nodes if part else ()) if isinstance(node, _Function)]
    return [(min(one.lineno for one in (node, *node.decorator_list)), node.end_lineno or 0) for node in nodes]


class ChangedCode:
    def __init__(self, old: Version, new: Version, files: list[str]) -> None:
        """`files` are those of both versions that belong to the code under test."""
        self._old, self._new = old, new
        self._modules = [file for file in files if file.endswith(".py")]
        self.others: list[Changed] = []  # the changes whose cost lies in no function that could be timed
        self._names: list[Changed] = []  # the module-level and class-level names whose values changed
        self._edited: dict[Changed, ChangedFunction] = {}
        differing = [file for file in files if old.content(file) != new.content(file)]
        for file in differing:
            if file.endswith(".py"):
                self._compare_module(file)
            elif self._is_in_package(file) and not file.endswith(_NEVER_RUN):
                self.others.append(Changed(PurePosixPath(file).name, file))
        self.functions = list(self._with_readers())
        # Python, a library or the project's users may read a name that none of its functions does.
        read = {cause for function in self.functions for cause in function.causes}
        self.others += [one for one in self._names if one not in read]
        moved = {edited.name for edited in self._edited}
        self.others = [one for one in dict.fromkeys(self.others) if one.name not in moved]

    def _is_in_package(self, file: str) -> bool:
        return any(self._new.content(f"{folder}/__init__.py") for folder in PurePosixPath(file).parents[:-1])

    def _compare_module(self, file: str) -> None:
        old, new = self._old.outline(file) or _EMPTY, self._new.outline(file)
        if not new:
            if self._new.content(file):  # this Python cannot read it
                self.others.append(Changed(PurePosixPath(file).name, file))
            return
        for name, part in edited_functions(old, new).items():
            before, itself = old.functions.get(name), Changed(name, file)
            is_new = not before and not self._is_named(name, self._old)
            statements = _changed_statements(before, part) if before else ()
            self._edited[itself] = ChangedFunction(name, file, (itself,), statements, is_new)
        # Without a method, its callers get an inherited one or Python's fallback.
        removed = [name for name in old.functions.keys() - new.functions.keys() if "." in name]
        self.others += [Changed(name, file) for name in sorted(removed) if self._is_named(name, self._new)]
        self._compare_statements(file, old, new)

    def _compare_statements(self, file: str, old: Outline, new: Outline) -> None:
        earlier = {(owner, part.digest): part for owner, part in _statements(old.statements)}
        now = {(owner, part.digest): part for owner, part in _statements(new.statements)}
        # Only edited code can use a name that one version lacks, unless that name hides a built-in.
        before, after = ({name for part in one.statements for name in part.binds} for one in (old, new))
        lasting = (before & after) | vars(builtins).keys()
        for (owner, digest), part in (earlier | now).items():
            is_added, is_removed = (owner, digest) not in earlier, (owner, digest) not in now
            if not owner and part.binds and all(map(_DESCRIPTION.fullmatch, part.binds)) and _is_literal(part):
                continue
            if (is_added or is_removed) and (not owner or owner.partition(".")[0] in lasting):
                names = sorted(part.binds if owner else part.binds & lasting)
                self._names += [Changed(name, file) for name in names if not _is_only_for_types(part)]
                if self._may_cost_time(part, is_added=is_added):
                    name = ".".join(filter(None, [owner, min(part.binds, default="")]))
                    self.others.append(Changed(name or MODULE_LEVEL, file))

    def _may_cost_time(self, part: Part, *, is_added: bool) -> bool:
        """Return whether adding or removing a statement can matter beyond the functions that read its names."""
        match part.nodes[0]:
            case ast.ImportFrom(module, [], level):  # the part of an import that runs the module
                is_own = level or not module or module.partition(".")[0] in (*self._new.stems, "__future__")
                return is_added and not is_own and not self._is_named(module or "", self._old)
            case ast.ClassDef(name):  # other bases or decorators can change what any use of the class costs
                return is_added and self._is_named(name, self._old)
            case ast.If(ast.Compare(ast.Name("__name__")) | ast.Name("TYPE_CHECKING")):
                return False
        return not _is_only_for_types(part) and (part.acts or (is_added and bool(part.calls - _CHEAP_CALLS)))

    def _is_named(self, name: str, version: Version) -> bool:
        """Return whether a version's code spells out a name, or Python itself may look it up."""
        last = name.rpartition(".")[2]
        if re.fullmatch(r"__\w+__", last):
            return "." not in name or self._is_named(name.rpartition(".")[0], version)
        return any(last in _words(version, file) for file in self._modules if version.content(file))

    def _with_readers(self) -> Iterator[ChangedFunction]:
        """Yield the edited functions, and those that read a changed name or a name that is made from one."""
        causes: dict[Changed, set[Changed]] = {function: {function} for function in self._edited}
        for cause in dict.fromkeys(self._names):
            pending, seen = [cause], {cause}
            while pending:
                for file, outline, name in self._users_of(pending.pop()):
                    for function, part in outline.functions.items():
                        if name in part.reads.names:
                            causes.setdefault(Changed(function, file), set()).add(cause)
                    made = [part for _, part in _statements(outline.statements) if name in part.reads.names]
                    derived = {Changed(bound, file) for part in made for bound in part.binds} - seen
                    pending, seen = [*pending, *derived], seen | derived
        for key, own in causes.items():
            edited, ordered = self._edited.get(key), tuple(sorted(own, key=lambda one: (one != key, one.name)))
            statements, is_new = (edited.statements, edited.is_new) if edited else ((), False)
            yield ChangedFunction(key.name, key.file, ordered, statements, is_new)

    def _users_of(self, changed: Changed) -> Iterator[tuple[str, Outline, str]]:
        """Yield the modules that can reach a name: its own, and those that spell out both it and its module."""
        module = PurePosixPath(changed.file.removesuffix("/__init__.py")).stem
        for file in filter(self._new.content, self._modules):
            is_user = file == changed.file or {changed.name, module} <= _words(self._new, file)
            if is_user and (outline := self._new.outline(file)):
                yield file, outline, changed.name


@functools.cache
def _words(version: Version, file: str) -> set[str]:
    return set(re.findall(r"\w+", version.source(file).decode(errors="replace")))


def _statements(parts: list[Part], owner: str = "") -> Iterator[tuple[str, Part]]:
    """Yield what runs at import with its class's name, but for function definitions. A class is taken apart."""
    for part in parts:
        node = part.nodes[0]
        if isinstance(node, ast.ClassDef):
            head = copy.copy(node)
            head.body = []
            yield owner, Part([head], {node.name})
            inner = [one for statement in node.body for one in parts_of(statement)]
            yield from _statements(inner, f"{owner}.{node.name}".lstrip("."))
        elif not isinstance(node, _Function) and not (isinstance(node, ast.AnnAssign) and not node.value):
            yield owner, part


def _is_literal(part: Part) -> bool:
    return isinstance(part.nodes[0], ast.Assign | ast.AnnAssign | ast.AugAssign) and not part.calls


def _is_only_for_types(part: Part) -> bool:
    return isinstance(node := part.nodes[0], ast.ImportFrom) and node.module in _TYPING_MODULES


def _heads_of(part: Part) -> list[list[str]]:
    functions = [node for node in part.nodes if isinstance(node, _Function)]
    heads = [(*node.decorator_list, *node.args.defaults, *node.args.kw_defaults) for node in functions]
    return [[ast.dump(one) for one in head if one] for head in heads]


def _work_of(part: Part) -> object:
    """Return a function's decorators, defaults and bytecode."""

    def instructions(code: CodeType) -> object:
        constants = [instructions(one) if isinstance(one, CodeType) else repr(one) for one in code.co_consts]
        return code.co_code, code.co_names, constants, getattr(code, "co_exceptiontable", None)

    try:
        with warnings.catch_warnings(action="ignore"):
            modules = [compile(ast.unparse(node), "", "exec", dont_inherit=True) for node in part.nodes]
    except (SyntaxError, ValueError, RecursionError):  # such as a function whose only statement was its docstring
        return part.digest
    bodies = [one for module in modules for one in module.co_consts if isinstance(one, CodeType)]
    return _heads_of(part), list(map(instructions, bodies))


def _changed_statements(old: Part, new: Part) -> tuple[Span, ...]:
    """Return the statements of `new` that `old` lacks. A removed statement counts as a change of the next one."""
    before, after = ([one for node in part.nodes for one in _flattened(node)] for part in (old, new))
    matcher = difflib.SequenceMatcher(None, [text for text, _ in before], [text for text, _ in after], autojunk=False)
    changed = []
    for tag, _, _, start, end in matcher.get_opcodes():
        changed += after[start:end] if tag in ("insert", "replace") else []
        changed += (after[start : start + 1] or after[-1:]) if tag == "delete" else []
    return tuple(dict.fromkeys(span for _, span in changed if span))


def _flattened(outer: ast.AST) -> Iterator[tuple[str, Span | None]]:
    """Yield each statement inside a node, or its head if it has a block, with its lines if its time can matter."""
    for node in (node for name in _BLOCKS for node in getattr(outer, name, ())):
        text, has_block = ast.unparse(node).lstrip(), any(hasattr(node, name) for name in _BLOCKS)
        text = text.partition("\n")[0] if has_block else text
        if isinstance(node, _WITHOUT_COST) or (isinstance(node, ast.AnnAssign) and not node.value):
            yield text, None
        elif body := getattr(node, "body", None):
            yield text, (node.lineno, max(node.lineno, body[0].lineno - 1))
        else:
            yield text, (node.lineno, node.end_lineno)
        yield from _flattened(node)
