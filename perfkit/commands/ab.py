"""`ab`: measure two revisions in turns."""

import filecmp
from dataclasses import replace
from pathlib import Path

from perfkit._errors import PerfkitError
from perfkit.commands.affected import Change
from perfkit.commands.contest import Contest, blank_results, stage_sides
from perfkit.commands.recording import cases_for, complete_settings, thread_counts
from perfkit.commands.saving import Saver
from perfkit.measure.engine import Engine
from perfkit.measure.progress import Observer
from perfkit.processes.workspace import Workspace
from perfkit.results.model import Result, Status
from perfkit.settings import Settings
from perfkit.sides import proof
from perfkit.sides.side import Side
from perfkit.sides.surprises import note_surprises
from perfkit.suite.model import Suite
from perfkit.tuning.store import roofs_for


def run_ab(
    suite: Suite,
    contest: Contest,
    settings: Settings,
    observer: Observer,
    folder: Path,
    *,
    overwrite: bool = False,
    gated: bool = False,
    affected: bool = False,
) -> tuple[Result, Result]:
    if not suite.is_discovered:
        cases_for(suite, settings)  # a mistake is reported before any build
    settings = complete_settings(settings, suite)
    base, new = results = blank_results(suite, settings)
    saver = Saver({folder / f"{result.side}.json": result for result in results}, observer)
    with saver.reserving(overwrite=overwrite), Workspace() as workspace:
        suite, sides = stage_sides(suite, contest, results, workspace, observer)
        change = Change(suite, sides, settings, observer)
        if affected:
            unsharded = replace(settings, selection=replace(settings.selection, shard=None))
            cases = change.select(cases_for(suite, unsharded), workspace)
        else:
            cases = cases_for(suite, settings)
        for side in sides:
            if (
                side.place.root and not contest.recipe.isolated
            ):  # another interpreter has other libraries, and so other roofs
                side.result.roofs = roofs_for(side.result.machine, thread_counts(cases, settings))

        def save() -> None:
            if new.complete:
                change.describe(engine.runs)
                try:
                    proof.require_that_the_change_ran(sides[0], sides[1], cases)
                    if gated and not proof.runs_commands(cases):
                        _require_some_use(sides)
                except PerfkitError as error:
                    for side in sides:
                        side.result.complete = False
                        side.result.add_note("change-not-run", side.scrub(str(error)))
                    saver.save()
                    raise
                _note_what_was_not_tested(sides)
                note_surprises(suite, sides)
            saver.save()

        engine = Engine(suite, cases, sides, settings, workspace, observer)
        change.leave_out(engine.runs)
        with saver.finishing():
            engine.run(save)
    return base, new


def as_seen_by(suite: Suite, contest: Contest, settings: Settings, observer: Observer) -> Suite:
    """The suite with the benchmarks that `run_ab` would find, for listing them."""
    if not suite.is_discovered:
        return suite
    with Workspace() as workspace:
        suite, _ = stage_sides(suite, contest, blank_results(suite, settings), workspace, observer)
        cases_for(suite, settings)  # it keeps the list, which outlives the trees
        return suite


def _require_some_use(sides: list[Side]) -> None:
    trees = [side for side in sides if side.place.root]
    has_times = any(row.status is Status.OK for side in sides for row in side.result.rows)
    if trees and has_times and not any(side.own_modules or side.surveyed_modules or side.files_read for side in trees):
        raise PerfkitError(
            "the suite imported and read nothing from either side's tree, so the gate cannot pass the change",
            f"have it import the project, {_where_to_import(sides)}",
        )


def _where_to_import(sides: list[Side]) -> str:
    if given := sides[0].result.import_paths:
        return f"which is not at the tree's top, or in {', '.join(given)}"
    return "and name the project's folder with --import-path if it is not the tree's top or src"


def _note_what_was_not_tested(sides: list[Side]) -> None:
    """A `same` is empty if the suite never touched what differs."""
    base, new = (side.result for side in sides)
    trees = [side for side in sides if side.place.root]
    if not any(row.status is Status.OK for row in (*base.rows, *new.rows)):
        return
    if trees and not any(side.own_modules or side.surveyed_modules for side in trees):
        code = "nothing-imported"
        message = (
            "the suite imported nothing from either side's tree, so unless it reads or runs files there, "
            "it did not test the change"
        ) + ("" if new.import_paths else "; --import-path adds a folder to import from")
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
