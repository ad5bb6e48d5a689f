"""The keys of a suite, and the values that each takes."""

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
    """Both forms of `params` as a list of grids. A table in the list form is a grid of one point."""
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


def _matching(test: Callable[[str], bool], requirement: str) -> AfterValidator:
    def check(value: str) -> str:
        if not test(value):
            raise ValueError(f"{value!r} is not {requirement}")
        return value

    return AfterValidator(check)


def _is_device(name: str) -> bool:
    return name in ("cpu", "cuda") or (name.startswith("cuda:") and name[5:].isdecimal())


def _is_module(name: str) -> bool:
    return all(map(str.isidentifier, name.split(".")))


Names = Annotated[list[str], BeforeValidator(_as_list)]
Modules = Annotated[list[Annotated[str, _matching(_is_module, "a module's name")]], BeforeValidator(_as_list)]
Expression = Annotated[str, BeforeValidator(_as_expression)]
PerCandidate = Annotated[dict[str, str], BeforeValidator(_as_table)]
Tolerances = Annotated[dict[str, Annotated[float, Field(ge=0, allow_inf_nan=False)]], BeforeValidator(_as_table)]
Command = Annotated[str | list[str], PlainValidator(_as_command)]
Limit = Annotated[float, BeforeValidator(parse_limit)]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class _SharedKeys(Table):
    params: Annotated[list[dict[str, list[Any]]], BeforeValidator(_as_grids)] = [{}]
    skip: Expression | None = None
    inputs: dict[str, Expression] = {}
    setup: PerCandidate = {}
    before: PerCandidate = {}
    run: PerCandidate = {}
    command: Annotated[dict[str, Command], BeforeValidator(_as_table)] = {}
    fresh: bool = False
    result: PerCandidate = {}
    expect: Expression | None = None
    check: PerCandidate = {}
    rtol: Tolerances = {}
    atol: Tolerances = {}
    counters: PerCandidate = {}
    flops: Expression | None = None
    bytes: Expression | None = None
    items: Expression | None = None
    size: Expression | None = None
    candidates: Annotated[Names, Field(min_length=1)] | None = None
    stateful: bool = False
    random: bool = False
    audit: bool = False
    fixed: Names = []
    transfer: Expression | None = None
    columns: Annotated[list[ColumnName], BeforeValidator(_as_list)] = []
    requires: Modules = []
    timer: Literal["wall", "device"] = "wall"
    cache: Literal["warm", "cold"] = "warm"
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    timeout: Limit | None = None
    tags: Names = []
    warmups: Annotated[int, Field(ge=0)] | None = None
    warmup_time: Annotated[float, BeforeValidator(parse_duration)] | None = None
    soak: Annotated[float, BeforeValidator(parse_duration)] | None = None
    threshold: Annotated[float, BeforeValidator(parse_percent)] | None = None


class WrittenTable(_SharedKeys):
    threads: Annotated[int | list[int] | None, PlainValidator(_thread_counts)] = None


class BenchmarkTable(_SharedKeys):
    """With the defaults applied, and one number of threads."""

    threads: int | None = None  # None leaves the code the threads that it would have outside perfkit


class CandidateTable(Table):
    backend: BackendName | None = None
    device: Annotated[str, _matching(_is_device, "a device that can be timed: cpu, cuda or cuda:N")] | None = None
    extends: str | None = None
    setup: str | None = None
    requires: Modules = []
    env: dict[str, Annotated[str, BeforeValidator(_as_variable)]] = {}
    tf32: bool | None = None


class SuiteTable(Table):
    name: str | None = None
    helpers: Names = []
    budget: Limit | None = None
    defaults: WrittenTable = WrittenTable()
    benchmarks: dict[str, WrittenTable] = {}
    candidates: dict[str, CandidateTable] = {}
