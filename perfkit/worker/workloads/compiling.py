"""Compiling a suite's snippets into a single call and into a timed loop."""

import ast
import builtins
import inspect
import itertools
import sys
from collections.abc import Callable, Iterable
from types import CodeType
from typing import Any

from ...protocol.names import Names
from ...protocol.specs import Snippet, names_in
from ..timing import clock
from ..timing.timers import AWAIT, Finish, Loop, run_to_end
from ..tracebacks import filename_for

Namespace = dict[str, Any]

_LOOP = """\
{kind} timed(_pk_loops, _pk_names, _pk_clock, _pk_fence, _pk_finish):
    {prologue}
    _pk_fence()
    _pk_start = _pk_clock()
    for _pk_step in _pk_loops:
        pass
    _pk_stop = _pk_queued = _pk_clock()
    {fence}
    {epilogue}
    return _pk_stop - _pk_start, _pk_queued - _pk_start
"""
_INTROSPECTION = {"globals", "locals", "vars", "eval", "exec", "dir"}
_NAMES_OF_CODE = ("co_name", "co_qualname") if sys.version_info >= (3, 11) else ("co_name",)


def compile_statements(snippet: Snippet) -> CodeType:
    return compile(snippet.text, filename_for(snippet), "exec")


def execute(snippet: Snippet, namespace: Namespace) -> None:
    exec(compile_statements(snippet), namespace)


def evaluate(snippet: Snippet, namespace: Namespace) -> Any:
    return eval(compile(snippet.text, filename_for(snippet), "eval"), namespace)


def compile_call(snippet: Snippet, namespace: Namespace) -> Callable[[], Any]:
    """Return a function that executes `run` once, and returns the value of a last statement that is an expression."""
    tree, name = ast.parse(snippet.text), filename_for(snippet)
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else ast.Expr(ast.Constant(None))
    assert isinstance(last, ast.Expr)
    leading = compile(tree, name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    value = compile(ast.fix_missing_locations(ast.Expression(last.value)), name, "eval", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)

    def evaluate_part(code: CodeType) -> Any:
        return run_to_end(eval(code, namespace)) if code.co_flags & inspect.CO_COROUTINE else eval(code, namespace)

    def call() -> Any:
        evaluate_part(leading)
        return evaluate_part(value)

    return call


def compile_loop(
    run: Snippet, others: Iterable[Snippet], namespace: Namespace, fence: Callable[[], None] | None, finish: Finish
) -> Loop:
    """Return a function that times `loops` calls, with the snippet inlined as timeit does it.

    Variables are fast locals, as in timeit, and return to the namespace after the loop. Those that a function
    from another snippet can see stay global.
    """
    assigned = Names(run.text, as_function=True).bound
    watched, rebound = _names_seen_by_functions(run, list(others), assigned)
    shared = assigned & (watched | rebound)
    moved = sorted(assigned - shared)
    copied = sorted((run.names() - assigned - rebound) & namespace.keys())
    prologue = [f"global {name}" for name in shared]
    prologue += [f"{name} = _pk_names[{name!r}]" for name in copied]
    prologue += [f"if {name!r} in _pk_names: {name} = _pk_names.pop({name!r})" for name in moved]
    epilogue = [f"try: _pk_names[{name!r}] = {name}\n    except NameError: pass" for name in moved]
    body = ast.parse(run.text).body
    awaits_value = finish is AWAIT or getattr(finish, "wants_awaited", False)
    if finish and body and isinstance(last := body[-1], ast.Expr):
        value = ast.Await(last.value) if awaits_value else last.value
        finished = value if finish is AWAIT else ast.Call(ast.Name("_pk_finish", ast.Load()), [value], [])
        last.value = ast.fix_missing_locations(ast.copy_location(finished, value))
    awaits = (
        awaits_value or compile(run.text, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT).co_flags & inspect.CO_COROUTINE
    )
    tree = ast.parse(
        _LOOP.format(
            kind="async def" if awaits else "def",
            prologue="\n    ".join(prologue),
            fence="_pk_fence(); _pk_stop = _pk_clock()" if fence else "",
            epilogue="\n    ".join(epilogue),
        )
    )
    loop = next(node for node in ast.walk(tree) if isinstance(node, ast.For))
    loop.body = body or loop.body
    defined: Namespace = {}
    exec(compile(tree, filename_for(run), "exec"), namespace, defined)
    timed, synchronise = defined["timed"], fence or (lambda: None)
    timed.__code__ = timed.__code__.replace(**dict.fromkeys(_NAMES_OF_CODE, "<module>"))  # as a profile names it

    def start(loops: int) -> Any:
        return timed(itertools.repeat(None, loops), namespace, clock.own_timer or clock.now, synchronise, finish)

    return (lambda loops: run_to_end(start(loops))) if awaits else start


def _names_seen_by_functions(run: Snippet, others: list[Snippet], assigned: set[str]) -> tuple[set[str], set[str]]:
    """Return the names that code outside the loop may read while it runs, and those that it may rebind."""
    if names_in([run, *others]) & _INTROSPECTION:
        return assigned, assigned | run.names()
    outside = [Names(snippet.text) for snippet in others]
    watched = (assigned & vars(builtins).keys()).union(*(names.used_inside for names in outside))
    rebound = Names(run.text, as_function=True).declared_global.union(*(names.declared_global for names in outside))
    return watched, rebound
