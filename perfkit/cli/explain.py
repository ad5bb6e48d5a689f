"""`explain`: say which backend wins at a size."""

import re
from typing import Annotated

import typer

from perfkit._errors import PerfkitError
from perfkit.cli import options, output
from perfkit.report.tables.calibration import plan_page
from perfkit.tuning.routing import make_plan, not_calibrated
from perfkit.tuning.store import load_or_reason


def explain(
    op: Annotated[str, typer.Argument(help="A calibrated operation, such as matmul.")],
    size: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="The size, as the benchmark's `size` counts it.")
    ] = None,
    shape: Annotated[str | None, typer.Option(metavar="1024x128", help="The input's shape, instead of a size.")] = None,
    upload: Annotated[bool, typer.Option("--upload", help="Count moving the inputs from the host.")] = False,
    threads: options.Threads = None,
    format: options.FormatOption = options.Format.TABLE,
) -> None:
    """Say which backend wins at a size, and why."""
    extent = options.parsed("--shape", shape, _shape)
    if (size is None) == (extent is None):
        raise PerfkitError("give either --size or --shape")
    calibration = load_or_reason(threads or 1)
    if not isinstance(calibration, str) and not calibration.find(op):
        raise PerfkitError(not_calibrated(calibration, op))
    output.print_page(plan_page(make_plan(calibration, op, extent or size or 0, upload=upload)), format)


def _shape(text: str) -> tuple[int, ...]:
    parts = re.split(r"\s*[xX×,]\s*", text.strip())
    if not all(part.isdecimal() and len(part) < 19 for part in parts):
        raise ValueError(f"{text!r} is not a shape; write it like 1024x128")
    return tuple(map(int, parts))
