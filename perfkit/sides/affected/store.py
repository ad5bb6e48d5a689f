"""Footprints that earlier runs recorded. They share the builds' cache, and its limit."""

import contextlib
import gzip
import json
import os
import zlib

from perfkit._cache import Cache
from perfkit._files import write_atomically
from perfkit.processes.interpreters import examine
from perfkit.protocol.messages import Footprint

# Each footprint with a digest of what it depended on, by a digest of its row's definition.
Stored = dict[str, tuple[Footprint, str]]
# The oldest are dropped beyond this many, which is more than the largest suites have rows.
_MOST = 20_000
_FILE = "footprints.json.gz"


class Store:
    def __init__(self, cache: Cache, python: str, *conditions: object) -> None:
        interpreter = examine(python)
        # A new package can change what runs, though nothing that was loaded has changed.
        installed = [sorted({*os.listdir(folder)} - {"__pycache__"}) for folder in interpreter.package_folders]
        self._cache, self._identity = cache, (interpreter.description, installed, conditions)

    def load(self) -> Stored:
        """Return nothing if the file is damaged, which its checksum shows."""
        damage = OSError, EOFError, ValueError, TypeError, zlib.error
        with self._cache.entry("footprints", self._identity) as entry, contextlib.suppress(*damage):
            if entry.use() is not None:
                rows = json.loads(gzip.decompress((entry.folder / _FILE).read_bytes()))
                return {name: (Footprint(**fields), digest) for name, fields, digest in rows}
        return {}

    def save(self, stored: Stored) -> None:
        rows = [(name, vars(footprint), digest) for name, (footprint, digest) in stored.items()]
        with self._cache.entry("footprints", self._identity) as entry:
            write_atomically(entry.start() / _FILE, json.dumps(rows[-_MOST:]))
            entry.finish()
