"""Which version of a package each side asks for, from every kind of file that can say so."""

from pathlib import Path

import pytest

from perfkit.sides.projects import Project
from perfkit.sides.requirements import Requirements, asks_of_side

from helpers.cli import write

MARKERS = {"python_version": "3.11", "python_full_version": "3.11.0"}
LOCK = '[[package]]\nname = "Dep"\nversion = "{n}"\n'
SHA = "a" * 39


def asks(files):
    """Return what each of two sides asks for differently, if their files have 1 and 2 in place of {n}."""
    sides = []
    for n in "12":
        for name, text in files.items():
            write(f"{n}/{name}", text.replace("{n}", n))
        sides.append(Requirements([Project(Path(n).resolve(), Path())], Path.cwd(), MARKERS))
    chosen = ([ask for own in asks_of_side(side, sides).values() for ask in own] for side in sides)
    return [" ".join(f"{ask} from {ask.index}" if ask.index else str(ask) for ask in own) for own in chosen]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"pyproject.toml": 'project.dependencies = ["dep=={n}", "other>=1"]'}, "dep=={n}"),
        ({"pyproject.toml": 'project.optional-dependencies.fast = ["dep<{n}"]'}, "dep<{n}"),
        ({"pyproject.toml": 'dependency-groups.bench = ["dep=={n}", { include-group = "test" }]'}, "dep=={n}"),
        ({"pyproject.toml": 'tool.poetry.dependencies = { python = "^3.1{n}", dep = "^{n}.5" }'}, "dep=={n}.*,>={n}.5"),
        ({"setup.py": 'setup(name="lib", version=read(), install_requires=["dep=={n}"])'}, "dep=={n}"),
        ({"setup.cfg": "[options]\ninstall_requires =\n  dep=={n}  # why"}, "dep=={n}"),
        ({"requirements.txt": "-r base.in", "base.in": "-r requirements.txt\ndep=={n}+cu126 \\\n  --hash=sha256:0"}, "dep=={n}+cu126"),
        ({"requirements/test.txt": "-i https://own.example\ndep=={n}"}, "dep=={n} from https://own.example"),
        ({"uv.lock": LOCK + 'source.registry = "https://pypi.org/simple"\nwheels = [\n    { url = "a.whl" },\n]\n'}, "dep=={n}"),
        ({"uv.lock": LOCK.replace("{n}", "0.{n}") + "resolution-markers = [\"python_version < '3.11'\"]\n" + LOCK}, "dep=={n}"),
        ({"uv.lock": LOCK + f'source.git = "https://own.example/dep?tag=v#{SHA}{{n}}"'}, f"dep @ git+https://own.example/dep@{SHA}{{n}}"),
        ({"poetry.lock": LOCK + 'source = { type = "legacy", url = "https://own.example" }'}, "dep=={n} from https://own.example"),
        ({"pylock.toml": LOCK.replace("package", "packages") + "marker = \"'dev' in dependency_groups\""}, "dep=={n}"),
        ({"pyproject.toml": 'project.dependencies = ["dep"]', "uv.lock": LOCK}, "dep=={n}"),
        ({"pdm.lock": LOCK.replace("{n}", "1") + 'git = "https://own.example"\nrevision = "a{n}"'}, "dep @ git+https://own.example@a{n}"),
        ({"requirements.txt": "-e git+https://own.example@v{n}#egg=dep"}, "dep @ git+https://own.example@v{n}#egg=dep"),
        ({"requirements.txt": "git+ssh://git@own.example/team/dep.git@v{n}"}, "dep @ git+ssh://git@own.example/team/dep.git@v{n}"),
        ({"requirements.txt": "https://own.example/my_dep-{n}-py3-none-any.whl"}, "my-dep @ https://own.example/my_dep-{n}-py3-none-any.whl"),
        ({"requirements.txt": "\ufeffdep=={n}"}, "dep=={n}"),
        ({"requirements-dev.lock": "-e file:.\ndep=={n}"}, "dep=={n}"),
        ({"Pipfile.lock": '{"_meta": {}, "default": {"Dep": {"index": "pypi", "version": "=={n}"}}}'}, "dep=={n}"),
        ({"pyproject.toml": 'tool.uv.override-dependencies = ["dep=={n}"]'}, "dep=={n}"),
        ({"pyproject.toml": 'tool.pdm.dev-dependencies.test = ["dep=={n}"]'}, "dep=={n}"),
        # The lock file is out of date.
        ({"pyproject.toml": 'project.dependencies = ["dep=={n}"]', "uv.lock": LOCK.replace("{n}", "1")}, "dep=={n}"),
        ({"pyproject.toml": 'project.dependencies = ["dep"]\ntool.uv.sources.dep = { git = "https://own.example", tag = "v{n}" }'}, "dep @ git+https://own.example@v{n}"),
        # These change nothing that runs.
        ({"pyproject.toml": 'project.dependencies = ["dep>={n}"]', "uv.lock": LOCK.replace("{n}", "3")}, ""),
        ({"pyproject.toml": "project.dependencies = [\"dep=={n}; python_version < '3.11'\"]"}, ""),
        ({"requirements-docs.txt": "dep=={n}", "pyproject.toml": 'dependency-groups.min_versions = ["dep=={n}"]'}, ""),
        ({"uv.lock": LOCK + 'source.editable = "packages/dep"'}, ""),
        ({"uv.lock": "not TOML {n}", "requirements.txt": "-e .\n???{n}"}, ""),
    ],
)  # fmt: skip
def test_each_side_asks_for_its_own_version(files, expected):
    assert asks(files) == [expected.replace("{n}", n) for n in "12"]
