"""The commits that can affect a row. They only decide what `bisect` tries first."""

import functools
import itertools
from collections.abc import Callable
from pathlib import Path

from perfkit.protocol.messages import Footprint
from perfkit.protocol.specs import Program
from perfkit.sides.affected.reach import dependencies
from perfkit.sides.affected.versions import Commit

# Reading every commit of a longer range takes more time than halving it does.
_LONGEST = 300


class Suspects:
    def __init__(self, root: Path) -> None:
        self._commit = functools.lru_cache(_LONGEST)(functools.partial(Commit, root))
        self._rows: dict[object, tuple[Program, Footprint]] = {}

    def learn(self, row: object, program: Program, footprint: Footprint) -> None:
        self._rows[row] = program, self._rows.get(row, (program, footprint))[1] | footprint

    def of_row(self, row: object) -> Callable[[list[str]], list[int]]:
        """Return a function from a line of commits to the places of those that can affect the row."""
        if row not in self._rows or self._rows[row][1].doubts:
            return lambda _: []
        program, footprint = self._rows[row]

        @functools.cache
        def affects(*pair: str) -> bool:
            old, new = map(self._commit, pair)
            changed = {file for file, _ in old.blobs.items() ^ new.blobs.items()}
            if changed.isdisjoint([*footprint.modules, *footprint.files]):
                return False
            return dependencies(footprint, program, old) != dependencies(footprint, program, new)

        def places(line: list[str]) -> list[int]:
            pairs = itertools.pairwise(line if len(line) <= _LONGEST else ())
            return [place for place, pair in enumerate(pairs, start=1) if affects(*pair)]

        return places
