"""`merge`: join result files, or the folders that `ab` writes."""

import contextlib
from pathlib import Path

from perfkit._errors import PerfkitError
from perfkit._files import reserved_output
from perfkit.commands.rerunning import load_own
from perfkit.results import file
from perfkit.results.loading import SIDE_FILES
from perfkit.results.merging import Allowances, merge
from perfkit.results.model import Result


def merge_files(paths: list[Path], output: Path, allow: Allowances, *, overwrite: bool) -> list[Result]:
    """One result, or from folders the base and the new side."""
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
    merged = [merge([(str(path / name), load_own(path / name, "merged")) for path in paths], allow) for name in names]
    with contextlib.ExitStack() as held:
        for name in names:
            held.enter_context(reserved_output(output / name, overwrite=overwrite))
        for name, result in zip(names, merged, strict=True):
            file.save(result, output / name)
    return merged
