"""`run --resume` and `replay`: measuring again from what a result holds."""

from dataclasses import asdict, fields, replace
from pathlib import Path

from perfkit._errors import PerfkitError
from perfkit._files import file_stem
from perfkit.commands.recording import RESULTS_FOLDER
from perfkit.commands.run import run_suite
from perfkit.machine.cpus import allowed_cpus
from perfkit.measure.engine import Engine
from perfkit.measure.progress import Observer
from perfkit.results import file
from perfkit.results.loading import load
from perfkit.results.masking import mask, mask_document, restore
from perfkit.results.model import Result
from perfkit.settings import Settings
from perfkit.suite.loading import bundled_suites, parse_suite
from perfkit.suite.model import Suite

# They limit a sitting, and change no figure.
_MAY_CHANGE = ("budget", "timeout")


def load_own(path: str | Path, job: str) -> Result:
    result = load(path)
    if result.tool != "perfkit" or result.suite.text is None:
        raise PerfkitError(f"{path}: is a result of {result.tool}, and only perfkit's own can be {job}")
    return result


def last_interrupted(suite: Suite) -> Path:
    for path in sorted(RESULTS_FOLDER.glob(f"{file_stem(suite.name)}-*.json"), reverse=True):
        if not (earlier := load(path)).complete and earlier.suite.name == suite.name:
            return path
    raise PerfkitError(f"{RESULTS_FOLDER}/ has no interrupted run of {suite.name}", "name its file with -o")


def resume(suite: Suite, asked: Settings, observer: Observer, path: Path, earlier: Result) -> Result:
    def refuse(reason: str) -> PerfkitError:
        return PerfkitError(f"{path}: cannot be resumed, since {reason}", "start again with --force instead")

    if earlier.side or len(earlier.recordings) != 1:
        raise refuse("it comes from `ab` or `merge`")
    if (mask(earlier.suite.text or ""), earlier.suite.helpers) != (mask(suite.source.text), suite.helpers):
        raise refuse("the suite or a helper has changed")
    given = {f.name: value for f in fields(asked) if (value := getattr(asked, f.name)) != getattr(Settings(), f.name)}
    now, then = mask_document([asdict(asked), asdict(earlier.settings)])
    for name in given:
        if name not in _MAY_CHANGE and now[name] != then[name]:
            raise refuse(f"it was started with other flags ({name.replace('_', '-')})")
    if earlier.complete:
        observer.say(f"{path} is already complete")
        return earlier

    def take_over(engine: Engine, result: Result) -> None:
        if result.machine["fingerprint"] != earlier.machine.get("fingerprint"):
            raise refuse("it was started on another machine")
        if result.commit != earlier.commit:
            raise refuse("it was started at another commit")
        # Older results have no hash of their edits.
        if result.edits != earlier.edits and (earlier.edits or (earlier.commit and not earlier.dirty)):
            raise refuse("files have been edited since it was started")
        result.machine, result.recordings = result.machine | earlier.machine, earlier.recordings
        result.pyperf_metadata = earlier.pyperf_metadata
        result.add_note("resumed", "this run was interrupted and resumed, so its blocks come from several sittings")
        engine.resume(earlier)

    settings = restored_settings(replace(earlier.settings, **given))
    return run_suite(suite, settings, observer, path, overwrite=True, direct=take_over)


def restored_settings(stored: Settings) -> Settings:
    """--param may have held a secret."""
    return replace(stored, selection=replace(stored.selection, params=restore(stored.selection.params)))


def stored_suite(original: Result, here: Path | None) -> Suite:
    """Its text comes from the result. Helpers and the code under test come from where the suite was."""
    source, bundled = original.suite.source or "perfkit.toml", bundled_suites()
    path = bundled.get(source, Path(source))
    folder = here or (path.parent if path.parent.is_dir() else Path())
    text = restore(original.suite.text or "")
    try:
        return parse_suite(text, path.name, folder.resolve(), source)
    except PerfkitError as error:
        raise PerfkitError(str(error), "--here names the folder that the suite was in") from None


def replay(original: Result, suite: Suite, observer: Observer, output: Path, *, overwrite: bool) -> Result:
    for name, digest in suite.helpers.items():
        if original.suite.helpers.get(name) != digest:
            observer.say(f"warning: the helper {name} is not the one that was measured")
    settings = restored_settings(original.settings)
    if not set(settings.cpus or ()) <= set(allowed_cpus()):
        settings = replace(settings, cpus=None)
    result = run_suite(suite, settings, observer, output, overwrite=overwrite, direct=lambda e, _: e.repeat(original))
    stored = {row.key: row.inputs for row in original.rows}
    differing = 0
    for row in result.rows:
        if names := [
            name for name, digest in row.inputs.items() if stored.get(row.key, {}).get(name, digest) != digest
        ]:
            differing += 1
            row.add_note("inputs-differ", f"the hash of {', '.join(names)} differs from the original run's")
            observer.say(f"{row.name}: {row.notes[-1].message}")
    if differing:
        file.save(result, output)
    else:
        observer.say("no input hash differs from the original run's")
    return result
