"""The two sides of a comparison, laid out for the engine."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from perfkit.engine.progress import Observer
from perfkit.engine.recording import blank_result, new_recording
from perfkit.processes.workspace import Workspace
from perfkit.results.model import Result
from perfkit.results.privacy import Scrubber
from perfkit.settings import Recipe, Settings
from perfkit.sides import revisions
from perfkit.sides.checkout import differs_from_commit
from perfkit.sides.side import Side
from perfkit.sides.staging import stage
from perfkit.suite.model import Suite


@dataclass(frozen=True)
class NamedSides:
    """The two sides as the user named them, and how they are to be built."""

    base: str
    new: str | None = None  # None stands for the working tree
    recipe: Recipe = field(default_factory=Recipe)


def blank_results(suite: Suite, settings: Settings) -> list[Result]:
    """Return empty results for the base and the new side. They share a recording, which is what makes them paired."""
    recording = new_recording(settings)
    return [replace(blank_result(suite, settings, recording), side=name) for name in ("base", "new")]


def stage_sides(
    suite: Suite, named_sides: NamedSides, results: Sequence[Result], workspace: Workspace, observer: Observer
) -> tuple[Suite, list[Side]]:
    """Return the suite as these sides see it, and the sides, whose rows will go into `results`."""
    chosen, recipe = revisions.resolve_both(named_sides.base, named_sides.new, suite), named_sides.recipe
    staged = stage(suite, chosen, recipe, workspace, observer.say)
    staged.notes += revisions.notes_on_history(*chosen)
    sides, scrub = [], Scrubber()
    for result, revision, side in zip(results, chosen, staged.sides, strict=True):
        result.label, result.commit = scrub(revision.label), revision.commit
        result.dirty = differs_from_commit(revision.path, suite) if revision.kind == "working tree" else None
        result.notes += [replace(note, message=side.scrub(note.message)) for note in staged.notes]
        result.build, result.import_paths = recipe.build and scrub(recipe.build), list(recipe.import_paths)
        result.no_build, result.isolated, result.shared = recipe.no_build, recipe.isolated, list(recipe.shared)
        sides.append(side.measured_into(result))
    for note in staged.notes:
        observer.say(note.message)
    if not (base := staged.base):  # ordinary tests come and go, and only those that both sides pass are timed
        return listed_on(suite, sides[1:]), sides
    # A module that fails on the new side gets its rows' names from the benchmarks that the base had.
    earlier = base.own if base.own and base.own_is_predecessor else base.shared
    return replace(suite, places=(*earlier.places, sides[1].place), base=base), sides


def listed_on(suite: Suite, sides: Sequence[Side]) -> Suite:
    """Return the suite as listed on these sides, since asv and pytest may need their builds or interpreters."""
    return replace(suite, places=tuple(side.place for side in sides))
