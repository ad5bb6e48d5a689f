"""A report and its figures as one page that needs no network and no script."""

from importlib import resources

import jinja2
from markupsafe import Markup

from perfkit.report.footnotes import Footnotes
from perfkit.report.html.figures import Section
from perfkit.report.html.plots import colour
from perfkit.report.model import NEXT_STEPS, Report, printable


def render(report: Report, sections: list[Section]) -> str:
    files = resources.files(__package__)
    environment = jinja2.Environment(
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value,
    )
    template = environment.from_string((files / "page.html").read_text(encoding="utf-8"))
    page = template.render(
        report=report,
        notes=Footnotes(report.tables, details=report.details),
        next_steps=NEXT_STEPS,
        sections=[section for section in sections if section.cards or section.strips or section.facts],
        style=Markup((files / "style.css").read_text(encoding="utf-8")),
        colour=colour,
    )
    return page + "\n"
