"""The command and the function. The magic and the recipes are in end_to_end/test_notebooks.py."""

import asyncio
import contextlib
import json
import queue
import sqlite3
import subprocess
import sys
import threading
import types
from pathlib import Path
from unittest import mock

import numpy as np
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


@pytest.fixture
def no_fork(monkeypatch):
    monkeypatch.setenv("PERFKIT_PLATFORM", "darwin")


def test_the_function_explains_bad_arguments(no_fork):
    database = sqlite3.connect(":memory:")

    class Service:
        def __init__(self):
            self.options = {"rows": (row for row in ())}

        def handle(self):
            pass

    with open(__file__) as log, contextlib.closing(database), mock.patch("shlex.quote", lambda _: log):
        for candidates, keywords, message in [
            ([lambda: database.commit()], {}, "`database` cannot be sent.*make it in `setup`"),
            ([Service().handle], {}, r"`Service.options\['rows'\]` cannot be sent"),
            ([lambda source: source.read()], {"args": (log,)}, "`source` cannot be sent.*open file"),
            (["shlex.join('a')"], {"setup": "import shlex"}, "`log` cannot be sent"),
            ([sum([1])], {}, "without calling it"),
            ([], {}, "nothing to time"),
            ([len], {"args": np.ones(2)}, "must be a tuple"),
            (["1"], {"blokcs": 2}, "did you mean `blocks`"),
            (["1"], {"blocks": 0}, "at least 1"),
            (["1"], {"params": {"kind": [np.float32]}}, "params: may hold only"),
        ]:
            with pytest.raises(api.PerfkitError, match=message):
                api.timeit(*candidates, **keywords)


@pytest.mark.parametrize("platform", ["linux", "darwin"])
def test_code_has_the_callers_variables_patches_and_modes_though_its_file_has_changed(platform, monkeypatch):
    monkeypatch.setenv("PERFKIT_PLATFORM", platform)
    write("package/__init__.py", "")
    write("package/options.py", "LEVEL = 1")
    write("package/lib.py", """
        import threading
        PASSES, _lock = 1, threading.Lock()
        def helper(): return "original"
        class Job:
            def run(self): return "as loaded"
        def state():
            from . import options
            with _lock:
                return PASSES, options.LEVEL, helper(), Job().run()
    """)  # fmt: skip
    (row,) = run_script("""
        import decimal, json, os, pathlib, shlex, numpy, perfkit
        from unittest import mock
        from package import lib, options

        def check():
            assert lib.state() == (17, 2, "patched", "as loaded"), lib.state()
            assert (decimal.getcontext().prec, numpy.geterr()["divide"], os.environ["MODE"]) == (5, "raise", "new")
            assert shlex.join("ab") == "A B"

        lib.PASSES, options.LEVEL, os.environ["MODE"] = 16, 2, "new"
        file = pathlib.Path(lib.__file__)
        file.write_text(file.read_text().replace("as loaded", "edited since"))
        with (
            mock.patch.object(lib, "helper", lambda: "patched"),
            mock.patch("shlex.quote", lambda text: text.upper()),
            decimal.localcontext(prec=5),
            numpy.errstate(all="raise"),
        ):
            result = perfkit.timeit(check, setup="lib.PASSES += 1", globals=globals(), smoke=True)
        assert lib.PASSES == 16
        print(json.dumps(result.rows))
    """)
    assert row["status"] == "ok", said(row)


def test_a_fork_has_what_cannot_be_pickled_and_leaves_the_callers_files_sockets_and_handlers_alone():
    write("lines.txt", "first\nsecond\n")
    rows = run_script("""
        import atexit, contextvars, functools, gc, json, signal, socket, sqlite3, sys, tempfile, os, numpy, perfkit, pytest
        from concurrent.futures import ThreadPoolExecutor

        atexit.register(lambda: print("exit", file=open("exits.txt", "a"), flush=True))
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        (user := contextvars.ContextVar("user")).set("me")
        (cached := functools.cache(abs))(-1)
        (pool := ThreadPoolExecutor(1)).submit(int).result()
        (database := sqlite3.connect("data.db")).executescript("create table t(a); insert into t values (7)")
        lines, log, (ours, theirs) = open("lines.txt", "rb", 0), open("log.txt", "w"), socket.socketpair()
        mapped, path, limit = numpy.memmap("mapped", "u1", "w+", shape=4), [*sys.path], 3
        gc.disable()
        garbage = [tempfile.TemporaryDirectory()]
        garbage.append(garbage)
        folder = garbage[0].name
        del garbage
        lines.readline(), log.write("buffered"), print("[", end="")

        setup = r'''
            assert (user.get(), cached.cache_info().currsize, sys.path, gc.isenabled()) == ("me", 1, path, False)
            assert pool.submit(int, "4").result() == 4 and lines.readline() == b"second\\n" and eval("limit") == 3
            assert database.execute("select a from t").fetchall() == [(7,)] and not mapped.any()
            mapped[:] = 1
            print("more", file=log, flush=True), print("noise", flush=True), sys.__stdout__.flush(), gc.collect()
        '''
        statements = "1", "2 - 1", "database.execute('delete from t')"
        rows = perfkit.timeit(*statements, setup=setup, globals=globals(), smoke=True).rows
        with pytest.raises(perfkit.PerfkitError, match="`ours` cannot be sent"):
            perfkit.timeit(lambda: ours.send(b"x"), smoke=True)
        ours.send(b"y"), log.close()
        assert (lines.read(), theirs.recv(9), mapped.any(), os.path.exists(folder)) == (b"second\\n", b"y", False, True)
        assert database.execute("select a from t").fetchall() == [(7,)]
        print(json.dumps(rows)[1:])
    """)
    assert [row["status"] for row in rows] == ["ok", "ok", "failed"], list(map(said, rows))
    assert (Path("log.txt").read_text(), Path("exits.txt").read_text()) == ("buffered", "exit\n")


def test_code_that_waits_for_a_thread_of_the_caller_is_refused_by_name():
    jobs = queue.SimpleQueue()
    threading.Thread(target=lambda: jobs.get().set(), daemon=True).start()
    with pytest.raises(api.PerfkitError, match="`jobs` cannot be sent"):
        api.timeit(lambda: jobs.put(done := threading.Event()) or done.wait(), smoke=True)
    jobs.put(threading.Event())


def test_data_that_the_first_call_uses_up_is_noted():
    numbers = np.random.default_rng(0).random(5000).tolist()
    sent = {"pairs": zip(range(9), range(9), strict=True), "endless": iter(int, 1)}
    candidates = {"sorts": lambda: numbers.sort() or numbers, "drains": "dict(pairs)", "goes_on": "next(endless)"}
    rows = api.timeit(candidates, globals=sent, soak=0.05, **BRIEF).rows  # long enough to outlast a stall
    assert ["first-call-only" in codes(row) for row in rows] == [True, True, False]


def test_long_inputs_are_watched_for_changes():
    records, objects = [{"a": i} for i in range(5000)], {i: types.SimpleNamespace(a=i) for i in range(5000)}
    statements = "len(records) + len(objects)", "records[7]['a'] += 1", "for one in objects.values(): one.a += 1"
    rows = api.timeit(*statements, globals={"records": records, "objects": objects}, smoke=True).rows
    assert ["inputs-changed" in codes(row) for row in rows] == [False, True, True]


def test_tuples_names_and_modules_arrive_as_the_caller_has_them(monkeypatch, no_fork):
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


def test_views_keep_their_strides_and_only_large_arrays_are_mapped(no_fork):
    large, small = np.ones(2**22), np.ones((8, 8))
    check = "assert type(large.base).__name__ == 'mmap' and small.base is None and view.base is small and view.strides == (64, 16)"
    names = {"large": large, "small": small, "view": small[:, ::2], "unused": (row for row in ())}
    (row,) = api.timeit("large[0] = 5", setup=check, globals=names, smoke=True).rows
    assert (row["status"], large[0]) == ("ok", 1), said(row)


def test_results_on_data_of_another_size_are_not_compared():
    short, same, long = (api.timeit(sum, args=([1] * n,), **BRIEF) for n in (10, 10, 20))
    assert api.compare(short, same).rows[0]["verdict"] == "inconclusive"
    comparison = api.compare(short, long)
    assert all("incomparable" in text for text in (str(comparison), comparison._repr_html_()))


@pytest.mark.slow
def test_torch_keeps_its_modes_and_used_threads_in_a_fork_and_beside_jax_which_cannot_be_forked(two_cpus):
    write("beside.py", "def twice(x): return 2 * x")
    rows = run_script("""
        import functools, json, os, torch, perfkit, beside

        class Net(torch.nn.Linear):
            def forward(self, x):
                return beside.twice(super().forward(x)) * fibonacci(5)

        @functools.cache
        def fibonacci(n):
            return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

        torch.set_num_threads(3)
        net, x, large = Net(4, 2), torch.ones(3, 4), torch.ones(2**23) + 1
        column = x[:, 1]
        check = '''
            assert (torch.get_num_threads(), torch.is_grad_enabled(), torch.is_autocast_enabled("cpu")) == (3, False, True)
            assert column.stride() == (4,) and column.data_ptr() == x.data_ptr() + 4 and (large + 1)[-1] == 3
            assert hasattr(os, "mark") == (jax is None)
        '''
        jax, os.mark = None, "only a fork has this"
        rows = perfkit.timeit(net, args=lambda n: torch.ones(n, 4), params={"n": range(1, 3)}, threads=1, smoke=True).rows
        with torch.no_grad(), torch.autocast("cpu"):
            rows += perfkit.timeit("net(x)", setup=check, globals=globals(), smoke=True).rows
            import jax
            jax.config.update("jax_enable_x64", True)
            doubles = jax.numpy.ones(4) + 1
            rows += perfkit.timeit("net(x); assert (doubles + 1).dtype == float", setup=check, globals=globals(), smoke=True).rows
        print(json.dumps(rows))
    """)
    assert [row["status"] for row in rows] == ["ok"] * 4, list(map(said, rows))
    assert [row["thread_counts"]["torch"] for row in rows] == [1, 1, 3, 3]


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
