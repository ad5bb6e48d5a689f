"""What -k selects."""

import fnmatch
from collections.abc import Iterable, Sequence

from perfkit._errors import PerfkitError, suggest


def matching_names(names: Sequence[str], patterns: Iterable[str]) -> set[str]:
    """A whole name selects only itself. Any other pattern is a part of a name, or a glob."""
    wanted: set[str] = set()
    for pattern in patterns:
        glob = pattern.replace("[", "[[]")  # brackets are part of a case's name
        found = [name for name in names if pattern in name or fnmatch.fnmatchcase(name, glob)]
        if not found:
            hint = suggest(pattern, [*(name.partition("[")[0] for name in names), *names])
            raise PerfkitError(f"nothing is selected by -k {pattern}", hint)
        wanted.update([pattern] if pattern in found else found)
    return wanted
