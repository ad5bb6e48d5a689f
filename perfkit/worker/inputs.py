"""A case's inputs: made once on the host, and handed to every arm."""

import contextlib
import os
import random
import sys
from pathlib import Path
from typing import Any

from . import checks, snippets, store
from .backends import Absent, Backend
from .backends.host import parts_of
from .imports import helper_modules
from .protocol import Message, Place, Program, names_in
from .snippets import Namespace


class Host(dict[str, Any]):
    """The inputs as they were on the host: `host["x"]`, or `host.x`."""

    def __init__(self, values: dict[str, Any]) -> None:
        super().__init__(values)
        self.__dict__.update(values)


def _is_array(value: Any) -> bool:
    return store.is_sparse(value) or type(value).__module__ == "numpy"


def _describe(array: Any) -> Message:
    parts = (
        [getattr(array.tocsr(), name) for name in ("data", "indices", "indptr")] if store.is_sparse(array) else [array]
    )
    return {
        "shape": list(map(int, array.shape)),
        "dtype": array.dtype.name,
        "bytes": sum(part.nbytes for part in parts),
    }


class CaseData:
    """The files in the run's scratch folder that belong to one case."""

    def __init__(self, program: Program, place: Place, folder: str) -> None:
        self._program, self._place, self._folder = program, place, folder
        self.names = names_in([*program.snippets(), *program.work.values()])

    def namespace(self, backend: Backend) -> Namespace:
        """The parameters and the provided names, with every random generator seeded."""
        program, here = self._program, Path(self._place.here)
        namespace: Namespace = {
            "__name__": "__perfkit__",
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
            namespace |= {"np": np, "xp": backend.xp, "rng": np.random.default_rng(program.seed)}
            np.random.seed(program.seed % 2**32)
        random.seed(program.seed)
        return namespace | helper_modules(self._place, self.names) | program.params

    def prepare(self) -> Message:
        """Evaluate the inputs and `expect`, store them, and describe the inputs."""
        os.makedirs(self._folder, exist_ok=True)
        namespace = self._evaluate()
        values = {name: namespace[name] for name in self._program.inputs}
        state = namespace["rng"].bit_generator.state if "rng" in namespace else None
        hashes = {name: store.digest(checks.plain(value, Backend().to_host)) for name, value in values.items()}
        self.save("inputs", (values, state), shared=True)
        if self._program.expect:
            # An `expect` that uses a name from `setup` is left for each row to evaluate.
            with contextlib.suppress(NameError):
                self.save("expected", self.evaluate_expected(namespace, values))
        moved = parts_of(tuple(value for name, value in values.items() if not name.startswith("_")))
        return {
            "hashes": hashes,
            "arrays": [_describe(part) for part in moved if getattr(part, "ndim", 0) and _is_array(part)],
        }

    def _evaluate(self) -> Namespace:
        namespace = self.namespace(Backend())
        for name, snippet in self._program.inputs.items():
            namespace[name] = snippets.evaluate(snippet, namespace)
        return namespace

    def host_inputs(self, rng: Any = None) -> Host:
        """A private copy of the inputs. `rng` is advanced past the numbers that they drew."""
        if not self._program.inputs:
            return Host({})
        if self.has("inputs"):
            values, state = self.load("inputs")
        else:  # not plain data, so each process makes its own from the same seed
            namespace = self._evaluate()
            values = {name: namespace[name] for name in self._program.inputs}
            state = namespace["rng"].bit_generator.state if "rng" in namespace else None
        if rng is not None and state:
            rng.bit_generator.state = state
        return Host(values)

    def evaluate_expected(self, namespace: Namespace, inputs: dict[str, Any]) -> Any:
        assert self._program.expect
        wide = Host(checks.widen(dict(inputs)))
        on_host = {"host": wide, "xp": sys.modules.get("numpy")}
        return snippets.evaluate(self._program.expect, namespace | wide | on_host)

    def save(self, name: str, value: Any, *, shared: bool = False) -> bool:
        """`shared` arrays are stored once for all cases; the others go when the case is done with them."""
        os.makedirs(self._folder, exist_ok=True)
        arrays = os.path.join(os.path.dirname(self._folder) if shared else self._folder, "arrays")
        return store.save(value, os.path.join(self._folder, name), arrays)

    def has(self, name: str) -> bool:
        return os.path.exists(os.path.join(self._folder, name))

    def load(self, name: str) -> Any:
        return store.load(os.path.join(self._folder, name))
