"""Something to report, in any format. Each part is made only if the format needs it."""

import csv
import io
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from perfkit._errors import PerfkitError
from perfkit._files import json_by_lines
from perfkit.judge.comparison import Comparison
from perfkit.report import markdown
from perfkit.report.html import figures
from perfkit.report.model import Report, printable
from perfkit.report.ranking import Ranking
from perfkit.report.tables.comparison import comparison_report
from perfkit.report.tables.result import result_report
from perfkit.results.masking import mask_document


@dataclass(frozen=True)
class Page:
    report: Callable[[], Report]
    document: Callable[[], dict[str, Any]]
    sections: Callable[[], list[figures.Section]] = list  # the figures of an HTML page
    rows_key: str = "rows"  # the part of the document that CSV holds

    def render(self, format: str) -> str:
        if format == "json":
            return render_json(self.document())
        if format == "csv":
            return render_csv(self.document()[self.rows_key])
        if format == "markdown":
            return markdown.render(self.report())
        from perfkit.report.html import page  # Jinja is slow to import.

        return page.render(self.report(), self.sections(), inline=format == "notebook")


def page_of(subject: Ranking | Comparison, *, details: bool = False, offer: str | None = None) -> Page:
    """Return the page of one result or of a comparison. `offer` is a line that ends a comparison's headline."""
    if isinstance(subject, Ranking):
        return Page(
            lambda: result_report(subject, details=details), subject.to_dict, lambda: figures.of_result(subject)
        )
    return Page(
        lambda: comparison_report(subject, details=details, offer=offer),
        subject.to_dict,
        lambda: figures.of_comparison(subject, details=details),
    )


def render_json(document: dict[str, Any]) -> str:
    try:
        text = json_by_lines(mask_document(document))
    except ValueError:
        raise PerfkitError("the result holds a number that is not finite, which JSON cannot express") from None
    # `##[` starts a command anywhere in a CI log, and can occur only inside a string.
    return text.replace("##", "#\\u0023")


def render_csv(rows: list[dict[str, Any]]) -> str:
    flat = [dict(_flatten(row, "")) for row in rows]
    names = list(dict.fromkeys(name for row in flat for name in row))
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(map(_inert, names))
    writer.writerows([_inert(row.get(name)) for name in names] for row in flat)
    return output.getvalue()


def _flatten(row: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in row.items():
        if key == "notes" and not prefix:
            yield key, " | ".join(f"{note['code']}: {note['message']}" for note in value)
        elif isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}_")
        else:
            yield prefix + key, json.dumps(value) if isinstance(value, list | bool) else value


def _inert(value: Any) -> Any:
    """Return a value for CSV, with a quote before text that a spreadsheet would run as a formula."""
    if not isinstance(value, str):
        return value
    return "'" + printable(value) if value.lstrip().startswith(("=", "+", "-", "@")) else printable(value)
