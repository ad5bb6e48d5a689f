"""What `run` and `ab` do alike before they measure."""

import datetime
import secrets
from dataclasses import replace
from pathlib import Path

from perfkit import __version__
from perfkit._files import RESULTS_FOLDER, file_stem
from perfkit._quantities import listed
from perfkit.processes.identity import identify
from perfkit.processes.interpreters import environment_beside_perfkit
from perfkit.results.masking import restore
from perfkit.results.model import METHOD, Recording, Result, SuiteRecord
from perfkit.results.privacy import Scrubber, public_path
from perfkit.settings import COMMAND_PREFIX, Settings
from perfkit.suite import existing, kernelbench
from perfkit.suite.loading import bundled_suites
from perfkit.suite.model import Case, Suite
from perfkit.suite.selection import select


def complete_settings(settings: Settings, suite: Suite) -> Settings:
    """Fill in what must be the same for the whole run, and stored with it."""
    seed = secrets.randbits(32) if settings.seed is None else settings.seed
    budget = settings.budget or (None if settings.blocks else suite.budget)
    return replace(settings, seed=seed, budget=budget)


def cases_for(suite: Suite, settings: Settings) -> list[Case]:
    return select(suite, settings.selection, settings.timeout, settings.threads)


def thread_counts(cases: list[Case], settings: Settings) -> set[int]:
    return {settings.threads or case.benchmark.table.threads or 1 for case in cases}


def new_recording(settings: Settings) -> Recording:
    now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    return Recording(secrets.token_hex(8), now, shard=settings.selection.shard)


def blank_result(suite: Suite, settings: Settings, recording: Recording) -> Result:
    machine, scrub = identify(), Scrubber()
    machine["environment"] = {name: scrub(value) for name, value in machine["environment"].items()}
    record = SuiteRecord(suite.name, _public_source(suite), suite.source.text, suite.helpers)
    result = Result(
        version=__version__, method=METHOD, suite=record, machine=machine, settings=settings, recordings=[recording]
    )
    if python := environment_beside_perfkit():
        result.add_note("environment", f"measured in the environment {public_path(Path(python).parents[1])}")
    if varied := suite.project.varied_requirements:
        message = f"asv's configuration lists several versions of {listed(varied)}, but only the installed one was run"
        result.add_note("one-environment", message)
    return result


def _public_source(suite: Suite) -> str:
    if suite.origin in (*bundled_suites(), "-") or suite.origin.startswith((kernelbench.PREFIX, COMMAND_PREFIX)):
        return suite.origin
    kind, name = existing.split(suite.origin)
    return f"{kind}:{public_path(Path(name))}" if kind else public_path(Path(name))


def fresh_path(name: str, suffix: str) -> Path:
    """Return a name under perfkit-results/ that nothing has yet."""
    stamp = datetime.datetime.now().strftime("%Y%m%d-%H%M%S")
    return RESULTS_FOLDER / f"{file_stem(name)}-{stamp}-{secrets.token_hex(2)}{suffix}"


def restored_settings(stored: Settings) -> Settings:
    """Return stored settings with any secret that was masked in --param put back."""
    return replace(stored, selection=replace(stored.selection, params=restore(stored.selection.params)))
