"""A report and its figures as one page that needs no network and no script."""

import re

import jinja2
from markupsafe import Markup

from perfkit.report.footnotes import Footnotes
from perfkit.report.html.figures import Section
from perfkit.report.html.plots import colour
from perfkit.report.model import NEXT_STEPS, Report, printable

_BETWEEN_PARTS = re.compile(r"(?<=[(\[,/])|(?<=::)|(?<=\.)(?=\D)|(?<=[^\W_]_)")


def render(report: Report, sections: list[Section], *, inline: bool = False) -> str:
    """Return the page. An `inline` one is a part of a notebook, with the table and one kind of plot."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."),
        keep_trailing_newline=True,
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value,
    )
    environment.filters.update(breakable=_breakable, colour=colour)
    sections = [section for section in sections if section.cards or section.strips or section.facts]
    if inline:
        scaling = [section for section in sections if section.title == "Scaling"]
        sections = scaling or [section for section in sections if section.leads]
    notes, template = Footnotes(report.tables, report), environment.get_template("page.html")
    page = template.render(report=report, notes=notes, next_steps=NEXT_STEPS, sections=sections, inline=inline)
    return page + "\n"


def _breakable(name: str) -> Markup:
    """Return a name that a browser may break between its parts, and so need not break inside a word."""
    return Markup("<wbr>").join(_BETWEEN_PARTS.split(printable(name)))
