"""The suite of `-- COMMAND`: one benchmark that runs a program."""

import itertools
import os
import re
import shlex
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import tomli_w

from perfkit._errors import PerfkitError
from perfkit.protocol.specs import COMMAND_SUITE
from perfkit.results import masking
from perfkit.settings import COMMAND_PREFIX
from perfkit.suite.helpers import project_top
from perfkit.suite.model import Suite
from perfkit.suite.source import Key, Source
from perfkit.suite.toml_suite import read_suite

_LONGEST_NAME = 80


class _Typed(Source):
    """The text that perfkit wrote for a command. The user has not seen it, so a message names none of its keys."""

    def _as_written(self, key: Key) -> Key:
        return (COMMAND_SUITE,)


def origin_of(words: Sequence[str]) -> str:
    """Return the name under which `load_suite` finds the suite of a command."""
    top = project_top(Path.cwd())

    def portable(word: str, is_program: bool) -> str:
        # An absolute path would make every side run the working tree's script.
        is_script = (is_program or word.endswith((".py", ".sh"))) and os.path.isfile(word)
        if is_script and Path(word).is_relative_to(top):
            return os.path.join(os.curdir if is_program else "", os.path.relpath(word))
        return word

    return COMMAND_PREFIX + shlex.join(portable(word, not index) for index, word in enumerate(words))


def load(origin: str, folder: Path) -> Suite:
    """Return the suite of a command. A single word with spaces in it may be a line for the shell."""
    try:
        words = shlex.split(masking.restore(origin.removeprefix(COMMAND_PREFIX)))
    except ValueError as error:
        raise PerfkitError(f"{origin}: {error}") from None
    if not words or not words[0].strip():
        raise PerfkitError("there is no command after --", "write it like `-- python script.py`")
    is_line = len(words) == 1 and " " in words[0] and not os.path.exists(words[0])
    line = words[0] if is_line else shlex.join(words)
    masking.learn(line)
    shown = "".join(letter if letter.isprintable() else " " for letter in masking.mask(line))
    name = textwrap.shorten(shown, _LONGEST_NAME, placeholder=" ...")
    sets_variables = re.match(r"\w+=", words[0])
    benchmark = {"command": line if is_line or sets_variables else words}
    named = [word.rpartition("=")[2] for word in (line.split() if is_line else words)]
    named += [f"{module}.py" for option, module in itertools.pairwise(named) if option == "-m"]
    files = tuple(name for name in named if not os.path.isabs(name) and os.path.isfile(folder / name))
    source = _Typed(COMMAND_SUITE, tomli_w.dumps({"name": name, "benchmarks": {name: benchmark}}))
    return replace(read_suite(source, folder.resolve(), origin), named_files=files)
