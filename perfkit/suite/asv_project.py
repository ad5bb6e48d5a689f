"""Reading from asv's configuration where the project is, how it is built, and in which environments it runs."""

import itertools
import os
import re
import sys
from pathlib import Path
from typing import Any

from perfkit._errors import PerfkitError
from perfkit.suite.model import AsvProject, Environment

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


def project_of(file: Path, config: dict[str, Any]) -> AsvProject:
    stated = (config.get(key, []) for key in ("build_command", "install_command"))
    commands, installs = ([value] if isinstance(value, str) else value for value in stated)
    matrix = config.get("matrix", {})
    subfolder = config.get("repo_subdir", "")
    for key, is_valid in {
        "build_command": isinstance(commands, list) and all(isinstance(command, str) for command in commands),
        "install_command": isinstance(installs, list) and all(isinstance(command, str) for command in installs),
        "repo_subdir": isinstance(subfolder, str)
        and not os.path.isabs(subfolder)
        and ".." not in Path(subfolder).parts,
        "matrix": isinstance(matrix, dict) and isinstance(matrix.get("req", {}), dict),
    }.items():
        if not is_valid:
            raise PerfkitError(f"{os.path.relpath(file)}: `{key}` cannot be {config[key]!r:.60}")
    packages = matrix.get("req", {}) if matrix.keys() & {"req", "env", "env_nobuild"} else matrix
    is_for_pip = config.get("environment_type") in ("virtualenv", "uv")  # conda has other names
    wanted = (name for name, versions in packages.items() if versions not in (None, [None]))
    repository = file.parent / os.path.expanduser(str(config.get("repo", ".")))
    for_builds, versioned = _variables(matrix, "env"), {"Python": config.get("pythons"), **packages}
    return AsvProject(
        name=str(config.get("project", "")),
        config_folder=file.parent,
        repository=repository if os.path.isdir(repository) else None,
        subfolders=(Path(subfolder),) if subfolder else (),
        build_commands=() if all(map(_PLAIN.fullmatch, commands)) else tuple(commands),
        install_commands=() if all(map(_PLAIN_INSTALL.fullmatch, installs)) else tuple(installs),
        requirements=tuple(name.removeprefix("pip+") for name in wanted if is_for_pip or name.startswith("pip+")),
        build_variables=tuple((name, str(values[0])) for name, values in for_builds.items() if values[0] is not None),
        varied_requirements=tuple(name for name, one in versioned.items() if isinstance(one, list) and len(one) > 1),
        varied_build_variables=tuple(name for name, values in for_builds.items() if len(values) > 1),
    )


def environments_of(config: dict[str, Any]) -> list[Environment]:
    """Return each combination of variables that asv would run, going by `matrix`, `exclude` and `include`."""
    variables = _variables(config.get("matrix"), *_SECTIONS)
    combinations = [dict(zip(variables, values, strict=True)) for values in itertools.product(*variables.values())]
    # A rule that also names a Python or a package excludes an environment that perfkit does not make anyway.
    exclusions = [rule for rule in _rules(config, "exclude") if rule.keys() <= {*_SECTIONS, "sys_platform"}]
    combinations = [one for one in combinations if not any(_fits(one, rule) for rule in exclusions)] or combinations[:1]
    for rule in _rules(config, "include"):
        combinations.append({name: values[0] for name, values in _variables(rule, *_SECTIONS).items()})
    named = [{name: str(value) for name, value in one.items() if value is not None} for one in combinations]
    return [one for place, one in enumerate(named) if one not in named[:place]]


def _variables(table: object, *keys: str) -> dict[str, list[object]]:
    """Return the values that some sections of a matrix or a rule give each variable. None leaves a variable unset."""
    sections = [table.get(mark + key) for key in keys for mark in ("", "@")] if isinstance(table, dict) else []
    listed = {name: values for section in sections if isinstance(section, dict) for name, values in section.items()}
    return {name: values if isinstance(values, list) else [values] for name, values in listed.items() if values != []}


def _rules(config: dict[str, Any], key: str) -> list[dict[str, Any]]:
    """Return the rules that are about variables and apply to this platform."""
    rules = config[key] if isinstance(config.get(key), list) else []
    return [
        rule
        for rule in rules
        if _variables(rule, *_SECTIONS) and _matches(rule.get("sys_platform", ".*"), sys.platform)
    ]


def _fits(combination: dict[str, object], rule: dict[str, Any]) -> bool:
    return all(_matches(values[0], combination.get(name)) for name, values in _variables(rule, *_SECTIONS).items())


def _matches(pattern: object, value: object) -> bool:
    if pattern is None or value is None:
        return pattern is value
    try:
        return bool(re.fullmatch(str(pattern), str(value)))
    except re.error as error:
        raise PerfkitError(f"asv's configuration has the pattern {pattern!r}, which is not valid: {error}") from None
