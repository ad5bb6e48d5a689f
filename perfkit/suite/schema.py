"""The keys of a suite, and the values that each takes. The reference in `docs/suites.md` is made from this file."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator

from perfkit._quantities import parse_duration, parse_limit, parse_percent
from perfkit.protocol.metrics import METRICS
from perfkit.protocol.registry import BACKENDS

if TYPE_CHECKING:
    BackendName = str
    ColumnName = str
else:
    BackendName = Literal[*BACKENDS]
    ColumnName = Literal["speedup", "percent", *dict.fromkeys(m.column for m in METRICS.values() if m.column)]


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _as_table(value: Any) -> Any:
    return value if isinstance(value, dict) else {"default": value}


def _as_expression(value: Any) -> Any:
    return repr(value) if isinstance(value, int | float) else value


def _as_grids(value: Any) -> Any:
    """Return either form of `params` as a list of grids. A table in the list form is a grid of one point."""
    if isinstance(value, dict):
        return [{name: _as_list(values) for name, values in value.items()}]
    if isinstance(value, list) and value and all(isinstance(point, dict) for point in value):
        return [{name: [one] for name, one in point.items()} for point in value]
    raise ValueError("must be a table of lists, such as { n = [64, 128] }, or a list of tables")


def _as_variable(value: Any) -> Any:
    return str(value) if type(value) in (int, float) else value


def _thread_counts(value: Any) -> Any:
    if value == [] or not all(type(count) is int and count >= 1 for count in _as_list(value)):
        raise ValueError(f"should be a whole number of at least 1, or a list of them, not {value!r:.60}")
    return value


def _as_command(value: Any) -> Any:
    words = _as_list(value)
    if not words or not all(type(word) in (str, int, float) for word in words) or not str(words[0]).strip():
        raise ValueError("should be a line for the shell, or a list of a program and its arguments")
    return list(map(str, value)) if isinstance(value, list) else str(value)


def matching(test: Callable[[Any], bool], requirement: str) -> AfterValidator:
    def check(value: Any) -> Any:
        if not test(value):
            raise ValueError(f"{value!r} is not {requirement}")
        return value

    return AfterValidator(check)


def _is_device(name: str) -> bool:
    return name in ("cpu", "cuda") or (name.startswith("cuda:") and name[5:].isdecimal())


def _is_module(name: str) -> bool:
    return all(map(str.isidentifier, name.split(".")))


Names = Annotated[list[str], BeforeValidator(_as_list)]
Modules = Annotated[list[Annotated[str, matching(_is_module, "a module's name")]], BeforeValidator(_as_list)]
Expression = Annotated[str, BeforeValidator(_as_expression)]
PerCandidate = Annotated[dict[str, str], BeforeValidator(_as_table)]
Tolerances = Annotated[dict[str, Annotated[float, Field(ge=0, allow_inf_nan=False)]], BeforeValidator(_as_table)]
Command = Annotated[str | list[str], PlainValidator(_as_command)]
Limit = Annotated[float, BeforeValidator(parse_limit)]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class _SharedKeys(Table):
    params: Annotated[list[dict[str, list[Any]]], BeforeValidator(_as_grids)] = [{}]
    """A table of lists (every combination), or a list of tables (just those). Each becomes a variable."""
    skip: Expression | None = None
    """An expression over the parameters, `candidate`, `backend` and `device`. If it is true, the row is skipped."""
    inputs: dict[str, Expression] = {}
    """A table of names and expressions, which make the data that every candidate gets."""
    setup: PerCandidate = {}
    """Statements that run once in each process, untimed."""
    before: PerCandidate = {}
    """Statements that run before every call, untimed. Each call is then timed alone."""
    run: PerCandidate = {}
    """The timed statements. If the last is an expression, its value is the result."""
    command: Annotated[dict[str, Command], BeforeValidator(_as_table)] = {}
    """A program to time, instead of `run`."""
    fresh: bool = False
    """Every sample is the first call in a new interpreter."""
    result: PerCandidate = {}
    """An expression that gives the result instead, for side effects such as gradients."""
    expect: Expression | None = None
    """An expression for the right result, computed on the host inputs with floats widened to float64."""
    check: PerCandidate = {}
    """Statements that raise if `result`, as NumPy, is wrong. They see the host inputs."""
    rtol: Tolerances = {}
    """The relative error that a result may have."""
    atol: Tolerances = {}
    """The absolute error that a result may have."""
    counters: PerCandidate = {}
    """An expression that gives a dict of figures, such as iterations. It sees what `run` and `check` assigned."""
    flops: Expression | None = None
    """An expression for the operations in one call. It sees the parameters, host inputs and counters."""
    bytes: Expression | None = None
    """The same for the bytes that a call moves."""
    items: Expression | None = None
    """The same for the items that a call handles."""
    size: Expression | None = None
    """An expression for the size that scaling curves and crossovers use."""
    candidates: Annotated[Names, Field(min_length=1)] | None = None
    """Names, with the reference first. By default the keys of `run`, or else those under `[candidates]`."""
    stateful: bool = False
    """Calls are meant to change their inputs or results, so only the first after a set-up is checked."""
    random: bool = False
    """Results differ by design, so outputs are not compared."""
    audit: bool = False
    """As `--audit`: every call gets new inputs, and unfair code is `wrong`."""
    fixed: Names = []
    """Inputs, such as weights, that are never drawn again."""
    transfer: Expression | None = None
    """`true`, or an expression like that of `skip`. Every call then also times the upload of the inputs."""
    columns: Annotated[list[ColumnName], BeforeValidator(_as_list)] = []
    """More columns: `speedup`, `percent` of the reference's speed, `memory`, `error`, and `p99` with its verdict."""
    requires: Modules = []
    """Modules without which the benchmark is skipped."""
    timer: Literal["wall", "device"] = "wall"
    """`wall`, or `device` for a GPU's events."""
    cache: Literal["warm", "cold"] = "warm"
    """`warm`, or `cold` to empty a GPU's cache before each call."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """The seed of `rng`, torch, CuPy, `random` and `np.random`; by default 0."""
    timeout: Limit | None = None
    """The limit on one set-up or one sample; by default 60 s."""
    tags: Names = []
    """Names for `--tag`."""
    warmups: Annotated[int, Field(ge=0)] | None = None
    """Untimed samples in each process; by default 1, and none for slow calls."""
    warmup_time: Annotated[float, BeforeValidator(parse_duration)] | None = None
    """The least time of those samples; by default 5 ms."""
    soak: Annotated[float, BeforeValidator(parse_duration)] | None = None
    """How long each arm is watched for waits and rare costs; by default 0.2 s."""
    threshold: Annotated[float, BeforeValidator(parse_percent)] | None = None
    """The smallest change that matters; by default 5%."""


class WrittenTable(_SharedKeys):
    threads: Annotated[int | list[int] | None, PlainValidator(_thread_counts)] = None
    """Threads for BLAS, OpenMP and torch; by default as outside perfkit. A list gives a case for each count."""


class BenchmarkTable(_SharedKeys):
    """A benchmark's keys with the defaults applied, and with one number of threads."""

    threads: int | None = None  # None leaves the code the threads that it would have outside perfkit


class CandidateTable(Table):
    backend: BackendName | None = None
    """`numpy` (the default), `torch`, `cupy` or `jax`."""
    device: Annotated[str, matching(_is_device, "a device that can be timed: cpu, cuda or cuda:N")] | None = None
    """`cpu`, `cuda` or `cuda:N`."""
    extends: str | None = None
    """A candidate whose keys and snippets this one inherits. Both set-ups run, the parent's first."""
    setup: str | None = None
    """Statements that run before the benchmark's own."""
    requires: Modules = []
    """Modules without which the candidate's rows are skipped."""
    env: dict[str, Annotated[str, BeforeValidator(_as_variable)]] = {}
    """Environment variables, which are set before the interpreter starts."""
    tf32: bool | None = None
    """Allow TF32 in float32 products; off by default."""


class SuiteTable(Table):
    name: str | None = None
    """The suite's name; by default the file's stem."""
    helpers: Names = []
    """Files, folders or globs that belong to the benchmarks, and not to the code under test."""
    budget: Limit | None = None
    """The default for `--budget`."""
    defaults: WrittenTable = WrittenTable()
    """Benchmark keys for all benchmarks. A benchmark's own value replaces the default."""
    benchmarks: dict[str, WrittenTable] = {}
    """A table for each benchmark."""
    candidates: dict[str, CandidateTable] = {}
    """A table for each implementation that needs keys of its own."""
