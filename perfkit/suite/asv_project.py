"""Reading from asv's configuration where the project is, how it is built, and in which environments it runs."""

import itertools
import os
import re
import sys
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ValidationError

from perfkit._errors import PerfkitError
from perfkit._files import read_text
from perfkit.results import masking
from perfkit.suite.model import AsvProject, Environment
from perfkit.suite.schema import Names, matching

CONFIG_NAMES = ("asv.conf.json", "asv.conf.jsonc")
_MAX_BYTES = 1 << 20
_SECTIONS = ("env", "env_nobuild")

# A command like this only calls the project's backend. perfkit does that itself, and can then keep the build folder.
_PLAIN = re.compile(
    r"(PIP_NO_BUILD_ISOLATION=\w+ )?(python -m ?)?(pip install( -U| --upgrade)?( (build|pip|wheel))+|(build|pip wheel)"
    r"( (-[wnxov]+|--(wheel(-dir)?|outdir|no-deps|no-index|no-(build-)?isolation)|\{build(_cache)?_dir}))+)"
)
_PLAIN_INSTALL = re.compile(
    r"(in-dir=\S+ )?(python -m ?|uv )?pip install"
    r"( (-[Uvq]+|--(force-reinstall|upgrade|no-deps|no-index|no-cache-dir|no-build-isolation)|\{wheel_file}))+"
)


def _is_inside(folder: str) -> bool:
    return not os.path.isabs(folder) and ".." not in Path(folder).parts


class AsvConfig(BaseModel, strict=True):
    """The keys of asv's configuration that perfkit uses."""

    project: str = ""
    repo: str = "."
    repo_subdir: Annotated[str, matching(_is_inside, "a folder inside the repository")] = ""
    benchmark_dir: str = "benchmarks"
    default_benchmark_timeout: float | None = None
    build_command: Names = []
    install_command: Names = []
    environment_type: Any = None
    pythons: Any = None
    matrix: Annotated[dict[str, Any], matching(lambda matrix: isinstance(matrix.get("req", {}), dict), "a matrix")] = {}
    exclude: Any = None
    include: Any = None


def read_config(file: Path) -> AsvConfig:
    import json5

    name = os.path.relpath(file)
    try:
        keys = json5.loads(read_text(file, _MAX_BYTES))
    except (ValueError, RecursionError) as error:
        raise PerfkitError(f"{name}: not valid as asv's configuration: {error}") from None
    if not isinstance(keys, dict) or keys.keys() & {"rows", "results", "benchmarks"}:
        raise PerfkitError(f"{name}: is not a suite", "`perfkit show` reads results")
    try:
        return AsvConfig.model_validate({key: value for key, value in keys.items() if value is not None})
    except ValidationError as error:
        key = error.errors()[0]["loc"][0]
        raise PerfkitError(f"{name}: `{key}` cannot be {keys[key]!r:.60}") from None


def config_for(folder: Path) -> Path | None:
    """Return the configuration in this folder, or the one above it whose benchmarks these are."""
    for file in (parent / name for parent in (folder, *folder.parents[:2]) for name in CONFIG_NAMES):
        if file.is_file() and folder in (file.parent, (file.parent / read_config(file).benchmark_dir).resolve()):
            return file
    return None


def project_of(file: Path, config: AsvConfig) -> AsvProject:
    matrix, commands, installs = config.matrix, config.build_command, config.install_command
    packages = matrix.get("req", {}) if matrix.keys() & {"req", *_SECTIONS} else matrix
    is_for_pip = config.environment_type in ("virtualenv", "uv")  # conda has other names
    wanted = (name for name, versions in packages.items() if versions not in (None, [None]))
    repository = file.parent / os.path.expanduser(config.repo)
    for_builds, versioned = _variables(matrix, "env"), {"Python": config.pythons, **packages}
    return AsvProject(
        name=config.project,
        config_folder=file.parent,
        repository=repository if os.path.isdir(repository) else None,
        subfolders=(Path(config.repo_subdir),) if config.repo_subdir else (),
        build_commands=() if all(map(_PLAIN.fullmatch, commands)) else tuple(commands),
        install_commands=() if all(map(_PLAIN_INSTALL.fullmatch, installs)) else tuple(installs),
        requirements=tuple(name.removeprefix("pip+") for name in wanted if is_for_pip or name.startswith("pip+")),
        build_variables=tuple((name, str(values[0])) for name, values in for_builds.items() if values[0] is not None),
        varied_requirements=tuple(name for name, one in versioned.items() if isinstance(one, list) and len(one) > 1),
        varied_build_variables=tuple(name for name, values in for_builds.items() if len(values) > 1),
    )


def environments_of(config: AsvConfig) -> list[Environment]:
    """Return each combination of variables that asv would run, going by `matrix`, `exclude` and `include`."""
    variables = _variables(config.matrix, *_SECTIONS)
    combinations = [dict(zip(variables, values, strict=True)) for values in itertools.product(*variables.values())]
    rules = (_variables(rule, *_SECTIONS) for rule in _rules(config.include))
    included = [{name: values[0] for name, values in rule.items()} for rule in rules]
    for combination in combinations + included:  # an excluded value may still reach the build
        masking.learn_variables(_as_environment(combination))
    # A rule that also names a Python or a package excludes an environment that perfkit does not make anyway.
    exclusions = [rule for rule in _rules(config.exclude) if rule.keys() <= {*_SECTIONS, "sys_platform"}]
    kept = [one for one in combinations if not any(_fits(one, rule) for rule in exclusions)] or combinations[:1]
    named = list(map(_as_environment, kept + included))
    return [one for place, one in enumerate(named) if one not in named[:place]]


def _as_environment(combination: dict[str, object]) -> Environment:
    return {name: str(value) for name, value in combination.items() if value is not None}


def _variables(table: object, *keys: str) -> dict[str, list[object]]:
    """Return the values that some sections of a matrix or a rule give each variable. None leaves a variable unset."""
    sections = [table.get(mark + key) for key in keys for mark in ("", "@")] if isinstance(table, dict) else []
    listed = {name: values for section in sections if isinstance(section, dict) for name, values in section.items()}
    return {name: values if isinstance(values, list) else [values] for name, values in listed.items() if values != []}


def _rules(rules: object) -> list[dict[str, Any]]:
    """Return the rules that are about variables and apply to this platform."""
    about_variables = [rule for rule in rules if _variables(rule, *_SECTIONS)] if isinstance(rules, list) else []
    return [rule for rule in about_variables if _matches(rule.get("sys_platform", ".*"), sys.platform)]


def _fits(combination: dict[str, object], rule: dict[str, Any]) -> bool:
    return all(_matches(values[0], combination.get(name)) for name, values in _variables(rule, *_SECTIONS).items())


def _matches(pattern: object, value: object) -> bool:
    if pattern is None or value is None:
        return pattern is value
    try:
        return bool(re.fullmatch(str(pattern), str(value)))
    except re.error as error:
        raise PerfkitError(f"asv's configuration has the pattern {pattern!r}, which is not valid: {error}") from None
