"""Which versions of other packages a tree asks for: in its metadata, its requirements files and its lock files."""

import contextlib
import functools
import hashlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from perfkit.sides.projects import Project, lines_of, parse_toml, text_of

_LOCK_FILES = ("uv.lock", "poetry.lock", "pdm.lock", "pylock.toml", "pylock.*.toml")
_REQUIREMENTS_FILES = ("*requirements*.txt", "requirements/*.txt", "*constraints*.txt", "requirements*.lock")
_CONDA_FILES = ("environment*.y*ml", "conda*.y*ml", "conda*.lock", "pixi.lock")
# The settings in pyproject.toml that hold one more list of requirements, and those that hold named lists.
_MORE_LISTS = (
    "tool.uv.dev-dependencies",
    "tool.uv.constraint-dependencies",
    "tool.uv.override-dependencies",
    "tool.poetry.dev-dependencies",
    "tool.hatch.envs.default.dependencies",
)
_MORE_GROUPS = ("dependency-groups", "tool.pdm.dev-dependencies")
# The name of a package in the path of its archive, and in a line that gives only the URL of its repository.
_ARCHIVE = re.compile(r"(?:^|/)(\w[\w.-]*?)-\d[^/\s]*\.(?:whl|tar\.gz|zip|conda|tar\.bz2)\b")
_REPOSITORY = re.compile(r"\w+\+\w+://[^/]+/(?:[^@#]*/)?([\w.-]+?)(?:\.git)?(?:[@#]|$)")
_SCRIPT_METADATA = re.compile(r"(?ms)^# /// script$(.*?)^# ///$")
# Lists with such names pin versions for another job than running the project, often on purpose very old ones.
_OTHER_PURPOSE = re.compile(r"(^|[^a-z])(docs?|rtd|lint(ing)?|typing|mypy|build|min(imum|imal)?|old(est)?|lowest)\b")


@dataclass(frozen=True)
class Ask:
    """One requirement whose marker holds. Two are equal if they would install the same thing."""

    name: str
    specifier: str = ""
    extras: frozenset[str] = frozenset()
    url: str | None = field(default=None, compare=False)
    origin: str | None = None  # stands for the URL, and is the same for equal files in different trees
    index: str | None = None

    @property
    def pin(self) -> str | None:
        return match[1] if (match := re.fullmatch(r"===?([^,*]+)", self.specifier)) else None

    def allows(self, version: str) -> bool:
        with contextlib.suppress(ValueError):  # old packages have versions that follow no standard
            return SpecifierSet(self.specifier).contains(version, prereleases=True)
        return self.pin in (None, version)

    def __str__(self) -> str:
        return f"{self.name} @ {self.url}" if self.url else self.name + self.specifier


def parse(text: str, markers: Mapping[str, str]) -> Ask | None:
    """Return None for text that is no requirement, or whose marker does not hold."""
    with contextlib.suppress(ValueError):
        wanted = Requirement(text)
        if _holds(wanted.marker, markers):
            name = canonicalize_name(wanted.name)
            return Ask(name, str(wanted.specifier), frozenset(wanted.extras), wanted.url, wanted.url)
    return None


def _holds(marker: object, markers: Mapping[str, str]) -> bool:
    with contextlib.suppress(ValueError, KeyError):  # a lock file's marker may also name extras and groups
        return not marker or Marker(str(marker)).evaluate(dict(markers))
    return True


class Requirements:
    """What one tree asks for."""

    def __init__(self, places: Sequence[Project], original: Path, markers: Mapping[str, str]) -> None:
        """`places` are the folders whose files count. `original` is the user's folder that the tree was copied from."""
        self._original, self._markers = original, {**markers, "extra": ""}
        self.locked: dict[str, Ask] = {}
        self.stated: dict[str, list[Ask]] = defaultdict(list)
        self.required: set[str] = set()  # the names without which the project does not run
        self.optional: set[str] = set()  # those in extras, dependency groups and further requirements files
        self.from_conda: dict[str, set[str]] = defaultdict(set)  # what conda's files say of each package
        self._sources: dict[str, dict[str, Any]] = {}
        for place in places:
            self._read_sources(place)
            for file in (file for pattern in _LOCK_FILES for file in sorted(place.path.glob(pattern))):
                self.locked = dict(self._read_lock(place, _parse_lock(text_of(file)))) | self.locked
        for place in places:
            self._read_metadata(place)
            self._read_pipenv_lock(place)
            self._read_conda_files(place)
            for file in (file for pattern in _REQUIREMENTS_FILES for file in sorted(place.path.glob(pattern))):
                if not _OTHER_PURPOSE.search(file.stem.replace("_", "-")):
                    self._read_file(place, file, is_required=file.name == "requirements.txt", seen=set())

    def add_script(self, script: Path) -> None:
        """Add the requirements that a script states in its own comments."""
        if block := _SCRIPT_METADATA.search(text_of(script)):
            metadata = parse_toml(re.sub(r"(?m)^# ?", "", block[1]))
            self.add(lines_of(metadata.get("dependencies")), is_required=True)

    def add(self, lines: Iterable[str], *, is_required: bool, index: str | None = None) -> None:
        for ask in filter(None, (parse(line, self._markers) for line in lines)):
            ask = replace(ask, **{"index": index, **self._sources.get(ask.name, {})})
            locked = self.locked.get(ask.name)
            if locked and (locked.url or (locked.pin and ask.allows(locked.pin))):
                ask = replace(locked, extras=ask.extras)  # otherwise the lock file is out of date
            self.stated[ask.name].append(ask)
            (self.required if is_required else self.optional).add(ask.name)

    def asks_for(self, name: str) -> list[Ask]:
        """Return the different asks for a package, the most exact first."""
        asks = dict.fromkeys([*self.stated.get(name, ()), *filter(None, [self.locked.get(name)])])
        return sorted(asks, key=lambda ask: (not (ask.pin or ask.url), not ask.specifier))

    @property
    def names(self) -> set[str]:
        return self.stated.keys() | self.locked.keys()

    def _read_metadata(self, place: Project) -> None:
        self.add(_as_lines(place.declared("dependencies", "install_requires")), is_required=True)
        groups = dict(place.declared("optional-dependencies", "extras_require") or {})
        groups |= {name: group for key in _MORE_GROUPS for name, group in (place.setting(key) or {}).items()}
        groups |= {
            name: table.get("dependencies") for name, table in (place.setting("tool.poetry.group") or {}).items()
        }
        groups |= {key: place.setting(key) for key in _MORE_LISTS}
        for name, group in groups.items():
            if not _OTHER_PURPOSE.search(name.replace("_", "-")):
                self.add(_as_lines(group), is_required=False)

    def _read_pipenv_lock(self, place: Project) -> None:
        with contextlib.suppress(json.JSONDecodeError):
            document = json.loads(text_of(place.path / "Pipfile.lock"))
            for name, package in (document.get("develop", {}) | document.get("default", {})).items():
                if _holds(package.get("markers"), self._markers):
                    located = self._locate(place, package | {"rev": package.get("ref")})
                    ask = Ask(canonicalize_name(name), "" if located["url"] else package.get("version", ""), **located)
                    self.locked.setdefault(ask.name, ask)

    def _read_conda_files(self, place: Project) -> None:
        """Read the archives that a lock file names, or else the items of an environment's list."""
        for file in (file for pattern in _CONDA_FILES for file in place.path.glob(pattern)):
            text = "" if _OTHER_PURPOSE.search(file.stem.replace("_", "-")) else "\n".join(lines_of(text_of(file)))
            for entry in list(_ARCHIVE.finditer(text)) or re.finditer(r"(?m)^- +(?:[\w-]+::)?([\w.-]+).*", text):
                name = re.sub("^py(?=torch)|-base$", "", canonicalize_name(entry[1]))  # as the package calls itself
                self.from_conda[name].add(entry[0])

    def _read_file(self, place: Project, file: Path, *, is_required: bool, seen: set[Path]) -> None:
        index, seen = None, seen | {file.resolve()}
        for line in lines_of(text_of(file).replace("\\\n", " ")):
            if included := re.match(r"(?:-[rc]|--requirement|--constraint)[ =]*(\S+)", line):
                if (other := file.parent / included[1]).resolve() not in seen:
                    self._read_file(place, other, is_required=is_required and "-r" in line[:3], seen=seen)
            elif given := re.match(r"(?:-i|--(?:extra-)?index-url)[ =]*(\S+)", line):
                index = _unless_default(os.path.expandvars(given[1]))
            else:
                self.add([self._named(place, re.split(r"\s--", line)[0])], is_required=is_required, index=index)

    def _named(self, place: Project, line: str) -> str:
        """Return a line that gives only a URL or an archive's path as `name @ URL`, and any other line as it is."""
        if not (linked := re.fullmatch(r"(?:(?:-e|--editable)[ =]*)?([\w+]+://\S+|[^\s@]+)( +;.*|)", line)):
            return line
        url, marker = linked.groups()
        if not (name := re.search(r"[#&]egg=([\w.-]+)", url) or _REPOSITORY.match(url) or _ARCHIVE.search(url)):
            return line
        if "://" in url:
            return f"{name[1]} @ {url}{marker}"
        self._sources[canonicalize_name(name[1])] = self._locate(place, {"path": url})
        return name[1] + marker

    def _read_sources(self, place: Project) -> None:
        indexes = {table.get("name"): table.get("url") for table in place.setting("tool.uv.index") or ()}
        for name, options in (place.setting("tool.uv.sources") or {}).items():
            for source in options if isinstance(options, list) else [options]:
                if _holds(source.get("marker"), self._markers):
                    located = self._locate(place, source | {"index": indexes.get(source.get("index"))})
                    self._sources.setdefault(canonicalize_name(name), located)

    def _read_lock(self, place: Project, document: dict[str, Any]) -> Iterator[tuple[str, Ask]]:
        for package in document.get("package") or document.get("packages") or ():
            marker = package.get("marker") or package.get("markers")  # Poetry may give one for each group
            options = package.get("resolution-markers") or (marker.values() if isinstance(marker, dict) else [marker])
            if "name" in package and any(_holds(option, self._markers) for option in options):
                located = self._locate(place, _source_in_lock(package))
                pin = f"=={package['version']}" if package.get("version") and not located.get("url") else ""
                yield (name := canonicalize_name(package["name"])), Ask(name, pin, **located)

    def _locate(self, place: Project, source: dict[str, Any]) -> dict[str, Any]:
        """Return the fields of an Ask for a source that is written as in [tool.uv.sources]."""
        url = origin = source.get("url")
        if repository := source.get("git"):
            revision = source.get("rev") or source.get("tag") or source.get("branch")
            url = f"git+{repository.removeprefix('git+')}" + (f"@{revision}" if revision else "")
            url = origin = url + (f"#subdirectory={source['subdirectory']}" if source.get("subdirectory") else "")
        elif relative := source.get("path") or ("." if source.get("workspace") else None):
            # A folder of the tree is installed as a project. Naming it here keeps a release from standing in for it.
            path = Path(os.path.normpath(place.path / relative))
            if not path.is_relative_to(place.tree):
                path = Path(os.path.normpath(self._original / place.folder / relative))
            url, origin = path.as_uri(), hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else relative
        return {"url": url, "origin": origin, "index": _unless_default(source.get("index"))}


@functools.lru_cache(maxsize=4)
def _parse_lock(text: str) -> dict[str, Any]:
    """Parse a lock file without its lists of wheels and hashes, which are megabytes long and take seconds."""
    return parse_toml(re.sub(r"(?m)^ +\{ ?(url|file) = .*},?\n|^sdist = .*\n", "", text))


def _source_in_lock(package: dict[str, Any]) -> dict[str, Any]:
    """Return where a locked package comes from, with the keys of [tool.uv.sources]."""
    source = package.get("source") or {}
    if kind := source.get("type"):  # Poetry
        key = {"legacy": "index", "directory": "path", "file": "path"}.get(kind, kind)
        return source | {"url": None, key: source.get("url"), "rev": source.get("resolved_reference")}
    if package.keys() & {"git", "path", "url"}:  # PDM
        return package | {"rev": package.get("revision")}
    if vcs := package.get("vcs"):  # pylock.toml
        return {"git": vcs.get("url"), "rev": vcs.get("commit-id"), "subdirectory": vcs.get("subdirectory")}
    if match := re.fullmatch(r"([^?#]+)(?:\?.*?(?:subdirectory=([^&#]*).*?)?)?#(\w+)", source.get("git", "")):
        return {"git": match[1], "rev": match[3], "subdirectory": match[2] and match[2].replace("%2F", "/")}
    path = next(filter(None, map(source.get, ("path", "editable", "directory", "virtual"))), None)
    other = package.get("archive") or package.get("directory") or {"path": path, "url": source.get("url")}
    return other | {"index": source.get("registry") or package.get("index")}


def _unless_default(index: str | None) -> str | None:
    """Leave the public index to the user's settings, which may name a mirror of it."""
    return index if index and "://" in index and not re.match(r"https://pypi\.(python\.)?org/", index) else None


def _as_lines(dependencies: object) -> list[str]:
    """Return requirements as text. Poetry has a table of them, in which ^ and ~ set an upper limit."""
    if not isinstance(dependencies, dict):
        return lines_of(dependencies)
    lines = []
    for name, value in dependencies.items():
        version = value.get("version", "*") if isinstance(value, dict) else value
        if name == "python" or not isinstance(version, str) or (isinstance(value, dict) and value.get("optional")):
            continue
        if match := re.fullmatch(r"([~^])(\d+(\.\d+)*)", version):
            parts = match[2].split(".")
            fixed = 2 if match[1] == "~" else next((n for n, part in enumerate(parts, 1) if part != "0"), len(parts))
            version = f">={match[2]},=={'.'.join(parts[:fixed])}.*"
        lines.append(name + ("" if version == "*" else "==" * version[:1].isdigit() + version))
    return lines


def asks_of_side(side: Requirements, compared: Sequence[Requirements]) -> dict[str, list[Ask]]:
    """Return what `side` asks of each package for which the compared sides do not all ask alike."""
    contested = {}
    for name in set[str]().union(*(one.names for one in compared)):
        if len(variants := {frozenset(one.asks_for(name)) for one in compared}) > 1:
            common = frozenset.intersection(*variants)
            asks = [
                ask for ask in side.asks_for(name) if ask not in common and (ask.specifier or ask.url or ask.extras)
            ]
            asks = asks or side.asks_for(name)
            contested[name] = asks[:1] if asks and (asks[0].pin or asks[0].url) else asks
    return contested
