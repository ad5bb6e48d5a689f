"""The ways from a side back to the user's checkout: absolute paths in variables and in the suite, and git."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from perfkit._errors import PerfkitError
from perfkit._quantities import listed
from perfkit.sides import contents, git, trees
from perfkit.sides.installation import Installation
from perfkit.suite.model import Suite

# These variables say where the user's own things are, even if that is the checkout, or a side sets them itself.
_KEPT = re.compile("HOME|TMPDIR|TE?MP|PATH|PYTHON.*|PERFKIT_.*")


def redirected_variables(
    roots: Collection[Path], tree: Path, ignored: Collection[str]
) -> dict[str, tuple[str | None, str | None]]:
    """Return the user's value and the side's of each variable that leads into `roots`. None stands for no value.

    A variable that names `ignored` data, or a folder with some in it, stays as it is, since a side may lack that data.
    """
    own: dict[str, str | None] = dict.fromkeys(git.LOCATING)
    for name, value in os.environ.items():
        is_path = os.path.isabs(value) and not (name in own or _KEPT.fullmatch(name))
        if is_path and (inside := trees.within(Path(os.path.realpath(value)), roots)):
            overlapping = (one for one in ignored if inside.is_relative_to(one) or Path(one).is_relative_to(inside))
            has_data = inside != Path() and any(overlapping)
            if not has_data and os.path.exists(tree / inside):
                own[name] = str(tree / inside) + os.sep * value.endswith(os.sep)
    own["GIT_CEILING_DIRECTORIES"] = str(tree.parent)  # since TMPDIR may lie in the user's repository
    return {name: (os.environ.get(name), value) for name, value in own.items() if value != os.environ.get(name)}


def refuse_absolute_paths(suite: Suite, copy: Installation) -> None:
    """Raise an error if the suite gives the checkout's path for a file of which a commit has another version."""
    root, text = copy.revision.path, suite.source.text
    if copy.revision.kind != "git" or suite.is_discovered or str(root) not in text:
        return
    named = set(map(Path, re.findall(rf"{re.escape(str(root))}(?:/[^\s\"'\\;:,)]*|(?![\w.-]))", text)))
    working, helpers = contents.of_working_tree(root), {suite.folder / name for name in suite.helpers}
    reached = []
    for name, content in copy.files.items():
        path = root / name
        if working.get(name) != content and path not in helpers and (starts := named & {path, *path.parents}):
            # A module is imported from the side's own tree, whichever folder is named.
            is_in_data_folder = starts != {root} and path.suffix != ".py"
            reached += [name] if is_in_data_folder or re.search(rf"\b{re.escape(path.name)}\b", text) else []
    if reached:
        problem = f"{copy.revision.label} would use your {listed(reached)} and not its own"
        raise PerfkitError(problem, f"write paths from the current folder, and not from {root}")
