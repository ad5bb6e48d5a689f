"""The handles through which one step of the engine, a trial or a visit, reads a case's state and replaces it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from perfkit.engine.plan import Observation, plan
from perfkit.engine.state import DEFAULT_TIMEOUT, ArmState, CaseState, Ending
from perfkit.processes.pool import Launch, Pool, Start
from perfkit.processes.workers import RowEnded, Worker
from perfkit.protocol.messages import Loaded, Open, SetUp
from perfkit.results.masking import mask_message
from perfkit.results.model import Note
from perfkit.results.plan import Plan
from perfkit.settings import Settings
from perfkit.sides.side import Side
from perfkit.suite.model import Case, Entry


@dataclass(frozen=True)
class Arm:
    run: "CaseRun"
    index: int

    @property
    def state(self) -> ArmState:
        return self.run.state.arms[self.index]

    @property
    def side(self) -> Side:
        return self.state.side

    @property
    def entry(self) -> Entry:
        return self.state.entry

    @property
    def seen(self) -> Observation:
        return self.state.seen

    @property
    def live(self) -> bool:
        return not self.state.ending

    @property
    def baseline(self) -> "Arm | None":
        """The arm that this one is judged against."""
        index = self.run.state.baseline_of(self.index)
        return None if index is None else self.run.arms[index]

    @property
    def live_baseline(self) -> "Arm | None":
        return self.baseline if self.baseline and self.baseline.live else None

    def update(self, **changes: Any) -> None:
        arms = list(self.run.state.arms)
        arms[self.index] = replace(self.state, **changes)
        self.run.update(arms=tuple(arms))

    def observe(self, **changes: Any) -> None:
        self.update(seen=replace(self.seen, **changes))

    def describe(self, **changes: Any) -> None:
        """Set fields of the arm's row."""
        self.update(description=replace(self.state.description, **changes))

    def end(self, reason: RowEnded) -> None:
        self.vouch_for(reason.loaded)
        notes = Note(reason.code, self.side.scrub(str(reason))), *filter(None, [reason.remedy])
        traceback = reason.traceback and self.side.scrub(reason.traceback)
        self.update(ending=Ending(reason.status, notes, traceback), notes=())

    def vouch_for(self, loaded: Loaded) -> None:
        self.side.vouch_for(self._as_on_its_side(loaded), self.state.description)
        self.update(helpers=self.state.helpers.union(loaded.helpers))

    def _as_on_its_side(self, loaded: Loaded) -> Loaded:
        """Return what an arm loaded from the base's second copy, which has its own benchmarks, as from the first."""
        own, usual = self.state.place.root, self.side.place.root
        if not (own and usual) or own == usual:
            return loaded
        extensions = {name: path.replace(own, usual) for name, path in loaded.extensions.items()}
        libraries = [path.replace(own, usual) for path in loaded.libraries]
        return replace(loaded, extensions=extensions, libraries=libraries, helpers=[])

    def note(self, code: str, message: str) -> None:
        if (note := Note(code, self.side.scrub(mask_message(message)))) not in self.state.notes:
            self.update(notes=(*self.state.notes, note))

    def add_notes(self, notes: dict[str, str]) -> None:
        for code, message in notes.items():
            self.note(code, message)


class CaseRun:
    """One step's work on a case. Whenever the step ends, even by an interrupt, `state` holds what it has done."""

    def __init__(self, state: CaseState) -> None:
        self.state = state
        self.arms = [Arm(self, index) for index in range(len(state.arms))]

    def update(self, **changes: Any) -> None:
        self.state = replace(self.state, **changes)

    @property
    def case(self) -> Case:
        return self.state.case

    @property
    def settings(self) -> Settings:
        return self.state.settings

    @property
    def folder(self) -> Path:
        return self.state.folder

    @property
    def plan(self) -> Plan:
        return self.state.plan

    @property
    def timeout(self) -> float:
        return self.settings.timeout or self.case.benchmark.table.timeout or DEFAULT_TIMEOUT

    @property
    def live(self) -> list[Arm]:
        return [arm for arm in self.arms if arm.live]

    @property
    def is_audited(self) -> bool:
        return self.arms[0].entry.audit is not None

    @property
    def judged_pairs(self) -> list[tuple[Arm, Arm]]:
        return [(self.arms[base], self.arms[new]) for base, new in self.state.judged_pairs]

    def make_plan(self) -> None:
        """Plan the case, again whenever something new has been seen."""
        self.update(plan=plan([arm.seen for arm in self.live], self.case.benchmark.table, self.settings))
        for arm, loops in zip(self.live, self.plan.loops, strict=True):
            arm.update(loops=arm.seen.call_style.calls_per_sample or arm.state.fixed_loops or loops)

    @property
    def set_up(self) -> SetUp:
        return SetUp(self.plan.reuses_set_up, self.plan.calls_once)

    def open(self, pool: Pool, arm: Arm, *, launch: Launch | None = None, heap_seed: int | None = None) -> Worker:
        """Return a new process that knows the arm's program. One with a `heap_seed` is going to be timed."""
        if not self.plan.together:  # a template may hold whatever the arms cannot share
            pool.end_templates()
        return pool.start(self.start_of(arm, heap_seed, launch), from_template=not launch and self.plan.together)

    def start_of(self, arm: Arm, heap_seed: int | None, launch: Launch | None = None) -> Start:
        own = arm.state
        job = Open(
            own.entry.program,
            own.place,
            str(own.folder),
            arm.index,
            own.launch.threads,
            heap_seed,
            own.others_imports,
        )
        return Start(launch or own.launch, job, self.timeout)
