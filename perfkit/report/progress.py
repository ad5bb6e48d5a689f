"""Progress on standard error: a bar on a terminal or in a notebook, plain lines in a log."""

import contextlib
import html
import sys
import time
from collections.abc import Iterator
from importlib import import_module

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Column
from rich.text import Text

from perfkit.engine.progress import Observer, Position
from perfkit.report.keywords import with_keywords
from perfkit.report.model import printable
from perfkit.results.masking import mask_message

_LOG_EVERY = 10.0


@contextlib.contextmanager
def showing_progress(*, for_python: bool = False) -> Iterator[Observer]:
    """Show progress. A Python caller gets a bar or nothing, besides the messages, which name keywords and not flags."""
    with _display(logs=not for_python) as observer:
        observer.names_keywords = for_python
        yield observer


@contextlib.contextmanager
def _display(*, logs: bool) -> Iterator["_Messages"]:
    console = Console(stderr=True)
    if console.is_jupyter:
        with contextlib.closing(_NotebookBar()) as observer:
            yield observer
        return
    if not sys.stderr.isatty() or console.is_dumb_terminal:
        yield _Log() if logs else _Messages()
        return
    columns = (
        BarColumn(bar_width=20),
        TextColumn("{task.fields[left]}", markup=False),
        TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)),
    )
    # No refresh thread: it would draw during samples.
    with Progress(*columns, console=console, auto_refresh=False, transient=True, expand=True) as bar:
        yield _Bar(bar)


def _time_left(position: Position) -> str:
    if position.remaining is None:
        return "starting"
    minutes, seconds = divmod(round(position.remaining), 60)
    return f"about {minutes}:{seconds:02} left"


class _Messages(Observer):
    names_keywords = False

    def say(self, message: str) -> None:
        self._print(printable(mask_message(with_keywords(message) if self.names_keywords else message)))

    def _print(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)


class _NotebookBar(_Messages):
    """Plain HTML, so that it needs no widget extension."""

    def __init__(self) -> None:
        display = import_module("IPython.display").display
        self._output = display({"text/html": "<progress></progress> starting"}, raw=True, display_id=True)

    def advance(self, position: Position) -> None:
        share = (
            f' value="{position.elapsed / (position.elapsed + position.remaining):.2f}"' if position.remaining else ""
        )
        text = html.escape(printable(f"{_time_left(position)} · {position.step}: {position.case}"))
        self._output.update({"text/html": f"<progress{share}></progress> {text}"}, raw=True)

    def close(self) -> None:
        self._output.update({"text/html": ""}, raw=True)


class _Log(_Messages):
    def __init__(self) -> None:
        self._last, self.began = -_LOG_EVERY, time.perf_counter()

    def advance(self, position: Position) -> None:
        # Each phase of a command counts its time from zero.
        if not 0 <= position.elapsed - self._last < _LOG_EVERY:
            self._last = position.elapsed
            done = position.cases - position.cases_left
            self.say(f"{position.step}, {done} of {position.cases} cases done, {_time_left(position)}")


class _Bar(_Messages):
    def __init__(self, bar: Progress) -> None:
        self._bar, self.began = bar, time.perf_counter()
        self._task = bar.add_task("", total=1.0, left="starting")
        self._done = 0.0

    def _print(self, text: str) -> None:
        self._bar.console.print(Text(text))

    def advance(self, position: Position) -> None:
        if position.remaining:
            self._done = position.elapsed / (position.elapsed + position.remaining)
        description = printable(f"{position.step}: {position.case}")
        self._bar.update(
            self._task, completed=self._done, description=description, left=_time_left(position), refresh=True
        )
