"""The functions that running code could call, though its trial never did, such as a flush on every 8,000th call."""

import re
from collections.abc import Iterable, Iterator

from perfkit.sides.affected.outlines import Outline, Part, Reads
from perfkit.sides.affected.versions import Version

Function = tuple[str, str]  # the file, and the qualified name

# Python calls these methods without any code naming them. The two that only describe an object are left out.
_IMPLICIT = re.compile(r"__(?!repr__|str__)\w+__")


def callees(running: Reads, ran: Iterable[Function], loaded: Iterable[str], version: Version) -> dict[Function, Part]:
    """Return the functions that the running code names, and those that these name in turn.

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
