"""Following a change in time down the calls, to the function that is to blame for it."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping

from perfkit.search.calls import Function
from perfkit.search.profile_differences import Difference

Callees = Mapping[Function, Mapping[Function, float]]  # the seconds within each call, by caller and callee


def path_of_change(
    whole: float,
    functions: Mapping[Function, Difference[Function]],
    certain: Collection[Function],
    base: Callees,
    new: Callees,
) -> list[Function]:
    """Return the functions that each carry over half of the `whole` change, the outermost first.

    `functions` has their times with their callees. Those that lead to none of the `certain` ones are taken for noise.
    """
    cheap, costly = (base, new) if whole > 0 else (new, base)
    added: dict[Function, float] = {key: one.change / whole for key, one in functions.items()}
    callers: dict[Function, set[Function]] = defaultdict(set)
    for caller, callees in costly.items():
        # A function that was renamed or wrapped is new, but it adds only what it takes beyond the one that it replaces.
        replaced = sum(seconds for callee, seconds in cheap.get(caller, {}).items() if callee not in callees)
        for callee in callees:
            callers[callee].add(caller)
            if not min(functions[callee].base, functions[callee].new):
                added[callee] -= replaced / abs(whole)
    heavy = {function for function, share in added.items() if share > 0.5}
    remaining = sorted(
        heavy & reachable(heavy.intersection(certain), callers),
        key=lambda function: (-max(functions[function].base, functions[function].new), function),
    )
    # A profile knows only who called whom. All imports pass through the same few functions, as do all calls of a
    # decorator, so the calls alone give no order. Of the functions that can come next, the outer one takes longer.
    path: list[Function] = []
    called: set[Function] = set()
    while remaining:
        outermost = (function for function in remaining if callers[function].isdisjoint(remaining))
        path.append(step := next(itertools.chain(filter(called.__contains__, remaining), outermost, remaining)))
        remaining.remove(step)
        before = cheap.get(step, {})
        called |= {one for one, time in costly.get(step, {}).items() if time - before.get(one, 0) > abs(whole) / 2}
    return path


def reachable(starts: Iterable[Function], neighbours: Mapping[Function, Iterable[Function]]) -> set[Function]:
    found, pending = set(), list(starts)
    while pending:
        if (function := pending.pop()) not in found:
            found.add(function)
            pending += neighbours.get(function, ())
    return found


def choose_culprit(
    path: list[Function],
    is_touched: Callable[[Function], bool],
    is_own: Callable[[Function], bool],
    is_on_both_sides: Callable[[Function], bool],
) -> Function | None:
    """Return the last function of the path that was edited, or else the last of the user's own, or else the last."""

    def suspicion(function: Function) -> tuple[bool, ...]:
        is_named = not function.name.endswith(">")
        is_edited = is_touched(function)
        # A new helper is there because its caller was edited, and a comprehension is part of the function around it.
        return (
            is_edited and is_named and is_on_both_sides(function),
            is_edited and is_named,
            is_edited,
            is_own(function),
            is_named or function.name == "<module>",
        )

    return max(reversed(path), key=suspicion, default=None)
