"""`timeit`: say which of a few statements or functions is quicker."""

import dataclasses
import tomllib
from pathlib import Path
from typing import Annotated, Any

import typer

from perfkit._errors import PerfkitError
from perfkit.cli import options, output
from perfkit.cli.run import run_suite
from perfkit.engine.engine import Purpose
from perfkit.engine.progress import Observer
from perfkit.processes.platforms import abilities
from perfkit.processes.snapshot import take_snapshot
from perfkit.processes.workers import CannotFork
from perfkit.processes.workspace import Workspace
from perfkit.results.model import Result
from perfkit.settings import Settings
from perfkit.suite import sending
from perfkit.suite.ad_hoc import Question, suite_for

_KEY_HELP = "Any key of a benchmark in a suite, as in --key 'columns = \"p99\"'."
_GIVEN_BY = {"setup": "-s", "params": "--param", "run": "the statements"}


@options.with_flags("settings", Settings, unlisted=("tags", "shard"))
def timeit(
    context: typer.Context,
    settings: Settings,
    statements: Annotated[
        list[str], typer.Argument(metavar="STATEMENT...", help="Each is a candidate, and the first is the reference.")
    ],
    setup: Annotated[
        list[str] | None, typer.Option("--setup", "-s", metavar="CODE", help="Run this first, untimed; repeatable.")
    ] = None,
    number: Annotated[
        int | None, typer.Option("--number", "-n", min=1, metavar="N", help="Make N calls in each sample.")
    ] = None,
    repeat: Annotated[
        int | None, typer.Option("--repeat", "-r", min=1, metavar="N", help="The same as --blocks.")
    ] = None,
    key: Annotated[list[str] | None, typer.Option(metavar="TOML", help=_KEY_HELP)] = None,
    path: Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Save the result.")] = None,
    force: options.Force = False,
    format: options.FormatOption = options.Format.TABLE,
    details: Annotated[bool, typer.Option("--details", "-v", help="Show more figures, and tracebacks.")] = False,
) -> None:
    """Say which of several Python statements is quicker."""
    # There is no suite whose values --param could replace, so here it declares them.
    params = {name: list(map(_value, texts)) for name, texts in settings.selection.params.items()}
    keys = {name: value for name, value in [("setup", "\n".join(setup or ())), ("params", params)] if value}
    for name, value in _toml("\n".join(key or ())).items():
        if name in (*keys, "run"):
            raise PerfkitError(f"--key: `{name}` is already given by {_GIVEN_BY[name]}", "give it in one way")
        keys[name] = value
    selection = dataclasses.replace(settings.selection, params={})
    settings = dataclasses.replace(settings, selection=selection, blocks=repeat or settings.blocks)
    notebook: Notebook | None = context.obj
    if notebook and statements != notebook.statements:
        raise PerfkitError("the magic's own line takes only flags", "put each statement on a line below `%%perfkit`")
    question = Question(statements, keys, variables=notebook.variables if notebook else None)
    with output.measuring(format, path) as observer:
        result = time_candidates(question, settings, observer, path, overwrite=force, number=number)
    if notebook:
        notebook.result = result
        if format is options.Format.TABLE and not details:
            return  # the notebook shows it
        notebook.is_printed = True
    output.finish_run(result, path, format, details=details)


@dataclasses.dataclass
class Notebook:
    """What the magic hands to this command, and gets back."""

    variables: dict[str, Any]
    statements: list[str]
    result: Result | None = None
    is_printed: bool = False


def _toml(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise PerfkitError(f"--key: not valid TOML: {error}", "write it like 'before = \"x = []\"'") from None


def _value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return {"True": True, "False": False}.get(text, text)


def time_candidates(
    question: Question,
    settings: Settings,
    observer: Observer,
    output: Path | None = None,
    *,
    overwrite: bool = False,
    number: int | None = None,
) -> Result:
    """Measure the candidates in forks of the caller, or else in new interpreters. `number` fixes a sample's calls."""
    purpose = Purpose(loops=number, is_for_later=output is not None)
    has_set_threads = bool(settings.threads or question.keys.get("threads"))

    def measure(*, forks_caller: bool, overwrite: bool) -> Result:
        with Workspace() as workspace:
            suite, payloads = suite_for(question, workspace.data / "objects")
            for warning in suite.warnings:
                observer.say(f"warning: {warning}")
            if forks_caller:
                workspace.snapshot = take_snapshot(
                    workspace,
                    {path: payload.objects for path, payload in payloads.items()},
                    question.variables or {},
                    lambda: {name for payload in payloads.values() for name in payload.reach().libraries},
                )
            elif question.variables is not None:
                for path, payload in payloads.items():
                    sending.pack(payload.objects, payload.reach(), Path(path), with_threads=not has_set_threads)
            return run_suite(
                suite, settings, observer, output, overwrite=overwrite, purpose=purpose, workspace=workspace
            )

    if question.variables is not None and abilities().fork and not question.keys.get("fresh"):
        is_new = output is not None and not output.exists()
        try:
            return measure(forks_caller=True, overwrite=overwrite)
        except CannotFork as reason:
            observer.say(f"{reason}, so new interpreters get copies of your objects and of your own modules")
            overwrite |= is_new  # The first attempt may have made the file.
    return measure(forks_caller=False, overwrite=overwrite)
