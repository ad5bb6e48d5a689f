"""Code that short samples misread: it waits, has rare costs, defers its work or keeps memory."""

import re

import pytest

from helpers.cli import FAKE_CLOCK, codes, measure, perfkit, said, write
from helpers.projects import calls_to, gate, two_sides


def test_a_wait_is_not_free_while_the_arm_is_frozen():
    base = """
        import time
        def prefetched(): time.sleep(0.004)
        def rate_limited(): time.sleep(0.004)
    """
    new = """
        import functools, queue, threading, time
        @functools.cache
        def ready():
            batches = queue.Queue(2)
            def produce():
                while True:
                    time.sleep(0.012)
                    batches.put(None)
            threading.Thread(target=produce, daemon=True).start()
            return batches
        def prefetched(): ready().get()
        last = 0.0
        def rate_limited():
            global last
            time.sleep(max(0.0, last + 0.012 - time.monotonic()))
            last = time.monotonic()
    """
    for row in two_sides(base, new, calls_to("prefetched", "rate_limited"), "--soak", "0.1s", "--blocks", 2).json[
        "rows"
    ]:
        assert "judged-on-totals" in codes(row)
        assert row["new"]["min"] > 0.008  # a sleep can only be longer than it was asked to be


def test_rare_and_growing_costs_are_judged_on_totals():
    base = """
        from clock import spend
        def flushing(): spend(1e-4)
        compacting = one_in_eight = piling_up = plain = flushing
        calls = 0
        def twin():
            global calls
            calls += 1
            spend(1e-4 if calls % 500 else 0.05)
    """
    new = (
        base
        + """
        flushing = twin
        def counted(cost):
            def call():
                global calls
                calls += 1
                spend(1e-4 + cost(calls))
            return call
        one_in_eight = counted(lambda calls: 0 if calls % 8 else 4e-3)
        compacting = counted(lambda calls: 0 if calls % 5000 else 0.5)
        piling_up = counted(lambda calls: calls * 1e-7)
    """
    )
    names = calls_to("flushing", "one_in_eight", "piling_up", "twin", "plain", "compacting")
    rows = two_sides(base, new, names, "--soak", "0.2s").rows
    assert [rows[name]["verdict"] for name in ("flushing", "one_in_eight", "piling_up")] == ["slower"] * 3
    assert (rows["flushing"]["ratio"], rows["one_in_eight"]["ratio"]) == pytest.approx((2, 6), rel=0.15)
    assert (rows["twin"]["verdict"], rows["twin"]["ratio"]) == ("same", pytest.approx(1))
    assert "judged-on-totals" not in codes(rows["plain"])
    assert (rows["compacting"]["verdict"], rows["compacting"]["new"]["watched"]) == (
        "same",
        pytest.approx(0.2, rel=0.01),
    )
    longer = perfkit("ab", "base", "new", "-k", "compacting", "--soak", "3s", "--format", "json").rows["compacting"]
    assert (longer["verdict"], longer["ratio"]) == ("slower", pytest.approx(2, rel=0.15))


def test_work_outside_the_timed_span_is_never_a_win():
    base = """
        from clock import spend
        def pooled(): spend(2e-3)
        threaded = spawned = memoised = assigned = pooled
        def lazy():
            spend(1e-3)
            return [1]
        async def awaited(): spend(1e-3)
    """
    new = """
        import functools, subprocess, threading, time
        from concurrent.futures import ThreadPoolExecutor
        from clock import spend
        pool = ThreadPoolExecutor(1)
        def pooled():
            spend(5e-4)
            pool.submit(time.sleep, 60)
        def spin():
            while True: time.sleep(0.001)
        def threaded():
            spend(5e-4)
            if threading.active_count() == 1: threading.Thread(target=spin, daemon=True).start()
        def spawned():
            spend(1e-3)
            subprocess.Popen(["sleep", "60"])
        @functools.cache
        def work(): spend(1e-3 * 2)
        def memoised():
            spend(1e-5)
            work()
        def lazy():
            spend(1e-5)
            return iter([1])
        def assigned():
            spend(1e-5)
            return (i for i in [1])
        async def awaited(): spend(2e-3)
    """
    names = calls_to("pooled", "threaded", "spawned", "memoised", "lazy", "awaited")
    rows = two_sides(base, new, f'{names}\nassigned.run = "kept = lib.assigned()"', "--blocks", 2, "--rounds", 2).rows
    expected = dict.fromkeys(["pooled", "threaded", "spawned"], "work-outlives-call")
    for name, code in (
        expected | {"memoised": "first-call-only", "lazy": "lazy-result", "assigned": "lazy-result"}
    ).items():
        verdict = "incomparable" if name == "lazy" else "inconclusive"  # An iterator is another output than a list.
        assert (name, rows[name]["verdict"], code in codes(rows[name])) == (name, verdict, True)
    assert (rows["awaited"]["verdict"], rows["awaited"]["ratio"]) == ("slower", pytest.approx(2))


def test_a_call_that_works_only_once_is_pointed_out_and_ordinary_ones_are_not():
    write("clock.py", FAKE_CLOCK)
    write("heavy.py", "")
    write("lib.py", """
        from clock import spend
        def sort(items):
            spend(1e-4 if items == sorted(items) else 1e-3)
            items.sort()
        def fill(out):
            spend(1e-4)
            out[:] = 1
        compiled = False
        def jitted(seconds=1e-4):
            global compiled
            spend(seconds if compiled else 1.0)
            compiled = True
    """)  # fmt: skip
    outcome = measure("""
        [defaults]
        setup = "import lib, clock, asyncio; items, out, steps = [3, 1, 2], np.zeros(3), iter([1])"
        [benchmarks]
        imports.run = "import heavy; clock.spend(1e-6)"
        sorts.run = "lib.sort(items)"
        uses_up.run = "next(steps)"
        ok_fills.run = "lib.fill(out)"
        ok_compiles.run = "lib.jitted()"
        ok_returns_its_buffer.run = "lib.jitted(5e-6); out"
        ok_awaits.run = "await asyncio.sleep(0); clock.spend(1e-4)"
    """)
    for row in outcome.json["rows"]:
        assert (row["case"], "first-call-only" in codes(row)) == (row["case"], not row["case"].startswith("ok"))
    assert "`fresh = true`" in said(outcome.rows["imports"])
    assert (outcome.rows["uses_up"]["status"], outcome.rows["ok_awaits"]["median"]) == ("failed", pytest.approx(1e-4))


def test_any_used_up_input_is_noticed_and_an_initialisation_is_not():
    write("clock.py", FAKE_CLOCK)
    write("lib.py", """
        import csv, collections, functools, heapq, io, re, socket, sqlite3, tempfile
        from clock import spend
        text = "a,b\\n" * 200
        def real_file():
            file = tempfile.TemporaryFile("w+")
            file.write(text), file.seek(0)
            return file
        def cursor(): return sqlite3.connect(":memory:").execute("values " + ",".join(["(1)"] * 200))
        def filled_socket():
            sender, receiver = socket.socketpair()
            sender.sendall(text.encode()), sender.close()
            return receiver
        def read(rows):
            spend(1e-4)
            for _ in rows: spend(1e-4)
        def drain(has_more):
            spend(1e-4)
            while has_more(): spend(1e-4)
        @functools.cache
        def table():
            import colorsys
            read(range(200))
            return re.compile("a+b")
        def initialised():
            table()
            read(range(3))
    """)  # fmt: skip
    rows = measure("""
        [defaults]
        setup = "from lib import *; items, queue, stream = list(range(200)), collections.deque(text), io.StringIO(text)"
        [benchmarks]
        file = { setup = "from lib import *; rows = real_file()", run = "read(rows)" }
        cursor = { setup = "from lib import *; rows = cursor()", run = "read(rows)" }
        reader = { setup = "from lib import *; rows = csv.reader(real_file())", run = "read(rows)" }
        socket = { setup = "from lib import *; end = filled_socket()", run = "drain(lambda: end.recv(4))" }
        deque.run = "drain(lambda: queue and queue.popleft())"
        heap.run = "drain(lambda: items and [heapq.heappop(items)])"
        native.run = "spend(1e-5); stream.readlines()"
        ok_rewinds.run = "stream.seek(0); read(stream)"
        ok_initialises.run = "initialised()"
    """, "--blocks", 1, "--rounds", 1).json["rows"]  # fmt: skip
    assert {row["status"] for row in rows} == {"ok"}
    assert [row["case"] for row in rows if "first-call-only" not in codes(row)] == ["ok_rewinds", "ok_initialises"]


@pytest.mark.slow
def test_a_growing_queue_is_no_gain_and_harmless_growth_changes_nothing():
    base = """
        from clock import spend
        def for_thread(): spend(1e-3)
        for_pool = for_exit = small_gain = record = filling = for_thread
        async def for_task(): spend(1e-3)
    """
    new = """
        import asyncio, functools, itertools, queue, threading
        from concurrent.futures import ThreadPoolExecutor
        from clock import spend
        jobs, pool, kept, keys, never = queue.Queue(), ThreadPoolExecutor(1), [], itertools.count(), threading.Event()
        def serve():
            while jobs.get(): never.wait()
        def for_thread(seconds=1e-4):
            if threading.active_count() == 1: threading.Thread(target=serve, daemon=True).start()
            spend(seconds), jobs.put(1)
        def small_gain(): for_thread(8e-4)
        def for_pool(): spend(1e-4), pool.submit(never.wait)
        inbox, tasks = asyncio.Queue(), []
        async def consume():
            while await inbox.get(): await asyncio.Event().wait()
        async def for_task():
            if not tasks: tasks.append(asyncio.create_task(consume()))
            spend(1e-4), inbox.put_nowait(1)
        def for_exit(): spend(1e-4), kept.append([next(keys)])
        def record(): spend(1e-3), kept.append(bytes(300))
        @functools.lru_cache(100_000)
        def cached(key): return bytes(20_000)
        def filling(): spend(1e-3), cached(next(keys))
    """
    expected = {
        **dict.fromkeys(["for_thread", "for_pool", "for_task"], ("inconclusive", {"work-outlives-call"})),
        **dict.fromkeys(["for_exit", "small_gain"], ("inconclusive", {"may-defer-work", "gain-in-doubt"})),
        **dict.fromkeys(["record", "filling"], ("same", set())),
    }
    rows = two_sides(base, new, calls_to(*expected), "--soak", "0.1s", "--blocks", 2, "--rounds", 2).rows
    for name, (verdict, wanted) in expected.items():
        assert (name, rows[name]["verdict"], wanted - set(codes(rows[name]))) == (name, verdict, set())


@pytest.mark.slow
def test_memory_the_first_call_outputs_and_failures_reach_the_gate():
    base = """
        import numpy as np
        from clock import spend
        def plain():
            spend(1e-5)
            return 1
        planned = peak = few_kilobytes = leak = bounded = output = quick_start = plain
    """
    new = (
        base
        + """
        import collections
        kept, recent, first = [], collections.deque([bytes(2000) for _ in range(50)], 50), [1]
        def planned(): return spend(0.3 if first and first.pop() else 0) or plain()
        def quick_start(): return spend(5e-5 if first and first.pop() else 0) or plain()
        def peak(): return np.empty(2_000_000).ndim and plain()
        def few_kilobytes(): return bytes(8000) and plain()
        def leak(): return kept.append(bytes(2000)) or plain()
        def bounded(): return recent.append(bytes(2000)) or plain()
        def output(): return plain() + 1
    """
    )
    names = calls_to("planned", "quick_start", "peak", "few_kilobytes", "leak", "bounded", "output", "missing")
    rows = two_sides(base, new, names, "--blocks", 2, "--rounds", 2).rows
    changed = {
        (row["case"], name) for row in rows.values() for name, m in row["metrics"].items() if m["verdict"] != "same"
    }
    assert changed == {("planned", "cold"), ("peak", "memory")}
    assert rows["peak"]["metrics"]["memory"]["new"] == pytest.approx(16e6, rel=0.01)
    assert {row["case"] for row in rows.values() if "leaks" in codes(row)} == {"leak"}
    assert 2000 <= int(re.search(r"keeps about (\d+) bytes", said(rows["leak"]))[1]) <= 2200
    assert (gate("slower,broken").code, "not judged" in gate("slower").err) == (0, True)
    for word in ("cold", "memory", "outputs-differ", "failing"):
        assert (gate(word).code, gate(word).err.startswith("gate failed: 1 ")) == (1, True)
    assert all(words in gate("strict").err for words in ("first call", "more memory", "different work", "failing"))


@pytest.mark.slow
def test_memory_of_torch_native_code_and_children_is_seen():
    rows = measure('''
        [benchmarks]
        tensor = { setup = "import torch", run = "torch.ones(25_000).sum()" }
        child = { setup = "import subprocess, sys", run = "subprocess.run([sys.executable, '-Sc', 'import time; x = b\\"1\\" * 50_000_000; time.sleep(0.05)']).returncode" }
        [benchmarks.native]
        setup = "import mmap"
        run = """
        with mmap.mmap(-1, 4_000_000) as pages:
            for start in range(0, 4_000_000, 4096): pages[start] = 1
        """
    ''').rows
    assert rows["tensor"]["peak_memory"] == pytest.approx(100_000, abs=5000)
    assert rows["native"]["peak_memory"] == pytest.approx(4e6, abs=5e5)
    assert 50e6 < rows["child"]["peak_memory"] < 70e6


@pytest.mark.slow
def test_other_ways_to_look_faster_are_pointed_out(two_cpus):
    base = """
        import numpy as np, time
        def swallows(): return 1
        def rounds(): return np.ones(3)
        def stamped(): return time.time_ns()
        __version__ = "1.2.3"
        def signed(): return [f"lib {__version__}", "11.2.3", "<Node at 0x7f0000000010>"]
        def no_collection(): pass
        def pins(): pass
        async def forgets(): pass
    """
    new = """
        import asyncio, gc, numpy as np, os, time
        def swallows(): pass
        def rounds(): return np.ones(3, "float32")
        def stamped(): return time.time_ns()
        __version__ = "1.2.4.dev1"
        def signed(): return [f"lib {__version__}", "11.2.3", "<Node at 0x7f0000000ab0>"]
        def no_collection(): gc.disable()
        def pins(): os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        async def forgets(): asyncio.create_task(asyncio.sleep(60))
    """
    expected = {
        "swallows": "outputs-differ",
        "rounds": "outputs-differ",
        "no_collection": "runtime-differs",
        "pins": "threads-not-as-asked",
        "forgets": "work-outlives-call",
    }
    rows = two_sides(base, new, calls_to("stamped", "signed", *expected), "--blocks", 1, "--rounds", 2).rows
    assert {name: code for name, code in expected.items() if code in codes(rows[name])} == expected
    assert "outputs-differ" not in codes(rows["stamped"]) + codes(rows["signed"])


def test_an_output_whose_objects_all_refer_to_each_other_does_not_hang_the_comparison():
    lib = """
        import sys
        sys.modules["_perfkit.worker.checking.calls"]._MOST_PARTS //= 20  # The real limit takes seconds to reach.
        class Node: pass
        nodes = [Node() for _ in range(2000)]
        for node in nodes: node.neighbours = nodes
        def graph(): return nodes
    """
    assert two_sides(lib, lib, calls_to("graph"), "--smoke", "--timeout", "30s").rows["graph"]["new"]["status"] == "ok"


def test_one_block_gives_no_verdict_and_more_blocks_do_not_take_one_back(fake_workers):
    sides = ("from clock import spend\ndef work(): spend(1e-3)", "from clock import spend\ndef work(): spend(1.5e-3)")
    verdicts = [two_sides(*sides, calls_to("work"), "--blocks", blocks).rows["work"]["verdict"] for blocks in (1, 2, 3)]
    assert verdicts == ["inconclusive", "slower", "slower"]


def test_a_benchmark_that_mocks_the_clocks_is_timed_by_the_real_ones():
    outcome = measure("""
        [benchmarks.a]
        setup = "import time; sleep = time.sleep; time.perf_counter = time.monotonic = time.time = lambda: 0.0"
        run = "sleep(0.002)"
    """)
    assert outcome.rows["a"]["min"] >= 0.002


def test_cold_code_is_not_taken_for_a_cache():
    write("clock.py", FAKE_CLOCK)
    write("lib.py", """
        import functools, sys
        from clock import spend
        sys.modules["_perfkit.worker.observing.probes"].page_faults = lambda: 0  # they take no time on this clock
        is_cold, entry = True, []
        def cold(seconds, value):
            global is_cold
            spend(seconds if is_cold else 1e-7)
            is_cold = False
            return value
        @functools.cache
        def slow_count():
            spend(3e-4)
            return 7
        def memoised():
            spend(1e-7)
            return slow_count()
    """)  # fmt: skip
    rows = measure("""
        [benchmarks.lookup]
        setup = "import lib"
        run.small_number = "lib.cold(3e-4, 7)"
        run.same_object = "lib.cold(5e-5, lib.entry)"
        run.memoised = "lib.memoised()"
    """).json["rows"]
    assert [row["candidate"] for row in rows if "first-call-only" in codes(row)] == ["memoised"]


@pytest.mark.parametrize("stalled_call", [2, 3])
def test_a_stall_at_the_start_of_the_soak_does_not_shorten_the_samples(stalled_call):
    write("clock.py", FAKE_CLOCK)
    write("lib.py", f"""
        import sys, clock
        calls, lost = 0, 0.0
        sys.modules["_perfkit.worker.timing.clock"].cpu = lambda: clock.now - lost
        def quick():
            global calls, lost
            calls += 1
            clock.spend(1e-5)
            if calls == {stalled_call}:
                lost = 1.0
                clock.spend(lost)
    """)  # fmt: skip
    (row,) = measure("""
        [benchmarks.quick]
        setup = "import lib"
        run = "lib.quick()"
    """).json["rows"]
    assert row["plan"]["loops"] == [30]
