"""What a comparison of two sides says about the code that changed."""

import itertools
from collections import defaultdict

from perfkit._quantities import plural
from perfkit.judge.comparison import ComparedRow, Comparison
from perfkit.judge.verdict import CHANGED, Verdict
from perfkit.results.model import Changed, Note, Status

# More names than this are only counted, unless --details asks for them.
_MOST_NAMED = 5


def causes(row: ComparedRow, *, details: bool) -> list[Note]:
    verdicts = {*row.verdicts.values(), row.verdict}
    has_changed = row.outputs_differ or verdicts & {*CHANGED, Verdict.BROKEN, Verdict.FIXED}
    if not row.paired or not (details or has_changed):
        return []
    notes = [f"changed code that it uses: {_listed(row.row.affected_by, details)}"] if row.row.affected_by else []
    notes += [f"any change may affect it, since {row.row.doubt}"] if details and row.row.doubt else []
    return [Note("affected-by", message) for message in notes]


def summary_of_tests(comparison: Comparison) -> list[str]:
    """Return the lines of the headline that name the code behind slower tests, and count what no test vouches for."""
    if not (comparison.paired and comparison.new.suite.is_ordinary_tests):
        return []
    slower = [row.row.affected_by or [] for row in comparison.worst_first() if row.verdict is Verdict.SLOWER]
    # A row names first the code that takes most of its time.
    suspects = list(dict.fromkeys(filter(None, itertools.chain(*itertools.zip_longest(*slower)))))
    names = _listed(suspects, details=True)
    lines = [f"changed code in which the slower tests spend their time: {names}"] if names else []
    if unvouched := comparison.new.unbenchmarked:
        lines.append(f"no test vouches for {plural(len(unvouched), 'changed definition')}")
    return lines


def unbenchmarked(comparison: Comparison, *, details: bool) -> list[str]:
    new = comparison.new
    if not (comparison.paired and new.unbenchmarked):
        return []
    if new.suite.is_ordinary_tests:  # this list is half of the answer, so it is never cut short
        names = _listed(new.unbenchmarked, details=True)
        return [f"changed, but no test vouches for its speed: {names}. `perfkit init` drafts benchmarks for functions"]
    selection = new.settings.selection
    is_part = selection.patterns or selection.tags or selection.candidates or (selection.shard and not new.affected)
    text = f"changed, but run by no {'selected ' * bool(is_part)}benchmark: {_listed(new.unbenchmarked, details)}"
    unknown = sum(row.affected_by is None and row.status is not Status.SKIPPED for row in new.rows)
    return [text + f"; what {plural(unknown, 'row')} ran is not known" * bool(unknown)]


def _listed(changes: list[Changed], details: bool) -> str:
    shown, by_file = changes if details else changes[:_MOST_NAMED], defaultdict(list)
    for change in shown:
        by_file[change.file].append(change.name)
    parts = (
        file if file.endswith(f"/{names[0]}") or file == names[0] else ", ".join(names) + f" in {file}" * bool(file)
        for file, names in by_file.items()
    )
    return "; ".join(parts) + f"; and {len(changes) - len(shown)} more" * (len(shown) < len(changes))
