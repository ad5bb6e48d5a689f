"""Something to report, in any format. Each part is made only if the format needs it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from perfkit.judge.comparison import Comparison
from perfkit.report import data, markdown
from perfkit.report.html import figures
from perfkit.report.model import Report
from perfkit.report.ranking import rank
from perfkit.report.tables.result import result_report
from perfkit.results.model import Result


@dataclass(frozen=True)
class Page:
    report: Callable[[], Report]
    document: Callable[[], dict[str, Any]]
    sections: Callable[[], list[figures.Section]] = list  # the figures of an HTML page
    rows_key: str = "rows"  # the part of the document that CSV holds

    def render(self, format: str) -> str:
        if format == "json":
            return data.render_json(self.document())
        if format == "csv":
            return data.render_csv(self.document()[self.rows_key])
        if format == "markdown":
            return markdown.render(self.report())
        from perfkit.report.html import page

        return page.render(self.report(), self.sections(), inline=format == "notebook")


def result_page(result: Result, threshold: float | None = None, *, details: bool = False) -> Page:
    ranking = rank(result, threshold)
    return Page(lambda: result_report(ranking, details=details), ranking.to_dict, lambda: figures.of_result(ranking))


def comparison_page(comparison: Comparison, *, details: bool = False, offer: str | None = None) -> Page:
    from perfkit.report.tables.comparison import comparison_report  # it brings the code of `ab`, which `run` can spare

    return Page(
        lambda: comparison_report(comparison, details=details, offer=offer),
        comparison.to_dict,
        lambda: figures.of_comparison(comparison, details=details),
    )
