"""Dependencies and releases, installed by the real uv from a folder of wheels."""

import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

from perfkit.suite.command import origin_of

from helpers.cli import codes, commit_all, perfkit, said, write
from helpers.projects import SMALL_BACKEND, SUITE, ab, environment, project, sides_of, use_small_backend


@pytest.fixture
def release(monkeypatch):
    index = Path("../index").resolve()
    index.mkdir()
    monkeypatch.setenv("UV_CONFIG_FILE", str(write(index / "uv.toml", f"no-index = true\nfind-links = ['{index}']")))

    def publish(name, version, code, requires=None):
        files = {
            f"{name}/__init__.py": code,
            f"{name}-{version}.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
            + (f"Requires-Dist: {requires}\n" if requires else ""),
            f"{name}-{version}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
        record = f"{name}-{version}.dist-info/RECORD"
        with zipfile.ZipFile(index / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
            for path, text in (files | {record: "".join(f"{path},,\n" for path in (*files, record))}).items():
                wheel.writestr(path, text)

    return publish


def test_a_changed_pin_is_measured_and_a_damaged_package_is_installed_again(release, monkeypatch):
    release("engine", "1", "COST = 0.010"), release("engine", "2", "COST = 0.030")
    write("pyproject.toml", 'project = { name = "lib", version = "1", dependencies = ["engine==1"] }')
    project(code="from engine import COST")
    write("pyproject.toml", 'project = { name = "lib", version = "1", dependencies = ["engine==2"] }')
    monkeypatch.setenv("PERFKIT_PYTHON", environment("../shared", engine="COST = 0.020"))
    first = ab("main", "--isolated")
    assert (first.rows["work"]["ratio"], first.err.count("installing engine")) == (pytest.approx(3), 2)
    assert "--isolated" in perfkit("compare", "../out/base.json", "../out/new.json", "--format", "markdown").out
    next(Path("../cache/perfkit-store").glob("packages-*/site-packages/engine/__init__.py")).unlink()
    second = ab("main")
    assert (second.rows["work"]["ratio"], second.err.count("installing engine")) == (pytest.approx(3), 1)


def test_only_what_differs_is_installed_and_a_row_that_needs_what_is_not_to_be_had_fails_the_gate(release, monkeypatch):
    release("engine", "2", "from part import COST", requires="part"), release("part", "1", "COST = 0.030")
    release("part", "2", "COST = 1")
    monkeypatch.setenv("PERFKIT_PYTHON", environment("../users", engine="COST = 0.010"))
    write(
        next(Path("../users").glob("lib/*/site-packages")) / "engine-1.dist-info/METADATA", "Name: engine\nVersion: 1"
    )

    def lock(**versions):
        write(
            "uv.lock", "".join(f'[[package]]\nname = "{name}"\nversion = "{one}"\n' for name, one in versions.items())
        )

    lock(engine=1, unused=1)
    project(code="from engine import COST", suite=SUITE + '[benchmarks.other]\nrun = "clock.spend(0.01)"')
    lock(engine=2, part=1, unused=2)
    outcome = ab("main")
    assert outcome.rows["work"]["ratio"] == pytest.approx(3)
    assert said(outcome.json) == "working tree ran with engine 2, part 1, installed for it apart from your environment"
    lock(engine=3)
    outcome = ab("main", "--gate")
    assert (outcome.code, outcome.rows["work"]["verdict"]) == (2, "inconclusive")
    assert ["requirements-differ" in codes(outcome.rows[name]) for name in ("work", "other")] == [True, False]


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("requirements.txt", "engine=={n}\r\n", "utf-16"),
        ("requirements.txt", "../index/engine-{n}-py3-none-any.whl", "utf-8"),
        ("app/requirements.txt", "engine=={n}", "utf-8"),
        ("app/report.py", '# /// script\n# dependencies = [\n#   "engine=={n}",\n# ]\n# ///\n', "utf-8"),
    ],
)
def test_a_script_gets_the_versions_that_are_stated_beside_it_or_in_it(release, name, text, encoding):
    release("engine", "1", ""), release("engine", "2", "")
    write("app/report.py", "import engine")
    Path(name).write_text(text.format(n=1), encoding)
    commit_all()
    Path(name).write_text(text.format(n=2), encoding)
    with sides_of("main", None, suite=origin_of(["python", "app/report.py"])) as made:
        assert [side.dependencies["engine"].split()[0] for side in made.sides] == ["1", "2"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("environment.yml", "dependencies:\n  - conda-forge::packaging={n}\n  - pytest=8  # {n}"),
        ("pixi.lock", "- conda: https://own.example/packaging-{n}-pyhd8_0.conda\n  depends:\n  - pytest >={n}"),
    ],
)
def test_a_package_that_conda_would_change_cannot_be_judged(name, text):
    write(name, text.format(n=1))
    project()
    write(name, text.format(n=2))
    with sides_of("main", None) as made:
        assert [list(side.absent_modules) for side in made.sides] == [["packaging"]] * 2
        assert made.sides[0].dependencies != made.sides[1].dependencies  # so that --affected and tests: see a change


def test_an_ignored_folder_of_packages_on_the_import_path_is_lent_behind_a_sides_own_versions(release, monkeypatch):
    release("engine", "2", "COST = 0.030")
    write("requirements.txt", "engine==1")
    project(code="from engine import COST\nimport other")
    write(".gitignore", ".deps\n.generated"), write("requirements.txt", "engine==2"), write(".generated/made.py", "")
    write(".deps/engine/__init__.py", "COST = 0.010"), write(".deps/other.py", "")
    write(".deps/engine-1.dist-info/METADATA", "Name: engine\nVersion: 1")
    write(".deps/engine-1.dist-info/RECORD", "engine/__init__.py,,")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(os.path.abspath, (".deps", ".generated"))))
    outcome = ab("main")
    assert outcome.rows["work"]["ratio"] == pytest.approx(3)
    assert "--share .generated" in outcome.err


def test_a_requirement_that_only_the_build_can_tell_counts(release):
    release("engine", "1", "COST = 0.010"), release("engine", "2", "COST = 0.030")
    use_small_backend(), write("needs-engine==1", "")
    project(code="from engine import COST")
    Path("needs-engine==1").rename("needs-engine==2")
    assert ab("main").rows["work"]["ratio"] == pytest.approx(3)


@pytest.mark.slow
def test_a_build_uses_the_sides_own_member_as_a_tool_although_the_user_has_it_installed(release, monkeypatch):
    monkeypatch.setenv("PERFKIT_PYTHON", environment("../users", member="VERSION = '1'"))
    installed = next(Path("../users").glob("lib/*/site-packages")) / "member-1.dist-info"
    write(installed / "METADATA", "Name: member\nVersion: 1"), write(installed / "RECORD", "member.py,,")
    write("packages/member/pyproject.toml", 'project = { name = "member", version = "2" }')
    write("packages/member/member.py", "VERSION = '2'")
    use_small_backend()
    write("pyproject.toml", SMALL_BACKEND.replace("requires = []", 'requires = ["member"]'))
    check = "import member, importlib.metadata as m; assert member.VERSION == m.version('member') == '2'\n"
    write("small_backend.py", check + Path("small_backend.py").read_text())
    project()
    assert "could not be built" not in said(ab("main").json)
    write("packages/member/member.py", "raise ValueError('the tool is broken')")
    assert "so it ran from its sources: ValueError: the tool is broken" in said(ab("main").json)


def test_an_isolated_side_has_only_what_it_declares_and_no_release_stands_in_for_a_member(release):
    release("engine", "1", "", requires='part; extra == "fast"'), release("part", "1", ""), release("member", "1", "")
    write("pyproject.toml", """
        project = { name = "lib", version = "1", dependencies = ["engine[fast]", "member"] }
        tool.uv = { required-version = "==0.1", sources.member.path = "examples/member" }
    """)  # fmt: skip
    write("examples/member/pyproject.toml", 'project = { name = "member", version = "2" }')
    write("examples/member/member.py", "OWN = True")
    project()
    question = (
        "import importlib.util as u, member; print(member.OWN, *(bool(u.find_spec(n)) for n in ('part', 'rich')))"
    )
    with sides_of(None, isolated=True) as staged:
        assert subprocess.check_output([staged.sides[0].place.own_python, "-c", question]) == b"True True False\n"


def test_a_release_is_compared_with_the_working_tree_or_another_release(release):
    release("lib", "1.0", "COST = 0.020"), release("lib", "2.0", "COST = 0.060")
    project()
    assert ab("lib==1.0").rows["work"]["ratio"] == pytest.approx(0.5)
    assert ab("pypi:lib==1.0", "lib==2.0").rows["work"]["ratio"] == pytest.approx(3)
    missing = ab("lib==3.0")
    assert (missing.code, "no version of lib==3.0" in " ".join(missing.err.split())) == (2, True)
    assert all("write it like pypi:yarl==1.20.0" in ab(name).err for name in ("pypi:lib", "lib==1.x"))


def python_3_10():
    options = [shutil.which("python3.10"), *Path.home().glob(".pyenv/versions/3.10*/bin/python")]
    options += Path(__file__).parents[2].glob(".venv/python3.10/bin/python")
    working = (one for one in options if one and not subprocess.run([one, "-V"], capture_output=True).returncode)
    return str(next(working, None) or pytest.skip("needs Python 3.10"))


@pytest.mark.slow
def test_a_side_may_be_python_3_10(monkeypatch):
    project(code="import sys\nassert sys.version_info[:2] == (3, 10)\ndef cost(): return 0.010\nCOST = cost()")
    write("lib/__init__.py", "COST = 0.020")
    monkeypatch.setenv("PERFKIT_PYTHON", python_3_10())
    assert ab("main").rows["work"]["ratio"] == pytest.approx(2)
    write("asv/__init__.py", ""), write("asv/b.py", "import lib\ndef time_it(): pass\ndef timeraw_it(): return 'pass'")
    assert [row["status"] for row in perfkit("run", "asv", "--smoke", "--format", "json").json["rows"]] == ["ok"] * 2
    assert perfkit("profile", "--against", "main", "--blocks", 2, "--rounds", 2).code == 0
    monkeypatch.setenv("PERFKIT_PYTHON", "no-such-python")
    assert "PERFKIT_PYTHON is no-such-python" in ab("main").err


@pytest.mark.parametrize(
    ("name", "text", "shown"),
    [
        ("pytest.ini", "[pytest]\naddopts = -p absent_plugin", "absent_plugin"),
        ("tests/test_b.py", "import absent_module\ndef test_it(benchmark): pass", "No module named 'absent_module'"),
    ],
)
def test_a_selection_shows_why_the_benchmarks_could_not_be_listed(name, text, shown):
    write("tests/test_b.py", "def test_it(benchmark): pass"), write(name, text)
    commit_all()
    refused = perfkit("run", "tests", "-k", "test_it")
    assert (refused.code, shown in refused.err, "nothing is selected" in refused.err) == (2, True, False)
