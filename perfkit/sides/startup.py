"""The script that every Python in a side's environment runs as it starts, and that a forked worker runs to enter one.

It runs under Python 3.10 too, and imports only what a starting interpreter has already loaded.
"""

import os
import site
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def enter(side: "dict[str, Any]") -> None:
    """Put the side's folders in front of the user's environment, and hide what the side replaces there."""
    if getattr(sys, "_perfkit_side", None) == side["prefix"]:  # Python may read a .pth file twice
        return
    sys.__dict__["_perfkit_side"] = side["prefix"]
    _hide_replaced_packages(side)
    for name, (users, own) in side["variables"].items():
        if os.environ.get(name) == users:  # otherwise the code under test has set it
            os.environ.pop(name, None)
            os.environ.update({name: own} if own else {})
    is_forked = sys.prefix != side["prefix"]
    sys.path[:0] = side["folders"]
    first = next((at for at, folder in enumerate(sys.path) if folder.endswith("-packages")), len(sys.path))
    sys.path[first:first] = side["own_sites"]
    for folder in side["own_sites"] + ([] if is_forked else side["user_sites"]):
        site.addsitedir(folder)
    sys.path[:] = [folder for folder in dict.fromkeys(sys.path) if os.path.abspath(folder) not in side["checkouts"]]
    all_hooks: list[list[Any]] = [sys.meta_path, sys.path_hooks]
    for hooks in all_hooks:
        hooks[:] = [hook for hook in hooks if getattr(hook, "__module__", None) not in side["editable_finders"]]
    sys.prefix = sys.exec_prefix = side["prefix"]
    if is_forked:
        sys.executable = side["python"]
        if spawn := sys.modules.get("multiprocessing.spawn"):
            spawn.set_executable(sys.executable)


def _hide_replaced_packages(side: "dict[str, Any]") -> None:
    machinery = sys.modules["_frozen_importlib_external"]
    find_spec = machinery.FileFinder.find_spec
    # The package importlib_metadata deletes this, and looks for metadata by itself.
    find_distributions = getattr(machinery.PathFinder, "find_distributions", lambda *_, **__: ())

    def find_own_spec(finder: "Any", name: str, target: object = None) -> object:
        folder, homes = finder.path + os.sep, side["homes"].get(name)
        if homes is not None and folder.startswith(side["searched"]) and not folder.startswith(homes):
            return None
        spec = find_spec(finder, name, target)
        if spec and spec.origin and homes and folder.startswith(homes) and os.path.exists(side["unused_mark"]):
            try:  # noqa: SIM105  (importing contextlib would slow every start)
                os.rmdir(side["unused_mark"])
            except OSError:  # another process was quicker
                pass
        return spec

    def find_own_distributions(*arguments: object, **options: object) -> object:
        found = find_distributions(*arguments, **options)
        return (one for one in found if str(getattr(one, "_path", "")) not in side["hidden_metadata"])

    machinery.FileFinder.find_spec = find_own_spec
    machinery.PathFinder.find_distributions = staticmethod(find_own_distributions)
