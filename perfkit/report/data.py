"""The formats for scripts: JSON, and its rows flattened into CSV."""

import csv
import io
import json
from collections.abc import Iterator
from typing import Any

from perfkit._errors import PerfkitError
from perfkit._files import json_by_lines
from perfkit.report.model import printable
from perfkit.results.masking import mask_document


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
