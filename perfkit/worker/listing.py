"""Listing the benchmarks that a project already has, in an interpreter that can import them."""

import json
import os
from collections.abc import Sequence
from typing import Any

from ..protocol.specs import Found, Place
from . import parent_packages, tracebacks
from .backends import set_extension_folder
from .observing.looking import look
from .tracing import imports
from .workloads import module_of


class Listing:
    """It is written as it grows, so that the parent can tell which module ended the process, if one does."""

    def __init__(self, path: str, place: Place, left_out: Sequence[str]) -> None:
        self.path, self.place, self._left_out = path, place, left_out
        self._witness = os.open(path, os.O_RDONLY)

    def may_import(self, name: str, module: str) -> bool:
        if module not in self._left_out:
            self._write([name, module])
        return module not in self._left_out

    def add(self, found: Found) -> None:
        self._write(vars(found))

    def add_failure(self, name: str, module: str, error: BaseException) -> None:
        self.add(Found(name, module, error=tracebacks.describe(error, "")[0]))

    def _write(self, line: object) -> None:
        # A module that closes the files of its process breaks the imports after it, so it must be left out.
        if not look(lambda: os.path.samestat(os.fstat(self._witness), os.stat(self.path)), False):
            look(lambda: os.write(2, b"importing it closed the files of its process"), 0)
            os._exit(1)
        with open(self.path, "a", encoding="utf-8") as file:
            print(json.dumps(line), file=file)


def write_listing(request: dict[str, Any]) -> None:
    parent_packages.offer(request["parent_packages"])
    place = Place(**request["place"])
    set_extension_folder(os.path.dirname(request["output"]), place.here)
    imports.enter(place)
    kind = module_of(request["kind"])
    kind.discover(request["target"], Listing(request["output"], place, request["left_out"]))
