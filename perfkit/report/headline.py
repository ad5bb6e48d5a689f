"""What a comparison found, in words: for each row, and for the whole."""

import math
from collections import Counter

from perfkit._quantities import format_change, format_metric, plural
from perfkit.judge.comparison import ComparedRow, Comparison
from perfkit.judge.verdict import CHANGED, Verdict
from perfkit.protocol.metrics import JUDGED, METRICS
from perfkit.report import cells, changed_code
from perfkit.report.model import Cell
from perfkit.results.model import Status

_WORST = (Verdict.BROKEN, Verdict.SLOWER, Verdict.REMOVED)
_UNREMARKABLE = (Verdict.SAME, Verdict.INCONCLUSIVE, Verdict.UNAFFECTED, Verdict.SKIPPED)
_FAILS = "not judged"


def outcome_cell(row: ComparedRow) -> Cell:
    """Return the verdict as a table says it."""
    cell = cells.verdict_cell(row.verdict)
    if row.verdict is Verdict.SKIPPED and row.fails:
        return Cell(_FAILS, "bad")
    if row.verdict is Verdict.ADDED and row.fails:
        return Cell("added but failing", "bad")
    if row.judgement.decided_by and row.verdict in CHANGED:
        cell = Cell(_words(row.judgement.decided_by, row.verdict), cell.tone)
    return cells.judgement_cell(row.judgement, cell)


def metrics_cell(row: ComparedRow) -> Cell:
    changed = _changed_metrics(row)
    # A metric of single calls was asked for by the suite, so it is shown even if it did not change.
    asked = {name: f"{name} {change.verdict}" for name, change in row.metrics.items() if METRICS[name].single_calls}
    texts = []
    for name in changed | asked:
        change = row.metrics[name]
        figures = " → ".join(format_metric(value, change.unit) for value in (change.base, change.new))
        texts.append(f"{changed.get(name) or asked[name]} ({figures})")
    worse = any(row.metrics[name].verdict is Verdict.SLOWER for name in changed)
    return Cell(", ".join(texts), "bad" if worse else "plain")


def _changed_metrics(row: ComparedRow) -> dict[str, str]:
    """Return the words for each metric whose change is news beside the row's own verdict."""
    return {name: _words(name, c.verdict) for name, c in row.metrics.items() if row.row.is_timed and row.is_news(name)}


def _words(metric: str, verdict: Verdict | None) -> str:
    return JUDGED[metric].worse if verdict is Verdict.SLOWER else JUDGED[metric].better


def headline(comparison: Comparison, *, details: bool = False) -> list[str]:
    mean_is_news = comparison.mean_change.verdict in CHANGED and len(comparison.averaged) > 1
    mean = _geomean(comparison) if details or mean_is_news else None
    lines: list[str | None] = [_counts(comparison) or "no test was timed", *changed_code.summary_of_tests(comparison)]
    lines += [_resolution(comparison), mean, _sameness(comparison)]
    return list(filter(None, lines))


def _counts(comparison: Comparison) -> str:
    """Count the changed outputs, then the verdicts with the worst first, then the other metrics that changed."""
    outputs, verdicts, metrics = Counter[str](), Counter[str](), Counter[str]()
    for row in sorted(comparison.worst_first(), key=lambda row: row.verdict not in _WORST and not row.fails):
        word, _, difference = outcome_cell(row).text.partition(", ")
        if row.verdict is Verdict.INCOMPARABLE and row.judgement.objections:
            outputs[f"with {word}"] += 1
        elif difference:
            word += f" with {difference}"
        if word == _FAILS:
            both = row.base is not None and row.base.status is not Status.SKIPPED
            word += " (failing on both sides)" if both else " (skipped before, failing now)"
        verdicts.update([word] * (f"with {word}" not in outputs))
        metrics.update(f"with {words}" for words in _changed_metrics(row).values())
    parts = (", ".join(f"{count} {word}" for word, count in counts.items()) for counts in (outputs, verdicts, metrics))
    return "; ".join(filter(None, parts))


def _resolution(comparison: Comparison) -> str | None:
    """Return a sentence on the largest change that the inconclusive rows can have."""
    unclear = [row for row in comparison.rows if row.verdict is Verdict.INCONCLUSIVE]
    same = [row for row in comparison.rows if row.verdict is Verdict.SAME]
    bounds = sorted(filter(None, map(_bound, unclear)))
    if not bounds:
        return None
    # One wild row should not hide what the others show.
    near = [bound for bound in bounds if bound <= 2 * bounds[len(bounds) // 2]]
    percent = math.ceil(100 * max([*near, *filter(None, map(_bound, same))]))
    if len(near) < len(unclear):
        return f"{len(near)} of the {len(unclear)} inconclusive rows changed by no more than {percent}%"
    if len(same) > len(unclear):
        return f"no inconclusive row changed by more than {percent}%"
    other = "other " * any(row.verdict not in _UNREMARKABLE or row.fails for row in comparison.rows)
    return f"no {other}row changed by more than {percent}%; these runs cannot resolve less"


def _bound(row: ComparedRow) -> float | None:
    """Return the largest change in time that the row's interval allows, or None if that interval says little."""
    low, high = row.judgement.ratio_low, row.judgement.ratio_high
    if not low or not high or row.judgement.misleads or row.judgement.decided_by or max(high, 1 / low) > 2:
        return None
    return max(high - 1, 1 - low)


def _geomean(comparison: Comparison) -> str | None:
    mean, count = comparison.mean_change, len(comparison.averaged)
    if not mean.estimate:
        return None
    floors = any(row.judgement.floor_ratio for row in comparison.averaged)
    subject = f"geometric mean{' of the fastest samples' * floors} over {plural(count, 'row')}"
    if left_out := sum(bool(row.judgement.ratio) for row in comparison.rows) - count:
        subject += f" (without {plural(left_out, 'doubtful gain')})"
    if mean.verdict in CHANGED:
        return f"{subject}: {max(mean.estimate, 1 / mean.estimate):.2f}× {mean.verdict}"
    if interval := cells.change_interval(mean):
        said = "within the threshold" if mean.interval and mean.interval.is_certain else "no clear change"
        return f"{subject}: {said}, {format_change(mean.estimate)} {interval}"
    return f"{subject}: {format_change(mean.estimate)}, with no interval to judge it by"


def _sameness(comparison: Comparison) -> str | None:
    base, new = comparison.base, comparison.new
    if not base.commit or base.commit != new.commit or base.side or comparison.differences:
        return None
    if (base.dirty or new.dirty) and (not base.edits or base.edits != new.edits):
        return f"both runs are of commit {base.commit[:10]}, but with uncommitted changes"
    return f"both runs are of the same commit ({base.commit[:10]}) and software"
