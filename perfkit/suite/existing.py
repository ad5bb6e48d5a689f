"""Recognising the benchmarks that a project already has, and telling their files from the code under test."""

import functools
import os
import re
import shlex
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any, Literal

from perfkit._errors import PerfkitError
from perfkit._files import read_text
from perfkit.results import masking
from perfkit.suite import ordinary_tests
from perfkit.suite.asv_project import environments_of, project_of
from perfkit.suite.discovery import discover
from perfkit.suite.helpers import files_under, hashes, is_searched
from perfkit.suite.model import AsvProject, Suite
from perfkit.suite.source import Source

_CONFIGS = ("asv.conf.json", "asv.conf.jsonc")
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_MAX_CONFIG = 1 << 20
# What a file of each kind has in it.
_SIGNS = {
    "asv": re.compile(rb"def ((time|timeraw|mem|peakmem|track)_\w+|(Time|Timeraw|Mem|PeakMem|Track)[A-Z_]\w+)\("),
    "pytest": re.compile(rb"def \w+\([^)]*\b(codspeed_)?benchmark\b|mark\.(codspeed_)?benchmark\b"),
}
_HAS_TESTS = re.compile(rb"\bdef test|\b(import|from) pytest\b")
_BENCHMARK_NAME = re.compile(r"(^|[_-])(tests?|bench(es|marks?|marking)?|perf|performance)($|[_-])", re.IGNORECASE)


def split(origin: str) -> tuple[str | None, str]:
    """Return the kind that stands in front of a suite's path, if any, and the path."""
    kind, colon, path = origin.partition(":")
    return (kind, path) if colon and kind in (*_SIGNS, ordinary_tests.KIND) else (None, origin)


def recognise(origin: str) -> str | None:
    """Return `origin` with its kind in front, or None if it is no asv or pytest suite."""
    path = Path(origin.partition("::")[0])
    if split(origin)[0]:
        return origin
    if path.is_file():
        kind = {".json": "asv", ".jsonc": "asv", ".py": "pytest"}.get(path.suffix)
        if kind == "pytest" and _kinds_in([path]) == ["asv"] and _is_in_asv_suite(path):
            hint = f"name its folder, and choose it with -k '{path.stem}.*'"
            raise PerfkitError(f"{origin}: is one module of an asv suite", hint)
        if command := _command_for_script(path):
            raise PerfkitError(f"{origin}: is a script, not a suite", f"to time it, end with `-- {command}` instead")
        return kind and f"{kind}:{origin}"
    if not path.is_dir():
        return None
    if _config_for(path.resolve()):
        return f"asv:{origin}"
    files = list(files_under(path))
    kinds = _kinds_in(files)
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
    is_configured = any(map(_config_for, module.resolve().parents[:3]))
    return (is_configured or module.with_name("__init__.py").exists()) and not _is_test_module(module)


def _command_for_script(path: Path) -> str | None:
    """Return the command that runs a file, if the file is a script with no tests or benchmarks in it."""
    text, name = path.read_bytes(), shlex.quote(str(path))
    if path.suffix == ".py":
        has_tests = _is_test_name(path.stem) or _HAS_TESTS.search(text) or _SIGNS["pytest"].search(text)
        return None if has_tests else f"python {name}"
    if text.startswith(b"#!/") and path.suffix != ".toml" and os.access(path, os.X_OK):
        return os.path.join(os.curdir, name)
    return f"sh {name}" if path.suffix == ".sh" else None


def default_origin(last_hint: str) -> str:
    """Return the project's asv configuration, at the top or one folder down."""
    top = os.path.relpath(project_top(Path.cwd()))
    for folder in dict.fromkeys([Path(), Path(top)]):
        below = [path for name in _CONFIGS for path in sorted(folder.glob(f"*/{name}")) if is_searched(path.parent)]
        configs = [folder / name for name in _CONFIGS if (folder / name).is_file()][:1] or below
        if len(configs) > 1:
            raise PerfkitError("there are several asv suites here", f"name one: {', '.join(map(str, configs))}")
        if configs:
            return f"asv:{configs[0]}"
    raise PerfkitError("there is no perfkit.toml here, and no asv.conf.json", hint_at_benchmarks() or last_hint)


def hint_at_benchmarks() -> str | None:
    """Return advice that names the paths below the current folder that seem to hold benchmarks."""
    folders = [path for pattern in ("*/", "*/*/") for path in Path().glob(pattern) if _is_for_benchmarks(path)]
    files = [*Path().glob("*.py"), *(path for folder in folders for path in files_under(folder))]
    likely = [*Path().glob("*/perfkit.toml"), *(p if p.parent == Path() else p.parent for p in files if _kinds_in([p]))]
    if not (names := list(dict.fromkeys(map(str, likely)))[:8]):
        return None
    return f"these look like benchmarks: {', '.join(names)}; name one as the suite, as in `ab --suite {names[0]}`"


def load(origin: str, start: Path) -> Suite:
    kind, name = split(origin)
    name, colons, node = name.partition("::")
    if not (path := (start / name).resolve()).exists():
        raise PerfkitError(f"{name}: no such file or folder")
    config: dict[str, Any] = {}
    project = AsvProject()
    notices = [f"importing {name} to find its {'tests' if kind == ordinary_tests.KIND else 'benchmarks'}"]
    if kind == "asv" and (file := path if path.is_file() else _config_for(path)):
        config = _read_config(file)
        if not (path := (file.parent / config["benchmark_dir"]).resolve()).is_dir():
            raise PerfkitError(f"{name}: its `benchmark_dir`, {config['benchmark_dir']}, is not a folder")
        notices.append("not using asv's environments, or the package versions in its matrix")
        project = project_of(file, config)
    top = project_top(path if path.is_dir() else path.parent)
    if kind == "asv" and path == top:
        top = top.parent
    target = path.relative_to(top).as_posix()
    environments = environments_of(config)
    for variables in environments:
        masking.learn_variables(variables)
    if kind == "asv":  # the worker adds those that differ from side to side
        folder = os.path.relpath(project.config_folder or top, top)
        common = {"ASV_PROJECT": str(config.get("project") or path.stem), "ASV_CONF_DIR": folder}
        environments = [variables | common for variables in environments]
    elif kind == "pytest" and path.is_dir() and "asv" in _kinds_in(files_under(path)):
        notices.append(f"some functions in {name} are named like asv's benchmarks; `asv:{name}` would run those")
    timeout = config.get("default_benchmark_timeout")
    suite = Suite(
        name=str(config.get("project") or path.stem),
        origin=origin,
        source=Source(f"{kind}:{path.name}", f"{kind}:{target}{colons}{node}"),
        folder=top,
        helpers={},
        budget=None,
        collect=functools.partial(discover, str(kind), target + colons + node, timeout, environments),
        notices=tuple(notices),
        is_discovered=True,
        project=project,
    )
    if suite.is_ordinary_tests:
        suite = ordinary_tests.with_settings_for_tests(suite)
    return _with_files_in(top, suite, kind == "asv", target)


def _with_files_in(top: Path, suite: Suite, is_asv: bool, target: str) -> Suite:
    """Return the suite with the files that it has in one copy of the project."""
    if not (path := top / target).exists():
        raise PerfkitError(f"{target}: no such file or folder")
    try:
        helpers = hashes(top, files_under(path) if is_asv else _test_files(top, path))
    except OSError as error:
        raise PerfkitError(f"{error.filename}: cannot be read: {error.strerror}") from None
    version_in = functools.partial(_with_files_in, suite=suite, is_asv=is_asv, target=target)
    return replace(suite, folder=top, helpers=helpers, version_in=version_in)


def _kinds_in(files: Iterable[Path]) -> list[str]:
    texts = [path.read_bytes() for path in files if path.suffix == ".py" and os.access(path, os.R_OK)]
    return [kind for kind, sign in _SIGNS.items() if any(map(sign.search, texts))]


def _read_config(file: Path) -> dict[str, Any]:
    import json5

    try:
        config = json5.loads(read_text(file, _MAX_CONFIG))
    except (ValueError, RecursionError) as error:
        raise PerfkitError(f"{os.path.relpath(file)}: not valid as asv's configuration: {error}") from None
    if not isinstance(config, dict) or config.keys() & {"rows", "results", "benchmarks"}:
        raise PerfkitError(f"{os.path.relpath(file)}: is not a suite", "`perfkit show` reads results")
    config = {"benchmark_dir": "benchmarks"} | {key: value for key, value in config.items() if value is not None}
    for key, types in (("benchmark_dir", str), ("default_benchmark_timeout", (int, float))):
        if key in config and not isinstance(config[key], types):
            raise PerfkitError(f"{os.path.relpath(file)}: `{key}` cannot be {config[key]!r:.60}")
    return config


def _config_for(folder: Path) -> Path | None:
    """Return the configuration in this folder, or the one above it whose benchmarks these are."""
    for file in (parent / name for parent in (folder, *folder.parents[:2]) for name in _CONFIGS):
        if file.is_file() and folder in (file.parent, (file.parent / _read_config(file)["benchmark_dir"]).resolve()):
            return file
    return None


def _is_for_benchmarks(folder: Path) -> bool:
    return bool(_BENCHMARK_NAME.search(folder.name)) and is_searched(folder)


def project_top(folder: Path) -> Path:
    """Return the top of the project that holds a folder. A benchmark folder's own pyproject.toml does not count."""
    for parent in (folder, *folder.parents):
        is_project = any((parent / name).exists() for name in _PROJECT_FILES) and not _is_for_benchmarks(parent)
        if is_project or (parent / ".git").exists():
            return parent
    return Path.cwd() if folder.is_relative_to(Path.cwd()) else folder.parent


def _test_files(top: Path, target: Path) -> list[Path]:
    """Return the files that belong to the tests, which may lie among code that must stay each side's own.

    They are test modules, conftest.py, and all of a folder that is named for tests or benchmarks or has only tests.
    """

    def is_test(path: Path) -> bool:
        return path == target or is_test_file(path)

    def is_in_test_folder(path: Path) -> bool:
        return any(map(_is_for_benchmarks, (top / folder for folder in path.relative_to(top).parents[:-1])))

    folder = target if target.is_dir() else target.parent
    above = [parent for parent in (folder, *folder.parents) if parent.is_relative_to(top)]
    outermost = next((parent for parent in reversed(above[:-1]) if _is_for_benchmarks(parent)), folder)
    files = list(files_under(outermost))
    modules = [path for path in files if path.suffix == ".py" and path.stat().st_size]
    if folder == top or not all(map(is_test, modules)):
        files = [path for path in files if is_test(path) or is_in_test_folder(path)]
    settings = [parent / name for parent in above for name in ("conftest.py", "pytest.ini")]
    return [*files, *filter(Path.is_file, settings)]


def may_be_under_test(top: Path, helper: str) -> Literal["in a package", "possibly"] | None:
    """Return how likely it is that a helper of an asv or pytest suite is really a part of the project.

    It may be if it is a module that has no benchmarks or tests, in a folder that is not named for tests.
    """
    path = Path(helper)
    is_for_tests = any(re.fullmatch("tests?|testing", part) for part in path.parts)
    if path.suffix != ".py" or is_for_tests or path.name == "conftest.py" or _is_test_name(path.stem):
        return None
    if _kinds_in([top / path]):
        return None
    named = [folder for folder in path.parents[:-1] if _is_for_benchmarks(top / folder)]
    is_inner = named and named[-1].parent != Path() and (top / named[-1].parent / "__init__.py").exists()
    return "in a package" if is_inner else "possibly"


def is_test_file(path: PurePath) -> bool:
    return path.suffix == ".py" and (path.name == "conftest.py" or _is_test_name(path.stem))


def _is_test_name(stem: str) -> bool:
    return stem.startswith(("test_", "bench_")) or stem.endswith(("_test", "_bench"))
