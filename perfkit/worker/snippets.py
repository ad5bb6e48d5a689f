"""Compiling a suite's snippets, and pointing their errors back at the suite."""

import ast
import builtins
import itertools
import linecache
import os
import time
import traceback
from collections.abc import Callable, Iterable
from types import CodeType
from typing import Any

from .protocol import Snippet, names_in

Namespace = dict[str, Any]
# Makes that many calls, and gives the seconds until they were done and until they were queued.
Loop = Callable[[int], tuple[float, float]]

_LOOP = """
def timed(_pk_loops, _pk_names, _pk_clock, _pk_fence):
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
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef, ast.GeneratorExp)

_by_filename: dict[str, Snippet] = {}


def _filename(snippet: Snippet) -> str:
    name = f"<{snippet.key}>"
    _by_filename[name] = snippet
    # Decorators that read a function's source, such as Triton's, look here.
    linecache.cache[name] = (len(snippet.text), None, (snippet.text + "\n").splitlines(True), name)
    return name


def compile_statements(snippet: Snippet) -> CodeType:
    return compile(snippet.text, _filename(snippet), "exec")


def execute(snippet: Snippet, namespace: Namespace) -> None:
    exec(compile_statements(snippet), namespace)


def evaluate(snippet: Snippet, namespace: Namespace) -> Any:
    return eval(compile(snippet.text, _filename(snippet), "eval"), namespace)


def compile_call(snippet: Snippet, namespace: Namespace) -> Callable[[], Any]:
    """One call of `run`, which gives the value of its last statement if that is an expression."""
    tree = ast.parse(snippet.text)
    last = tree.body[-1] if tree.body else None
    if not isinstance(last, ast.Expr):
        whole = compile_statements(snippet)
        return lambda: exec(whole, namespace)
    tree.body.pop()
    leading = compile(tree, _filename(snippet), "exec")
    value = compile(ast.Expression(last.value), _filename(snippet), "eval")

    def call() -> Any:
        exec(leading, namespace)
        return eval(value, namespace)

    return call


def compile_loop(
    run: Snippet, others: Iterable[Snippet], namespace: Namespace, fence: Callable[[], None] | None
) -> Loop:
    """A function that times `loops` calls, with the snippet inlined as timeit does it.

    Variables are fast locals, as in timeit, and return to the namespace after the loop. Those that a function
    from another snippet can see stay global.
    """
    assigned = _assigned_names(run)
    watched, rebound = _names_seen_by_functions(run, list(others), assigned)
    shared = assigned & (watched | rebound)
    moved = sorted(assigned - shared)
    copied = sorted((run.names() - assigned - rebound) & namespace.keys())
    prologue = [f"global {name}" for name in shared]
    prologue += [f"{name} = _pk_names[{name!r}]" for name in copied]
    prologue += [f"if {name!r} in _pk_names: {name} = _pk_names.pop({name!r})" for name in moved]
    epilogue = [f"try: _pk_names[{name!r}] = {name}\n    except NameError: pass" for name in moved]
    tree = ast.parse(
        _LOOP.format(
            prologue="\n    ".join(prologue),
            fence="_pk_fence(); _pk_stop = _pk_clock()" if fence else "",
            epilogue="\n    ".join(epilogue),
        )
    )
    loop = next(node for node in ast.walk(tree) if isinstance(node, ast.For))
    loop.body = ast.parse(run.text).body or loop.body
    defined: Namespace = {}
    exec(compile(tree, _filename(run), "exec"), namespace, defined)
    timed, synchronise = defined["timed"], fence or (lambda: None)
    return lambda loops: timed(itertools.repeat(None, loops), namespace, time.perf_counter, synchronise)


def _assigned_names(snippet: Snippet) -> set[str]:
    tree = ast.parse("def scope(): pass")
    scope = tree.body[0]
    assert isinstance(scope, ast.FunctionDef)
    scope.body += ast.parse(snippet.text).body
    code = next(c for c in compile(tree, "", "exec").co_consts if isinstance(c, CodeType))
    return {name for name in (*code.co_varnames, *code.co_cellvars) if name.isidentifier()}


def _names_seen_by_functions(run: Snippet, others: list[Snippet], assigned: set[str]) -> tuple[set[str], set[str]]:
    """The names that code outside the loop may read while it runs, and those that it may rebind."""
    if names_in([run, *others]) & _INTROSPECTION:
        return assigned, assigned | run.names()
    watched = assigned & vars(builtins).keys()
    rebound: set[str] = set()
    for snippet in (run, *others):
        for node in ast.walk(ast.parse(snippet.text)):
            if isinstance(node, ast.Global):
                rebound.update(node.names)
            elif isinstance(node, _SCOPES) and snippet is not run:
                watched.update(_global_reads(node))
    return watched, rebound


def _global_reads(scope: ast.AST) -> set[str]:
    """The global names that a function's code, or any code nested in it, mentions."""
    wrapped = ast.Expr(scope) if isinstance(scope, ast.expr) else scope
    assert isinstance(wrapped, ast.stmt)
    try:
        pending = [compile(ast.fix_missing_locations(ast.Module([wrapped], [])), "", "exec")]
    except SyntaxError:  # it has a `nonlocal`, and is covered with the function around it
        return set()
    names: set[str] = set()
    while pending:
        code = pending.pop()
        names.update(code.co_names)
        pending += (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return names


def describe(error: BaseException, suite_name: str) -> tuple[str, str]:
    """One line that places an error in the suite, and its traceback without the worker's own frames."""
    cause = "".join(traceback.format_exception_only(error)).strip()
    place, lines = "", ["Traceback (most recent call last):"]
    for frame in traceback.extract_tb(error.__traceback__):
        if snippet := _by_filename.get(frame.filename):
            line = snippet.line + (frame.lineno or 1) - 1
            place = f"{suite_name}:{line}: {snippet.key}: "
            lines.append(f'  File "{suite_name}", line {line}, in {snippet.key}')
            if isinstance(error, AssertionError) and not error.args:
                cause = f"AssertionError: {frame.line}"
        elif not place or frame.filename.startswith((os.path.dirname(__file__), "<frozen")):
            continue
        else:
            lines.append(f'  File "{frame.filename}", line {frame.lineno}, in {frame.name}')
        if frame.line:
            lines.append(f"    {frame.line}")
    return (place + " ".join(cause.split()))[:500], "\n".join([*lines[:1], *lines[1:][-40:], cause[:2000]])
