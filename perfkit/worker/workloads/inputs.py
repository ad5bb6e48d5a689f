"""A case's inputs: made once on the host, and handed to every arm."""

import contextlib
import functools
import random
import sys
import types
import weakref
from operator import attrgetter
from pathlib import Path
from typing import Any

from ...protocol.draws import Draw
from ...protocol.messages import Inputs
from ...protocol.specs import INPUT_OBJECTS_FILE, Place, Snippets, names_in
from .. import snapshot
from ..backends import Absent, Backend
from ..backends.host import parts_of
from ..checking import store
from ..checking.values import is_sparse, plain, unlabelled, widen
from ..observing.looking import look
from ..tracing.imports import helper_modules
from . import compiling
from .compiling import Namespace
from .refilling import varied

_MODULE = "__perfkit__"
_HOST = Backend()


class Host(dict[str, Any]):
    """The inputs as they were on the host: `host["x"]`, or `host.x`."""

    def __init__(self, values: dict[str, Any]) -> None:
        super().__init__(values)
        self.__dict__.update(values)


def _describe(array: Any) -> tuple[list[int], str, int]:
    """Return the shape, dtype and bytes of an array, or of a sparse matrix in CSR form."""
    parts = attrgetter("data", "indices", "indptr")(array.tocsr()) if is_sparse(array) else [array]
    return list(map(int, array.shape)), array.dtype.name, sum(part.nbytes for part in parts)


def _digest(value: Any) -> str | None:
    return look(lambda: store.digest(plain(value, lambda part: unlabelled(_HOST.to_host(part)))), None)


def _unpacked(file: str | Path | None) -> dict[str, Any]:
    if not (file and Path(file).exists()):
        return snapshot.payloads.get(str(file), {})
    from ...protocol.objects import unpack  # only the interpreter of a `timeit` call is sure to have cloudpickle

    return unpack(file)


def _as_tuple(value: Any) -> Any:
    return tuple(map(_as_tuple, value)) if isinstance(value, list) else value


class CaseData:
    """A case's inputs and expected result, which its processes share through files."""

    draw: Draw | None = None  # if the inputs are no longer those of the suite's own seed

    def __init__(self, spec: Snippets, place: Place, folder: str) -> None:
        self._spec, self._place, self.files = spec, place, store.Folder(folder)
        self.sent: list[str] = []  # the names of the objects that came from a `timeit` call
        optional = (spec.before, spec.run, spec.result, spec.expect, spec.check, spec.counters)
        self.names = names_in([*spec.inputs.values(), *spec.setup, *filter(None, optional), *spec.work.values()])

    @property
    def seed(self) -> int:
        return self.draw.seed if self.draw else self._spec.seed

    def namespace(self, backend: Backend) -> Namespace:
        """Return a row's names. They also pass for a module, in which pickle finds the functions of `setup`."""
        self._row_names, data = self._fresh_namespace(backend, self.seed), weakref.proxy(self)

        def find(name: str) -> Any:
            # Through a weak reference, so that the row's arrays are freed with its workload.
            with contextlib.suppress(KeyError, ReferenceError):
                return data._row_names[name]
            raise AttributeError(name)

        sys.modules[_MODULE] = module = types.ModuleType(_MODULE)
        vars(module)["__getattr__"] = find
        self._row_names |= (sent := _unpacked(self._spec.payload))
        self.sent = [name for name, value in sent.items() if not isinstance(value, types.ModuleType)]
        return self._row_names

    def _fresh_namespace(self, backend: Backend, seed: int) -> Namespace:
        """Return the parameters and the provided names, with every random generator seeded."""
        spec, here = self._spec, Path(self._place.here)
        namespace: Namespace = {
            "__name__": _MODULE,
            "device": backend.device,
            "to_device": backend.to_device,
            "to_host": backend.to_host,
            "here": here,
            "cuda_kernel": lambda path, name, options=(): backend.cuda_kernel(here / path, name, options),
        }
        try:
            import numpy as np
        except ModuleNotFoundError:
            if self.names & {"np", "rng", "xp"}:
                raise Absent("numpy is not installed in this interpreter: pip install numpy") from None
        else:
            namespace |= {"np": np, "xp": backend.xp, "rng": np.random.default_rng(seed)}
            np.random.seed(seed % 2**32)
        random.seed(seed)
        tuples = {name: _as_tuple(value) for name, value in spec.params.items() if name in spec.tuples}
        return snapshot.variables | namespace | helper_modules(self._place, self.names) | spec.params | tuples

    def prepare(self) -> Inputs:
        """Evaluate the inputs and `expect`, store them, and describe the inputs."""
        values, state = self._inputs_in(namespace := self._evaluate())
        hashes = {name: digest for name, value in values.items() if (digest := _digest(value))}
        self.files.save("inputs", (values, state), shared=True)
        if self._spec.expect:
            # An `expect` that uses a name from `setup` is left for each row to evaluate.
            with contextlib.suppress(NameError):
                self.files.save("expected", self.evaluate_expected(namespace, values))
        moved = parts_of(tuple(value for name, value in values.items() if not name.startswith("_")))
        arrays = (part for part in moved if is_sparse(part) or type(part).__module__ == "numpy")
        return Inputs(hashes, [_describe(array) for array in arrays if getattr(array, "ndim", 0)])

    def _evaluate(self, draw: Draw | None = None) -> Namespace:
        held = {name: self._originals[name] for name in draw.held} if draw else {}
        namespace = self._fresh_namespace(_HOST, draw.seed if draw else self._spec.seed)
        if torch := sys.modules.get("torch") if draw else None:
            torch.default_generator.manual_seed(self.seed)
        namespace |= _unpacked(self._spec.payload and Path(self._spec.payload).with_name(INPUT_OBJECTS_FILE))
        for name, snippet in self._spec.inputs.items():
            namespace[name] = held[name] if name in held else compiling.evaluate(snippet, namespace)
        return namespace | {name: varied(namespace[name], draw) for name in self._spec.inputs.keys() - held if draw}

    @functools.cached_property
    def _originals(self) -> dict[str, Any]:
        return self._made(None)[0]

    def _made(self, draw: Draw | None) -> tuple[dict[str, Any], Any]:
        if not draw and self.files.has("inputs"):
            values, state = self.files.load("inputs")
            return values, state
        return self._inputs_in(self._evaluate(draw))  # each process makes its own from the same seed

    def _inputs_in(self, namespace: Namespace) -> tuple[dict[str, Any], Any]:
        """Return the inputs, and the state in which they left `rng`."""
        state = namespace["rng"].bit_generator.state if "rng" in namespace else None
        return {name: namespace[name] for name in self._spec.inputs}, state

    def host_inputs(self, rng: Any = None, *, shares_held: bool = False) -> Host:
        """Return a private copy of the inputs. `rng` is advanced past the numbers that they drew."""
        if not (self._spec.inputs or self.draw):
            return Host({})
        values, state = self._made(self.draw)
        if self.draw and self.draw.held and not shares_held:
            del self._originals  # they are given away, so the next draw loads its own
        if rng is not None and state:
            rng.bit_generator.state = state
        return Host(values)

    def evaluate_expected(self, namespace: Namespace, inputs: dict[str, Any]) -> Any:
        assert self._spec.expect
        wide = Host(widen(dict(inputs)))
        on_host = {"host": wide, "xp": sys.modules.get("numpy")}
        return compiling.evaluate(self._spec.expect, namespace | wide | on_host)
