"""Telling whose code a file holds, and on whose behalf a file is opened."""

import os
import re
import sys
from types import FrameType

from ...protocol import PERFKIT_FOLDERS
from ...protocol.specs import Place

_STANDARD = os.path.dirname(os.__file__) + os.sep
# These look through folders, sources and signatures on their own account, and not on the benchmark's.
MACHINERY = re.compile(r"<frozen importlib|[/\\](_pytest|pluggy|asv_runner|importlib.metadata|threadpoolctl)\b")


def absolute(path: object) -> list[str]:
    """Return a list of the absolute path, which is empty for a descriptor or if the current folder is gone."""
    try:
        return [os.path.abspath(os.fsdecode(path))]  # type: ignore[arg-type]
    except (TypeError, OSError):
        return []


def caller() -> FrameType:
    """Return the frame that caused the audit event whose handler asks. A thread of native code may have none."""
    hook = sys._getframe(2)
    return hook.f_back or hook


def is_standard(file: str) -> bool:
    return file.startswith((_STANDARD, "<frozen")) and "-packages" not in file


def is_library(file: str, place: Place) -> bool:
    """Return whether a file is part of Python, of perfkit or of an installed package, and not of the side's tree."""
    is_installed = file.startswith((sys.prefix + os.sep, _STANDARD, "<frozen", *PERFKIT_FOLDERS)) or "-packages" in file
    return is_installed and not file.startswith(f"{place.root}{os.sep}")


def is_for_machinery(frame: FrameType) -> bool:
    """Return whether the nearest caller outside the standard library is the import system or a test runner."""
    while is_standard(file := frame.f_code.co_filename) and not MACHINERY.search(file) and frame.f_back:
        frame = frame.f_back
    return bool(MACHINERY.search(file))
