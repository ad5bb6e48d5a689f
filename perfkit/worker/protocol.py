"""What the parent and a worker say to each other: one JSON object a line, on a socket of their own."""

import ast
import json
import socket
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self

Message = dict[str, Any]

# Names that every row's namespace provides.
PROVIDED_NAMES = ("host", "np", "rng", "xp", "device", "to_device", "to_host", "here", "cuda_kernel")


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self._pending = b""

    def send(self, message: Message) -> None:
        self.connection.sendall(json.dumps(message).encode() + b"\n")

    def receive(self) -> Message:
        """The next message. A timeout loses nothing, so the call may be repeated."""
        while b"\n" not in self._pending:
            chunk = self.connection.recv(4096)
            if not chunk:
                raise EOFError
            self._pending += chunk
        line, _, self._pending = self._pending.partition(b"\n")
        message: Message = json.loads(line)
        return message


@dataclass(frozen=True)
class Snippet:
    key: str  # as in the suite: benchmarks.matmul.run
    text: str
    line: int  # of its first line in the suite's file

    def names(self) -> set[str]:
        return {node.id for node in ast.walk(ast.parse(self.text)) if isinstance(node, ast.Name)}


@dataclass(frozen=True)
class Program:
    """Everything that one row runs."""

    run: Snippet
    params: dict[str, Any] = field(default_factory=dict)
    inputs: dict[str, Snippet] = field(default_factory=dict)
    setup: tuple[Snippet, ...] = ()
    before: Snippet | None = None
    result: Snippet | None = None
    expect: Snippet | None = None
    check: Snippet | None = None
    counters: Snippet | None = None
    work: dict[str, Snippet] = field(default_factory=dict)
    rtol: float | None = None
    atol: float | None = None
    backend: str = "numpy"
    device: str = "cpu"
    tf32: bool = False
    requires: tuple[str, ...] = ()
    seed: int = 0
    stateful: bool = False
    transfer: bool = False
    timer: str = "wall"
    cache: str = "warm"

    def snippets(self) -> list[Snippet]:
        """Those that define the row; declared work only describes it."""
        optional = (self.before, self.run, self.result, self.expect, self.check, self.counters)
        return [*self.inputs.values(), *self.setup, *filter(None, optional)]

    @classmethod
    def from_message(cls, message: Message) -> Self:
        fields: Message = message | {"setup": tuple(Snippet(**snippet) for snippet in message["setup"])}
        for key in ("run", "before", "result", "expect", "check", "counters"):
            fields[key] = message[key] and Snippet(**message[key])
        for key in ("inputs", "work"):
            fields[key] = {name: Snippet(**snippet) for name, snippet in message[key].items()}
        return cls(**fields)


@dataclass(frozen=True)
class Place:
    """Where a row's code comes from."""

    suite_name: str
    here: str
    cwd: str
    helpers: tuple[str, ...] = ()  # relative to `here`
    root: str | None = None  # the tree under test, when revisions are compared
    import_paths: tuple[str, ...] = ()
    project: tuple[str, ...] = ()  # top-level names that must come from `root`
    foreign_roots: tuple[str, ...] = ()  # trees that nothing may come from
    prefer_installed: bool = False  # the interpreter's own packages are what is under test


def names_in(snippets: Iterable[Snippet]) -> set[str]:
    return set().union(*(snippet.names() for snippet in snippets))
