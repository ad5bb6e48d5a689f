"""Describing an error by its place in the suite, and telling perfkit's own write errors from a benchmark's."""

import contextlib
import linecache
import traceback
from collections.abc import Iterator

from ..protocol import PERFKIT_FOLDERS
from ..protocol.specs import Snippet

_by_filename: dict[str, Snippet] = {}
# The files of an asv or pytest suite, and the name under which each is shown.
benchmark_files: dict[str, str] = {}


class CannotWrite(BaseException):
    """perfkit could not write a file of its own. No handler that is meant for a benchmark's errors catches this."""


@contextlib.contextmanager
def writing(path: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CannotWrite(f"perfkit cannot write its own file {path}: {error.strerror or error}") from None


def filename_for(snippet: Snippet) -> str:
    name = f"<{snippet.key}>"
    _by_filename[name] = snippet
    # Decorators that read a function's source, such as Triton's, look here.
    linecache.cache[name] = (len(snippet.text), None, (snippet.text + "\n").splitlines(True), name)
    return name


def is_snippet(filename: str) -> bool:
    return filename in _by_filename


def describe(error: BaseException, suite_name: str) -> tuple[str, str]:
    """Return one line that places an error in the suite, and its traceback without the worker's own frames."""
    cause = "".join(traceback.format_exception_only(error)).strip()
    place, lines = "", ["Traceback (most recent call last):"]
    for frame in traceback.extract_tb(error.__traceback__):
        if name := benchmark_files.get(frame.filename):
            place = f"{name}:{frame.lineno}: "
            lines.append(f'  File "{name}", line {frame.lineno}, in {frame.name}')
        elif (snippet := _by_filename.get(frame.filename)) and not benchmark_files:
            line = snippet.line + (frame.lineno or 1) - 1
            place = f"{suite_name}:{line}: {snippet.key}: "
            lines.append(f'  File "{suite_name}", line {line}, in {snippet.key}')
        elif not place or frame.filename.startswith((*PERFKIT_FOLDERS, "<frozen")):
            continue
        else:
            lines.append(f'  File "{frame.filename}", line {frame.lineno}, in {frame.name}')
        if isinstance(error, AssertionError) and not error.args and frame.line:
            cause = f"AssertionError: {frame.line}"
        if frame.line:
            lines.append(f"    {frame.line}")
    return (place + " ".join(cause.split()))[:500], "\n".join([*lines[:1], *lines[1:][-40:], cause[:2000]])
