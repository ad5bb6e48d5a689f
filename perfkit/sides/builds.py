"""Running `--build` on a tree, once for each commit or content."""

import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from perfkit._errors import PerfkitError
from perfkit._files import cache_folder
from perfkit.processes.workspace import Workspace
from perfkit.sides import trees
from perfkit.sides.revisions import Revision

_KEPT_BUILDS = 12
_SHOWN_OUTPUT = 3000


def build(
    revision: Revision, tree: Path, command: str, workspace: Workspace, say: Callable[[str], None], *, rebuild: bool
) -> None:
    """Replace `tree` with its built form. The build runs in the cache, since it may record its own path."""
    content = revision.commit if revision.kind == "git" else trees.digest(tree)
    key = hashlib.sha256(f"{content}\0{command}\0{sys.executable}\0{sys.version}".encode()).hexdigest()[:20]
    cache = cache_folder() / "builds"
    cache.mkdir(parents=True, exist_ok=True)
    built, done = cache / key, cache / f"{key}.done"
    with FileLock(cache / "lock"):
        if done.exists() and built.is_dir() and not rebuild:
            say(f"using the cached build of {revision.label}")
        else:
            say(f"building {revision.label}: {command}")
            done.unlink(missing_ok=True)
            shutil.rmtree(built, ignore_errors=True)
            shutil.copytree(tree, built, symlinks=True)
            _run(command, built, revision, workspace)
        done.touch()
        shutil.rmtree(tree)
        shutil.copytree(built, tree, symlinks=True)
        for stale in sorted(cache.glob("*.done"), key=os.path.getmtime)[:-_KEPT_BUILDS]:
            stale.unlink()
            shutil.rmtree(stale.with_suffix(""), ignore_errors=True)


def _run(command: str, folder: Path, revision: Revision, workspace: Workspace) -> None:
    # `python` in the command should be the interpreter that will import the build.
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)])
    process = subprocess.Popen(
        command,
        shell=True,
        cwd=folder,
        env=os.environ | {"PATH": path},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    workspace.adopt(process.pid)
    output = process.communicate()[0].decode(errors="replace")
    workspace.release(process.pid)
    if process.returncode:
        shutil.rmtree(folder, ignore_errors=True)
        raise PerfkitError(
            f"--build exited with status {process.returncode} on {revision.label}:\n{output[-_SHOWN_OUTPUT:].strip()}"
        )
