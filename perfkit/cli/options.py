"""The flags that several commands share, so that each means the same everywhere."""

import functools
import inspect
from collections.abc import Callable, Collection
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer
from typer.core import TyperGroup

from perfkit._errors import PerfkitError
from perfkit.settings import SWITCH, Flag, Recipe, Settings, flags_of, read

T = TypeVar("T")
_SUITE = (
    "A TOML file, a bundled name, an asv.conf.json, asv or pytest benchmarks, or tests:PATH for ordinary tests; "
    "by default perfkit.toml, else asv.conf.json. To time a program instead, end with -- COMMAND."
)
_COMMAND = "perfkit.command"  # the key under which the context holds the words after `--`

Command = Callable[..., None]


class Format(StrEnum):
    TABLE = "table"
    MARKDOWN = "markdown"
    JSON = "json"
    CSV = "csv"
    HTML = "html"


def _option(panel: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, rich_help_panel=panel, show_default=False, **settings)


def _as_option(flag: Flag, *, hidden: bool = False) -> Any:
    return _option(flag.panel, flag.name, metavar=flag.metavar, min=flag.kind.least, help=flag.help, hidden=hidden)


def examples(*lines: str) -> str:
    """Return the end of a help page, which shows these arguments to perfkit."""
    return "\n\n".join(f"Example: perfkit {line}" for line in lines)


_selecting = functools.partial(_option, "Selecting")
_judging = functools.partial(_option, "Judging")


def _suite_or_command(context: typer.Context, suite: str | None) -> str | None:
    """Return the suite that was named, or that of the words after `--`."""
    if (words := context.meta.get(_COMMAND)) is None:
        return suite
    if suite is not None:
        raise PerfkitError(f"both the suite {suite} and a command after -- are given", "give only one")
    from perfkit.suite.command import origin_of

    return origin_of(words)


SuiteArgument = Annotated[str | None, typer.Argument(help=_SUITE, show_default=False, callback=_suite_or_command)]
FormatOption = Annotated[
    Format,
    typer.Option(
        "--format", case_sensitive=False, metavar="FORMAT", help="Print a table, markdown, json, csv or html."
    ),
]
Force = Annotated[bool, typer.Option("--force", help="Replace an existing result.")]
Affected = Annotated[bool, typer.Option("--affected", help="Measure only the cases that the change can reach.")]
Details = Annotated[bool, typer.Option("--details", help="Show every row and note, more figures, and tracebacks.")]
Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", metavar="FILE", help="Where to save; by default under perfkit-results/."),
]
SuiteOption = Annotated[str | None, typer.Option("--suite", metavar="SUITE", help=_SUITE, callback=_suite_or_command)]
Threads = Annotated[int | None, _as_option(flags_of(Settings)["threads"])]
List = Annotated[bool, _selecting("--list", help="Print the selected cases, and measure nothing.")]
Gate = Annotated[bool, _judging("--gate", help="Exit 1 if a case got worse, and 2 if one could not be judged.")]
GateOn = Annotated[
    str | None, _judging(metavar="WORDS", help="Gate on these instead, such as slower,memory or strict.")
]
Settle = Annotated[bool, _judging("--settle", help="Measure inconclusive cases again, from their commits.")]
Yes = Annotated[bool, _judging("--yes", "-y", help="Do not ask on a terminal before --settle executes code.")]
AcrossMachines = Annotated[bool, _judging("--across-machines", help="Accept results from unlike hardware.")]


def parsed(flag: str, text: str | None, parse: Callable[[str], T]) -> T | None:
    try:
        return None if text is None else parse(text)
    except ValueError as error:
        raise PerfkitError(f"{flag}: {error}") from None


def with_flags(group: str, model: type, *only: str, unlisted: Collection[str] = ()) -> Callable[[Command], Command]:
    """Give a command the flags of `model`, or only some of them. It receives them together as the argument `group`.

    The help leaves out the `unlisted` flags, which have no use on this command.
    """
    flags = {name: flag for name, flag in flags_of(model).items() if name in only or not only}

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(**arguments: Any) -> None:
            given = {name: arguments.pop(name) for name in flags}
            command(**{group: read(model, given, from_command_line=True)}, **arguments)

        own = [parameter for name, parameter in inspect.signature(command).parameters.items() if name != group]
        parameters = [*own, *(_as_parameter(name, flag, hidden=name in unlisted) for name, flag in flags.items())]
        wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return wrapper

    return decorate


def _as_parameter(name: str, flag: Flag, *, hidden: bool) -> inspect.Parameter:
    annotation: Any = Annotated[
        bool if flag.kind is SWITCH else flag.kind.typed | None, _as_option(flag, hidden=hidden)
    ]
    default = False if flag.kind is SWITCH else None
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


with_settings = with_flags("settings", Settings)
with_recipe = with_flags("recipe", Recipe)


class Group(TyperGroup):
    """Gives `-- COMMAND` to every command that takes a suite, and keeps Typer's `<bool>` out of the help pages."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, command, rest = super().resolve_command(ctx, args)
        if command and "--" in rest and any(parameter.name == "suite" for parameter in command.params):
            rest, ctx.meta[_COMMAND] = rest[: rest.index("--")], rest[rest.index("--") + 1 :]
        return name, command, rest

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError as error:  # Typer would silently exit 1, which means a failed gate.
            raise PerfkitError(f"a pipe to another process broke: {error}") from error

    def get_params(self, ctx: Any) -> list[Any]:
        return _plain_switches(super().get_params(ctx))

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if command := super().get_command(ctx, cmd_name):
            _plain_switches(command.get_params(ctx))
        return command


def _plain_switches(parameters: list[Any]) -> list[Any]:
    """Return the parameters without `<bool>` beside the switches, where it would look like a value."""
    for parameter in parameters:
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    return parameters
