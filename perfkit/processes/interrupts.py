"""Ctrl-C and SIGTERM, as a KeyboardInterrupt that never lands in the middle of recording or saving."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

_state = SimpleNamespace(shields=0, pending=False, stopping=False)


def _interrupt(*_: object) -> None:
    if not _state.shields:
        raise KeyboardInterrupt
    _state.pending = True


def catch_signals() -> dict[int, Any]:
    """Gives the handlers that were there before."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # not under nohup
        numbers.append(signal.SIGHUP)
    in_main_thread = threading.current_thread() is threading.main_thread()
    return {number: signal.signal(number, _interrupt) for number in numbers if in_main_thread}


@contextlib.contextmanager
def shielded() -> Iterator[None]:
    """An interrupt takes effect only once this block is over."""
    if threading.current_thread() is not threading.main_thread():  # signals reach only that one
        yield
        return
    _state.shields += 1
    try:
        yield
    finally:
        _state.shields -= 1
    if _state.pending and not _state.shields:
        _state.pending = False
        raise KeyboardInterrupt


@contextlib.contextmanager
def stopping_other_threads() -> Iterator[None]:
    _state.stopping = True
    try:
        yield
    finally:
        _state.stopping = False


def check() -> None:
    """Where a thread other than the main one takes an interrupt."""
    if _state.stopping and threading.current_thread() is not threading.main_thread():
        raise KeyboardInterrupt
