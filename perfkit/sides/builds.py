"""Running `--build` on a tree, once for each content, command and toolchain."""

import hashlib
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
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


class Builder:
    def __init__(
        self, command: str, copier: Copier, workspace: Workspace, say: Callable[[str], None], *, rebuild: bool
    ) -> None:
        masking.learn(command)
        self._command, self._copier, self._workspace, self._say = command, copier, workspace, say
        self._rebuild = rebuild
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
        built, done = self._cache / key, self._cache / f"{key}.done"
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
                self._run(built, revision)
                done.write_text(str(_size(built)))
                self._fresh.add(key)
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

    def _run(self, folder: Path, revision: Revision) -> None:
        process = subprocess.Popen(
            self._command,
            shell=True,
            cwd=folder,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self._workspace.adopt(process.pid)
        output = process.communicate()[0].decode(errors="replace")
        self._workspace.release(process.pid)
        if process.returncode:
            shutil.rmtree(folder, ignore_errors=True)
            shown = masking.mask(output)[-_SHOWN_OUTPUT:].strip()  # masked first, since the cut may split a secret
            raise PerfkitError(f"--build exited with status {process.returncode} on {revision.label}:\n{shown}")


def _size(folder: Path) -> int:
    return sum(os.lstat(os.path.join(top, name)).st_size for top, _, names in os.walk(folder) for name in names)
