"""The functions that the working tree has changed since a revision, read without making any side."""

import ast
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from perfkit.sides import git, projects
from perfkit.sides.affected.changed_code import BUILD_SCRIPTS, edited_functions
from perfkit.sides.affected.outlines import Part
from perfkit.sides.affected.versions import Commit, Version
from perfkit.suite.drafts import Definition, Function
from perfkit.suite.helpers import is_test_file

_MAIN_BRANCHES = ("main", "master", "origin/HEAD", "origin/main", "origin/master")


def start_of_branch(root: Path) -> str | None:
    """Return the commit at which the current branch left the main one, or else HEAD if there is one."""
    starts = (git.merge_base(root, "HEAD", name) for name in _MAIN_BRANCHES)
    return next(filter(None, starts), None) or git.commit_of(root, "HEAD")


def changed_functions(root: Path, commit: str) -> Iterator[Function]:
    old, new = Commit(root, commit), Version(root, ())
    present = git.indexed_files(root) | dict.fromkeys(git.list_files(root, "--others", "--exclude-standard"))
    for file, blob in sorted(present.items()):
        if blob and blob == old.content(file):
            continue
        if (module := _module_name(root, PurePosixPath(file))) and (outline := new.outline(file)):
            for name, part in edited_functions(old.outline(file), outline).items():
                constructor = outline.functions.get(f"{name.rpartition('.')[0]}.__init__")
                yield Function(module, name, _definition(part), _definition(constructor) if constructor else None)


def _definition(part: Part) -> Definition:
    """Return the definition that runs: not an overload, and of a property its getter."""
    definitions = [node for node in part.nodes if isinstance(node, Definition)]
    real = (one for one in definitions if not any(ast.unparse(d).endswith("overload") for d in one.decorator_list))
    return next(real, definitions[-1])


def _module_name(root: Path, path: PurePosixPath) -> str | None:
    """Return the name by which a file is imported, or None if it is no module of the code under test."""
    packages = [folder for folder in path.parents[:-1] if (root / folder / "__init__.py").exists()]
    top = packages[-1].parent if packages else PurePosixPath("src" if path.parts[0] == "src" else "")
    parts = path.relative_to(top).with_suffix("").parts
    is_aside = projects.is_aside(f"{top / parts[0]}/" if packages else str(path)) or str(path) in BUILD_SCRIPTS
    if path.suffix != ".py" or is_aside or is_test_file(path) or not all(map(str.isidentifier, parts)):
        return None
    return ".".join(parts).removesuffix(".__init__")
