"""The settings of a run. Each field declares its flag, from which the command line, the Python API and the commands
that reports print are all made. So a printed command cannot drop a flag.

`Selection` and `Settings` are stored in results under the names of their fields.
"""

import fnmatch
import functools
import operator
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

from perfkit._errors import PerfkitError, suggest
from perfkit._quantities import format_percent, parse_cpu_list, parse_duration, parse_limit, parse_percent, spell

T = TypeVar("T")
# Inside perfkit, `-- COMMAND` is a suite whose name is the command after this prefix.
COMMAND_PREFIX = "command:"
# With this in front of its path, a suite is a project's ordinary tests.
TESTS_PREFIX = "tests:"


@dataclass(frozen=True)
class Kind:
    """How a flag's value is read and written."""

    typed: Any  # the type that the command line gives it
    parse: Callable[[Any], Any]  # from that type, or from a Python value; it raises ValueError
    show: Callable[[Any], Iterable[str]] = lambda value: [str(value)]  # the flag is given once for each text
    least: int | None = None


@dataclass(frozen=True)
class Flag:
    panel: str
    name: str
    metavar: str | None
    kind: Kind
    help: str


def _count(least: int) -> Kind:
    def parse(value: object) -> int:
        if not isinstance(value, int) or value < least:
            raise ValueError(f"must be a whole number of at least {least}, not {value!r}")
        return value

    return Kind(int, parse, least=least)


def _parse_texts(given: str | Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _parse_params(given: Mapping[str, Any] | list[str]) -> dict[str, list[str]]:
    if isinstance(given, Mapping):
        return {
            name: list(map(spell, values if isinstance(values, list | tuple | range) else [values]))
            for name, values in given.items()
        }
    params: dict[str, list[str]] = {}
    for text in given:
        name, _, listed = text.partition("=")
        values = [value.strip() for value in re.split(r",(?![^\[]*])", listed)]  # not inside a list such as [4,8]
        if not all(values):
            raise ValueError(f"a value is missing in {text!r}; write it like n=64,128")
        params.setdefault(name.strip(), []).extend(values)
    return params


def _parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise ValueError(f"{text!r} is not a shard; write it like 2/8, counting from 1")
    return int(match[1]), int(match[2])


def _parse_cpus(given: Any) -> tuple[int, ...]:
    if isinstance(given, str):
        return parse_cpu_list(given)
    try:
        return tuple(map(operator.index, given if isinstance(given, Iterable) else [given]))
    except TypeError:
        raise ValueError(f'{given!r} is not a list of CPUs; write it like 3, [0, 2] or "0,2-5"') from None


SWITCH = Kind(bool, bool)
_TEXT = Kind(str, str)
_TEXTS = Kind(list[str], _parse_texts, tuple)
NAMES = Kind(list[str], _parse_texts, tuple)  # on the command line, commas separate them too
_PARAMS = Kind(list[str], _parse_params, lambda params: (f"{name}={','.join(params[name])}" for name in params))
_SHARD = Kind(str, _parse_shard, lambda shard: ["{}/{}".format(*shard)])
_CPUS = Kind(str, _parse_cpus, lambda cpus: [",".join(map(str, cpus))])
_DURATION = Kind(str, parse_duration, lambda seconds: [f"{seconds:g}s"])
_LIMIT = Kind(str, parse_limit, _DURATION.show)
_PERCENT = Kind(str, parse_percent, lambda share: [format_percent(share)])


def _flag(panel: str, name: str, metavar: str | None, kind: Kind, help: str, default: Any = None) -> Any:
    metadata = {"flag": Flag(panel, name, metavar, kind, help)}
    if kind is _PARAMS:
        return field(default_factory=dict, metadata=metadata)
    return field(default=False if kind is SWITCH else () if kind.typed == list[str] else default, metadata=metadata)


_selecting = functools.partial(_flag, "Selecting")
_measuring = functools.partial(_flag, "Measuring")
_building = functools.partial(_flag, "Building")


@dataclass(frozen=True, slots=True)
class Selection:
    patterns: tuple[str, ...] = _selecting(
        "-k", "PATTERN", _TEXTS, "Select the cases whose name has this text, or fits this glob."
    )
    candidates: tuple[str, ...] = _selecting(
        "--candidate", "NAME", NAMES, "Select these of the implementations in a suite. The first is the reference."
    )
    tags: tuple[str, ...] = _selecting("--tag", "NAME", NAMES, "Select the benchmarks with one of these tags.")
    params: dict[str, list[str]] = _selecting("--param", "NAME=A,B", _PARAMS, "Use these values of a parameter.")  # noqa: RUF009
    shard: tuple[int, int] | None = _selecting(
        "--shard", "2/8", _SHARD, "Select this share of the cases, for `merge` to join."
    )


@dataclass(frozen=True, slots=True)
class Settings:
    """What the user asked for. None leaves the choice to the suite, and then to perfkit."""

    selection: Selection = field(default_factory=Selection)
    cpus: tuple[int, ...] | None = _measuring("--cpus", "LIST", _CPUS, "Pin the code to these CPUs.")
    threads: int | None = _measuring(
        "--threads", "N", _count(1), "Give BLAS, OpenMP and torch this many threads, and pin them."
    )
    warmups: int | None = _measuring("--warmups", "N", _count(0), "Take this many untimed samples in each process.")
    warmup_time: float | None = _measuring("--warmup-time", "TIME", _DURATION, "Warm each process up for this long.")
    blocks: int | None = _measuring(
        "--blocks", "N", _count(1), "Measure exactly this many blocks. A block is one new process for each version."
    )
    rounds: int | None = _measuring("--rounds", "N", _count(1), "Take this many samples in each process.")
    budget: float | None = _measuring("--budget", "TIME", _LIMIT, "Stop measuring after about this long, such as 60s.")
    timeout: float | None = _measuring(
        "--timeout", "TIME", _LIMIT, "Fail a set-up or a call that takes longer; by default 60s."
    )
    soak: float | None = _measuring(
        "--soak", "TIME", _DURATION, "Watch each case this long for waits and rare costs; by default 0.2s."
    )
    jobs: int = _measuring("--jobs", "N", _count(1), "Measure this many cases at a time, on separate cores.", 1)
    smoke: bool = _measuring("--smoke", None, SWITCH, "Only run and check every case once.")
    audit: bool = _measuring("--audit", None, SWITCH, "Give every call new inputs, and fail unfair code.")
    threshold: float | None = _flag(
        "Judging", "--threshold", "PERCENT", _PERCENT, "Count a smaller change as none; by default 5%."
    )
    seed: int | None = None  # of the schedule, and of the inputs of an audit


@dataclass(frozen=True)
class Recipe:
    """How the sides are made."""

    build: str | None = _building("--build", "COMMAND", _TEXT, "Build each version in place with this shell command.")
    no_build: bool = _building("--no-build", None, SWITCH, "Use the compiled modules that are there.")
    rebuild: bool = _building("--rebuild", None, SWITCH, "Ignore cached builds.")
    isolated: bool = _building("--isolated", None, SWITCH, "Give each version the dependencies that it declares.")
    import_paths: Sequence[str] = _building(
        "--import-path", "DIR", _TEXTS, "Import from this folder of the project too."
    )
    shared: Sequence[str] = _building(
        "--share", "PATH", _TEXTS, "Link each version to this data of yours, instead of copying it."
    )

    def __post_init__(self) -> None:
        if self.no_build and (self.build or self.rebuild):
            raise PerfkitError(f"--no-build contradicts {'--build' if self.build else '--rebuild'}", "give only one")


def flags_of(model: Any) -> dict[str, Flag]:
    """Return the flags of a class above by the names of their fields. Those of `Settings` include the selection's."""
    own = {one.name: one.metadata["flag"] for one in fields(model) if "flag" in one.metadata}
    return flags_of(Selection) | own if model is Settings else own


def read(model: type[T], given: Mapping[str, Any], *, from_command_line: bool = False) -> T:
    """Make a class above from the values that are given for its fields. None stands for a field's default."""
    values: dict[str, Any] = {}
    for one in fields(model):  # type: ignore[arg-type]
        flag, value = one.metadata.get("flag"), given.get(one.name)
        if one.type is Selection:
            values[one.name] = read(Selection, given, from_command_line=from_command_line)
        elif flag and value is not None:
            if from_command_line and flag.kind is NAMES:
                value = [name.strip() for text in value for name in text.split(",")]
            try:
                values[one.name] = flag.kind.parse(value)
            except ValueError as error:
                raise PerfkitError(f"{flag.name if from_command_line else one.name}: {error}") from None
    return model(**values)


def changed_flags(settings: Any) -> Iterator[tuple[Flag, Any]]:
    """Yield each flag whose value is not the default, with that value."""
    for one in fields(settings):
        value = getattr(settings, one.name)
        if isinstance(value, Selection):
            yield from changed_flags(value)
        elif "flag" in one.metadata and value not in (getattr(type(settings)(), one.name), []):
            yield one.metadata["flag"], value


def as_arguments(settings: Any) -> list[str]:
    """Return the words of a command line that give these settings."""
    words: list[str] = []
    for flag, value in changed_flags(settings):
        texts = [] if flag.kind is SWITCH else flag.kind.show(value)
        words += [word for text in texts for word in (flag.name, text)] or [flag.name]
    return words


def command_line(*words: object) -> str:
    """Return a command of perfkit for a shell. A word that is None is left out, and `-- COMMAND` goes last."""
    texts, ending = ["perfkit"], ""
    for word in (str(word) for word in words if word is not None):
        if word.startswith(COMMAND_PREFIX) and (texts[-1] == "--suite" or not texts[-1].startswith("-")):
            texts, ending = [text for text in texts if text != "--suite"], " -- " + word.removeprefix(COMMAND_PREFIX)
        else:
            texts.append(word)
    return shlex.join(texts) + ending


def matching_names(names: Sequence[str], patterns: Iterable[str]) -> set[str]:
    """Return the names that -k selects. A whole name selects only itself; other patterns are parts or globs."""
    wanted: set[str] = set()
    for pattern in patterns:
        glob = pattern.replace("[", "[[]")  # brackets are part of a case's name
        found = [name for name in names if pattern in name or fnmatch.fnmatchcase(name, glob)]
        if not found:
            hint = suggest(pattern, [*(name.partition("[")[0] for name in names), *names])
            raise PerfkitError(f"nothing is selected by -k {pattern}", hint)
        wanted.update([pattern] if pattern in found else found)
    return wanted
