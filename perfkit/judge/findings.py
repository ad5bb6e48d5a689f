"""Every finding that perfkit can report. A finding's kind is all that a verdict or a gate looks at.

`docs/findings.md` is generated from this table.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from perfkit.results.model import Note


class Kind(StrEnum):
    DIFFERENT_WORK = "different-work"
    UNSEEN_WORK = "unseen-work"
    LITTLE_EVIDENCE = "little-evidence"
    REMARK = "remark"


@dataclass(frozen=True)
class Finding:
    kind: Kind
    meaning: str
    # A flaw that a benchmark already had must not block every later change. So some findings count only as remarks
    # if the base has them, or if both arms have them.
    excused_by: Literal["base", "both"] | None = None
    is_routine: bool = False  # a table shows it only under --details


def _different(meaning: str, excused_by: Literal["base", "both"] | None = None) -> Finding:
    return Finding(Kind.DIFFERENT_WORK, meaning, excused_by)


def _unseen(meaning: str, excused_by: Literal["base", "both"] | None = None) -> Finding:
    return Finding(Kind.UNSEEN_WORK, meaning, excused_by)


def _little(meaning: str) -> Finding:
    return Finding(Kind.LITTLE_EVIDENCE, meaning)


def _remark(meaning: str, *, is_routine: bool = False) -> Finding:
    return Finding(Kind.REMARK, meaning, is_routine=is_routine)


FINDINGS = {
    "outputs-differ": _different("The arm's output differs from that of the arm that it is judged against.", "both"),
    "parameters-differ": _different("The two sides gave the case other parameters or inputs under one name."),
    "differs-on-other-inputs": _different("The result is wrong on inputs that are negated, scaled or new.", "base"),
    "wrong-result": _different("The result failed the benchmark's own check.", "base"),
    "wrong-values": _different("An audit found other values than the reference gives.", "base"),
    "wrong-type": _different("An audit found another type or dtype than the reference gives.", "base"),
    "wrong-inputs": _different("An audit found that the call leaves its inputs otherwise than the reference.", "base"),
    # Work that was not timed.
    "lazy-result": _unseen("The call returns an iterator or a lazy object that nothing reads.", "base"),
    "work-outlives-call": _unseen("Threads, tasks or processes still had work after the last call.", "base"),
    "first-call-only": _unseen("Later calls do much less than the first, as with a cache or a used-up input.", "base"),
    "leaks": _unseen("Memory grows with every call, as it does when work is only queued.", "base"),
    "unfenced": _unseen("The call starts work on a device that the timer does not wait for.", "base"),
    "shared-files": _unseen("One side read a file that the other side wrote."),
    "setting-ignored": _unseen("The benchmark's timer is too coarse, or the build lacked a value of asv's matrix."),
    "not-audited": _unseen("An audit was asked for, but the row cannot be audited."),
    "gain-in-doubt": _unseen("The row seems `faster`, but only the new side has `may-defer-work`."),
    # A change that was not in what was timed.
    "change-not-run": _unseen("The code that ran was not that of the side."),
    "stale-binary": _unseen("A compiled module is older than its sources."),
    "installed-copy": _unseen("An installed copy of the project ran, which differs from the checkout."),
    "data-left-out": _unseen("The row looked for an ignored file that the sides did not get; `--share` links it."),
    "requirements-differ": _unseen("The sides ask for other versions of a package, but ran the same one."),
    # More measuring would tell.
    "not-measured": _little("The run was interrupted before it reached the row."),
    "unsettled": _little("The interval allows both no change and a change that matters."),
    "one-process": _little("A side ran in only one process, so there is no interval."),
    "too-few-samples": _little("A side has too few samples for a verdict."),
    "no-samples": _little("Another tool's file holds only a summary, which can show only a large change."),
    "no-ratio": _little("The two sides have no figures that can be set against each other."),
    "uneven-processes": _little("A few processes have another speed than the rest."),
    "rare-slow-calls": _little("The total time tells another story than the typical call."),
    "floor-misleads": _little("The fastest calls tell another story than the typical call."),
    "machine-moved": _little("The machine changed speed between two runs, which could explain or hide a change."),
    "method-differs": _little("An earlier release timed the row in another way."),
    # Why a row is not `ok`, or has no verdict.
    "exception": _remark("The benchmark raised an exception."),
    "crash": _remark("The benchmark's process ended."),
    "timeout": _remark("A set-up or a sample took longer than the timeout."),
    "absent": _remark("A backend, device or module is absent, or the benchmark skipped itself."),
    "not-listed": _remark("This side's benchmarks have no such case.", is_routine=True),
    "own-benchmark": _remark("The base cannot run the working tree's benchmark, so it ran its own."),
    "skip": _remark("The suite's `skip` leaves the row out."),
    "too-large": _remark("A KernelBench task would not fit into the memory."),
    "no-reference": _remark("The case's reference did not work, so there is no ratio."),
    "definition-differs": _remark("The benchmark itself differs between the sides."),
    "timer-differs": _remark("The two rows were timed by different clocks."),
    "cache-differs": _remark("One row was timed with a cold cache, and the other with a warm one."),
    "threads-differs": _remark("The two rows worked on different numbers of threads."),
    "machine-differs": _remark("The results come from unlike machines."),
    # How a row was timed.
    "noisy": _remark("The samples spread over half of the median.", is_routine=True),
    "timer-bound": _remark("The calls are so short that much of the time is the clock's."),
    "judged-on-totals": _remark("The calls wait or have rare costs, so total times are judged.", is_routine=True),
    "judged-on-first-call": _remark("Later calls do much less on both sides, so the first call was judged too."),
    "may-defer-work": _remark(
        "One side has a faint sign of work that was not timed. That changes nothing, unless the row seems `faster`.",
        is_routine=True,
    ),
    "setup-reused": _remark("A slow `setup` ran once in each process, and not before each sample.", is_routine=True),
    "one-at-a-time": _remark("The arms cannot exist together, so they took turns by block."),
    "still-warming": _remark("Early samples are slower than late ones."),
    "slowing": _remark("Calls get slower as they repeat."),
    "inputs-changed": _remark("The call changes its inputs, so later calls get other ones."),
    "inputs-differ": _remark("The values of an input differ between two runs, perhaps only in their last bits."),
    "input-converted": _remark("An input's format, layout or type changed on its way to the backend."),
    "counters-differ": _remark("The arms' counters differ, as when a solver needs more iterations."),
    "not-checked": _remark("Looking at the result raised an exception, so a check was lost."),
    "weak-check": _remark("A wrong result, such as zeros, would pass the check."),
    "may-vary": _remark("An output that is meant to vary needs `random = true`."),
    "too-few-calls": _remark("There was no time for enough single calls to judge the 99th percentile."),
    "threads-not-as-asked": _remark("A library has another number of threads than was asked for."),
    "oversubscribed": _remark("There are more threads than CPUs."),
    "platform": _remark("This platform cannot pin, fork or freeze processes."),
    "runtime-differs": _remark("A setting of the backend or of the garbage collector differs between the sides."),
    "memory-changed": _remark("The peak memory of a call changed.", is_routine=True),
    "page-faults-changed": _remark("The page faults of a call changed at least twofold.", is_routine=True),
    "implausible-rate": _remark("The rate lies far above the calibrated roof."),
    # GPUs.
    "synchronises": _remark("The call waits for the GPU itself, so the stream was not held."),
    "other-streams": _remark("The call uses other streams than the one that is timed."),
    "cache-not-flushed": _remark("The cache could not be emptied, so the time is that of a warm one."),
    "gpu-throttled": _remark("The GPU was throttled."),
    "gpu-clock-moved": _remark("The GPU's clock was not steady."),
    "gpu-shared": _remark("Other processes had the GPU open."),
    "exclusive-gpu": _remark("The GPU admits one process, so the arms took turns by block."),
    # Runs.
    "budget-spent": _remark("The budget ended the run early."),
    "resumed": _remark("The run was interrupted and resumed."),
    "shards-missing": _remark("The result was merged without some of its shards."),
    "recorded-apart": _remark("The two runs did not take turns."),
    "slow-machine": _remark("The machine stayed slower than in earlier runs."),
    "beyond-controls": _remark("The change is larger than the machine could explain.", is_routine=True),
    "same-code": _remark("The row ran the same code in both runs, so any change is the machine's."),
    "settled": _remark("`--settle` measured the row again, in turns."),
    "not-settled": _remark("`--settle` could not measure the row."),
    # Sides.
    "affected-by": _remark("The row runs this changed code."),
    "one-environment": _remark("asv's configuration lists several Pythons or versions of a package, and one ran."),
    "behind-base": _remark("The base has commits that the new side lacks; `BASE...` compares with their merge base."),
    "identical-sides": _remark("No file differs between the sides."),
    "identical-modules": _remark("Every module that the suite loaded is the same on both sides."),
    "same-versions": _remark("Both interpreters have the same version of everything that the suite imported."),
    "nothing-imported": _remark("The suite imported nothing from the sides."),
    "generated-files": _remark("Files that git ignores were copied from the working tree."),
    "borrowed-data": _remark("Every side read the working tree's copy of data that git ignores."),
    "benchmark-edited": _remark("The benchmark was edited, and both sides ran the working tree's version."),
    "import-path": _remark("A module could not be imported, although the tree has it in a folder that was not named."),
    "own-dependencies": _remark("A side got its own version of a package, apart from the user's environment."),
    "not-built": _remark("A project in pure Python could not be built, and ran from its sources."),
    "not-compiled": _remark("A source that is the same on both sides did not compile, and the build went on."),
    "environment": _remark("perfkit is installed apart from the project, and measured in the environment named."),
    "products-unused": _remark("The suite loaded nothing that the build made."),
    # Other tools' files.
    "too-fast": _remark("The file has times of zero."),
    "not-a-time": _remark("A figure of another tool's is no time, and is left out."),
    "repeated-name": _remark("Several rows share a name, so they are matched by their order."),
    "cpu-scaling": _remark("CPU frequency scaling was on."),
    # `bisect`, `history` and `profile`.
    "ends-alike": _remark("The two ends do not differ by the threshold."),
    "end-untestable": _remark("The case does not run at one end."),
    "no-figure": _remark("The row has no figure for the metric."),
    "also-changed": _remark("Another metric changed too."),
    "skipped-commits": _remark("Some commits could not be tested."),
    "gradual": _remark("The change came in steps that are too small to place."),
    "other-branch": _remark("The change lies in commits that only the older end has."),
    "unfinished": _remark("The search ended early."),
    "untestable": _remark("The commits in a range do not build, fail or hang."),
    "unplaced": _remark("A part of the change could not be placed."),
    "interrupted": _remark("The run was interrupted."),
    "creep": _remark("The time changed little by little."),
    "last-run-differs": _remark("Only the last run differs, which may be noise."),
    "unreadable": _remark("A file was left out, since it is no result."),
    "no-symbols": _remark("A library lacks symbols, so its functions are listed as one."),
}
# A later release may have stored a code that this one lacks.
_UNKNOWN = _remark("")


@dataclass(frozen=True, slots=True)
class Excused(Note):
    """A finding that has no effect on this verdict, and so counts as a remark."""


def finding_of(note: Note) -> Finding:
    return FINDINGS.get(note.code, _UNKNOWN)


def kind_of(note: Note) -> Kind:
    return Kind.REMARK if isinstance(note, Excused) else finding_of(note).kind


def has_kind(notes: Iterable[Note], *kinds: Kind) -> bool:
    return any(kind_of(note) in kinds for note in notes)


def excuse(note: Note) -> Note:
    return note if kind_of(note) is Kind.REMARK else Excused(note.code, note.message)


def excuse_old_flaws(base: list[Note], new: list[Note]) -> tuple[list[Note], list[Note]]:
    """Return both arms' notes, with those turned into remarks that the new arm is not to blame for."""
    on_base, on_new = {note.code for note in base}, {note.code for note in new}

    def weighed(note: Note) -> Note:
        excusing = {"base": on_base, "both": on_base & on_new, None: set()}[finding_of(note).excused_by]
        return excuse(note) if note.code in excusing else note

    return list(map(weighed, base)), list(map(weighed, new))


def shown_notes(notes: Iterable[Note], *, details: bool) -> list[Note]:
    return [note for note in notes if details or not finding_of(note).is_routine]


def notes_to_dicts(notes: Iterable[Note]) -> list[dict[str, str]]:
    return [{"code": note.code, "kind": kind_of(note).value, "message": note.message} for note in notes]
