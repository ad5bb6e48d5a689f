from pathlib import Path
from typing import Annotated

import typer

from perfkit.cli import options, output


def merge(
    parts: Annotated[list[Path], typer.Argument(help="Results of `run`, or folders written by `ab`.")],
    path: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="PATH", help="By default under perfkit-results/.")
    ] = None,
    force: options.Force = False,
    format: options.FormatOption = options.Format.TABLE,
    allow_gaps: Annotated[bool, typer.Option("--allow-gaps", help="Accept missing or interrupted shards.")] = False,
    allow_duplicates: Annotated[bool, typer.Option("--allow-duplicates", help="Accept a part twice.")] = False,
    across_machines: options.AcrossMachines = False,
) -> None:
    """Join the shards of a run, or several runs of one suite."""
    from perfkit.commands.merge import merge_files
    from perfkit.commands.recording import fresh_path
    from perfkit.results.merging import Allowances

    path = path or fresh_path("merged", "" if parts[0].is_dir() else ".json")
    merged = merge_files(parts, path, Allowances(allow_gaps, allow_duplicates, across_machines), overwrite=force)
    output.print_results(merged, format)
    output.say(f"saved {path}")
