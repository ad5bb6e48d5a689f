"""Keeping people's names, paths and secrets out of a file that they will upload."""

import contextlib
import getpass
import os
import re
import socket
import sys
from collections.abc import Iterable
from pathlib import Path

from perfkit.results import masking

# These identify nobody, and are ordinary words in error messages.
_ANONYMOUS = {"root", "user", "admin", "runner", "localhost", "test", "python", "build"}
# pyperf's metadata, less the host name, the interpreter's path and its build flags.
_PYPERF_KEYS = (
    "aslr", "cpu_config", "cpu_count", "cpu_model_name", "cpu_quota", "perf_version", "platform",
    "python_compiler", "python_implementation", "python_version", "timer",
)  # fmt: skip


class Scrubber:
    def __init__(self, folders: Iterable[str | Path] = ()) -> None:
        """Paths inside `folders` become relative."""
        relative = {os.getcwd(), *map(str, folders)}
        replacements = {os.path.expanduser("~"): "~", sys.base_prefix: "<python>", sys.prefix: "<python>"}
        replacements |= dict.fromkeys(relative - replacements.keys(), ".")
        self._rules = [
            (re.compile(re.escape(path) + r"(?![\w-])"), replacements[path])
            for path in sorted(replacements, key=len, reverse=True)
            if len(Path(path).parts) > 1
        ]
        self._rules.append((re.compile(r"(?:/home|/Users|[A-Za-z]:\\+Users)[/\\]+[^/\\\s'\"]+"), "~"))
        names = {socket.gethostname(): "<host>", socket.gethostname().partition(".")[0]: "<host>"}
        with contextlib.suppress(OSError, KeyError):
            names[getpass.getuser()] = "<user>"
        for name, label in names.items():
            if name and name not in _ANONYMOUS:
                self._rules.append((re.compile(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])"), label))

    def __call__(self, text: str) -> str:
        text = masking.mask(text)  # first, since a secret may hold a name that the rules would change
        for pattern, replacement in self._rules:
            text = pattern.sub(replacement, text)
        return text.encode(errors="replace").decode()


def has_placeholder(text: str) -> bool:
    """Return whether a secret or a name was taken out of `text`, or would be when it is shown."""
    return masking.is_masked(text) or bool(re.search("<(python|host|user)>", text))


def public_path(path: Path) -> str:
    """Return a name for `path` that opens it from the current folder, and does not say who the user is."""
    scrub, absolute = Scrubber(), os.path.abspath(path)
    with contextlib.suppress(ValueError):  # on Windows it may lie on another drive
        relative = Path(os.path.relpath(absolute)).as_posix()
        if not relative.startswith("../") or scrub(relative) == relative:
            return relative
    return scrub(absolute)


def public_pyperf_metadata(metadata: dict[str, int | float | str]) -> dict[str, int | float | str]:
    return {key: metadata[key] for key in _PYPERF_KEYS if key in metadata}
