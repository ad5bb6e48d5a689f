"""The Python API. It hands out the data of `--format json`, and none of the internal model."""

import contextlib
import copy
import inspect
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any, Self

from perfkit._errors import PerfkitError, suggest
from perfkit._files import claim_output, write_atomically
from perfkit.judge import comparison
from perfkit.report import terminal
from perfkit.report.keywords import report_with_keywords, with_keywords
from perfkit.report.pages import Page, page_of
from perfkit.report.ranking import Ranking, rank
from perfkit.results import file, loading, model
from perfkit.settings import Settings, read

_Path = str | os.PathLike[str]

_FORMATS = {".json": "json", ".html": "html", ".htm": "html", ".md": "markdown", ".csv": "csv"}
# `to_pandas` puts these columns first, where the rows have them. One that ends in a dot stands for all that begin so.
_FIRST_COLUMNS = (
    "case", "candidate", "params.", "verdict", "ratio", "ratio_low", "ratio_high", "median", "base.median",
    "new.median", "p5", "p95", "reference", "status", "base.status", "new.status", "notes",
)  # fmt: skip


@contextlib.contextmanager
def _errors_with_keywords() -> Iterator[None]:
    try:
        yield
    except PerfkitError as error:
        error.args = (with_keywords(str(error)),)
        raise


def _library(name: str, needed_by: str) -> Any:
    try:
        return import_module(name)
    except ModuleNotFoundError:
        raise PerfkitError(f"{needed_by} needs {name}", f"pip install {name}") from None


class _Reported:
    """A result or a comparison. It prints as the command line's table, and a notebook shows it with its plots."""

    _has_details = False
    _names_flags = False  # The advice is for the magic, which takes flags.

    def _subject(self) -> Ranking | comparison.Comparison:
        raise NotImplementedError

    def _page(self) -> Page:
        page = page_of(self._subject(), details=self._has_details)
        return page if self._names_flags else replace(page, report=lambda: report_with_keywords(page.report()))

    def __repr__(self) -> str:
        return terminal.render(self._page().report()).plain

    def _repr_html_(self) -> str:
        return self._page().render("notebook")

    @property
    def rows(self) -> list[dict[str, Any]]:
        return list(self.to_dict()["rows"])

    def to_dict(self) -> dict[str, Any]:
        """Return what `--format json` prints."""
        return self._subject().to_dict()

    def plot(self) -> Any:
        """Return a matplotlib figure of the ratios with their intervals, and of a result's time against size."""
        _library("matplotlib", "plot")
        return import_module("perfkit.report.plotting").plot(self._subject())

    def details(self) -> Self:
        """Return a copy that shows all figures, notes and tracebacks, as `--details` does."""
        detailed = copy.copy(self)
        detailed._has_details = True
        return detailed

    def to_pandas(self) -> Any:
        """Return the rows as a DataFrame. Nested figures get columns with dotted names, such as `params.n`."""
        frame = _library("pandas", "to_pandas").json_normalize(self.rows)
        first = [
            column
            for wanted in _FIRST_COLUMNS
            for column in frame.columns
            if column == wanted or (wanted.endswith(".") and column.startswith(wanted))
        ]
        return frame[[*first, *(column for column in frame.columns if column not in first)]]

    @_errors_with_keywords()
    def save(self, path: _Path, *, force: bool = False) -> None:
        """Write the format that the file's ending names: .json, .html, .md or .csv, each with an optional .gz."""
        if (ending := file.ending_of(Path(path))) not in _FORMATS:
            hint = f"end the name in {', '.join(_FORMATS)}; for a picture, use plot().savefig()"
            raise PerfkitError(f"{os.fspath(path)}: perfkit cannot write {ending} files", hint)
        claim_output(Path(path), overwrite=force)
        self._write(Path(path), _FORMATS[ending])

    def _write(self, path: Path, format: str) -> None:
        write_atomically(path, self._page().render(format))


class Result(_Reported):
    """A measured or loaded result. Get one from `run`, `timeit` or `load`."""

    def __init__(self, _model: model.Result) -> None:
        self._model = _model

    def _subject(self) -> Ranking:
        return rank(self._model)

    @property
    def machine(self) -> dict[str, Any]:
        return dict(self._model.machine)

    def _write(self, path: Path, format: str) -> None:
        if format != "json":
            super()._write(path, format)
        elif self._model.tool == "perfkit":
            file.save(self._model, path)
        else:
            raise PerfkitError(f"a result from {self._model.tool} cannot be saved as perfkit's own")


class Comparison(_Reported):
    """Two results, judged. Get one from `compare`."""

    def __init__(self, _judged: comparison.Comparison) -> None:
        self._judged = _judged

    def _subject(self) -> comparison.Comparison:
        return self._judged

    @property
    def paired(self) -> bool:
        return self._judged.paired

    @property
    def geomean(self) -> float | None:
        return self._judged.mean_change.ratio

    @property
    def differences(self) -> list[str]:
        return list(self._judged.differences)


@_errors_with_keywords()
def run(
    suite: _Path | None = None,
    *,
    output: _Path | None = None,
    force: bool = False,
    patterns: str | Iterable[str] = (),
    candidates: str | Iterable[str] = (),
    tags: str | Iterable[str] = (),
    params: Mapping[str, Any] | None = None,
    cpus: int | str | Iterable[int] | None = None,
    threads: int | None = None,
    warmups: int | None = None,
    warmup_time: str | float | None = None,
    blocks: int | None = None,
    rounds: int | None = None,
    budget: str | float | None = None,
    timeout: str | float | None = None,
    threshold: str | float | None = None,
    smoke: bool = False,
    soak: str | float | None = None,
    jobs: int = 1,
    audit: bool = False,
    solutions: _Path | Iterable[_Path] = (),
) -> Result:
    """Measure a suite, as `perfkit run` does. Nothing is written unless `output` is given."""
    settings = read(Settings, locals())
    from perfkit.cli.run import run_suite
    from perfkit.engine.progress import Observer
    from perfkit.suite.loading import load_suite

    paths = [solutions] if isinstance(solutions, str | os.PathLike) else solutions
    loaded = load_suite(None if suite is None else os.fspath(suite), [os.fspath(path) for path in paths])
    for warning in loaded.warnings:
        warnings.warn(warning, stacklevel=3)
    return Result(run_suite(loaded, settings, Observer(), None if output is None else Path(output), overwrite=force))


@_errors_with_keywords()
def timeit(
    *candidates: str | Callable[..., Any] | Mapping[str, str | Callable[..., Any]],
    args: Sequence[Any] | Callable[..., Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    globals: Mapping[str, Any] | None = None,
    number: int | None = None,
    **keywords: Any,
) -> Result:
    """Say which of several functions or statements is quicker. The first is the reference, and a dict names them.

    Functions are called with `args` and `kwargs`. `args` may be a function of the `params` and `rng` that makes them.
    Statements see what `setup` defines, and the variables in `globals`. `number` fixes the calls in a sample.
    The other keywords are those of `run`, and the keys of a benchmark in a suite, such as `setup` and `params`.
    """
    from perfkit.cli.timeit import time_candidates
    from perfkit.report.progress import showing_progress
    from perfkit.suite.ad_hoc import Question
    from perfkit.suite.schema import WrittenTable

    flags = inspect.signature(run).parameters.keys() - {"suite"}
    known = [*flags - {"solutions"}, *WrittenTable.model_fields.keys() - {"run", "command", "fresh"}]
    for name in keywords.keys() - known:
        hint = suggest("blocks" if name == "repeat" else name, [*known, "args", "kwargs", "globals"])
        raise PerfkitError(f"timeit has no keyword `{name}`", hint)
    if not callable(args) and not isinstance(args, tuple | list):
        raise PerfkitError(f"args: must be a tuple or a function, not {type(args).__name__}", "write it like (x,)")
    if not isinstance(globals or {}, Mapping):
        raise PerfkitError(f"globals: must be a dict, not {type(globals).__name__}", "write it like globals()")
    if number is not None and (not isinstance(number, int) or number < 1):
        raise PerfkitError(f"number: must be a whole number of at least 1, not {number!r}")
    keys = {name: keywords.pop(name) for name in list(keywords) if name not in flags or name in ("params", "threads")}
    settings, output, force = read(Settings, keywords), keywords.get("output"), keywords.get("force", False)
    listed: Any = candidates[0] if len(candidates) == 1 and isinstance(candidates[0], Mapping) else candidates
    question = Question(listed, keys, args, kwargs or {}, globals or {})
    output = None if output is None else Path(output)
    with showing_progress(for_python=True) as observer:
        return Result(time_candidates(question, settings, observer, output, overwrite=force, number=number))


def load(path: _Path) -> Result:
    """Read a result file of perfkit or of another tool. Nothing in it is executed."""
    return Result(loading.load(os.fspath(path)))


@_errors_with_keywords()
def compare(
    base: Result | _Path,
    new: Result | _Path,
    *,
    threshold: str | float | None = None,
    across_machines: bool = False,
) -> Comparison:
    """Judge two results or result files, as `perfkit compare` does."""
    old, now = (side._model if isinstance(side, Result) else load(side)._model for side in (base, new))
    limit = read(Settings, {"threshold": threshold}).threshold
    return Comparison(comparison.compare(old, now, limit, across_machines=across_machines))
