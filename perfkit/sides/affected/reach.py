"""All that a row depends on in one version of the project.

If that is equal in two versions, the row does the same work in both. So this one answer tells which rows a change
affects, whether a cached footprint still holds, and whether two results measured the same code.
"""

import ast
import builtins
import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath

from perfkit._cache import key
from perfkit.protocol.messages import Footprint
from perfkit.protocol.registry import RUN_BY_PYTEST
from perfkit.protocol.specs import Program, Snippet
from perfkit.sides import projects
from perfkit.sides.affected.outlines import Outline, Part, Reads, reads_of
from perfkit.sides.affected.versions import Version
from perfkit.sides.building.toolchain import INCIDENTAL

# A digest of each thing, by its file and its name. The name of a whole file is empty, and so is the file of a setting.
Dependencies = dict[tuple[str, str], object]
Function = tuple[str, str]  # the file, and the qualified name

MODULE_LEVEL = "<module>"
_ENVIRONMENT = "", "the environment"
# Calling these, or deriving a class from them, changes nothing else, unless the project has its own of that name.
_HARMLESS = {
    "abs", "bool", "bytes", "dict", "float", "frozenset", "int", "len", "list", "max", "min", "object", "range", "set",
    "sorted", "str", "sum", "tuple", "zip", "join", "split", "format", "compile", "getLogger", "Path", "namedtuple",
    "TypeVar", "NewType", "partial", "field", "auto", "property", "setter", "staticmethod", "classmethod", "cache",
    "lru_cache", "cached_property", "contextmanager", "dataclass", "total_ordering", "overload", "abstractmethod",
    "ABC", "Enum", "Generic", "NamedTuple", "Protocol", "TypedDict",
    *(name for name in vars(builtins) if name.endswith(("Error", "Exception", "Warning"))),
}  # fmt: skip
# pytest looks whether these exist, which cannot be seen.
_SETTINGS = re.compile(r"(^|/)(conftest\.py|\.?pytest\.(ini|toml)|tox\.ini|setup\.cfg|pyproject\.toml)$")
_PROSE = (".md", ".rst")
# Python calls these methods without any code naming them. The two that only describe an object are left out.
_IMPLICIT = re.compile(r"__(?!repr__|str__)\w+__")


def dependencies(footprint: Footprint, program: Program, version: Version) -> Dependencies:
    found: Dependencies = {(name, ""): version.content(name) for name in footprint.files}
    found |= {(f"{name}/", ""): key(version.listing(name)) for name in footprint.folders}
    found["", "the requirements"] = version.requirements
    # A new module may take the place of another, or answer an import that used to fail.
    found |= {(file, "<file>"): True for name in footprint.imports for file in version.modules.get(name, ())}
    if program.kind in RUN_BY_PYTEST:
        found |= {(file, "<file>"): True for file in filter(_SETTINGS.search, version.files)}
    reads = reads_of(_code_of(list(vars(program.spec).values())))
    reads.names.update(footprint.names)
    if binaries := list(filter(_is_own_binary, footprint.files)):  # they can use names, and open files, unseen
        found["", "the compiled sources or the build's settings"], reads.is_dynamic = version.build, True
        tops = tuple(f"{name.partition('/')[0]}/" for name in binaries)
        near = (file for file in version.files if file.startswith(tops) and not file.endswith((".py", *_PROSE)))
        found |= {(file, ""): version.content(file) for file in near if not projects.is_aside(file)}
    outlines = {name: outline for name in footprint.modules if (outline := version.outline(name))}
    if unreadable := set(footprint.modules) - outlines.keys():
        found |= {(name, ""): version.content(name) for name in unreadable}
        reads.is_dynamic = True
    ran = [(file, name) for file, _, name in (function.rpartition("::") for function in footprint.functions)]
    for file, name in ran:
        if file in outlines and (part := outlines[file].functions.get(name)):
            found[file, name] = part.digest
            reads.add(part.reads)
    for (file, name), part in _callees(reads, ran, outlines, version).items():
        found[file, name] = part.digest if file in outlines else version.content(file)
        reads.add(part.reads)
    for file, parts in _statements_in_reach(outlines, footprint, version, reads).items():
        found[file, MODULE_LEVEL] = tuple(part.digest for part in parts)
        for part in parts:
            for name in part.binds:
                found[file, name] = found.get((file, name)), part.digest
    if not reads.names.isdisjoint(("__doc__", "getdoc")):
        found |= {(file, "__doc__"): key(outline.docstrings) for file, outline in outlines.items()}
    named = reads.names - {"_"}  # a shell sets that variable to the last program, and code means something else by it
    variables = {name for name in os.environ if name in named or not INCIDENTAL.fullmatch(name)}
    found[_ENVIRONMENT] = key(sorted((name, os.environ[name]) for name in variables))
    for name in variables & named:
        reads.add_text(os.environ[name])
    return found | _files_named(reads, footprint, version)


def differing(old: Dependencies, new: Dependencies) -> set[tuple[str, str]]:
    """Return what differs between two versions. Both run in one environment, even if they name other variables."""
    return {place for place, _ in old.items() ^ new.items()} - {_ENVIRONMENT}


def _callees(running: Reads, ran: Iterable[Function], loaded: Iterable[str], version: Version) -> dict[Function, Part]:
    """Return the functions that the running code names, and those that these name in turn.

    The trial may never have called such a function, as with a flush on every 8,000th call.
    Names lead on through aliases, tables and imports, whichever module they are in. A method counts only if its class
    is in use, since many classes have a `get` or an `update`.
    """
    found, followed, files = dict[Function, Part](), set[Part](), set(loaded)
    attributes, imports = set(running.attributes), set(running.imports)
    names = running.globals | attributes | {owner for _, name in ran for owner in name.split(".")[:-1]}
    while True:
        fresh = set[Part]()
        for file in files:
            if outline := version.outline(file):
                for name, part in _functions_named(outline, names, attributes):
                    found[file, name] = part
                    fresh.add(part)
                fresh.update(*(parts for name, parts in outline.makers.items() if name in names))
        if not (fresh := fresh - followed):
            return found
        for part in fresh:
            names.update(part.reads.globals, part.reads.attributes)
            attributes |= part.reads.attributes
            imports |= part.reads.imports
        followed |= fresh
        # A branch that never ran may import a module that the trial never loaded.
        files.update(file for name in imports for file in version.modules.get(name, ()) if file.endswith(".py"))


def _functions_named(outline: Outline, names: set[str], attributes: set[str]) -> Iterator[tuple[str, Part]]:
    for owner, members in outline.members.items():
        if not owner:
            yield from (member for name, member in members if name in names)
        elif owner in names:
            yield from (member for name, member in members if name in attributes or _IMPLICIT.fullmatch(name))


def _statements_in_reach(
    outlines: dict[str, Outline], footprint: Footprint, version: Version, reads: Reads
) -> dict[str, list[Part]]:
    """Return the statements that act, or that bind a name which could be read. Names match across modules."""
    parts = [part for outline in outlines.values() for part in outline.statements]
    binders = defaultdict(list)
    for part in parts:
        for name in part.binds:
            binders[name].append(part)
    harmless = _HARMLESS - {name for part in parts for name in part.binds if part.imported != name}
    harmless -= {name.rpartition(".")[2] for outline in outlines.values() for name in outline.functions}
    # Deriving from a class that has no hooks is harmless too.
    plain = {name for name, own in binders.items() if all(_is_plain_class(part, name, harmless) for part in own)}
    pending = [
        part
        for part in parts
        if part.acts or part.calls - harmless or part.bases - harmless - plain or part.imported in version.stems
    ]
    whole: dict[str, list[Part]] = defaultdict(list)
    for file, outline in outlines.items():
        whole[PurePosixPath(file.removesuffix("/__init__.py")).stem] += outline.statements

    def with_stars(statements: Iterable[Part]) -> Iterator[Part]:
        """What a module takes from another with `import *` is part of it."""
        for part in statements:
            yield part
            if part.imported == "*":
                source = getattr(part.nodes[0], "module", None) or ""
                for name in [source.rpartition(".")[2]] if source else list(whole):
                    yield from with_stars(whole.pop(name, ()))

    pending += with_stars(p for file in footprint.late_modules if file in outlines for p in outlines[file].statements)
    # asv and pytest read what they like from a benchmark's file.
    pending += [
        p for file in footprint.helpers if file in outlines for p in outlines[file].statements if not p.imported
    ]
    reads.names.update(function.rpartition("::")[2].partition(".")[0] for function in footprint.functions)
    reached: set[Part] = set()
    while True:
        pending += [part for name in reads.names & binders.keys() for part in binders.pop(name)]
        # A module that is handed on, as a value or by its name in a string, may have any of its names read.
        handed_on = {name for alias, name in reads.aliases if alias in reads.values}
        reads.values |= handed_on
        for name in (handed_on | {text.rpartition(".")[2] for text in reads.endings}) & whole.keys():
            pending += with_stars(whole.pop(name, ()))
        if reads.is_dynamic:
            for outline in outlines.values():
                reads.add(outline.reads_of_statements)
            return {file: outline.statements for file, outline in outlines.items()}
        if not (fresh := set(pending) - reached):
            break
        for part in fresh:
            reads.add(part.reads)
        reached, pending = reached | fresh, []
    return {file: [part for part in outline.statements if part in reached] for file, outline in outlines.items()}


def _is_plain_class(part: Part, name: str, harmless: set[str]) -> bool:
    is_class = isinstance(part.nodes[0], ast.ClassDef) and not part.acts and part.calls | part.bases <= harmless
    return is_class or (part.imported == name and getattr(part.nodes[0], "level", 0) > 0)


def _files_named(reads: Reads, footprint: Footprint, version: Version) -> Dependencies:
    """Return the files that a string names, since native code opens files unseen and checks for one go unseen too.

    A string that names a file's folder or ending also counts. Where the row was seen to open such a file itself, it
    would have been seen to open the others too, so only their existence counts.
    """
    opened = [PurePosixPath(name) for name in footprint.files if not os.path.isabs(name)]
    seen = {word for path in opened for word in (*path.parts[:-1], path.suffix)}
    found: Dependencies = {(name, ""): version.content(name) for name in reads.paths}
    # A string that is no file's whole name may be the end of one.
    words = {word if word in version.data else os.path.splitext(word)[1] for word in reads.endings}
    for word in words & version.data.keys():
        for name in version.data[word]:
            if {word, PurePosixPath(name).suffix} <= seen:
                found[name, "<file>"] = True
            else:
                found[name, ""] = version.content(name)
    return found


def _code_of(value: object) -> Iterator[ast.AST]:
    """Yield a benchmark's snippets, and its parameters as strings."""
    if isinstance(value, Snippet):
        with contextlib.suppress(SyntaxError):  # a command is no Python
            yield ast.parse(value.text)
    elif isinstance(value, str):
        yield ast.Constant(value)
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _code_of(item)


def _is_own_binary(name: str) -> bool:
    """Return whether a file is a library of the side's, which may be loaded from the build's path in the cache."""
    return bool(projects.LIBRARY.search(name) and (not os.path.isabs(name) or projects.IN_CACHED_BUILD.search(name)))
