"""Keeping Ctrl-C and other signals from landing in the middle of recording or saving."""

import contextlib
import functools
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType, SimpleNamespace
from typing import Any

Handler = Callable[[int, FrameType | None], Any]

_ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
_state = SimpleNamespace(shields=0, postponed=[], stopping=False)


@contextlib.contextmanager
def _handled_by(handlers: dict[int, Handler]) -> Iterator[None]:
    in_main_thread = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handler) for number, handler in handlers.items() if in_main_thread}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)


def ending_as_on_ctrl_c() -> contextlib.AbstractContextManager[None]:
    """Turn SIGTERM and SIGHUP into a KeyboardInterrupt. That is for the command line, which owns its process."""
    # Under nohup, SIGHUP stays ignored.
    numbers = [n for n in _ENDING_SIGNALS if n.name != "SIGHUP" or signal.getsignal(n) != signal.SIG_IGN]
    return _handled_by(dict.fromkeys(numbers, signal.default_int_handler))


def postponing_handlers() -> contextlib.AbstractContextManager[None]:
    """Keep the handlers that the process has, but have them wait for the end of a `shielded` block."""
    handlers = {number: signal.getsignal(number) for number in _ENDING_SIGNALS}
    return _handled_by(
        {n: functools.partial(_postpone, handler) for n, handler in handlers.items() if callable(handler)}
    )


def _postpone(handler: Handler, number: int, frame: FrameType | None) -> None:
    if _state.shields:
        _state.postponed.append(functools.partial(handler, number, frame))
    else:
        handler(number, frame)


@contextlib.contextmanager
def shielded() -> Iterator[None]:
    """Put off any interrupt until this block is over."""
    if threading.current_thread() is not threading.main_thread():  # signals reach only that one
        yield
        return
    _state.shields += 1
    try:
        yield
    finally:
        _state.shields -= 1
        if not _state.shields:
            postponed, _state.postponed = _state.postponed, []
            for handle in postponed:
                handle()


@contextlib.contextmanager
def stopping_other_threads() -> Iterator[None]:
    _state.stopping = True
    try:
        yield
    finally:
        _state.stopping = False


def check() -> None:
    """Raise KeyboardInterrupt in a thread other than the main one, if the run is being stopped."""
    if _state.stopping and threading.current_thread() is not threading.main_thread():
        raise KeyboardInterrupt
