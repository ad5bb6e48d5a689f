"""Private copies of the trees under test, so that nothing runs in the user's checkout or writes to it."""

import os
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from perfkit.sides import git
from perfkit.sides.contents import LARGE, LINK, MODULE, Contents, is_left_out
from perfkit.sides.revisions import Revision

# From this many files on, a tree takes long enough to report on, and to be worth sharing with other sides.
_MANY = 5000
_REPORT_EVERY = 25_000
# Programs may rewrite data in place, which through a hard link would reach the other sides. They leave these alone.
_READ_ONLY = re.compile(r"\.(py[ix]?|pxd|[ch](pp|c|xx)?|cuh?|f(90)?|rs|go|java|[jt]sx?|css|html|md|rst|png|jpg|svg)$")


@dataclass
class Copier:
    """Makes the trees of one run. A large tree gets hard links to the source files that an earlier one has too."""

    originals: Sequence[Path]  # the user's folders that the sides stand in for
    say: Callable[[str], None]
    _earlier: tuple[Path, Contents] | None = field(default=None, init=False)

    def copy(self, revision: Revision, contents: Contents, tree: Path, *, is_final: bool) -> None:
        """A tree that is going to be built is not final, and shares nothing."""
        tree.mkdir(parents=True)
        for folder in {name.rpartition("/")[0] for name in contents}:
            (tree / folder).mkdir(parents=True, exist_ok=True)
        names, is_large = list(contents), len(contents) >= _MANY
        for start in range(0, len(names), _REPORT_EVERY):
            if is_large:
                self.say(f"copying {revision.label}: {start:,} of {len(names):,} files")
            batch = names[start : start + _REPORT_EVERY]
            if is_final and is_large:
                batch = [name for name in batch if not self._link_to_earlier(name, contents[name], tree)]
            if revision.kind == "git":
                assert revision.commit
                git.export(revision.path, revision.commit, batch, tree)
            else:
                for name in batch:
                    copy_file(f"{revision.path}/{name}", f"{tree}/{name}")
        for name, content in contents.items():
            if content.startswith(LINK) and (tree / name).is_symlink():
                self._redirect(name, revision, tree, is_final=is_final)
        if is_final:
            self._earlier = tree, contents

    def _link_to_earlier(self, name: str, content: str, tree: Path) -> bool:
        is_shareable = _READ_ONLY.search(name) and not content.startswith(LINK)
        if not (is_shareable and self._earlier and self._earlier[1].get(name) == content):
            return False
        try:
            os.link(f"{self._earlier[0]}/{name}", f"{tree}/{name}")
        except OSError:  # this file system has no hard links
            return False
        return True

    def _redirect(self, name: str, revision: Revision, tree: Path, *, is_final: bool) -> None:
        """A link into the project must lead into this copy, and any other to where it led from the original."""
        root, link = revision.path, tree / name
        target = Path(os.path.normpath((root / name).parent / os.readlink(link)))
        inside = within(target, [root]) or within(target.resolve(), [root])
        # A directory that was copied from another side still has that side's absolute links.
        if not inside and (other := within(target.resolve(), self.originals)) and (root / other).exists():
            inside = other
        if inside and not any(is_left_out(root / folder) for folder in (inside, *inside.parents)[:-1]):
            is_own_product = is_final and revision.kind == "working tree" and not os.path.lexists(tree / inside)
            target = target if is_own_product else Path(os.path.relpath(tree / inside, link.parent))
        link.unlink()
        link.symlink_to(target)


def within(path: Path, roots: Iterable[Path]) -> Path | None:
    """Its path from the innermost of `roots` that holds it."""
    relative = [path.relative_to(root) for root in roots if path.is_relative_to(root)]
    return min(relative, key=lambda path: len(path.parts), default=None)


def copy_file(source: str, target: str) -> None:
    """Large data is linked instead. Compiled libraries never are: they find their peers by real path."""
    if os.lstat(source).st_size > LARGE and ".so" not in Path(source).suffixes and sys.platform != "win32":
        os.symlink(source, target)
    else:
        shutil.copy2(source, target, follow_symlinks=False)


def make_room(tree: Path, name: str | Path) -> bool:
    """Prepare for a new file, unless a link on the way to it leads out of the tree, to the user's own files."""
    path = tree / name
    if not path.parent.resolve().is_relative_to(tree):
        return False
    path.parent.resolve().mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    return True


def importable_names(folder: Path) -> set[str]:
    """The top-level modules and packages in a folder on the import path."""
    names = set()
    for path in folder.iterdir() if folder.is_dir() else ():
        if match := MODULE.fullmatch(path.name):
            names.add(match[1])
        elif path.name.isidentifier() and (path / "__init__.py").exists():
            names.add(path.name)
    return names - sys.stdlib_module_names - {"__main__", "__init__"}


def namespace_packages(folder: Path) -> set[str]:
    """Dotted names of what lies in packages with no `__init__.py`, whose other parts may be installed anywhere."""
    plain = (p for p in (folder.iterdir() if folder.is_dir() else ()) if p.is_dir() and p.name.isidentifier())
    return {
        f"{path.name}.{name}"
        for path in plain
        if not (path / "__init__.py").exists() and path.name not in sys.stdlib_module_names
        for name in importable_names(path)
    }
