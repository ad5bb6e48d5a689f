"""Listing an asv or pytest suite, by importing it in another process."""

import contextlib
import importlib.util
import json
import marshal
import os
import re
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from perfkit._errors import PerfkitError
from perfkit.processes.workspace import Workspace
from perfkit.protocol import BOOT_SCRIPT, specs
from perfkit.protocol.specs import Discovered, Found
from perfkit.results.masking import mask_message
from perfkit.suite.model import Benchmark, Candidate, Entry, Site
from perfkit.suite.schema import BenchmarkTable

# For each module, unless --timeout says otherwise. Some build their data as they are imported.
_TIMEOUT = 600.0
# Parameters that come from a set then have one order, so that shards and processes agree on the cases.
_HASH_SEED = {"PYTHONHASHSEED": "0"}
_PARENT_PACKAGES = ("asv_runner", "pympler")

Variables = dict[str, list[object]]  # the values of each, of which perfkit uses the first


def discover(
    kind: str,
    target: str,
    timeout: float | None,
    variables: Variables,
    sites: Sequence[Site],
    patterns: tuple[str, ...],
    limit: float | None,
) -> tuple[Benchmark, ...]:
    """On the last site. A module that fails there is listed on an earlier one, so that its rows keep their names."""
    env = {name: str(values[0]) for name, values in variables.items() if values[0] is not None}
    ignored = [f"the other values of {name}" for name, values in variables.items() if len(values) > 1]
    unwanted = _ruled_out(sites[-1].place.helpers, patterns)
    list_on = _Lister(kind, target, _HASH_SEED | env, limit or _TIMEOUT).list_on
    found = list_on(sites[-1], unwanted) or (list_on(sites[-1], []) if unwanted else [])
    for site in reversed(sites[:-1]):
        if failed := [one.module for one in found if one.error]:
            fine = {one.module for one in found if not one.error and not one.module.endswith("__init__.py")}
            earlier = list_on(site, [*unwanted, *fine])
            rescued = [one for one in earlier if not one.error and _lies_in(one.module, failed)]
            found = [one for one in found if not any(_lies_in(other.module, [one.module]) for other in rescued)]
            found += rescued
    if not found:
        raise PerfkitError(f"{target}: has no benchmarks that {kind} would run")
    module, _, node = target.partition("::")
    if node and re.search("ERROR: not found: |no match in any of", found[0].error or ""):
        raise PerfkitError(f"{module}: has no test `{node}`", "name only the file, with --list, to see its benchmarks")
    found = [replace(one, ignored=[*one.ignored, *ignored]) for one in found]
    return tuple({one.name: _benchmark(kind, target, timeout, env, one) for one in found}.values())


def _ruled_out(files: Sequence[str], patterns: tuple[str, ...]) -> list[str]:
    """If every pattern names a module, as `bench_io.Read` does, the other modules. Some take minutes to import."""
    stems = {name: Path(name).stem for name in files if name.endswith(".py") and Path(name).stem != "__init__"}
    named = [set(re.findall(r"(\w+)\.", pattern.partition("[")[0])) & {*stems.values()} for pattern in patterns]
    wanted = set[str]().union(*named)
    return [name for name, stem in stems.items() if stem not in wanted] if named and all(named) else []


def _lies_in(module: str, outer: list[str]) -> bool:
    return any(Path(module).is_relative_to(name.removesuffix("__init__.py")) for name in outer)


def _benchmark(kind: str, target: str, timeout: float | None, env: dict[str, str], found: Found) -> Benchmark:
    table = BenchmarkTable().model_copy(
        update={"params": [found.params], "timeout": found.timeout or timeout, "tags": list(found.tags)}
    )
    program = specs.Program(kind, Discovered(target, found), shared=f"{kind}: {found.module}")
    title = f"cannot be imported: {mask_message(found.error)}" if found.error else found.title
    candidate = Candidate("python", env=_HASH_SEED | env if found.needs_hash_seed else env)
    return Benchmark(found.name, table, None, None, (Entry(candidate, program),), title, bool(found.error))


@dataclass(frozen=True)
class _Lister:
    kind: str
    target: str
    env: dict[str, str]
    timeout: float

    def list_on(self, site: Site, unwanted: list[str]) -> list[Found]:
        """A module that ends the process, or hangs, is left out of another attempt."""
        fatal: dict[str, Found] = {}
        while True:
            with Workspace() as workspace:
                lines, death = self._attempt(site, [*unwanted, *fatal], workspace)
            if death is None:
                return [*(Found(**line) for line in lines if isinstance(line, dict)), *fatal.values()]
            if not (begun := [line for line in lines if isinstance(line, list)]):
                raise PerfkitError(f"{self.target}: its benchmarks cannot be listed with {site.python}: {death}")
            name, module = begun[-1]
            fatal[module] = Found(name, module, error=death)

    def _attempt(self, site: Site, left_out: list[str], workspace: Workspace) -> tuple[list[object], str | None]:
        """What the process wrote, and why it ended early, if it did."""
        task, output, errors, reply = (workspace.folder / name for name in ("task", "listing", "errors", "reply"))
        origins = {name: spec.origin for name in _PARENT_PACKAGES if (spec := importlib.util.find_spec(name))}
        request = {"kind": self.kind, "target": self.target, "place": vars(site.place), "output": str(output),
                   "left_out": left_out, "parent_packages": origins}  # fmt: skip
        task.write_bytes(marshal.dumps(("call_in_worker", "listing", "write_listing", request), 4))
        output.touch()
        with open(task, "rb") as stdin, open(errors, "wb") as stderr:
            process = subprocess.Popen(
                [site.python, Path(BOOT_SCRIPT).with_name("standalone.py"), reply],
                stdin=stdin,
                stdout=subprocess.DEVNULL,
                stderr=stderr,
                env=os.environ | self.env | workspace.mark_children(),
                start_new_session=True,
            )
        workspace.adopt(process.pid)
        if (code := self._wait(process, output)) is None:
            death = f"importing it took over {self.timeout:g} s; raise --timeout"
        else:
            workspace.release(process.pid)
            last_line = errors.read_text(errors="replace").strip().rpartition("\n")[2]
            death = last_line or f"the process ended with status {code}"
        return [json.loads(line) for line in output.read_text().splitlines()], None if reply.exists() else death

    def _wait(self, process: "subprocess.Popen[bytes]", output: Path) -> int | None:
        """Its exit code, or None if it hangs. It writes a line as it begins each module, which starts the clock."""
        while True:
            written = output.stat()
            left = written.st_mtime + (self.timeout if written.st_size else max(self.timeout, _TIMEOUT)) - time.time()
            with contextlib.suppress(subprocess.TimeoutExpired):
                return process.wait(max(0.0, min(left, self.timeout)))
            if left <= 0:
                return None
