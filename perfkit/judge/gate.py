"""Turning a comparison into pass or fail."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from perfkit._errors import suggest
from perfkit._quantities import plural
from perfkit.judge.comparison import ComparedRow, Comparison
from perfkit.judge.verdict import Verdict
from perfkit.protocol.metrics import JUDGED


def _got_worse(word: str) -> Callable[[ComparedRow], bool]:
    """In a metric with that name, or with that word for a gate."""
    names = [name for name, rule in JUDGED.items() if word in (name, rule.gate)]
    return lambda row: any(name in row.metrics and row.metrics[name].verdict is Verdict.SLOWER for name in names)


# What a gate can fail on besides the verdicts, and how its message says so.
_FINDINGS: dict[str, tuple[Callable[[ComparedRow], bool], str]] = {
    "failing": (lambda row: row.fails, "failing"),
    "outputs-differ": (lambda row: row.outputs_differ, "with a changed output"),
    **{
        name: (_got_worse(name), f"with {'a ' * rule.worse.startswith('slower')}{rule.worse}")
        for name, rule in JUDGED.items()
    },
}
_STRICT = {"failing", "outputs-differ", *(rule.gate for rule in JUDGED.values() if rule.is_strict)}
DEFAULT_GATE: frozenset[Any] = frozenset({Verdict.SLOWER, Verdict.BROKEN, Verdict.REMOVED})
_UNJUDGED = (Verdict.INCONCLUSIVE, Verdict.INCOMPARABLE)
_DECIDED = (Verdict.SLOWER, Verdict.FASTER, Verdict.SAME, Verdict.BROKEN, Verdict.UNAFFECTED)


@dataclass(frozen=True)
class GateOutcome:
    exit_code: int
    message: str


def parse_verdicts(text: str) -> frozenset[Any]:
    words, known = {word.strip().lower() for word in text.split(",")}, [*Verdict, *_FINDINGS, "strict"]
    for word in sorted(words.difference(known)):
        raise ValueError(f"`{word}` is not a verdict or another word for a gate; {suggest(word, known)}")
    return frozenset(words | DEFAULT_GATE | _STRICT if "strict" in words else words)


def apply_gate(comparison: Comparison, failing: frozenset[str]) -> GateOutcome:
    counts, rows = comparison.counts, comparison.rows
    not_judged = sum(row.verdict in _UNJUDGED or (row.fails and row.verdict is Verdict.SKIPPED) for row in rows)
    unjudged = f"{plural(not_judged, 'row')} could not be judged"
    found = [f"{count} {verdict}" for verdict, count in counts.items() if verdict in failing]
    found += [
        f"{count} {words}"
        for name, (holds, words) in _FINDINGS.items()
        if name in failing and (count := sum(map(holds, rows)))
    ]
    if found:
        return GateOutcome(1, f"gate failed: {', '.join(found)}; {unjudged}")
    if not any(verdict in counts for verdict in _DECIDED):
        return GateOutcome(2, f"the gate has no verdict to go by: {unjudged}")
    return GateOutcome(0, f"gate passed; {unjudged}")
