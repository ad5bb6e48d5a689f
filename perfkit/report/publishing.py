"""Leaving reports where a CI system picks them up, in a folder that may hold the user's files too."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

from perfkit._errors import PerfkitError
from perfkit._files import OWN_MARK, mark_as_own, reserved_output, write_atomically
from perfkit.report import markdown
from perfkit.report.pages import Page
from perfkit.results.loading import SIDE_FILES
from perfkit.results.masking import mask_message

_REPORTS = {"report.json": "json", "report.html": "html", "report.md": "markdown"}
_FILES = (*_REPORTS, *SIDE_FILES)
# This file lists those that `ci` wrote, each with its digest, or with null while a job is still writing it.
_MANIFEST = ".perfkit-files"
_MAX_MESSAGE = 4000


class FolderInUse(PerfkitError):
    """The folder holds files of the user's under the names that `ci` needs."""


@contextlib.contextmanager
def report_folder(folder: Path, *, overwrite: bool) -> Iterator[Path]:
    """Reserve `folder` and remove an earlier job's files, which a runner must not upload as this job's."""
    is_new = not folder.exists()
    with reserved_output(folder / _MANIFEST, overwrite=True):
        if not overwrite and (foreign := _foreign_files(folder)):
            raise FolderInUse(
                f"{folder}: holds {', '.join(foreign)}, which no earlier `perfkit ci` left there",
                "choose another folder with -o, or add --force to replace them",
            )
        for name in _FILES:
            (folder / name).unlink(missing_ok=True)
        write_atomically(folder / _MANIFEST, json.dumps(dict.fromkeys(_FILES)))
        if not os.path.lexists(ignore := folder / ".gitignore"):
            write_atomically(ignore, "".join(f"/{name}\n" for name in (*_FILES, _MANIFEST, OWN_MARK, ignore.name)))
        if is_new:
            mark_as_own(folder)
        try:
            yield folder
        finally:
            with contextlib.suppress(PerfkitError, OSError):  # the disk may be full
                write_atomically(folder / _MANIFEST, json.dumps(_digests(folder)))


def _foreign_files(folder: Path) -> list[str]:
    try:
        written = dict(json.loads((folder / _MANIFEST).read_bytes()))
    except (OSError, ValueError, TypeError):
        written = {}
    return [name for name, digest in _digests(folder).items() if written.get(name, "") not in (None, digest)]


def _digests(folder: Path) -> dict[str, str]:
    return {
        name: hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else "not a file"
        for name in _FILES
        if os.path.lexists(path := folder / name)
    }


def publish(page: Page, folder: Path) -> None:
    texts = {name: page.render(format) for name, format in _REPORTS.items()}
    for name, text in texts.items():
        write_atomically(folder / name, text)
    _add_to_step_summary(texts["report.md"])


def publish_failure(message: str, folder: Path | None) -> None:
    """Report a failure where the job's report would be, since the build goes on and old comments must not stay."""
    message = mask_message(message)[:_MAX_MESSAGE]
    text = f"### perfkit could not measure this change\n\n{markdown.code_block(message)}\n"
    _add_to_step_summary(text)
    if folder:
        with contextlib.suppress(PerfkitError):  # the failure may be that the disk is full
            write_atomically(folder / "report.md", text)
    if os.environ.get("GITHUB_ACTIONS"):
        print("::warning title=perfkit::it could not measure this change; the step summary says why")


def _add_to_step_summary(text: str) -> None:
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        with open(path, "a", encoding="utf-8") as summary:
            summary.write(text)
