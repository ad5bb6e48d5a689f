"""The flags that several commands share, so that each means the same everywhere."""

import functools
import inspect
import re
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from perfkit._errors import PerfkitError
from perfkit._quantities import parse_duration, parse_limit, parse_percent
from perfkit.results.model import Selection, Settings
from perfkit.sides.recipe import Recipe

T = TypeVar("T")


class Format(StrEnum):
    TABLE = "table"
    MARKDOWN = "markdown"
    JSON = "json"
    CSV = "csv"
    HTML = "html"


def _option(panel: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, rich_help_panel=panel, show_default=False, **settings)


_selecting = functools.partial(_option, "Selecting")
_measuring = functools.partial(_option, "Measuring")
_building = functools.partial(_option, "Building")
_judging = functools.partial(_option, "Judging")

_SUITE = (
    "A TOML file, a bundled name, an asv.conf.json, or asv or pytest benchmarks; "
    "by default perfkit.toml, else asv.conf.json."
)
SuiteArgument = Annotated[
    str | None,
    typer.Argument(help=_SUITE, show_default=False),
]
FormatOption = Annotated[Format, typer.Option("--format", case_sensitive=False, help="How to print the report.")]
Force = Annotated[bool, typer.Option("--force", help="Replace an existing result.")]
Affected = Annotated[bool, typer.Option("--affected", help="Measure only the cases that the change can reach.")]
Details = Annotated[bool, typer.Option("--details", help="Show every row and note, more figures, and tracebacks.")]
Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", metavar="FILE", help="Where to save; by default under perfkit-results/."),
]
SuiteOption = Annotated[str | None, typer.Option("--suite", help=_SUITE)]
Threads = Annotated[int | None, _measuring(min=1, metavar="N", help="Threads for BLAS, OpenMP and torch.")]
Cpus = Annotated[str | None, _measuring(metavar="LIST", help="Pin to these CPUs; by default one a thread.")]
Budget = Annotated[str | None, _measuring(metavar="TIME", help="Add no block after this long, such as 60s.")]
Patterns = Annotated[
    list[str] | None, _selecting("-k", metavar="PATTERN", help="Cases whose name has this text, or fits this glob.")
]
Candidates = Annotated[list[str] | None, _selecting(metavar="NAME", help="Only these; the first is the reference.")]
Tags = Annotated[list[str] | None, _selecting(metavar="NAME", help="Only benchmarks with one of these tags.")]
Params = Annotated[list[str] | None, _selecting(metavar="NAME=A,B", help="Use these values of a parameter.")]
List = Annotated[bool, _selecting("--list", help="Print the selected rows, and measure nothing.")]
Threshold = Annotated[str | None, _judging(metavar="PERCENT", help="The smallest change that matters; by default 5%.")]
Gate = Annotated[bool, _judging("--gate", help="Exit 1 if a row is slower, broken or removed.")]
GateOn = Annotated[
    str | None, _judging(metavar="WORDS", help="Gate on these instead, such as slower,memory or strict.")
]
Settle = Annotated[bool, _judging("--settle", help="Measure inconclusive rows again, in turns, from their commits.")]
Yes = Annotated[bool, _judging("--yes", "-y", help="Do not ask on a terminal before --settle executes code.")]
AcrossMachines = Annotated[bool, _judging("--across-machines", help="Accept results from unlike hardware.")]


def parsed(flag: str, text: str | None, parse: Callable[[str], T]) -> T | None:
    try:
        return None if text is None else parse(text)
    except ValueError as error:
        raise PerfkitError(f"{flag}: {error}") from None


def read_threshold(text: str | None) -> float | None:
    return parsed("--threshold", text, parse_percent)


def read_selection(k: Patterns, candidate: Candidates, tag: Tags, param: Params, shard: str | None = None) -> Selection:
    params = _params(param or [])
    return Selection(tuple(k or ()), _names(candidate), _names(tag), params, parsed("--shard", shard, _shard))


def _read_settings(
    k: Patterns = None,
    candidate: Candidates = None,
    tag: Tags = None,
    param: Params = None,
    shard: Annotated[str | None, _selecting(metavar="2/8", help="Only this share of the cases; see `merge`.")] = None,
    cpus: Cpus = None,
    threads: Threads = None,
    warmups: Annotated[int | None, _measuring(min=0, metavar="N", help="Warm-up samples in each process.")] = None,
    warmup_time: Annotated[str | None, _measuring(metavar="TIME", help="Warm-up time in each process.")] = None,
    blocks: Annotated[int | None, _measuring(min=1, metavar="N", help="Exactly this many processes a row.")] = None,
    rounds: Annotated[int | None, _measuring(min=1, metavar="N", help="Samples in each process.")] = None,
    budget: Budget = None,
    timeout: Annotated[
        str | None, _measuring(metavar="TIME", help="The limit on one set-up or sample; by default 60s.")
    ] = None,
    soak: Annotated[
        str | None, _measuring(metavar="TIME", help="How long to watch for waits and rare costs; by default 0.2s.")
    ] = None,
    jobs: Annotated[
        int, _measuring(min=1, metavar="N", help="Measure this many cases at a time, on separate cores.")
    ] = 1,
    smoke: Annotated[bool, _measuring("--smoke", help="Run and check every row once.")] = False,
    audit: Annotated[bool, _measuring("--audit", help="Give every call new inputs, and fail unfair code.")] = False,
    threshold: Threshold = None,
) -> Settings:
    from perfkit.machine.cpus import parse_cpu_list

    return Settings(
        read_selection(k, candidate, tag, param, shard),
        cpus=parsed("--cpus", cpus, parse_cpu_list),
        threads=threads,
        warmups=warmups,
        warmup_time=parsed("--warmup-time", warmup_time, parse_duration),
        blocks=blocks,
        rounds=rounds,
        budget=parsed("--budget", budget, parse_limit),
        timeout=parsed("--timeout", timeout, parse_limit),
        threshold=read_threshold(threshold),
        smoke=smoke,
        soak=parsed("--soak", soak, parse_duration),
        jobs=jobs,
        audit=audit,
    )


def _read_recipe(
    build: Annotated[
        str | None, _building(metavar="COMMAND", help="Build each tree in place with this, not with its backend.")
    ] = None,
    no_build: Annotated[bool, _building("--no-build", help="Use the compiled modules that are there.")] = False,
    rebuild: Annotated[bool, _building("--rebuild", help="Ignore cached builds.")] = False,
    isolated: Annotated[bool, _building("--isolated", help="Give each side the dependencies it declares.")] = False,
    import_path: Annotated[
        list[str] | None, _building(metavar="DIR", help="Another folder of each tree to import from.")
    ] = None,
    share: Annotated[
        list[str] | None, _building(metavar="PATH", help="Link each side to this data of yours, instead of copying it.")
    ] = None,
) -> Recipe:
    return Recipe(build, import_path or (), no_build, isolated, rebuild, share or ())


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the selecting and measuring flags, which it receives together as `settings`."""
    return _with_flags(command, "settings", _read_settings)


def with_recipe(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the flags that prepare the sides, which it receives together as `recipe`."""
    return _with_flags(command, "recipe", _read_recipe)


def _with_flags(command: Callable[..., None], group: str, read: Callable[..., object]) -> Callable[..., None]:
    flags = inspect.signature(read).parameters
    own = [parameter for name, parameter in inspect.signature(command).parameters.items() if name != group]

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        command(**{group: read(**{name: arguments.pop(name) for name in flags})}, **arguments)

    parameters = [*own, *flags.values()]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


def _names(given: list[str] | None) -> tuple[str, ...]:
    return tuple(name.strip() for text in given or () for name in text.split(","))


def _params(given: list[str]) -> dict[str, list[str]]:
    params: dict[str, list[str]] = {}
    for text in given:
        name, _, listed = text.partition("=")
        values = [value.strip() for value in re.split(r",(?![^\[]*])", listed)]  # not inside a list such as [4,8]
        if not all(values):
            raise PerfkitError(f"--param {text}: a value is missing", "write it like n=64,128")
        params.setdefault(name.strip(), []).extend(values)
    return params


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise ValueError(f"{text!r} is not a shard; write it like 2/8, counting from 1")
    return int(match[1]), int(match[2])
