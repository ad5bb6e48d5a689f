"""Recognising and loading the benchmarks and tests that a project already has."""

import functools
import os
import re
import shlex
from dataclasses import replace
from pathlib import Path

from perfkit._errors import PerfkitError
from perfkit.suite import helpers
from perfkit.suite.asv_project import CONFIG_NAMES, AsvConfig, config_for, environments_of, project_of, read_config
from perfkit.suite.discovery import TESTS, Discovery
from perfkit.suite.helpers import SIGNS, files_under, is_for_benchmarks, is_searched, kinds_in, project_top
from perfkit.suite.model import AsvProject, Suite
from perfkit.suite.source import Source

# A test's inputs are so small that one more check can cost it 5%. Nor does it hold the steady load that a soak watches.
_KEYS_FOR_TESTS = {"threshold": 0.1, "soak": 0.0}
_HAS_TESTS = re.compile(rb"\bdef test|\b(import|from) pytest\b")


def split(origin: str) -> tuple[str | None, str]:
    """Return the kind that stands in front of a suite's path, if any, and the path."""
    kind, colon, path = origin.partition(":")
    return (kind, path) if colon and kind in (*SIGNS, TESTS) else (None, origin)


def recognise(origin: str) -> str | None:
    """Return `origin` with its kind in front, or None if it is no asv or pytest suite."""
    path = Path(origin.partition("::")[0])
    if split(origin)[0]:
        return origin
    if path.is_file():
        kind = {".json": "asv", ".jsonc": "asv", ".py": "pytest"}.get(path.suffix)
        if kind == "pytest" and kinds_in([path]) == ["asv"] and _is_in_asv_suite(path):
            hint = f"name its folder, and choose it with -k '{path.stem}.*'"
            raise PerfkitError(f"{origin}: is one module of an asv suite", hint)
        if command := _command_for_script(path):
            raise PerfkitError(f"{origin}: is a script, not a suite", f"to time it, end with `-- {command}` instead")
        return kind and f"{kind}:{origin}"
    if not path.is_dir():
        return None
    if config_for(path.resolve()):
        return f"asv:{origin}"
    files = list(files_under(path))
    kinds = kinds_in(files)
    # Without asv's configuration, a function such as `time_string` beside pytest's tests is one of their helpers.
    if "pytest" in kinds or any(_is_test_module(file) for file in files):
        kinds = [kind for kind in kinds if kind != "asv"]
    if not kinds:
        hint = (
            f"to time its ordinary tests, write tests:{origin}; "
            f"if pytest or asv finds benchmarks there, write pytest:{origin} or asv:{origin}"
        )
        raise PerfkitError(f"{origin}: has no perfkit.toml, and no asv or pytest benchmarks", hint)
    return f"{kinds[0]}:{origin}"


def _is_test_module(path: Path) -> bool:
    return path.match("test_*.py") and bool(_HAS_TESTS.search(path.read_bytes()))


def _is_in_asv_suite(module: Path) -> bool:
    is_configured = any(map(config_for, module.resolve().parents[:3]))
    return (is_configured or module.with_name("__init__.py").exists()) and not _is_test_module(module)


def _command_for_script(path: Path) -> str | None:
    """Return the command that runs a file, if the file is a script with no tests or benchmarks in it."""
    text, name = path.read_bytes(), shlex.quote(str(path))
    if path.suffix == ".py":
        has_tests = helpers.is_test_name(path.stem) or _HAS_TESTS.search(text) or SIGNS["pytest"].search(text)
        return None if has_tests else f"python {name}"
    if text.startswith(b"#!/") and path.suffix != ".toml" and os.access(path, os.X_OK):
        return os.path.join(os.curdir, name)
    return f"sh {name}" if path.suffix == ".sh" else None


def default_origin(last_hint: str) -> str:
    """Return the project's asv configuration, at the top or one folder down."""
    top = os.path.relpath(project_top(Path.cwd()))
    for folder in dict.fromkeys([Path(), Path(top)]):
        below = [path for name in CONFIG_NAMES for path in sorted(folder.glob(f"*/{name}")) if is_searched(path.parent)]
        configs = [folder / name for name in CONFIG_NAMES if (folder / name).is_file()][:1] or below
        if len(configs) > 1:
            raise PerfkitError("there are several asv suites here", f"name one: {', '.join(map(str, configs))}")
        if configs:
            return f"asv:{configs[0]}"
    raise PerfkitError("there is no perfkit.toml here, and no asv.conf.json", hint_at_benchmarks() or last_hint)


def hint_at_benchmarks() -> str | None:
    """Return advice that names the paths below the current folder that seem to hold benchmarks."""
    folders = [path for pattern in ("*/", "*/*/") for path in Path().glob(pattern) if is_for_benchmarks(path)]
    files = [*Path().glob("*.py"), *(path for folder in folders for path in files_under(folder))]
    likely = [*Path().glob("*/perfkit.toml"), *(p if p.parent == Path() else p.parent for p in files if kinds_in([p]))]
    if not (names := list(dict.fromkeys(map(str, likely)))[:8]):
        return None
    return f"these look like benchmarks: {', '.join(names)}; name one as the suite, as in `ab --suite {names[0]}`"


def load(origin: str, start: Path) -> Suite:
    """Return the suite that `KIND:PATH` names from the folder `start`. Nothing is imported until it is listed."""
    kind, name = split(origin)
    name, colons, node = name.partition("::")
    if not (path := (start / name).resolve()).exists():
        raise PerfkitError(f"{name}: no such file or folder")
    config, project = AsvConfig(), AsvProject()
    notices = [f"importing {name} to find its {'tests' if kind == TESTS else 'benchmarks'}"]
    if kind == "asv" and (file := path if path.is_file() else config_for(path)):
        config = read_config(file)
        if not (path := (file.parent / config.benchmark_dir).resolve()).is_dir():
            raise PerfkitError(f"{name}: its `benchmark_dir`, {config.benchmark_dir}, is not a folder")
        notices.append("not using asv's environments, or the package versions in its matrix")
        project = project_of(file, config)
    top = project_top(path if path.is_dir() else path.parent)
    if kind == "asv" and path == top:
        top = top.parent
    target, title = path.relative_to(top).as_posix(), project.name or path.stem
    environments = environments_of(config)
    if kind == "asv":  # the worker adds those that differ from side to side
        common = {"ASV_PROJECT": title, "ASV_CONF_DIR": os.path.relpath(project.config_folder or top, top)}
        environments = [variables | common for variables in environments]
    elif kind == "pytest" and path.is_dir() and "asv" in kinds_in(files_under(path)):
        notices.append(f"some functions in {name} are named like asv's benchmarks; `asv:{name}` would run those")
    keys = _KEYS_FOR_TESTS if kind == TESTS else {"timeout": config.default_benchmark_timeout}
    suite = Suite(
        name=title,
        origin=origin,
        source=Source(f"{kind}:{path.name}", f"{kind}:{target}{colons}{node}"),
        folder=top,
        helpers={},
        budget=None,
        collect=Discovery(str(kind), target + colons + node, environments, keys).collect,
        notices=tuple(notices),
        is_discovered=True,
        project=project,
    )
    return _with_files_in(top, suite, kind == "asv", target)


def _with_files_in(top: Path, suite: Suite, is_asv: bool, target: str) -> Suite:
    """Return the suite with the files that it has in one copy of the project."""
    if not (path := top / target).exists():
        raise PerfkitError(f"{target}: no such file or folder")
    try:
        hashes = helpers.hashes(top, files_under(path) if is_asv else helpers.pytest_files(top, path))
    except OSError as error:
        raise PerfkitError(f"{error.filename}: cannot be read: {error.strerror}") from None
    version_in = functools.partial(_with_files_in, suite=suite, is_asv=is_asv, target=target)
    return replace(suite, folder=top, helpers=hashes, version_in=version_in)
