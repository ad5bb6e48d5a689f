"""Matching the rows of two results, and judging each match."""

import re
from collections import Counter
from collections.abc import Callable

from perfkit._errors import PerfkitError
from perfkit.judge.doubts import counter_doubts, runtime_doubts
from perfkit.judge.drift import drift_between
from perfkit.judge.findings import Kind, kind_of
from perfkit.judge.metrics import metric_notes
from perfkit.judge.pair import judge_pair
from perfkit.judge.policy import Policy
from perfkit.judge.ranges import judge_by_ranges, too_little
from perfkit.judge.same_code import SameCode
from perfkit.judge.separate import judge_separate
from perfkit.judge.verdict import Judgement, Verdict
from perfkit.results.machines import unlike_hardware
from perfkit.results.model import Note, Result, Row, Status

Match = tuple[Row | None, Row | None]
Key = str | tuple[str, ...]

# The folders of a path that begins at the root or leaves the current folder, and those of a pytest file.
_FOLDERS = re.compile(r"(?<![\w./])(?:[A-Za-z]:|~|\.\.)?[/\\][^\s\[\]]*[/\\]|^\S*/(?=[^/]+\.py::)")


def match_rows(base: Result, new: Result) -> list[Match]:
    # Other tools have no parameters or candidates of ours, only whole names.
    by_name = base.tool != new.tool
    old, now = ({row.name if by_name else row.key: row for row in result.rows} for result in (base, new))
    # A name may give only a parameter's place. Sides that took turns were matched by their values before they ran.
    before, after = (_unique(own, _values) if base.recordings != new.recordings else {} for own in (old, now))
    partners = {key: before[values] for values, key in after.items() if values in before}
    taken = set(partners.values())
    partners |= {key: key for key in now if key in old and key not in partners and key not in taken}
    if base.tool != "perfkit" or new.tool != "perfkit":  # their names may hold the folder of each checkout
        others = ({key: row for key, row in own.items() if key not in partners} for own in (old, now))
        before, after = (_unique(own, lambda row: _FOLDERS.sub("", row.name)) for own in others)
        partners |= {key: before[name] for name, key in after.items() if name in before}
    if not partners and (old or now or new.unbenchmarked is None):  # a change may leave no test to time
        names = (", ".join(row.name for row in result.rows[:3]) or "no timings" for result in (base, new))
        raise PerfkitError("the two results have no row in common\n  base has: {}\n  new has:  {}".format(*names))
    matches: list[Match] = [(old.pop(partners[key]) if key in partners else None, row) for key, row in now.items()]
    return matches + [(row, None) for row in old.values()]


def _unique(rows: dict[Key, Row], label: Callable[[Row], str | None]) -> dict[str, Key]:
    """Return the keys by their rows' labels, where those labels tell the rows apart."""
    labels = {key: label(row) for key, row in rows.items()}
    counts = Counter(labels.values())
    return {text: key for key, text in labels.items() if text and counts[text] == 1}


def _values(row: Row) -> str | None:
    """Return a pytest row's function and the digest of its arguments. The names of other rows give their values."""
    return None if row.params else row.parameter_digest and f"{row.benchmark.partition('[')[0]} {row.parameter_digest}"


class RowJudge:
    def __init__(
        self, base: Result, new: Result, matches: list[Match], threshold: float | None, across_machines: bool
    ) -> None:
        self._base, self._new = base, new
        together = [recording.id for recording in base.recordings] == [recording.id for recording in new.recordings]
        self.paired = together and None not in (base.side, new.side) and base.side != new.side
        comparisons = sum(all(row and row.status is Status.OK for row in match) for match in matches)
        self.policy = Policy.for_result(new, threshold, comparisons)
        self._across_machines = across_machines
        self._same_code = SameCode(base, new, [] if self.paired else matches)

    def judge(self, base: Row | None, new: Row | None) -> Judgement:
        if base is None or new is None:
            return Judgement(Verdict.REMOVED if base else Verdict.ADDED)
        if base.status is not Status.OK or new.status is not Status.OK:
            return Judgement(_by_status(base, new, paired=self.paired))
        if reasons := self._incomparable(base, new):
            objections = [note for note in reasons if kind_of(note) is Kind.DIFFERENT_WORK]
            return Judgement(Verdict.INCOMPARABLE, notes=reasons, objections=objections)
        apart = None if self.paired else self._judge_apart
        judgement = judge_pair(base, new, self.policy, apart=apart, notes=[*self._base.notes, *self._new.notes])
        judgement.notes += [
            *_input_doubts(base, new),
            *counter_doubts(base, new),
            *runtime_doubts(base, new),
            *metric_notes(base, new, judgement.metrics),
        ]
        return judgement

    def _judge_apart(self, base: Row, new: Row) -> Judgement:
        threshold = self.policy.threshold_for(new)
        if min(len({process.set_up for process in row.processes}) for row in (base, new)) < 2:
            ours = self._base.tool == self._new.tool == "perfkit"
            judgement = too_little(base.summary(), new.summary()) if ours else judge_by_ranges(base, new, threshold)
        else:
            drift = self._same_code.widen(drift_between((self._base, self._new), (base, new)), new)
            judgement = judge_separate(base, new, drift, threshold)
        self._same_code.review(judgement, new)
        return judgement

    def _incomparable(self, base: Row, new: Row) -> list[Note]:
        notes = []
        is_portable = base.portable_definition and base.portable_definition == new.portable_definition
        if base.definition and new.definition and base.definition != new.definition and not is_portable:
            message = "the benchmark's own snippets, seed or helpers changed; measure both sides with one suite"
            notes.append(Note("definition-differs", message))
        elif base.arrays and new.arrays and [a.shape for a in base.arrays] != [a.shape for a in new.arrays]:
            notes.append(Note("parameters-differ", "the inputs have other shapes than on the base side"))
        elif base.parameter_digest and new.parameter_digest and base.parameter_digest != new.parameter_digest:
            notes.append(Note("parameters-differ", "the parameters have other values than on the base side"))
        # How many threads it uses is the code's own doing, unless a run set the number.
        for key in ("timer", "cache", *["threads"] * (base.threads_were_set or new.threads_were_set)):
            old, now = getattr(base, key), getattr(new, key)
            if old and now and old != now:
                notes.append(Note(f"{key}-differs", f"`{key}` was {old} on the base side and {now} on the new"))
        unlike = unlike_hardware(self._base.machine, self._new.machine, with_gpus=new.on_gpu)
        gpus = {row.runtime["gpu"] for row in (base, new) if row.runtime.get("gpu")}  # NVML lists only NVIDIA's
        unlike += ["gpus"] * (len(gpus) > 1 and "gpus" not in unlike and not self.paired)
        if unlike and not self._across_machines:
            message = f"the machines differ in {', '.join(unlike)}; --across-machines compares them all the same"
            notes.append(Note("machine-differs", message))
        return notes


def _by_status(base: Row, new: Row, *, paired: bool) -> Verdict:
    if base.unaffected or new.unaffected:  # that says nothing about a side of another run
        return Verdict.UNAFFECTED if paired else Verdict.SKIPPED
    if Status.OK not in (base.status, new.status):
        return Verdict.ADDED if base.unlisted and new.status is not Status.SKIPPED else Verdict.SKIPPED
    if base.status is Status.OK and new.unlisted:
        return Verdict.REMOVED
    if base.unmeasured or new.unmeasured:
        return Verdict.INCONCLUSIVE
    if base.status is not Status.OK and base.unlisted:
        return Verdict.ADDED
    return Verdict.BROKEN if base.status is Status.OK else Verdict.FIXED


def _input_doubts(base: Row, new: Row) -> list[Note]:
    names = [name for name, digest in new.inputs.items() if base.inputs.get(name, digest) != digest]
    message = f"the values of {', '.join(names)} differ between the runs, perhaps only in their last bits"
    return [Note("inputs-differ", message)] if names else []
