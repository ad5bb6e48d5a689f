"""Installing, apart from the user's environment, only the packages that it lacks or has in another version."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import tomli_w
import uv

from perfkit._errors import PerfkitError
from perfkit._quantities import listed
from perfkit.processes.interpreters import Interpreter
from perfkit.protocol.registry import RUN_BY_PYTEST
from perfkit.results import masking
from perfkit.sides.packages import Package, installed_in
from perfkit.sides.project_finder import modules_named_by
from perfkit.sides.projects import Project, read_toml
from perfkit.sides.requirements import Ask, parse
from perfkit.sides.tools import Tools
from perfkit.suite.model import Suite

# The project's settings for uv that say where packages come from. Its others, such as `required-version`, do not apply.
_INDEX_SETTINGS = re.compile(
    r"(extra-|no-)?index.*|find-links|keyring-provider|native-tls|system-certs|offline|allow-insecure.*"
)


@dataclass
class Provided:
    """The outcome of meeting some requirements."""

    sites: list[Path] = field(default_factory=list)  # the folders of what was installed, of which the first wins
    needed: set[str] = field(default_factory=set)  # every package that was asked for, directly or not
    failures: dict[str, str] = field(default_factory=dict)  # why a package could not be installed


class Installer:
    def __init__(self, python: Interpreter, root: Path, tools: Tools) -> None:
        self.python, self._root, self.tools = python, root, tools
        self.installed = installed_in(python.folders)

    def provide(
        self,
        asks: Iterable[Ask],
        own: Collection[str] = (),
        locked: Mapping[str, Ask] | None = None,
        *,
        completely: bool = False,
    ) -> Provided:
        """Meet the asks, and then those of whatever had to be installed. The projects named in `own` are left alone.

        With `completely`, also go through the requirements of the packages that the user already has.
        """
        pending, provided = list(asks), Provided()
        present = {name: one for name, one in self.installed.items() if not one.comes_from(self._root)}
        chosen = {ask.name for ask in pending if ask.pin or ask.url}  # no other package's range overrides these
        wanted: dict[str, list[Ask]] = defaultdict(list)
        expanded: set[tuple[Package, str]] = set()
        while pending := [ask for ask in pending if ask.name not in own and ask.name not in provided.failures]:
            for ask in pending:
                if ask.name not in chosen or not wanted[ask.name]:
                    wanted[ask.name].append(ask)
            names = {ask.name for ask in pending}
            missing = [name for name in sorted(names) if not self._satisfies(present.get(name), wanted[name])]
            for site in self._install([_merged(wanted[n], (locked or {}).get(n)) for n in missing], provided.failures):
                provided.sites.insert(0, site)
                present |= installed_in([site])
            provided.needed |= names
            following = []
            for ask in (ask for ask in pending if ask.name in present and ask.name not in provided.failures):
                package = present[ask.name]
                is_trusted = package == self.installed.get(ask.name) and not completely
                for extra in {*ask.extras, *([] if is_trusted else [""])}:
                    if (package, extra) not in expanded:
                        expanded.add((package, extra))
                        markers = self.python.markers | {"extra": extra}
                        asked = filter(None, (parse(line, markers) for line in package.distribution.requires or ()))
                        # A private package's dependencies may be private too.
                        following += [replace(one, index=ask.index) for one in asked]
            pending = following
        return provided

    def require(self, requirements: Iterable[str | Ask], own: Collection[str] = ()) -> list[Path]:
        """Return the folders of what had to be installed to meet these requirements, or raise an error."""
        asks = (one if isinstance(one, Ask) else parse(one, self.python.markers) for one in requirements)
        provided = self.provide(filter(None, asks), own)
        for reason in provided.failures.values():
            raise PerfkitError(reason)
        return provided.sites

    def _satisfies(self, package: Package | None, asks: list[Ask]) -> bool:
        if package is None or (any(ask.origin for ask in asks) and package in self.installed.values()):
            return False
        return all(ask.allows(package.version) for ask in asks)

    def _install(self, asks: list[Ask], failures: dict[str, str]) -> list[Path]:
        """Return the folders of the packages. If they cannot be installed together, install as many as can be."""
        sites = []
        for index in dict.fromkeys(ask.index for ask in asks):
            together = [ask for ask in asks if ask.index == index]
            try:
                sites.append(self._site_with(together, index))
            except PerfkitError as error:
                if len(together) == 1 or re.search("Failed to fetch|network was disabled|were disabled", str(error)):
                    failures |= dict.fromkeys((ask.name for ask in together), str(error))
                else:
                    sites += [site for ask in together for site in self._install([ask], failures)]
        return sites

    def _site_with(self, asks: list[Ask], index: str | None) -> Path:
        # A folder or a branch may hold something else by the next run.
        moves = any(ask.url and not re.search(r"[0-9a-f]{40}|\.whl$|\.tar\.gz$", ask.origin or "") for ask in asks)
        identity = [(ask.name, ask.specifier, ask.origin) for ask in asks], index, moves and self.tools.workspace.folder
        sources = sorted(item for item in os.environ.items() if re.fullmatch("UV_.*(INDEX|LINKS|CONFIG).*", item[0]))
        with self.tools.cache.entry("packages", self.python.description, self.python.path, identity, sources) as entry:
            site = entry.folder / "site-packages"
            if entry.use() is None:
                entry.start()
                wanted = listed(list(map(str, asks)))
                side = "" if wanted == self.tools.label else f" for {self.tools.label}"
                self.tools.say(masking.mask(f"installing {wanted} in perfkit's cache{side}"))
                options = ["--index", index] if index else []
                self.unpack(site, "--compile-bytecode", *options, "--", *map(str, asks))
                entry.finish()
            return site

    def unpack(self, site: Path, *arguments: str | Path) -> None:
        """Have uv install packages or wheels into a folder, without their dependencies."""
        settings = read_toml(self._root / "uv.toml") or Project(self._root, Path()).setting("tool.uv") or {}
        kept = {key: value for key, value in (settings | settings.get("pip", {})).items() if _INDEX_SETTINGS.match(key)}
        if links := kept.get("find-links"):
            kept["find-links"] = [link if "://" in link else str(self._root / link) for link in links]
        (folder := self.tools.workspace.folder / "uv").mkdir(exist_ok=True)
        (folder / "uv.toml").write_text(tomli_w.dumps(kept), encoding="utf-8")
        # Copies, since damage to a hard link would reach uv's own cache, and so every repair.
        options = "--project", folder, "--python", self.python.path, "--target", site, "--no-deps", "--link-mode=copy"
        self.tools.run("uv", [uv.find_uv_bin(), "pip", "install", *options, *arguments])

    def used_by(self, suite: Suite, optional: Collection[str]) -> set[str]:
        """Return the packages that the suite's tool needs or that the suite names, if installed or `optional`."""
        kind = suite.source.text.partition(":")[0] if suite.is_discovered else None
        kind = "pytest" if kind in RUN_BY_PYTEST else kind
        named = modules_named_by(suite) | {"numpy", kind or ""}
        used = {name for name in optional if name.replace("-", "_") in named}
        for name, package in self.installed.items():
            is_plugin = kind == "pytest" and package.entry_points.select(group="pytest11")
            if is_plugin or any(module.partition(".")[0] in named for module in package.modules):
                used.add(name)
        return used


def _merged(asks: list[Ask], locked: Ask | None) -> Ask:
    """Return one ask that meets all of these, which is the lock file's if that does."""
    if direct := next((ask for ask in asks if ask.url), None):
        return direct
    if locked and (locked.url or (locked.pin and all(ask.allows(locked.pin) for ask in asks))):
        return locked
    return replace(asks[0], specifier=",".join(sorted({ask.specifier for ask in asks} - {""})))
