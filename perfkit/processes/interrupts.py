"""Ctrl-C and SIGTERM, as a KeyboardInterrupt that never lands in the middle of recording or saving."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

_state = SimpleNamespace(shields=0, pending=False)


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
    _state.shields += 1
    try:
        yield
    finally:
        _state.shields -= 1
    if _state.pending and not _state.shields:
        _state.pending = False
        raise KeyboardInterrupt
