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
    reads, found, followed = Reads(), dict[Function, Part](), set[Part]()
    reads.add(running)
    reads.globals.update(owner for _, name in ran for owner in name.split(".")[:-1])
    files = set(loaded)
    while True:
        names, fresh = reads.globals | reads.attributes, set[Part]()
        for file in files:
            if outline := version.outline(file):
                functions = dict(_functions_named(outline, names, reads.attributes))
                found |= {(file, name): part for name, part in functions.items()}
                fresh.update(functions.values(), *(outline.makers[name] for name in names & outline.makers.keys()))
        if not (fresh := fresh - followed):
            return found
        for part in fresh:
            reads.add(part.reads)
        followed |= fresh
        # A branch that never ran may import a module that the trial never loaded.
        files.update(file for name in reads.imports for file in version.modules.get(name, ()) if file.endswith(".py"))


def _functions_named(outline: Outline, names: set[str], attributes: set[str]) -> Iterator[tuple[str, Part]]:
    for qualified, part in outline.functions.items():
        owner, _, name = qualified.rpartition(".")
        is_in_use = owner.rpartition(".")[2] in names
        if (is_in_use and (name in attributes or _IMPLICIT.fullmatch(name))) if owner else name in names:
            yield qualified, part
