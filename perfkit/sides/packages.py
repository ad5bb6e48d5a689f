"""Reading what is installed in a folder of packages."""

import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import Distribution, EntryPoints
from pathlib import Path
from urllib.parse import unquote, urlparse

from packaging.utils import canonicalize_name

_RECORDED_MODULE = re.compile(r"(?m)^((?:\w+/)*\w+)(?:\.[\w-]+)?\.(?:py|so|pyd),")


@dataclass(frozen=True)
class Package:
    info: Path  # its .dist-info or .egg-info folder

    @cached_property
    def distribution(self) -> Distribution:
        return Distribution.at(self.info)

    @property
    def version(self) -> str:
        return self.distribution.version or "0"

    @cached_property
    def entry_points(self) -> EntryPoints:
        return self.distribution.entry_points

    @property
    def record(self) -> str:
        """The list of the package's files."""
        return self.distribution.read_text("RECORD") or ""

    @cached_property
    def modules(self) -> set[str]:
        """The top-level modules and packages. Inside a namespace package, these have dotted names."""
        files = set(_RECORDED_MODULE.findall(self.record))
        names = set()
        for file in files:
            parts = file.split("/")
            depth = next((n for n in range(1, len(parts)) if "/".join([*parts[:n], "__init__"]) in files), len(parts))
            names.add(".".join(parts[:depth]))
        return names or set((self.distribution.read_text("top_level.txt") or self.info.stem.partition("-")[0]).split())

    @cached_property
    def source_folder(self) -> Path | None:
        """The folder from which the package was installed, if it did not come from an index or an archive."""
        origin = json.loads(self.distribution.read_text("direct_url.json") or "{}")
        if "dir_info" not in origin:
            return None
        path = unquote(urlparse(origin.get("url", "")).path)
        return Path(path.removeprefix("/") if os.name == "nt" else path).resolve()

    def comes_from(self, root: Path) -> bool:
        return bool(self.source_folder and self.source_folder.is_relative_to(root))


def installed_in(folders: Iterable[str | Path]) -> dict[str, Package]:
    """Return the packages by their normalised names. Of two with one name, the one in the earlier folder counts."""
    found: dict[str, Package] = {}
    for folder in filter(os.path.isdir, folders):
        for name in sorted(name for name in os.listdir(folder) if name.endswith((".dist-info", ".egg-info"))):
            found.setdefault(canonicalize_name(name.rpartition(".")[0].partition("-")[0]), Package(Path(folder, name)))
    return found
