"""Progress on standard error: a bar on a terminal or in a notebook, plain lines in a log."""

import contextlib
import html
import sys
import time
from importlib import import_module

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Column

from perfkit.engine.progress import Observer, Position
from perfkit.report.keywords import with_keywords
from perfkit.report.model import printable
from perfkit.results.masking import mask_message

_LOG_EVERY = 10.0


def showing_progress(*, for_python: bool = False) -> contextlib.closing["_Messages"]:
    """Show progress. A Python caller gets a bar or nothing, besides the messages, which name keywords and not flags."""
    console = Console(stderr=True)
    if console.is_jupyter:
        observer: _Messages = _NotebookBar()
    elif sys.stderr.isatty() and not console.is_dumb_terminal:
        observer = _Bar(console)
    else:
        observer = _Messages() if for_python else _Log()
    observer.names_keywords, observer.began = for_python, time.perf_counter()
    return contextlib.closing(observer)


def _time_left(position: Position) -> str:
    if position.remaining is None:
        return "starting"
    minutes, seconds = divmod(round(position.remaining), 60)
    return f"about {minutes}:{seconds:02} left"


def _share_done(position: Position) -> float | None:
    return position.elapsed / (position.elapsed + position.remaining) if position.remaining else None


class _Messages(Observer):
    names_keywords = False

    def say(self, message: str) -> None:
        text = printable(mask_message(with_keywords(message) if self.names_keywords else message))
        print(text, file=sys.stderr, flush=True)  # While a bar is shown, rich puts this line above the bar.

    def close(self) -> None:
        """Remove the bar, if there is one."""


class _NotebookBar(_Messages):
    """A bar in plain HTML, which needs no widget extension."""

    def __init__(self) -> None:
        display = import_module("IPython.display").display
        self._output = display({"text/html": "<progress></progress> starting"}, raw=True, display_id=True)

    def advance(self, position: Position) -> None:
        value = "" if (share := _share_done(position)) is None else f' value="{share:.2f}"'
        text = html.escape(printable(f"{_time_left(position)} · {position.step}: {position.case}"))
        self._output.update({"text/html": f"<progress{value}></progress> {text}"}, raw=True)

    def close(self) -> None:
        self._output.update({"text/html": ""}, raw=True)


class _Log(_Messages):
    _last = -_LOG_EVERY

    def advance(self, position: Position) -> None:
        # Each phase of a command counts its time from zero.
        if not 0 <= position.elapsed - self._last < _LOG_EVERY:
            self._last = position.elapsed
            done = position.cases - position.cases_left
            self.say(f"{position.step}, {done} of {position.cases} cases done, {_time_left(position)}")


class _Bar(_Messages):
    def __init__(self, console: Console) -> None:
        text = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1))
        # There is no refresh thread, since that would draw during samples.
        self._bar = Progress(BarColumn(20), text, console=console, auto_refresh=False, transient=True, expand=True)
        self._task = self._bar.add_task("starting", total=1.0)
        self._bar.start()

    def advance(self, position: Position) -> None:
        text = printable(f"{_time_left(position)} {position.step}: {position.case}")
        self._bar.update(self._task, completed=_share_done(position), description=text, refresh=True)

    def close(self) -> None:
        self._bar.stop()
