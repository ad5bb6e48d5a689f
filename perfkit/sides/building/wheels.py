"""Building a side as a wheel, and adding to its tree what the wheel has beyond the sources."""

import os
import re
import shutil
import time
from collections import Counter
from pathlib import Path

from perfkit._cache import Cache, Entry, key
from perfkit.sides import contents, projects, trees
from perfkit.sides.building import inputs, toolchain
from perfkit.sides.building.workshop import Workshop
from perfkit.sides.contents import Contents
from perfkit.sides.environments import Environments
from perfkit.sides.revisions import Revision
from perfkit.sides.tools import Tools
from perfkit.suite.model import Project

# In each built tree, for the wheel's programs, and for its modules if it shares no Python file with the sources.
BUILT = Path(".perfkit-built")
# What the user's own builds left in a folder. A backend might take it for up to date.
LEFT_OVER = re.compile(
    r"(^|/)(build/(lib|temp|bdist)[^/]*|target/(release|debug)|[^/]*\.egg-info)/|\.(cpython-[\w-]+|abi3)\.so$|\.pyd$"
)


class WheelBuilder:
    def __init__(self, project: Project, root: Path, cache: Cache, environments: Environments, tools: Tools) -> None:
        self._project, self._root, self._cache = project, root, cache
        self._environments, self._tools = environments, tools

    def build(self, revision: Revision, files: Contents, tree: Path, folder: Path, fresh: set[str] | None) -> Path:
        """Gives the folder of the tree to import from. If `fresh` is given, no other cached build may be used."""
        command = " ".join(self._project.build_commands)
        tools = toolchain.describe(command, dict(os.environ), self._environments.base)
        family = str(folder), self._project.name, tools
        with self._cache.entry("index", family) as index:
            known = (index.use() or {}).get("builds", [])
            name = next((one for one in known if (fresh is None or one in fresh) and self._fits(one, files)), None)
            if name:
                self._tools.say(f"using the cached build of {revision.label}")
            else:
                self._tools.say(f"building {revision.label}" + (" with asv's build_command" if command else ""))
                name, began = key(family, contents.digest(files)), time.monotonic()
                with self._cache.entry("workshop", family, self._root) as entry:
                    workshop = Workshop(entry, self._environments, self._tools)
                    workshop.lay_out(revision, tree, files, afresh=fresh == set())
                    wheel = workshop.make_wheel(revision, folder, self._project, files)
                    with self._cache.entry("wheel", name) as kept:
                        self._keep(kept, wheel, workshop, tree, files, time.monotonic() - began)
                (set() if fresh is None else fresh).add(name)
                index.start()
                index.finish(builds=[name, *known[:100]])
        with self._cache.entry("wheel", name) as kept:
            facts = kept.use()
            assert facts
            self._tools.times.longest = max(self._tools.times.longest, facts["seconds"])
            for product in contents.walk(kept.folder):
                if trees.make_room(tree, product):
                    shutil.copy2(kept.folder / product, tree / product)
        return Path(facts["top"])

    def _fits(self, name: str, files: Contents) -> bool:
        with self._cache.entry("wheel", name) as kept:
            if not (facts := kept.use()):
                return False
        if facts["inputs"] != inputs.digest(files, set(facts["used"]), compiles_python=facts["compiles_python"]):
            return False
        # Otherwise the other side might be compiled by a later Cython than this one was.
        return bool(self._versions(facts["requirements"]) == facts["versions"])

    def _versions(self, requirements: list[str]) -> list[str]:
        packages = self._environments.having(requirements).packages() if requirements else {}
        return sorted(f"{name} {package.version}" for name, package in packages.items())

    def _keep(self, kept: Entry, wheel: Path, workshop: Workshop, tree: Path, files: Contents, seconds: float) -> None:
        """Files that were only copied are left out, so that each side has its own."""
        unpacked = self._tools.workspace.folder / "wheel"
        self._environments.uv("pip", "install", "--no-deps", "--no-cache", "--target", unpacked, wheel)
        shipped = {n: c.split()[1] for n, c in contents.of_files(unpacked, contents.walk(unpacked)).items()}
        own = {n: c.split()[1] for n, c in contents.of_files(tree, files).items()}  # git may convert line ends
        top = _top_of(shipped, own)
        places = {name: (top / name).as_posix() for name in shipped if name != ".lock"}
        places |= {name: (BUILT / name).as_posix() for name in places if name.startswith(("bin/", "Scripts/"))}
        made = {name: place for name, place in places.items() if own.get(place) != shipped[name]}
        products = kept.start()
        for product, place in made.items():
            (products / place).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(unpacked / product, products / place)
        shutil.rmtree(unpacked)
        compiled = files.keys() & map(projects.python_source, made.values())
        # A file that the wheel has in another form or another place would not follow an edit.
        moved = {Path(product).name for product, place in made.items() if place not in files}
        elsewhere, copied = filter(inputs.is_passive, files.keys() - places.values()), set(shipped.values())
        used = {name for name in elsewhere if Path(name).name in moved or own.get(name) in copied}
        used |= workshop.used | compiled | (files.keys() & made.values())
        used |= inputs.mentioned(tree, files, set(places.values()))
        if self._project.build_commands and not any(name.endswith("setup.py") for name in workshop.used):
            used |= {name for name in files if name.endswith(".py")}  # pip may have hidden the build from the watch
        kept.finish(
            inputs=inputs.digest(files, used, compiles_python=bool(compiled)),
            used=sorted(used),
            compiles_python=bool(compiled),
            requirements=workshop.requirements,
            versions=self._versions(workshop.requirements),
            top=str(top),
            seconds=seconds,
        )


def _top_of(shipped: Contents, own: Contents) -> Path:
    """The folder of the tree, such as src, that most of the wheel's Python files were copied from."""
    tops: Counter[Path] = Counter()
    for name, content in own.items():
        parts = name.split("/") if name.endswith(".py") else []
        tops.update(Path(*parts[:n]) for n in range(len(parts)) if shipped.get("/".join(parts[n:])) == content)
    return max(tops, key=lambda top: (tops[top], -len(top.parts)), default=BUILT)
