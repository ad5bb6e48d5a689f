"""Reading the files that people bring, and writing ours without ever leaving half of one."""

import contextlib
import gzip
import io
import json
import os
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from perfkit._errors import PerfkitError
from perfkit._quantities import format_bytes

LOCK_SUFFIX = ".perfkit-lock"
RESULTS_FOLDER = Path("perfkit-results")
# A folder that holds this file was made by perfkit, and never counts as part of a project.
OWN_MARK = ".perfkit-output"


def read_text(path: str | Path, limit: int) -> str:
    """Return the text of a file, or of standard input for `-`. It may be gzipped, and in any Unicode encoding."""
    try:
        with contextlib.nullcontext(sys.stdin.buffer) if str(path) == "-" else open(path, "rb") as file:
            data = file.read(limit + 1)
        if len(data) <= limit and data.startswith(b"\x1f\x8b"):
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(limit + 1)
        if len(data) > limit:
            raise PerfkitError(f"{path}: larger than the limit of {format_bytes(limit)}")
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise PerfkitError(f"{path}:{line}: not Unicode text", "save the file as UTF-8") from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise PerfkitError(f"{path}: the gzip data is damaged or cut short ({error})") from None
    except OSError as error:
        raise PerfkitError(f"{path}: cannot be read: {error.strerror}") from None


def write_atomically(path: Path, text: str) -> None:
    """Replace `path` in one step, compressed if its name ends in .gz. A failure leaves the old file."""
    data = text.encode(errors="replace")
    if path.suffix == ".gz":
        data = gzip.compress(data, compresslevel=3, mtime=0)
    target = path.resolve()
    partial = _partial(target)
    try:
        with open(partial, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
    except OSError as error:
        raise PerfkitError(f"{path}: cannot be written: {error.strerror}") from None
    finally:
        if partial.exists():
            partial.unlink()


def json_by_lines(document: dict[str, Any], depth: int = 1) -> str:
    """Return strict JSON with one key or list item a line, down to `depth`, which suits diff and is quick to make."""
    encode = json.JSONEncoder(allow_nan=False, check_circular=False).encode

    def lay_out(value: Any, indent: str, depth: int) -> str:
        inner = indent + "  "
        if isinstance(value, dict) and value and depth:
            items, ends = [f"{encode(key)}: {lay_out(item, inner, depth - 1)}" for key, item in value.items()], "{}"
        elif isinstance(value, list) and value:
            items, ends = list(map(encode, value)), "[]"
        else:
            return encode(value)
        return f"{ends[0]}\n{inner}" + f",\n{inner}".join(items) + f"\n{indent}{ends[1]}"

    return lay_out(document, "", depth) + "\n"


def file_stem(name: str) -> str:
    """Return a name in a form that can be part of a file's name, and that cannot lead out of its folder."""
    return "".join(c if c.isalnum() or c in "-_" else "-" for c in name)[:60].strip("-") or "suite"


def mark_as_own(folder: Path) -> None:
    """Hide a folder that perfkit made from git, and from the copies of a project that holds it."""
    (folder / OWN_MARK).touch()
    if not (ignore := folder / ".gitignore").exists() or not ignore.stat().st_size:
        ignore.write_text("*\n")


def claim_output(path: Path, *, overwrite: bool) -> None:
    """Find out now, rather than after measuring, whether `path` may be written."""
    try:
        if path.exists() and not path.is_file():
            raise PerfkitError(f"{path}: is not a regular file", "name a file to write")
        if path.exists() and not overwrite:
            raise PerfkitError(f"{path}: already exists", "choose another name, or add --force to replace it")
        path.parent.mkdir(parents=True, exist_ok=True)
        if RESULTS_FOLDER in path.parents:
            mark_as_own(RESULTS_FOLDER)
        partial = _partial(path.resolve())
        partial.touch()
        partial.unlink()
    except OSError as error:
        raise PerfkitError(f"{path}: cannot be written: {error.strerror}") from None


@contextlib.contextmanager
def reserved_output(path: Path, *, overwrite: bool) -> Iterator[None]:
    """Claim `path`, and refuse it to every other run until this one is over, even to one with --force."""
    from filelock import FileLock, Timeout

    claim_output(path, overwrite=True)
    target = path.resolve()
    marker = target.with_name(f".{target.name}{LOCK_SUFFIX}")
    lock = FileLock(marker)
    try:
        with contextlib.suppress(NotImplementedError):  # some network file systems have no locks
            lock.acquire(blocking=False)
    except Timeout:
        raise PerfkitError(f"{path}: another perfkit run is writing it", "choose another name, or wait") from None
    try:
        claim_output(path, overwrite=overwrite)
        yield
    finally:
        # The file goes while the lock is held. A run that had opened it sees that it is gone, and makes a new one.
        with contextlib.suppress(OSError):
            marker.unlink()
        lock.release()


def _partial(target: Path) -> Path:
    return target.with_name(f".{target.name}.{os.getpid()}.partial")
