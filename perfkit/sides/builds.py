"""Running `--build` on a tree, once for each content, command and toolchain."""

import hashlib
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from perfkit._errors import PerfkitError
from perfkit._files import cache_folder
from perfkit.processes.workspace import Workspace
from perfkit.results import masking
from perfkit.sides import contents, git, toolchain
from perfkit.sides.revisions import Revision
from perfkit.sides.trees import Copier

_KEPT_BYTES = 10 << 30
# A search through history comes back to its builds, and a build that is being measured may load files from the cache.
_KEPT_SECONDS = 12 * 3600
_SHOWN_OUTPUT = 3000


@dataclass
class BuildTimes:
    """In seconds. A search through history learns from its first builds when to give up on a later one."""

    longest: float = 0.0  # a cached build counts with the time that it once took
    limit: float = math.inf


class Builder:
    def __init__(
        self,
        command: str,
        copier: Copier,
        workspace: Workspace,
        say: Callable[[str], None],
        times: BuildTimes,
        *,
        rebuild: bool,
    ) -> None:
        masking.learn(command)
        self._command, self._copier, self._workspace, self._say = command, copier, workspace, say
        self._times, self._rebuild = times, rebuild
        self._fresh: set[str] = set()
        self._cache = cache_folder().resolve() / "builds"
        self._cache.mkdir(parents=True, exist_ok=True)
        # `python` in the command should be the interpreter that will import the build.
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)])
        self._environment = git.private_environment(self._cache / "any") | {"PATH": path}
        self._toolchain = toolchain.describe(command, self._environment)

    def build(self, revision: Revision, files: contents.Contents, tree: Path) -> None:
        """Make `tree` the built form of a revision. The build runs in the cache, since it may record its own path."""
        commit = revision.commit
        if revision.kind == "dir" and git.top_level(revision.path) == revision.path:
            commit = git.commit_of(revision.path, "HEAD")
        key = hashlib.sha256(ascii([commit, contents.digest(files), self._toolchain]).encode()).hexdigest()[:20]
        built, done, took = (self._cache / f"{key}{suffix}" for suffix in ("", ".done", ".seconds"))
        lock = FileLock(self._cache / "lock")
        try:
            held = lock.acquire(timeout=2)
        except Timeout:
            self._say("waiting for another perfkit run's build")
            held = lock.acquire()
        with held:
            if done.exists() and built.is_dir() and (key in self._fresh or not self._rebuild):
                self._say(f"using the cached build of {revision.label}")
                done.touch()
            else:
                self._say(masking.mask(f"building {revision.label}: {self._command}"))
                done.unlink(missing_ok=True)
                self._evict()
                self._copier.copy(revision, files, built, is_final=False)
                if commit:
                    git.lend_history(revision.path, commit, built)
                began = time.monotonic()
                self._run(built, revision)
                took.write_text(str(time.monotonic() - began))
                done.write_text(str(_size(built)))
                self._fresh.add(key)
            # Builds that an older perfkit cached have no time.
            self._times.longest = max(self._times.longest, float(took.read_text()) if took.exists() else math.inf)
            shutil.copytree(built, tree, symlinks=True, ignore=shutil.ignore_patterns(".git"))

    def _evict(self) -> None:
        """Remove the builds that never finished, and those used longest ago if the cache is too large."""
        total = 0
        for done in sorted(self._cache.glob("*.done"), key=os.path.getmtime, reverse=True):
            total += int(size := done.read_text() or 0)
            if (total > _KEPT_BYTES or not size) and time.time() - done.stat().st_mtime > _KEPT_SECONDS:
                done.unlink()
        for folder in self._cache.iterdir():
            if folder.is_dir() and not folder.with_suffix(".done").exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.with_suffix(".seconds").unlink(missing_ok=True)

    def _run(self, folder: Path, revision: Revision) -> None:
        limit = self._times.limit
        # Not a pipe, which a compiler's server would keep open after the build has ended.
        with tempfile.TemporaryFile(dir=self._workspace.folder) as log:
            process = subprocess.Popen(
                self._command,
                shell=True,
                cwd=folder,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            self._workspace.adopt(process.pid)
            try:
                status = process.wait(limit if math.isfinite(limit) else None)
            except subprocess.TimeoutExpired:  # the workspace kills it, with all that it started
                problem = f"--build did not end within {limit:.0f} s on {revision.label}"
                raise PerfkitError(problem, "a longer --timeout gives it more time") from None
            self._workspace.release(process.pid)
            log.seek(0)
            output = log.read().decode(errors="replace")
        if status:
            shutil.rmtree(folder, ignore_errors=True)
            shown = masking.mask(output)[-_SHOWN_OUTPUT:].strip()  # masked first, since the cut may split a secret
            said = f":\n{shown}" if shown else ", and printed nothing"
            raise PerfkitError(f"--build exited with status {status} on {revision.label}{said}")


def _size(folder: Path) -> int:
    return sum(os.lstat(os.path.join(top, name)).st_size for top, _, names in os.walk(folder) for name in names)
