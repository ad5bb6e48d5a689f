"""Finding what the code of a `timeit` call uses: the caller's variables, modules, libraries and GPUs."""

import ast
import contextlib
import dis
import gc
import logging
import sys
import sysconfig
import textwrap
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any


def names_read(snippets: Iterable[str]) -> list[str]:
    """Return the names that the snippets read before they have assigned them."""
    assigned, read = set[str](), list[str]()

    def scan(code: CodeType) -> None:
        for instruction in dis.get_instructions(code):
            if instruction.opname in ("LOAD_NAME", "LOAD_GLOBAL") and instruction.argval not in assigned:
                read.append(instruction.argval)
            elif instruction.opname == "STORE_NAME" and code.co_name == "<module>":
                assigned.add(instruction.argval)
            elif isinstance(instruction.argval, CodeType):
                scan(instruction.argval)

    for code in _compiled(snippets):
        scan(code)
    return list(dict.fromkeys(read))


def _compiled(snippets: Iterable[str]) -> Iterator[CodeType]:
    for text in snippets:
        with contextlib.suppress(SyntaxError, ValueError):  # the suite's own check reports it
            yield compile(textwrap.dedent(text), "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)


def _names_in(code: CodeType) -> set[str]:
    """Return every name that the code uses for a global variable, an attribute or an import."""
    return set(code.co_names).union(*(_names_in(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def is_own(module: object) -> bool:
    """Return whether a module is the user's own source file, which neither Python nor an installer has put there."""
    file = str(vars(module).get("__file__")) if issubclass(type(module), ModuleType) else ""
    is_installed = "-packages" in file or file.startswith(sysconfig.get_path("stdlib"))
    return file.endswith(".py") and not is_installed and vars(module)["__name__"].partition(".")[0] != "perfkit"


class Reach:
    """All that some objects refer to, short of the insides of libraries. No method of the objects is called.

    With `snippets`, the search also follows imports, and goes through the functions of the user's own modules.
    """

    def __init__(self, objects: Iterable[Any], snippets: Iterable[str] | None = None) -> None:
        self.modules: dict[str, ModuleType] = {}
        self.names = set[str]().union(*map(_names_in, _compiled(snippets or ())))
        self.gpus: dict[str, str] = {}  # the backend of each GPU that holds a tensor
        self._is_deep, self._seen = snippets is not None, dict[int, Any]()
        self._visit(objects)
        while self._is_deep and (unseen := [value for value in self._named() if id(value) not in self._seen]):
            self._visit(unseen)

    @property
    def packages(self) -> set[str]:
        """The top-level names of the modules, except for the script and the standard library."""
        tops = {name.partition(".")[0] for name in self.modules} - sys.stdlib_module_names - {"__main__", "perfkit"}
        return {name for name in tops if getattr(sys.modules.get(name), "__spec__", None)}

    @property
    def libraries(self) -> set[str]:
        """The installed packages, and those of the user's own that have compiled parts."""
        others = {name.partition(".")[0] for name, module in self.modules.items() if not is_own(module)}
        return self.packages & others

    def _named(self) -> Iterator[Any]:
        """Yield the modules that the code may import, and the variables of the user's modules that it may use."""
        own = [vars(module) for module in self.modules.values() if is_own(module)]
        for prefix in {"", *(f"{variables.get('__package__')}." for variables in own)}:
            yield from filter(None, (sys.modules.get(prefix + name) for name in self.names - {"__main__"}))
        yield from (variables[name] for variables in own for name in self.names & variables.keys())

    def _visit(self, objects: Iterable[Any]) -> None:
        pending = list(objects)
        while pending:
            if id(value := pending.pop()) not in self._seen:
                self._seen[id(value)] = value
                pending += self._parts_of(value)

    def _parts_of(self, value: Any) -> Iterable[Any]:
        kind = type(value)
        if issubclass(kind, ModuleType):
            self.modules[vars(value).get("__name__", "")] = value
            return ()
        if kind is FunctionType or issubclass(kind, type):
            return self._parts_of_definition(value)
        torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
        if torch and issubclass(kind, torch.Tensor) and value.is_cuda:
            self.gpus[str(value.device)] = "torch"
        elif cupy and issubclass(kind, cupy.ndarray):
            self.gpus[f"cuda:{value.device.id}"] = "cupy"
        parts = [] if issubclass(kind, logging.Logger) else gc.get_referents(value)  # a logger leads everywhere
        return [kind, *(part for part in parts if type(part) not in (int, float, str))]

    def _parts_of_definition(self, definition: Any) -> Iterable[Any]:
        module = sys.modules.get(str(definition.__module__))
        is_local = not module or module.__name__ == "__main__" or "<" in definition.__qualname__
        if not (is_local or (self._is_deep and is_own(module))):
            return [module]
        if isinstance(definition, type):
            return [module, *definition.__bases__, *vars(definition).values()]
        self.names |= (names := _names_in(definition.__code__))
        used = [definition.__globals__[name] for name in names & definition.__globals__.keys()]
        return [module, *used, definition.__closure__, definition.__defaults__, definition.__kwdefaults__]
