"""The command and the function. The magic and the recipes are in end_to_end/test_notebooks.py."""

import asyncio
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import psutil
import pytest

import perfkit as api

from helpers.cli import codes, perfkit, said, write

BRIEF = {"blocks": 1, "rounds": 2}


def run_script(text):
    ended = subprocess.run([sys.executable, write("script.py", text)], capture_output=True, text=True, timeout=300)
    assert ended.returncode == 0, ended.stderr
    return json.loads(ended.stdout)


def test_statements_get_verdicts_as_soon_as_they_are_clear_and_nothing_is_saved(clock):
    setup = ("-s", "from clock import spend", "--setup", "unit = 0.001")
    rows = perfkit("timeit", "spend(unit)", "spend(2 * unit)", "spend(unit)", *setup, "--format", "json").json["rows"]
    assert [(row["candidate"], row["verdict"]) for row in rows] == [("spend(unit)", None), ("spend(2 * unit)", "slower"), ("spend(unit) (2)", "same")]  # fmt: skip
    assert (rows[1]["ratio"], rows[1]["processes"]) == (pytest.approx(2), 3)
    assert [path.name for path in Path().glob("*.*")] == ["clock.py"]


def test_a_saved_result_keeps_its_flags_and_can_be_replayed():
    flags = ("-n", 7, "-r", 2, "--rounds", 2, "--param", "n=3,4", "--key", 'expect = "2 * n"', "-o", "a.json")
    outcome = perfkit("timeit", "n + n", "n * n", *flags, "--format", "json")
    assert (outcome.code, [row["status"] for row in outcome.json["rows"]]) == (1, ["ok", "wrong"] * 2)
    assert [process.loops for process in api.load("a.json")._model.rows[0].processes] == [7, 7]
    assert "no input hash differs" in perfkit("replay", "a.json", "--yes").err


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["1 +"], 2, "timeit:1: run: not valid as Python"),
        ([""], 2, "run: is empty"),
        (["1", "--key", "colums = 1"], 2, "did you mean `columns`?"),
        (["1", "--key", "before = x"], 2, "--key: not valid TOML"),
        (["1", "-s", "a = 1", "--key", "setup = 'b = 1'"], 2, "`setup` is already given by -s"),
        (["assert not flag", "--param", "flag=False", "--smoke"], 0, ""),
        (["1", "-s", "a = 1", "-s", "b = c", "--smoke"], 1, "timeit:2: setup: NameError"),
    ],
)
def test_a_mistake_is_placed_in_what_was_typed(arguments, code, message):
    outcome = perfkit("timeit", *arguments)
    assert (outcome.code, message in outcome.err) == (code, True)


def test_the_function_explains_bad_arguments():
    lock = threading.Lock()

    class Service:
        def __init__(self):
            self.options = {"rows": (row for row in ())}

        def handle(self):
            pass

    with open(__file__) as log:
        for candidates, keywords, message in [
            ([lambda: lock.locked()], {}, "`lock` cannot be sent.*make it in `setup`"),
            ([Service().handle], {}, r"`Service.options\['rows'\]` cannot be sent"),
            ([lambda source: source.read()], {"args": (log,)}, "`source` cannot be sent.*open file"),
            ([sum([1])], {}, "without calling it"),
            ([], {}, "nothing to time"),
            ([len], {"args": np.ones(2)}, "must be a tuple"),
            (["1"], {"blokcs": 2}, "did you mean `blocks`"),
            (["1"], {"blocks": 0}, "at least 1"),
            (["1"], {"params": {"kind": [np.float32]}}, "params: may hold only"),
        ]:
            with pytest.raises(api.PerfkitError, match=message):
                api.timeit(*candidates, **keywords)


def test_data_that_the_first_call_uses_up_is_noted():
    numbers = np.random.default_rng(0).random(5000).tolist()
    sent = {"pairs": zip(range(9), range(9), strict=True), "endless": iter(int, 1)}
    candidates = {"sorts": lambda: numbers.sort() or numbers, "drains": "dict(pairs)", "goes_on": "next(endless)"}
    rows = api.timeit(candidates, globals=sent, soak=0.05, **BRIEF).rows  # long enough to outlast a stall
    assert ["first-call-only" in codes(row) for row in rows] == [True, True, False]


def test_tuples_names_and_modules_arrive_as_the_caller_has_them(monkeypatch):
    write("../elsewhere/left_behind.py", "def f(): pass")
    with monkeypatch.context() as earlier:
        earlier.syspath_prepend("../elsewhere")
        sent = {"host": "name", "f": __import__("left_behind").f}
    statement = "f(); assert (place, host) == ((0, 1), 'name')"
    (row,) = api.timeit(statement, params={"place": [(0, 1)]}, globals=sent, smoke=True).rows
    assert row["status"] == "ok", said(row)


def test_functions_are_checked_and_work_on_copies():
    class Scaler:
        factor = 2

        def scale(self, x, offset):
            return x * self.factor + offset

    async def awaited(x, offset):
        await asyncio.sleep(0)
        return x + x + offset

    def in_place(x, offset):
        x[:] = 2
        return x + offset

    x = np.ones(4)
    result = api.timeit(
        Scaler().scale, awaited, in_place, lambda x, offset: x, args=(x,), kwargs={"offset": 1}, **BRIEF
    )
    found = {row["candidate"]: {"outputs-differ", "inputs-changed"} & {*codes(row)} for row in result.rows}
    assert found == {"scale": set(), "awaited": set(), "in_place": {"inputs-changed"}, "lambda": {"outputs-differ"}}
    assert ("the calls changed x" in said(result.rows[2]), x.tolist()) == (True, [1] * 4)
    assert "awaited against scale" in str(result).partition("\n")[0]
    assert result.to_pandas()["candidate"].tolist() == list(found)


def test_views_keep_their_strides_and_only_large_arrays_are_mapped():
    large, small = np.ones(2**22), np.ones((8, 8))
    check = "assert type(large.base).__name__ == 'mmap' and small.base is None and view.base is small and view.strides == (64, 16)"
    names = {"large": large, "small": small, "view": small[:, ::2], "unused": threading.Lock()}
    (row,) = api.timeit("large[0] = 5", setup=check, globals=names, smoke=True).rows
    assert (row["status"], large[0]) == ("ok", 1), said(row)


def test_results_on_data_of_another_size_are_not_compared():
    short, same, long = (api.timeit(sum, args=([1] * n,), **BRIEF) for n in (10, 10, 20))
    assert api.compare(short, same).rows[0]["verdict"] == "inconclusive"
    comparison = api.compare(short, long)
    assert all("incomparable" in text for text in (str(comparison), comparison._repr_html_()))


def test_an_idle_interpreter_that_died_is_replaced(new_interpreters):
    before = set(psutil.Process().children())
    api.timeit("1", smoke=True)
    (interpreter,) = [child for child in set(psutil.Process().children()) - before if "boot.py" in child.cmdline()[1]]
    interpreter.kill()
    os.waitid(os.P_PID, interpreter.pid, os.WEXITED | os.WNOWAIT)
    assert api.timeit("1", smoke=True).rows[0]["status"] == "ok"


def test_a_script_with_no_guard_sends_torch_modules_and_its_workers_import_torch_once(monkeypatch):
    write("../hooks/sitecustomize.py", "import sys\nsys.addaudithook(lambda event, args: event == 'exec' and getattr(args[0], 'co_filename', '').endswith('site-packages/torch/__init__.py') and print(1, file=open(__file__ + '.log', 'a'), flush=True))")  # fmt: skip
    monkeypatch.setenv("PYTHONPATH", str(Path("../hooks").resolve()))
    write("beside.py", "def twice(x): return 2 * x")
    rows = run_script("""
        import functools, json, torch, perfkit, beside

        class Net(torch.nn.Linear):
            def forward(self, x):
                return beside.twice(super().forward(x)) * fibonacci(5)

        @functools.cache
        def fibonacci(n):
            return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

        net, x, brief = Net(4, 2), torch.ones(3, 4), {"blocks": 1, "rounds": 2, "soak": 0}
        column, large, array = x[:, 1], torch.ones(2**23), x.numpy()
        check = '''
            assert column.stride() == (4,) and column.data_ptr() == x.data_ptr() + 4 and type(array) is np.ndarray
            assert large.data_ptr() % 4096 == 0 and large[-1] == 1
        '''
        results = [
            perfkit.timeit("torch.ones(1)", "np.ones(1)", setup={"torch.ones(1)": "import torch"}, **brief | {"blocks": 2}),
            perfkit.timeit(net, net.forward, args=(x,), expect=str(net(x).tolist()), **brief),
            perfkit.timeit(net, args=lambda n: torch.ones(n, 4), params={"n": range(1, 3)}, **brief),
            perfkit.timeit("x + 1", setup=check, globals=globals(), **brief),
        ]
        print(json.dumps([row for result in results for row in result.rows]))
    """)
    assert [row["status"] for row in rows] == ["ok"] * 7, list(map(said, rows))
    assert len(Path("../hooks/sitecustomize.py.log").read_text().split()) == 2  # the script's own, and one more


def test_an_array_on_a_gpu_has_its_candidate_waited_for(simulated_gpu):
    rows = run_script("""
        import json, cupy, numpy, perfkit
        on_gpu, on_host = cupy.asarray(numpy.ones(4)), numpy.ones(4)
        statements = "(on_gpu + on_gpu).get()", "on_host + on_host", "made + made"
        setup = {"made + made": "import cupy; made = cupy.asarray(np.ones(4))"}
        print(json.dumps(perfkit.timeit(*statements, setup=setup, globals=globals(), smoke=True).rows))
    """)
    assert [row["device"] for row in rows] == ["cuda:0", "cpu", "cuda:0"]
    assert [row["median"] for row in rows[::2]] == pytest.approx([0.01] * 2, rel=0.01), list(map(said, rows))
