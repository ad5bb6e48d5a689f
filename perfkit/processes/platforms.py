"""What this operating system lets a run do."""

import os
import sys
from dataclasses import dataclass


@dataclass(frozen=True)
class Abilities:
    pin: bool
    fork: bool  # after a numerical import, which is unsafe on macOS
    signal_groups: bool


def abilities() -> Abilities:
    # The variable lets the tests take another platform's paths on Linux.
    platform = os.environ.get("PERFKIT_PLATFORM", sys.platform)
    return Abilities(pin=platform in ("linux", "win32"), fork=platform == "linux", signal_groups=platform != "win32")


def limitations() -> list[str]:
    able = abilities()
    missing = {
        "workers are not pinned to CPUs": able.pin,
        "every row starts a new interpreter, which is slower than forking": able.fork,
        "an idle worker is suspended, but processes that it started are not": able.signal_groups,
    }
    return [text for text, present in missing.items() if not present]
