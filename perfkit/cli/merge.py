"""`merge`: join result files, or the folders that `ab` writes."""

import contextlib
from pathlib import Path
from typing import Annotated

import typer

from perfkit._errors import PerfkitError
from perfkit._files import reserved_output
from perfkit.cli import options, output
from perfkit.engine.recording import fresh_path
from perfkit.report.model import say
from perfkit.results import file, merging
from perfkit.results.loading import SIDE_FILES, load_own
from perfkit.results.merging import Allowances
from perfkit.results.model import Result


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
    path = path or fresh_path("merged", "" if parts[0].is_dir() else ".json")
    merged = merge_files(parts, path, Allowances(allow_gaps, allow_duplicates, across_machines), overwrite=force)
    output.print_results(merged, format)
    say(f"saved {path}")


def merge_files(paths: list[Path], output: Path, allow: Allowances, *, overwrite: bool) -> list[Result]:
    """Merge and save files as one result, or folders as a base and a new side. Return what was saved."""
    folders = [path.is_dir() for path in paths]
    if any(folders) and not all(folders):
        raise PerfkitError("files and folders cannot be merged together", "give results of `run`, or folders of `ab`")
    names = SIDE_FILES if all(folders) else ("",)
    if all(folders) and output.is_file():
        raise PerfkitError(f"{output}: is a file, but folders of `ab` are merged into a folder", "choose another name")
    for path in filter(Path.is_dir, paths):
        if not (path / names[0]).exists():
            hint = f"to merge results of `run`, name the files, as in {path / '*.json'}"
            raise PerfkitError(f"{path}: has no {names[0]}, so it is not a folder of `ab`", hint)
    merged = [
        merging.merge([(str(path / name), load_own(path / name, "merged")) for path in paths], allow) for name in names
    ]
    with contextlib.ExitStack() as held:
        for name in names:
            file.require_json_name(output / name)
            held.enter_context(reserved_output(output / name, overwrite=overwrite))
        for name, result in zip(names, merged, strict=True):
            file.save(result, output / name)
    return merged
