"""Reading from asv's configuration where the project is, and how it is built."""

import os
import re
from pathlib import Path
from typing import Any

from perfkit._errors import PerfkitError
from perfkit.suite.model import Project

# A command like this only calls the project's backend. perfkit does that itself, and can then keep the build folder.
_PLAIN = re.compile(
    r"(PIP_NO_BUILD_ISOLATION=\w+ )?(python -m ?)?(pip install( -U| --upgrade)?( (build|pip|wheel))+|(build|pip wheel)"
    r"( (-[wnxov]+|--(wheel(-dir)?|outdir|no-deps|no-index|no-(build-)?isolation)|\{build(_cache)?_dir}))+)"
)
_PLAIN_INSTALL = re.compile(
    r"(in-dir=\S+ )?(python -m ?|uv )?pip install"
    r"( (-[Uvq]+|--(force-reinstall|upgrade|no-deps|no-index|no-cache-dir|no-build-isolation)|\{wheel_file}))+"
)


def project_of(file: Path, config: dict[str, Any]) -> Project:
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
    return Project(
        name=str(config.get("project", "")),
        config_folder=file.parent,
        repository=repository if os.path.isdir(repository) else None,
        subfolders=(Path(subfolder),) if subfolder else (),
        build_commands=() if all(map(_PLAIN.fullmatch, commands)) else tuple(commands),
        install_commands=() if all(map(_PLAIN_INSTALL.fullmatch, installs)) else tuple(installs),
        requirements=tuple(name.removeprefix("pip+") for name in wanted if is_for_pip or name.startswith("pip+")),
    )
