"""`ab`: measure two revisions in turns."""

import filecmp
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from perfkit._files import write_atomically
from perfkit.commands.recording import blank_result, cases_for, new_recording, settle, thread_counts
from perfkit.commands.saving import Saver
from perfkit.measure.engine import Engine
from perfkit.measure.progress import Observer
from perfkit.processes.workspace import Workspace
from perfkit.results.model import Result, Settings, Status
from perfkit.results.privacy import Scrubber
from perfkit.sides import git, revisions
from perfkit.sides.builds import BuildTimes
from perfkit.sides.remarks import note_surprises
from perfkit.sides.side import Side
from perfkit.sides.staging import stage
from perfkit.suite.model import Case, Site, Suite
from perfkit.tuning.store import roofs_for

SIDES = ("base", "new")


@dataclass(frozen=True)
class Contest:
    base: str
    new: str | None = None  # the working tree
    build: str | None = None
    import_paths: Sequence[str] = ()
    rebuild: bool = False


def run_ab(
    suite: Suite,
    contest: Contest,
    settings: Settings,
    observer: Observer,
    folder: Path,
    *,
    overwrite: bool = False,
    hide_from_git: bool = False,
) -> tuple[Result, Result]:
    cases = [] if suite.is_discovered else cases_for(suite, settings)  # a mistake is reported before any build
    settings = settle(settings, suite)
    chosen = [revisions.resolve(contest.base), revisions.resolve(contest.new)]
    recording = new_recording(settings)
    base, new = results = [replace(blank_result(suite, settings, recording), side=name) for name in SIDES]
    saver = Saver({folder / f"{result.side}.json": result for result in results}, observer)
    with saver.reserving(overwrite=overwrite), Workspace() as workspace:
        if hide_from_git:
            write_atomically(folder / ".gitignore", "*\n")
        sides = stage_sides(suite, cases, chosen, results, contest, workspace, observer)
        suite, cases = cases_on(suite, sides, settings)

        def save() -> None:
            if new.complete:
                _note_what_was_not_tested(sides)
                note_surprises(suite, sides)
            saver.save()

        with saver.finishing():
            Engine(suite, cases, sides, settings, workspace, observer).run(save)
    return base, new


def stage_sides(
    suite: Suite,
    cases: list[Case],
    chosen: Sequence[revisions.Revision],
    results: Sequence[Result],
    contest: Contest,
    workspace: Workspace,
    observer: Observer,
    times: BuildTimes | None = None,
) -> list[Side]:
    """Any number of revisions, ready for the engine, which judges each against the first."""
    staged = stage(
        suite,
        chosen,
        contest.build,
        contest.import_paths,
        workspace,
        observer.say,
        rebuild=contest.rebuild,
        times=times,
    )
    sides, scrub = [], Scrubber()
    for result, revision, place in zip(results, chosen, staged.places, strict=True):
        result.label, result.commit = scrub(revision.label), revision.commit
        result.dirty = git.is_dirty(revision.path) if revision.kind == "working tree" else None
        result.notes += staged.notes
        result.build, result.import_paths = contest.build and scrub(contest.build), list(contest.import_paths)
        if revision.kind != "python":
            result.roofs = roofs_for(result.machine, thread_counts(cases, result.settings))
        sides.append(Side(place, result, str(revision.path) if revision.kind == "python" else sys.executable))
    for note in staged.notes:
        observer.say(note.message)
    return sides


def cases_on(suite: Suite, sides: Sequence[Side], settings: Settings) -> tuple[Suite, list[Case]]:
    """An asv or pytest suite is listed on the sides themselves, since it may need their builds or interpreters."""
    suite = replace(suite, sites=tuple(Site(side.python, side.place) for side in sides))
    return suite, cases_for(suite, settings)


def as_seen_by(suite: Suite, contest: Contest, settings: Settings, observer: Observer) -> Suite:
    """The suite with the benchmarks that `run_ab` would find, for listing them."""
    if not suite.is_discovered:
        return suite
    chosen = [revisions.resolve(contest.base), revisions.resolve(contest.new)]
    results = [blank_result(suite, Settings(), new_recording(Settings())) for _ in chosen]
    with Workspace() as workspace:
        sides = stage_sides(suite, [], chosen, results, contest, workspace, observer)
        return cases_on(suite, sides, settings)[0]


def _note_what_was_not_tested(sides: list[Side]) -> None:
    """A `same` is empty if the suite never touched what differs."""
    base, new = (side.result for side in sides)
    trees = [side for side in sides if side.place.root]
    if not any(row.status is Status.OK for row in (*base.rows, *new.rows)):
        return
    if trees and not any(side.own_modules for side in trees):
        code = "nothing-imported"
        message = (
            "the suite imported nothing from either side's tree, so unless it reads or runs files there, "
            "it did not test the change; --import-path adds a folder to import from"
        )
    elif len(trees) == 2 and _loaded_the_same(*trees) and all(note.code != "identical-sides" for note in new.notes):
        code = "identical-modules"
        message = (
            "every module and file that the suite loaded is identical on both sides, so unless native code or "
            "another program uses what differs, it did not test the change"
        )
    elif not trees and sides[0].python == sides[1].python:
        code, message = "identical-sides", "both sides are identical: they are the same interpreter"
    elif not trees and all(base.machine[key] == new.machine[key] for key in ("python", "libraries", "blas")):
        code, message = "same-versions", "both interpreters have the same version of everything the suite imported"
    else:
        return
    base.add_note(code, message)
    new.add_note(code, message)


def _loaded_the_same(base: Side, new: Side) -> bool:
    files = base.own_modules | base.own_files | new.own_files
    equal = filecmp.cmpfiles(str(base.place.root), str(new.place.root), files, shallow=False)[0]
    return set(equal) == files and base.own_modules == new.own_modules
