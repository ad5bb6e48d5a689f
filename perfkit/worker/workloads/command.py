"""A benchmark that runs a program. Its `run` holds the arguments, or the line for the shell, as a Python literal."""

import ast
import json
import os
import pkgutil
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from ...protocol.messages import CallStyle
from ...protocol.specs import COMMAND_SUITE
from ..backends import Backend
from ..timing.timers import Finish, Loop
from ..tracing import children, imports
from . import loop_over, snippets

_SHOWN_ERRORS = 300


def _open_quote(start: str) -> str | None:
    """Return the quote that the start of a shell's line leaves open. Quoting begins anew inside `$(...)`."""
    quotes: list[str | None] = [None]
    for token in re.findall(r"""\\.|\$\(|[)'"]""", start):
        if token[-1] == quotes[-1] and (len(token) == 1 or quotes[-1] == "'"):
            quotes[-1] = None
        elif token in ("'", '"') and quotes[-1] is None:
            quotes[-1] = token
        elif token == "$(" and quotes[-1] != "'":
            quotes.append(None)
        elif token == ")" and quotes[-1] is None and len(quotes) > 1:
            quotes.pop()
    return quotes[-1]


class Implementation(snippets.Implementation):
    call_style = CallStyle(starts_processes=True)

    def set_up(self, backend: Backend) -> None:
        super().set_up(backend)
        written = ast.literal_eval(self._spec.run.text)
        if isinstance(written, str):
            self._command: str | list[str] = self._filled(written, quote=True)
        else:
            self._command = [self._filled(word, quote=False) for word in written]
        if self.job.place.suite_name == COMMAND_SUITE:
            self._use_own_python()
            if self.job.place.prefer_installed and not self.job.place.own_python:
                self._prefer_installed_packages()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115  (it lives as long as the process)

    def _use_own_python(self) -> None:
        """Make `python` and the installed programs those of this interpreter, even if a side is given their paths."""
        place, command = self.job.place, self._command
        os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
        if isinstance(command, list) and (place.root or place.prefer_installed):
            program = Path(command[0])
            is_installed = re.match(r"python[\d.]*$", program.stem) or (program.parent.parent / "pyvenv.cfg").exists()
            # A side's copy of the project has no virtual environment in it.
            if (is_installed or not program.exists()) and program.parent.name in ("bin", "Scripts"):
                command[0] = shutil.which(program.name, path=os.pathsep.join(place.programs)) or command[0]

    def _prefer_installed_packages(self) -> None:
        """Keep a package beside the script, where Python looks first, from hiding the environment's own."""
        words = self._command if isinstance(self._command, list) else self._command.split()
        folders = [os.path.dirname(os.path.abspath(word)) for word in words if word.endswith(".py")] or [os.getcwd()]
        local = (module.name for module in pkgutil.iter_modules(folders))
        installed = [folder for folder in imports.installed_folders if folder not in folders]
        others = (
            name for name in local if name not in sys.stdlib_module_names and PathFinder.find_spec(name, installed)
        )
        if hidden := next(others, None):
            if sys.version_info < (3, 11):
                raise ChildProcessError(f"`{hidden}` in {folders[0]} hides the installed one; run it from elsewhere")
            os.environ.update(PYTHONSAFEPATH="1", PYTHONPATH=os.pathsep.join([*installed, *folders]))

    def _filled(self, text: str, *, quote: bool) -> str:
        """Return the text with its parameters filled in. Other braces are the program's own, as in awk."""

        def fill(match: re.Match[str]) -> str:
            if match[1] not in self._spec.params:
                return match[0]
            value = self._spec.params[match[1]]
            word = value if isinstance(value, str) else json.dumps(value)
            if not quote or sys.platform == "win32":
                return subprocess.list2cmdline([word]) if quote else word
            # A shell never reads the value of a variable as code, whatever quotes the suite has put around it.
            os.environ[variable := f"PERFKIT_PARAMETER_{list(self._spec.params).index(match[1])}"] = word
            return {'"': "${%s}", "'": """'"${%s}"'""", None: '"${%s}"'}[_open_quote(text[: match.start()])] % variable

        return re.sub(r"(?<!\$)\{(\w+)\}", fill, text)

    def _execute(self, output: int) -> bytes | None:
        command, errors, env = self._command, self._errors, children.environment_for(os.environ)
        try:
            done = subprocess.run(command, shell=isinstance(command, str), stdout=output, stderr=errors, env=env)
        except OSError as error:
            if isinstance(command, str):
                raise
            hint = "; in a list, each argument is an item of its own" if " " in command[0] else ""
            hint = "; put `python` before a script" if command[0].endswith(".py") else hint
            message = f"{self._spec.run.key} cannot start `{command[0]}`: {error.strerror}{hint}"
            raise ChildProcessError(message) from None
        if done.returncode:
            errors.seek(max(0, errors.tell() - _SHOWN_ERRORS))
            how = f"exited with status {done.returncode}" if done.returncode > 0 else f"got signal {-done.returncode}"
            said = errors.read().decode(errors="replace").strip()
            raise ChildProcessError(f"{self._spec.run.key} {how}" + (f": {said}" if said else ""))
        if errors.tell():
            errors.seek(0)
            errors.truncate()
        return done.stdout

    def call(self) -> Any:
        """Run the program. Its output is the result only if the suite looks at it, since it often holds times."""
        spec = self._spec
        output = self._execute(subprocess.PIPE if spec.expect or spec.check or spec.counters else subprocess.DEVNULL)
        return None if output is None else output.decode(errors="replace")

    def loop(self, fence: Callable[[], None] | None, finish: Finish) -> Loop:
        return loop_over(self._execute, lambda: ([subprocess.DEVNULL], {}), fence, None)
