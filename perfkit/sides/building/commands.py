"""Running `--build` on a tree, once for each content, command and toolchain. A command may read any file."""

import os
import shutil
import time
from pathlib import Path

from perfkit._cache import Cache
from perfkit._errors import PerfkitError
from perfkit._quantities import listed
from perfkit.processes.interpreters import Interpreter
from perfkit.results import masking
from perfkit.sides import contents, git
from perfkit.sides.building import toolchain
from perfkit.sides.environments import state_of
from perfkit.sides.revisions import Revision
from perfkit.sides.tools import Tools


class CommandBuilder:
    def __init__(self, command: str, python: Interpreter, cache: Cache, tools: Tools) -> None:
        masking.learn(command)
        self._command, self._python, self._cache, self._tools = command, python, cache, tools
        # `python` in the command should be the interpreter that will import the build.
        path = os.pathsep.join([os.path.dirname(python.path), *os.get_exec_path()])
        self._variables = git.private_environment(cache.folder / "any") | {"PATH": path}

    def build(self, revision: Revision, files: contents.Contents, tree: Path, fresh: set[str] | None) -> None:
        """If `fresh` is given, no other cached build may be used."""
        tools = toolchain.describe(self._command, self._variables, self._python)
        with self._cache.entry("tree", revision.last_commit, contents.digest(files), tools) as entry:
            if (fresh is None or entry.folder.name in fresh) and (facts := entry.use()):
                self._tools.say(f"using the cached build of {revision.label}")
            else:
                self._tools.say(masking.mask(f"building {revision.label}: {self._command}"))
                began = time.monotonic()
                self._run(revision, tree, entry.start())
                facts = entry.finish(seconds=time.monotonic() - began)
                (set() if fresh is None else fresh).add(entry.folder.name)
            self._tools.times.longest = max(self._tools.times.longest, facts["seconds"])
            shutil.rmtree(tree)
            shutil.copytree(entry.folder, tree, symlinks=True, ignore=shutil.ignore_patterns(".git"))

    def _run(self, revision: Revision, tree: Path, folder: Path) -> None:
        """In the cache, since a build may record its own path."""
        # The copies have today's date, so that no build cache outside the tree takes them for what it built before.
        shutil.copytree(tree, folder, symlinks=True, dirs_exist_ok=True, copy_function=shutil.copy)
        for source in (path for path in folder.rglob("*.pyx") if not path.is_symlink()):
            source.touch()  # Cython trusts a C file that is not older than its source
        if revision.last_commit:
            git.lend_history(revision.path, revision.last_commit, folder)
        # In a shared folder, Cargo would also take this build for the user's own next one.
        private = {name: str(folder / "target") for name in ["CARGO_TARGET_DIR"] if name in self._variables}
        before = state_of(self._python)
        self._tools.run("--build", self._command, folder, self._variables | private)
        if changed := sorted({Path(path).name for path, _ in before.items() ^ state_of(self._python).items()}):
            raise PerfkitError(
                f"--build on {revision.label} changed the environment that both sides run in: {listed(changed)}",
                "restore what it installed or replaced there. Then leave out --build, so that perfkit builds each "
                "side by itself, or give a command that leaves its products in the tree",
            )
