"""`--settle`: measure a comparison's inconclusive rows again, in turns, from the commits that its results name."""

from dataclasses import replace
from pathlib import Path

from perfkit._errors import PerfkitError
from perfkit._quantities import plural
from perfkit.cli import output
from perfkit.cli.ab import run_ab
from perfkit.cli.options import Format
from perfkit.engine.progress import Observer
from perfkit.engine.recording import fresh_path, restored_settings
from perfkit.engine.two_sides import NamedSides
from perfkit.judge.comparison import RECORDED_APART, ComparedRow, Comparison, compare
from perfkit.judge.verdict import Verdict
from perfkit.processes.cpus import allowed_cpus
from perfkit.processes.identity import identify
from perfkit.report.model import say
from perfkit.report.pages import page_of
from perfkit.results.machines import software_differences, unlike_hardware
from perfkit.results.masking import restore
from perfkit.results.model import Note, Result, Status
from perfkit.sides import git
from perfkit.sides.revisions import working_root
from perfkit.sides.trees import importable_names
from perfkit.suite import existing
from perfkit.suite.loading import load_suite, stored_suite
from perfkit.suite.model import Suite
from perfkit.tuning.store import installed_versions

_SETTLED = Note("settled", "measured again in turns from the two commits, so this row is paired")


def settle_and_print(
    comparison: Comparison, format: Format, *, settle: bool, yes: bool, details: bool, suite: Suite | None = None
) -> Comparison:
    """Print a comparison, after settling it if that is asked for. `suite` is by default the new result's."""
    obstacle, offer = _obstacle(comparison), None
    rows = plural(len(_doubtful_rows(comparison)), "inconclusive row")
    if settle and obstacle:
        offer = f"--settle measured nothing: {obstacle}"
        say(offer)
    elif settle:
        comparison = _settle(comparison, suite, format, rows, yes=yes)
    elif not obstacle and not comparison.paired:  # a paired row's own note says what would settle it
        offer = f"--settle would measure the {rows} again, in turns"
    output.print_page(page_of(comparison, details=details, offer=offer), format)
    return comparison


def _settle(comparison: Comparison, suite: Suite | None, format: Format, rows: str, *, yes: bool) -> Comparison:
    commits = " and ".join((result.commit or "")[:10] for result in (comparison.base, comparison.new))
    code = "the suite" if suite else "the suite and build command stored in the new result"
    warning = f"to settle {rows}, this will execute {code} on {commits}; settle only what you trust"
    output.ask_before_executing(warning, yes=yes)
    suite = suite or _suite_of(comparison.new)
    folder = fresh_path(suite.name, "")
    with output.measuring(format, folder) as observer:
        settled = _measure_again(comparison, suite, observer, folder)
    say(f"saved base.json and new.json in {folder}")
    return settled


def _doubtful_rows(comparison: Comparison) -> list[ComparedRow]:
    return [row for row in comparison.rows if row.verdict is Verdict.INCONCLUSIVE]


def _obstacle(comparison: Comparison) -> str | None:
    """Return why measuring the two commits here would not answer for the two results."""
    if not _doubtful_rows(comparison):
        return "no row is inconclusive"
    for name, result in (("base", comparison.base), ("new", comparison.new)):
        if result.tool != "perfkit":
            return f"the {name} result comes from {result.tool}, and only perfkit's own can be measured again"
        if not result.commit:
            return f"the {name} result names no commit, since git found none, or refused the repository, where it ran"
        if result.dirty:
            return f"the {name} result was measured with uncommitted changes, which no commit holds"
        if not git.commit_of(Path.cwd(), result.commit):
            missing = f"the {name} result's commit {result.commit[:10]} is not in this folder's repository"
            return git.refusal(Path.cwd()) or missing
    base, new = map(_without_own_versions, (comparison.base, comparison.new))
    if changed := software_differences(base, new):
        return f"the runs differ in more than their commits: {', '.join(changed)}"
    try:
        if changed := software_differences(new, _as_installed(new)):
            return f"this environment is not that of the runs: {', '.join(changed)}"
    except PerfkitError as error:  # The project's interpreter does not run, which must not stop a comparison.
        return str(error)
    if unlike := unlike_hardware(comparison.new.machine, identify(), with_gpus=False):
        return f"this machine differs from that of the new run in {', '.join(unlike)}"
    return None


def _without_own_versions(result: Result) -> Result:
    """Return a result without the project's own version among its libraries, since that comes with the commit."""
    folders = [top / inner for top in (working_root(), Path.cwd()) for inner in ("", "src")]
    own = set().union(*(importable_names(folder) for folder in folders))
    libraries = {name: version for name, version in (result.machine.get("libraries") or {}).items() if name not in own}
    return replace(result, machine=result.machine | {"libraries": libraries})


def _as_installed(result: Result) -> Result:
    """Return a result with the versions that a run would have now, as far as the packages' metadata tells."""
    libraries = result.machine.get("libraries") or {}
    installed = installed_versions(libraries)
    python = installed.pop("python")
    # A module's version may have a local part, as in 2.4.0+cpu, that its distribution's lacks.
    changed = {name: version for name, version in installed.items() if libraries[name].partition("+")[0] != version}
    return replace(result, machine=result.machine | {"python": python, "libraries": libraries | changed})


def _suite_of(result: Result) -> Suite:
    """Return a result's suite. A TOML suite is stored in it, while asv's and pytest's are in the working tree."""
    source = result.suite.source or ""
    return load_suite(source) if existing.split(source)[0] else stored_suite(result, None)


def _measure_again(comparison: Comparison, suite: Suite, observer: Observer, folder: Path) -> Comparison:
    """Return the comparison with its inconclusive rows replaced. The new measurements are saved in `folder`."""
    base, new = comparison.base, comparison.new
    doubtful, asked = {row.row.key: row.row for row in _doubtful_rows(comparison)}, restored_settings(new.settings)
    cases = tuple(dict.fromkeys(row.case for row in doubtful.values()))
    settings = replace(
        asked,
        selection=replace(asked.selection, patterns=cases, shard=None),
        cpus=asked.cpus if set(asked.cpus or ()) <= set(allowed_cpus()) else None,
        threshold=asked.threshold if comparison.policy.threshold is None else comparison.policy.threshold,
        blocks=None,
        budget=None,
        smoke=False,
        seed=None,
    )
    recipe = replace(new.recipe, build=restore(new.build))
    named_sides = NamedSides(f"git:{base.commit}", f"git:{new.commit}", recipe)
    again = compare(*run_ab(suite, named_sides, settings, observer, folder), settings.threshold)
    measured = {row.row.key: row for row in again.rows if row.row.key in doubtful}
    rows = [_settled_row(row, measured.get(row.row.key)) for row in comparison.rows]
    paired = all(row.paired for row in rows if row.judgement.ratio)
    notes = [note for note in (*comparison.notes, *again.notes) if not (paired and note == RECORDED_APART)]
    return replace(comparison, paired=paired, notes=list(dict.fromkeys(notes)), rows=rows)


def _settled_row(old: ComparedRow, again: ComparedRow | None) -> ComparedRow:
    """Return the row that was measured again, or else the old one with a note that says why not."""
    if again is None:
        return old
    if failed := next((side for side in (again.base, again.new) if side and side.status is not Status.OK), None):
        reason = failed.notes[0].message if failed.notes else f"it is {failed.status}"
    elif old.row.definition and again.row.definition != old.row.definition:
        reason = "the benchmark or a helper has changed since"
    else:
        again.judgement.notes.append(_SETTLED)
        return again
    old.judgement.notes.append(Note("not-settled", f"--settle could not measure it from the commits: {reason}"))
    return old
