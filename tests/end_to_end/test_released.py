"""Everything that a release offered is still there. Additions are fine.

Each `fixtures/surface-COMMIT.json` was recorded from that release with the functions here, and is never regenerated.
"""

import enum
import hashlib
import inspect
import json
import re
from pathlib import Path

import pytest

import perfkit as api
from perfkit.judge.findings import FINDINGS
from perfkit.settings import Selection
from perfkit.suite.loading import load_suite
from perfkit.suite.model import definition_hash
from perfkit.suite.selection import resolve_conditions, select

from helpers.cli import REPOSITORY, perfkit, write
from helpers.golden import commands, copy_inputs, install_calibration

RELEASES = sorted((REPOSITORY / "tests/fixtures").glob("surface-*.json"))
assert RELEASES


@pytest.fixture(params=RELEASES, ids=lambda path: path.stem.removeprefix("surface-"))
def released(request):
    return json.loads(request.param.read_text())


def lost(old, now, place=""):
    """Where `now` lacks or changes a part of `old`. Tables may gain keys, and lists may gain items."""
    if isinstance(old, dict) and isinstance(now, dict):
        return [
            found
            for key, value in old.items()
            for found in (lost(value, now[key], f"{place}/{key}") if key in now else [f"{place}/{key} is gone"])
        ]
    if isinstance(old, list) and isinstance(now, list):
        return [f"{place}/{item} is gone" for item in old if item not in now]
    return [] if old == now else [f"{place} was {old!r}, and is {now!r}"]


def command_line():
    found = {}
    for path, command in commands().items():
        own = found[" ".join(("perfkit", *path))] = {}
        arguments = [p for p in command.params if p.param_type_name == "argument"]
        for p in command.params:
            facts = ["many"] * (p.multiple or p.nargs == -1) + ["optional"] * (not p.required)
            if isinstance(p.default, enum.Enum):
                facts += [f"default {p.default.value}", *(f"takes {choice.value}" for choice in type(p.default))]
            if p in arguments:
                own[f"argument {arguments.index(p) + 1}"] = facts
            else:
                facts.append("switch" if p.is_flag else "valued")
                for spelling in (*p.opts, *p.secondary_opts):
                    own[spelling] = facts + [f"same as {other}" for other in p.opts if other != spelling]
    return found


def test_commands_flags_and_arguments_remain(released):
    now = command_line()
    assert lost(released["commands"], now) == []
    for command, old in released["commands"].items():
        assert [name for name, facts in now[command].items() if name not in old and "optional" not in facts] == []
        assert perfkit(*command.split()[1:], "-h").code == 0


def test_gate_words_remain(released):
    copy_inputs()
    for word, code in released["gate_on"].items():
        assert perfkit("compare", "base.json", "new.json", "--gate-on", word).code == code, word


def test_suite_keys_remain(released):
    write("helper.py", "")
    outcome = perfkit("run", write("every.toml", "\n".join(released["suite"])), "--list")
    assert (outcome.code, outcome.err) == (0, "")


def key_paths(value, place=""):
    if isinstance(value, list):
        return {path for item in value for path in key_paths(item, f"{place}[]")}
    if isinstance(value, dict):
        return {path for key, item in value.items() for path in (f"{place}.{key}", *key_paths(item, f"{place}.{key}"))}
    return set()


def json_keys():
    copy_inputs()
    write("perfkit.toml", "[benchmarks.sum]\nparams.n = [4]\ninputs.x = 'np.ones(n)'\nrun = 'x.sum()'")
    found = {"run": perfkit("run", "--blocks", 1, "--rounds", 2, "--format", "json", "-o", "r.json").json}
    found["a new file"] = json.loads(Path("r.json").read_text())
    api.load("wide.json").save("again.json")
    found["a file saved again"] = json.loads(Path("again.json").read_text())
    install_calibration()
    printing = ("show wide.json", "compare base.json new.json", "explain matmul --size 512", "run wide.toml --list")
    found |= {command: perfkit(*command.split(), "--format", "json").json for command in printing}
    # Below these, the keys depend on the machine.
    local = re.compile(r"\.(environment|libraries|thread_counts|gpus\[])\.|^\.metadata\.")
    measured = ("run", "a new file")
    return {
        name: sorted(path for path in key_paths(document) if not (name in measured and local.search(path)))
        for name, document in found.items()
    }


def test_json_keys_remain(released):
    # Format 2 has these figures under `metrics` alone, and these facts as notes. The usual controls depend on earlier runs.
    # A file holds only those decisions of a plan that are not the default, and no run forks after a set-up now.
    moved = re.compile(
        r"\.perfkit\.(usual_controls\..*|rows\[]\.(\w+_memory|untimed_work|outputs_differ|shares_files"
        r"|plan\.forks|processes\[]\.(cold|faults|dispatch)))"
    )
    kept = {name: [path for path in paths if not moved.fullmatch(path)] for name, paths in released["json"].items()}
    assert lost(kept, json_keys()) == []


def test_note_codes_remain(released):
    assert [code for code in released["notes"] if code not in FINDINGS] == []


def signature(function):
    found = {}
    for index, p in enumerate(inspect.signature(function).parameters.values()):
        found[p.name] = facts = [] if p.default is p.empty else [f"default {p.default!r}"]
        facts += [f"position {index}"] * (p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD))
        facts += ["by name"] * (p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD))
        facts += ["variadic"] * (p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD))
    return found


def python_api():
    """Of each name that users can reach: its signature, or None if it is not called."""
    copy_inputs()
    plan = api.route("matmul", 8)
    api.route.reset()
    owners = {
        "Result": api.load("wide.json"),
        "Comparison": api.compare("base.json", "new.json"),
        "Plan": plan,
        "Plan.options[]": plan.options[0],
        "route": api.route,
    }
    assert all(isinstance(owners[name], getattr(api, name)) for name in ("Result", "Comparison", "Plan"))
    assert issubclass(api.PerfkitError, Exception)
    values = {name: getattr(api, name) for name in (*api.__all__, "__version__")}
    for name, owner in owners.items():
        values |= {f"{name}.{member}": getattr(owner, member) for member in dir(owner) if not member.startswith("_")}
    return {name: signature(v) if callable(v) and not inspect.isclass(v) else None for name, v in values.items()}


def test_the_python_api_remains(released):
    now = python_api()
    assert lost(released["api"], now) == []
    for name, old in released["api"].items():
        added = [facts for parameter, facts in (now[name] or {}).items() if parameter not in (old or {})]
        assert all(facts[0].startswith(("default", "variadic")) for facts in added), name


def definitions(name):
    """For each benchmark and candidate, one digest of its cases' names and definition hashes."""
    suite, rows = load_suite(name), {}
    for case in select(suite, Selection()):
        for entry in case.entries:
            resolved, _ = resolve_conditions(suite, case, entry)
            key = f"{case.name.partition('[')[0]}/{entry.candidate.name}"
            rows.setdefault(key, []).append((case.name, definition_hash(resolved, ["b", "a"])))
    return {key: hashlib.sha256(json.dumps(sorted(found)).encode()).hexdigest()[:12] for key, found in rows.items()}


def helpers():
    """A helper's content is part of the definition of every row that uses it."""
    found = {}
    for path in (REPOSITORY / "suites").glob("*.toml"):
        found |= load_suite(path.stem).helpers
    return found


def test_bundled_benchmarks_are_still_comparable_with_stored_results(released):
    assert lost(released["bundled"], {name: definitions(name) for name in released["bundled"]}) == []
    assert lost(released["helpers"], helpers()) == []
