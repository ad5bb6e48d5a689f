"""`merge`: join result files, or the folders that `ab` writes."""

from pathlib import Path
from typing import Annotated

import typer

from perfkit._errors import PerfkitError
from perfkit.cli import options, output
from perfkit.engine.progress import Observer
from perfkit.engine.recording import fresh_path
from perfkit.engine.saving import Saver
from perfkit.report.model import say
from perfkit.results import merging
from perfkit.results.loading import SIDE_FILES, load_own


def merge(
    parts: Annotated[list[Path], typer.Argument(help="Results of `run`, or folders written by `ab`.")],
    path: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="PATH", help="Where to save; by default under perfkit-results/."),
    ] = None,
    force: options.Force = False,
    format: options.FormatOption = options.Format.TABLE,
    allow_gaps: Annotated[bool, typer.Option("--allow-gaps", help="Accept missing or interrupted shards.")] = False,
    allow_duplicates: Annotated[bool, typer.Option("--allow-duplicates", help="Accept a part twice.")] = False,
    across_machines: options.AcrossMachines = False,
) -> None:
    """Join the shards of a run, or several runs of one suite."""
    folders = [part for part in parts if part.is_dir()]
    path, names = path or fresh_path("merged", "" if folders else ".json"), SIDE_FILES if folders else ("",)
    if folders and folders != parts:
        raise PerfkitError("files and folders cannot be merged together", "give results of `run`, or folders of `ab`")
    if folders and path.is_file():
        raise PerfkitError(f"{path}: is a file, but folders of `ab` are merged into a folder", "choose another name")
    for folder in folders:
        if not (folder / names[0]).exists():
            hint = f"to merge results of `run`, name the files, as in {folder / '*.json'}"
            raise PerfkitError(f"{folder}: has no {names[0]}, so it is not a folder of `ab`", hint)
    allow = merging.Allowances(allow_gaps, allow_duplicates, across_machines)
    merged = {
        path / name: merging.merge([(str(part / name), load_own(part / name, "merged")) for part in parts], allow)
        for name in names
    }
    saver = Saver(merged, Observer())
    with saver.reserving(overwrite=force):
        saver.save()
    output.print_results(list(merged.values()), format)
    say(f"saved {path}")
