"""Turning a comparison into pass or fail."""

from dataclasses import dataclass

from perfkit._errors import suggest
from perfkit._quantities import plural
from perfkit.judge.comparison import Comparison
from perfkit.judge.verdict import Verdict

DEFAULT_GATE = frozenset({Verdict.SLOWER, Verdict.BROKEN, Verdict.REMOVED})
_UNJUDGED = (Verdict.INCONCLUSIVE, Verdict.INCOMPARABLE)
_JUDGED = (Verdict.SLOWER, Verdict.FASTER, Verdict.SAME, Verdict.BROKEN)


@dataclass(frozen=True)
class GateOutcome:
    exit_code: int
    message: str


def parse_verdicts(text: str) -> frozenset[Verdict]:
    names = [name.strip().lower() for name in text.split(",")]
    for name in names:
        if name not in list(Verdict):
            raise ValueError(f"`{name}` is not a verdict; {suggest(name, Verdict)}")
    return frozenset(map(Verdict, names))


def apply_gate(comparison: Comparison, failing: frozenset[Verdict]) -> GateOutcome:
    counts = comparison.counts
    unjudged = f"{plural(sum(counts.get(verdict, 0) for verdict in _UNJUDGED), 'row')} could not be judged"
    if found := [f"{count} {verdict}" for verdict, count in counts.items() if verdict in failing]:
        return GateOutcome(1, f"gate failed: {', '.join(found)}; {unjudged}")
    if not any(verdict in counts for verdict in _JUDGED):
        return GateOutcome(2, f"the gate has no verdict to go by: {unjudged}")
    return GateOutcome(0, f"gate passed; {unjudged}")
