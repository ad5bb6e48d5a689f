"""The requests that a row's process answers."""

import gc
import importlib.util
import time

from . import imports, probes, snippets, timers
from .backends import Absent, Backend, open_backend
from .controls import Controls
from .inputs import CaseData
from .protocol import Channel, Message, Place, Program
from .row import Row, Wrong
from .sampling import Sampler

# Beyond this, a call is too dear to repeat for the sake of a better estimate or of tracing it.
_SLOW_CALL = 0.05
# Below this, growth of the resident set is mostly code being paged in.
_RESIDENT_NOISE = 1 << 20


class Session:
    _program: Program
    _data: CaseData
    _backend: Backend
    _row: Row
    _controls: Controls
    _environment: imports.EnvironmentWatch

    def __init__(self, channel: Channel, sampler: Sampler) -> None:
        self._channel, self._sampler = channel, sampler
        self._place = Place("", "", "")
        self._arm = 0
        self._files = imports.FileWatch()
        self._first_checksums: dict[str, int] = {}
        self._changed_inputs: set[str] = set()
        self._padding: list[bytearray] = []

    def serve(self) -> None:
        while True:
            arguments = self._channel.receive()
            try:
                reply = getattr(self, "do_" + arguments.pop("do"))(**arguments)
            except BaseException as error:
                reply = self._failure(error)
            self._channel.send(reply)

    def _failure(self, error: BaseException) -> Message:
        status = "skipped" if isinstance(error, Absent) else "wrong" if isinstance(error, Wrong) else "failed"
        if status != "failed" and error.args:
            message, traceback = str(error), None
        else:
            cause = error.__cause__ if isinstance(error, Wrong) else None
            message, traceback = snippets.describe(cause or error, self._place.suite_name)
        return {
            "status": status,
            "message": message,
            "traceback": traceback,
            **imports.provenance(self._place),
        }

    def do_shift_heap(self, seed: int) -> Message:
        self._padding = probes.shift_heap(seed)
        return {}

    def do_open(self, program: Message, place: Message, folder: str, arm: int, timed: bool) -> Message:
        self._program, self._place, self._arm = Program.from_message(program), Place(**place), arm
        imports.enter(self._place)
        if not timed:
            self._environment = imports.EnvironmentWatch()
            if self._place.helpers or self._place.root:
                self._files.start()
        self._data = CaseData(self._program, self._place, folder)
        return {}

    def do_probe(self, threads: int) -> Message:
        """Raise Absent unless this row's modules, backend and device are all here."""
        for name in self._program.requires:
            try:
                found = importlib.util.find_spec(name)
            except ModuleNotFoundError:
                found = None
            if found is None:
                raise Absent(f"the module {name} is not installed")
        return open_backend(self._program, threads).identity()

    def do_prepare(self) -> Message:
        return {**self._data.prepare(), **self._loaded()}

    def do_set_up(self, threads: int, findings: list[str]) -> Message:
        """`findings` are what an earlier process of this row learnt about timing it."""
        self._backend = open_backend(self._program, threads)
        self._row = Row(self._program, self._data, self._backend, self._arm)
        self._row.timer.findings.update(findings)
        return {}

    def do_first_call(self) -> Message:
        return {"seconds": self._row.call()[1]}

    def do_prepare_checks(self) -> Message:
        self._row.store_own_expected()
        self._first_checksums = self._row.input_checksums()
        return {}

    def do_checked_first_call(self, keep_output: bool, compare_with: int | None) -> Message:
        value, seconds = self._row.call()
        result = self._row.result(value)
        self._row.verify(result)
        differs = self._row.compare_output(result, compare_with) if keep_output else None
        self._look_at_inputs()
        return {"seconds": seconds, "differs": differs, **self._row.describe(result)}

    def do_calibrate(self, sample_seconds: float) -> Message:
        """What a warm call costs, in time and in memory."""
        cost = 0.0

        def one_call() -> None:
            nonlocal cost
            start = time.perf_counter()
            self._row.timer(1)
            cost = time.perf_counter() - start

        memory = probes.resident_growth(one_call)
        if cost < _SLOW_CALL:
            cost = timers.calibrate(self._row.timer, sample_seconds)
            traced = probes.traced_peak(lambda: self._row.timer(1))
            memory = max(traced, memory if memory and memory > _RESIDENT_NOISE else 0)
        on_device = self._backend.peak_memory(lambda: self._row.timer(1))
        return {"cost": cost, "peak_memory": memory, "device_memory": on_device}

    def _findings(self) -> dict[str, str]:
        return {code: timers.NOTES[code] for code in sorted(self._row.timer.findings)}

    def do_report(self) -> Message:
        self._look_at_inputs()
        return {
            "changed_inputs": sorted(self._changed_inputs),
            "changed_environment": self._environment.changed,
            "findings": self._findings(),
            "runtime": self._backend.runtime(),
            "unfenced": self._backend.uses_gpu_unfenced(),
            **probes.software(),
            **self._loaded(),
        }

    def _look_at_inputs(self) -> None:
        now = self._row.input_checksums()
        self._changed_inputs.update(name for name, first in self._first_checksums.items() if now.get(name) != first)

    def _loaded(self) -> Message:
        return {
            "helpers": imports.helpers_loaded(self._place, self._files.opened),
            "own_files": imports.files_in_tree(self._place, self._files.opened | self._files.libraries),
            **imports.provenance(self._place),
        }

    def do_warm_up(self, loops: int, seconds: float) -> Message:
        start = time.perf_counter()
        while time.perf_counter() - start < seconds:
            self._row.timer(loops)
        return {}

    def do_measure(self, loops: int, warmups: int, values: int, rewarm: bool) -> Message:
        def sample(loops: int) -> Message:
            if rewarm:
                self._row.timer(1)
            before = probes.page_faults()
            timing = self._row.timer(loops)
            after = probes.page_faults()
            return {**timing._asdict(), "faults": None if before is None or after is None else after - before}

        run = self._sampler.run(self._channel, sample, loops, warmups, values)
        facts = {"affinity": probes.affinity(), "memory": probes.resident_peak(), "gc": gc.isenabled()}
        return {**run, **facts, "findings": self._findings()}

    def do_check_again(self) -> Message:
        if not self._program.stateful and (self._program.expect or self._program.check):
            self._row.verify(self._row.result(self._row.call()[0]))
        return {}

    def do_profile(self, seconds: float, path: str) -> Message:
        self._row.profile(seconds).dump_stats(path)
        return {}

    def do_provenance(self) -> Message:
        return imports.provenance(self._place)

    def do_start_controls(self) -> Message:
        self._controls = Controls()
        return {}

    def do_controls(self) -> Message:
        return {"seconds": self._controls.sample()}
