"""Measuring chosen points of a suite, with the engine that `run` uses."""

import time
from dataclasses import dataclass

from perfkit._errors import PerfkitError
from perfkit.engine.one_side import measure_unsaved
from perfkit.engine.progress import Observer
from perfkit.results.model import Result, Row
from perfkit.settings import Selection, Settings
from perfkit.suite.model import Case, Suite
from perfkit.suite.selection import case_at, select
from perfkit.tuning.model import Params

# Ratios of a few percent do not matter here, so short blocks will do.
_BLOCKS, _ROUNDS = 3, 6


@dataclass(frozen=True)
class Bench:
    suite: Suite
    observer: Observer
    threads: int = 1
    cpus: tuple[int, ...] | None = None
    deadline: float | None = None  # by `time.perf_counter`; after it, each case gets only its first block
    candidates: tuple[str, ...] = ()

    def tagged(self, tag: str) -> list[Case]:
        return select(self.suite, Selection(tags=(tag,)))

    def cases(self, points: list[tuple[str, Params]]) -> list[Case]:
        benchmarks = {benchmark.name: benchmark for benchmark in self.suite.benchmarks}
        if gone := [name for name, _ in points if name not in benchmarks]:
            raise PerfkitError(f"{self.suite.origin} no longer has {gone[0]}", "calibrate it again")
        return [case_at(benchmarks[name], params, self.candidates) for name, params in points]

    def run(self, cases: list[Case], blocks: int = _BLOCKS, rounds: int | None = _ROUNDS) -> Result:
        budget = self.deadline and self.deadline - time.perf_counter()
        if budget is not None and budget <= 0:
            blocks, budget = 1, None
        settings = Settings(cpus=self.cpus, threads=self.threads, blocks=blocks, rounds=rounds, budget=budget)
        return measure_unsaved(self.suite, cases, settings, self.observer)

    def measure(self, points: list[tuple[str, Params]]) -> list[Row]:
        return self.run(self.cases(points)).rows
