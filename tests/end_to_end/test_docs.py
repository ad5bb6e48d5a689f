"""What the README shows is what perfkit prints, and the docs' links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from helpers.cli import REPOSITORY, perfkit

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


def test_the_readme_shows_the_start_of_a_real_report(monkeypatch):
    """The results in readme/ are those that the README's command saved."""
    monkeypatch.setenv("COLUMNS", "106")
    shown = re.search(r"```console\n((?s:.*?))```", PAGES[0].read_text())[1]
    printed = perfkit("compare", *(REPOSITORY / f"tests/readme/{side}.json.gz" for side in ("base", "new"))).out
    assert shown.count("\n") > 5
    assert printed.startswith(shown)


@pytest.mark.slow
def test_the_tutorials_commands_do_what_it_says():
    page = (REPOSITORY / "docs/tutorial.md").read_text()
    script = "\n".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL))
    identity = {f"GIT_{role}_{key}": "test" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}
    environment = os.environ | identity | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    printed = subprocess.run(
        ["bash", "-ec", script], env=environment, capture_output=True, text=True, check=True
    ).stdout
    for promised in ("1 slower", "culprit: unique", "the gate failed with 1"):
        assert re.search(f"^{promised}", printed, re.MULTILINE)
    assert Path("words/perfkit-results/ci/report.md").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings_that_exist(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
