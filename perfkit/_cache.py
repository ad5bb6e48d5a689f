"""What perfkit keeps between runs: builds, environments, footprints and logs, within a limit on their size."""

import contextlib
import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from perfkit._errors import PerfkitError
from perfkit._files import OWN_MARK, mark_as_own, write_atomically

_DEFAULT_GIB = 10
_ENTRY_NAME = re.compile(r"[a-z]+-[0-9a-f]{20}")


def cache_folder() -> Path:
    """Return the folder under which perfkit stores things. The user may keep files of their own there too."""
    import platformdirs

    return Path(os.environ.get("PERFKIT_CACHE_DIR") or platformdirs.user_cache_dir("perfkit"))


def writable_store(name: str) -> Path:
    """Return a folder of the cache that can be written, and make it if need be."""
    folder = cache_folder().resolve() / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if (folder / OWN_MARK).exists() or not any(folder.iterdir()):
            mark_as_own(folder)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        problem = f"the cache {cache_folder()} cannot be written: {error.strerror}"
        raise PerfkitError(problem, "set PERFKIT_CACHE_DIR to a folder that can be written") from None
    return folder


def key(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:20]


class Entry:
    """A folder of the cache. A record beside it says that it is finished, what it should hold, and who uses it."""

    def __init__(self, folder: Path, user: Path) -> None:
        self.folder, self._record_file, self._user = folder, folder.with_suffix(".json"), str(user)

    def use(self) -> dict[str, Any] | None:
        """Return the facts that the entry was finished with, and keep the entry until this run ends.

        Return None if the entry is missing, unfinished or damaged.
        """
        record = _read_record(self._record_file)
        if not record or record["listing"] != _listing(self.folder)[0]:
            return None
        self._write_record(record)
        return dict(record["facts"])

    def start(self) -> Path:
        """Empty the entry and return its folder. The entry counts as missing until `finish` is called."""
        self.reopen()
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()
        return self.folder

    def reopen(self) -> None:
        """Keep the files, but count the entry as missing until `finish` is called."""
        self._record_file.unlink(missing_ok=True)

    def finish(self, **facts: object) -> dict[str, Any]:
        listing, size = _listing(self.folder)
        self._write_record({"listing": listing, "size": size, "users": [], "facts": facts})
        return facts

    def _write_record(self, record: dict[str, Any]) -> None:
        users = {*filter(os.path.exists, record["users"]), self._user}
        write_atomically(self._record_file, json.dumps(record | {"users": sorted(users)}))


class Cache:
    def __init__(self, scratch: Path, say: Callable[[str], None]) -> None:
        """`scratch` lasts as long as the run, even a killed one, so it shows which entries are still in use."""
        self._scratch, self._say = scratch, say
        self._folder: Path | None = None

    @property
    def folder(self) -> Path:
        """The folder of the entries. If the cache cannot be written, it lasts only as long as the run."""
        if self._folder is None:
            try:
                self._folder = writable_store("perfkit-store")
            except PerfkitError as error:
                self._say(f"warning: nothing is kept for later runs, since {error}")
                self._folder = self._scratch / "perfkit-store"
                self._folder.mkdir(exist_ok=True)
        return self._folder

    @contextlib.contextmanager
    def entry(self, kind: str, *identity: object) -> Iterator[Entry]:
        """Lock one entry against other runs. Afterwards, shrink the cache to its limit."""
        from filelock import FileLock, Timeout

        limit, folder = _limit(), self.folder / f"{kind}-{key(*identity)}"
        lock = FileLock(folder.with_suffix(".lock"))
        try:
            held = lock.acquire(timeout=2)
        except Timeout:
            self._say("waiting for another perfkit run's build")
            held = lock.acquire()
        try:
            with held:
                yield Entry(folder, self._scratch)
        finally:
            self._shrink_to(limit)

    def _shrink_to(self, limit: float) -> None:
        """Remove the entries that were used longest ago, and those that were never finished."""
        from filelock import FileLock, Timeout

        entries = [path for path in self.folder.iterdir() if _ENTRY_NAME.fullmatch(path.name)]
        records = {path: _read_record(path.with_suffix(".json")) for path in entries}
        total = 0
        for path, record in sorted(records.items(), key=lambda pair: -pair[1].get("used_at", 0)):
            total += record.get("size", 0)
            if record and (total <= limit or any(map(os.path.exists, record["users"]))):
                continue
            # The lock file stays, since two runs could each hold the lock if it were replaced.
            with contextlib.suppress(Timeout, RuntimeError), FileLock(path.with_suffix(".lock"), timeout=0):
                if _read_record(path.with_suffix(".json")) == record:
                    path.with_suffix(".json").unlink(missing_ok=True)
                    shutil.rmtree(path, ignore_errors=True)


def _read_record(file: Path) -> dict[str, Any]:
    try:
        record = json.loads(file.read_bytes())
        parts = {part: record[part] for part in ("listing", "size", "users", "facts")}
        return parts | {"used_at": file.stat().st_mtime_ns}
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def _limit() -> float:
    text = os.environ.get("PERFKIT_CACHE_GIB") or _DEFAULT_GIB
    with contextlib.suppress(ValueError):
        if float(text) >= 0:
            return float(text) * (1 << 30)
    raise PerfkitError(f"PERFKIT_CACHE_GIB is {text}", "set it to a number of gibibytes, such as 10")


def _listing(folder: Path) -> tuple[str, int]:
    """Return a hash of each file's name, size and date, and the total size. Python adds bytecode at any time."""
    files = []
    for top, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name != "__pycache__"]
        for name in names:
            status = os.lstat(path := os.path.join(top, name))
            files.append((path, status.st_size, int(status.st_mtime)))
    return key(folder.is_dir(), sorted(files)), sum(size for _, size, _ in files)
