"""Turning a comparison into an exit code. The default gate passes only the rows that it can account for."""

import math
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass

from perfkit._errors import EXIT_FAILED, EXIT_UNABLE, suggest
from perfkit._quantities import format_percent, listed, plural
from perfkit.judge.comparison import ComparedRow, Comparison
from perfkit.judge.findings import Kind, has_kind
from perfkit.judge.policy import Policy
from perfkit.judge.verdict import Verdict
from perfkit.protocol.metrics import JUDGED
from perfkit.results.model import Status

Test = Callable[[ComparedRow], bool]

_WAY_BACK = "--gate-on slower,broken,removed"


def _has_verdict(verdict: Verdict) -> Test:
    return lambda row: row.verdict is verdict


def _got_worse(word: str) -> Test:
    """Return a test for the metric with that name, and for those with that word for a gate."""
    names = [name for name, rule in JUDGED.items() if word in (name, rule.gate)]
    return lambda row: any(name in row.metrics and row.metrics[name].verdict is Verdict.SLOWER for name in names)


# The words that a gate can fail on, each with its test and with what the message says of such rows.
_WORDS: dict[str, tuple[Test, str]] = {
    **{verdict.value: (_has_verdict(verdict), verdict.value) for verdict in Verdict},
    "failing": (lambda row: row.fails, "failing"),
    "outputs-differ": (lambda row: row.outputs_differ, "with a changed output"),
    "different-work": (lambda row: has_kind(row.judgement.objections, Kind.DIFFERENT_WORK), "with different work"),
    **{
        name: (_got_worse(name), f"with {'a ' * (not rule.worse.startswith('more'))}{rule.worse}")
        for name, rule in JUDGED.items()
    },
}
_DEFAULT_WORDS = frozenset({"broken", "slower", "removed", "different-work", "memory", "tracked"})
_STRICT_WORDS = _DEFAULT_WORDS | {"failing", *(rule.gate for rule in JUDGED.values())}


@dataclass(frozen=True)
class Gate:
    words: Collection[str] = _DEFAULT_WORDS
    accounts_for_every_row: bool = True

    @classmethod
    def parse(cls, text: str) -> "Gate":
        """Read the value of --gate-on. A gate on a list of words looks at nothing else."""
        words, known = {word.strip().lower() for word in text.split(",")}, [*_WORDS, "strict"]
        for word in sorted(words.difference(known)):
            raise ValueError(f"`{word}` is not a verdict or another word for a gate; {suggest(word, known)}")
        return cls(words | _STRICT_WORDS) if "strict" in words else cls(words, accounts_for_every_row=False)


@dataclass(frozen=True)
class GateOutcome:
    exit_code: int
    message: str


def apply_gate(comparison: Comparison, gate: Gate) -> GateOutcome:
    """Return the exit code and its reason. Ordinary tests are chosen for a change, so they must cover all of it."""
    outcome, new = _judge_rows(comparison, gate), comparison.new
    if not (comparison.paired and new.suite.is_ordinary_tests and new.unbenchmarked is not None):
        return outcome
    if not comparison.rows:
        outcome = GateOutcome(0, "gate passed: no test had to be timed")
    if not new.unbenchmarked:
        return outcome
    gap = f"no test vouches for {listed([change.name for change in new.unbenchmarked], 5)}"
    if outcome.exit_code or not gate.accounts_for_every_row:
        return GateOutcome(outcome.exit_code, f"{outcome.message}\n{gap}")
    advice = f"`perfkit init` drafts benchmarks for changed functions, and `{_WAY_BACK}` lets such changes pass"
    return GateOutcome(EXIT_UNABLE, f"the gate cannot pass the whole change: {gap}\n{advice}")


def _judge_rows(comparison: Comparison, gate: Gate) -> GateOutcome:
    rows = comparison.rows
    gaps = {row.row.name: gap for row in rows if (gap := _gap_in(row, comparison.policy))}
    failing = [row for row in rows if any(test(row) for word, (test, _) in _WORDS.items() if word in gate.words)]
    if failing:
        counts = {
            word: count for word, (test, _) in _WORDS.items() if word in gate.words and (count := sum(map(test, rows)))
        }
        found = ", ".join(f"{count} {_WORDS[word][1]}" for word, count in counts.items())
        names = listed([row.row.name for row in failing], 3)
        return GateOutcome(
            EXIT_FAILED, f"gate failed: {found} ({names})\nif the change is meant, {_remedy(comparison, gate, counts)}"
        )
    if gaps and gate.accounts_for_every_row:
        lines = [f"  {name} {gap}" for name, gap in gaps.items()][:5] + ["  ..."] * (len(gaps) > 5)
        advice = f"the report says what each row needs; if this is meant, `{_WAY_BACK}` lets such rows pass"
        return GateOutcome(
            EXIT_UNABLE, "\n".join([f"the gate cannot vouch for {plural(len(gaps), 'row')}:", *lines, advice])
        )
    accounts = Counter("not judged" if row.row.name in gaps else _account_of(row) for row in rows)
    summary = ", ".join(f"{count} {account}" for account, count in accounts.items())
    if not accounts.keys() & {"judged", "unaffected", "added", "fixed"}:
        return GateOutcome(EXIT_UNABLE, f"the gate has no verdict to go by: {summary}")
    return GateOutcome(0, f"gate passed: {summary}")


def _remedy(comparison: Comparison, gate: Gate, failed: Collection[str]) -> str:
    if not comparison.paired:
        return "make the new run the base, as `perfkit baseline update` does"
    others = ",".join(word for word in ("slower", "broken", "removed") if word in gate.words and word not in failed)
    return (
        f"let it pass once {f'with `--gate-on {others}`' if others else 'without the gate'}; it is then the next base"
    )


def _gap_in(row: ComparedRow, policy: Policy) -> str | None:
    """Return why a slowdown in this row could go unnoticed, or None if the row is accounted for."""
    judgement = row.judgement
    if row.verdict is Verdict.UNAFFECTED:
        return None
    if any(side and side.unmeasured for side in (row.base, row.new)):
        return "was not measured"
    if row.fails and not (row.base and row.base.status in (Status.FAILED, Status.WRONG) and not row.base.unlisted):
        return "fails, so it was not measured"
    if has_kind(judgement.objections, Kind.UNSEEN_WORK):
        return f"has work that was not timed ({', '.join(dict.fromkeys(note.code for note in judgement.objections))})"
    if row.verdict is Verdict.INCOMPARABLE:
        return "cannot be compared with the base"
    if row.verdict is Verdict.INCONCLUSIVE and judgement.may_hide_a_slowdown(policy.threshold_for(row.row)):
        reach = judgement.largest_slowdown
        return (
            f"may be up to {format_percent(round(reach, 2))} slower" if math.isfinite(reach) else "has no verdict yet"
        )
    return None


def _account_of(row: ComparedRow) -> str:
    if row.verdict is Verdict.SKIPPED:
        return "already failing on the base" if row.fails else "skipped by their own wish"
    return row.verdict.value if row.verdict in (Verdict.UNAFFECTED, Verdict.ADDED, Verdict.FIXED) else "judged"
