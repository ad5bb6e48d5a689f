"""The socket between the parent and a worker, which carries one message on each line of JSON."""

import json
import socket
from dataclasses import FrozenInstanceError, dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:  # a worker may run in Python 3.10, which lacks it
    dataclass_transform = lambda **_: lambda marked: marked  # noqa: E731

_TYPE = "\0type"
_message_types: dict[str, type] = {}


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Message:
    """Every subclass is a frozen dataclass that can cross the channel.

    Generating the methods below for each of them would add a sixth to the time that a worker takes to start.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        _message_types[cls.__name__] = dataclass(eq=False, repr=False)(cls)

    def __setattr__(self, name: str, value: object) -> None:
        if name in self.__dict__:
            raise FrozenInstanceError(name)
        self.__dict__[name] = value

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({vars(self)})"


class Channel:
    def __init__(self, connection: socket.socket, *, takes_descriptors: bool = False) -> None:
        self.connection, self._takes_descriptors = connection, takes_descriptors
        self.descriptors: list[int] = []  # those that came with the last message
        self._pending = b""
        self._encode = json.JSONEncoder(default=lambda message: {_TYPE: type(message).__name__, **vars(message)}).encode
        self._decode = json.JSONDecoder(object_hook=_as_message).decode

    def send(self, message: object, descriptors: list[int] | None = None) -> None:
        line = self._encode(message).encode() + b"\n"
        if descriptors:
            socket.send_fds(self.connection, [line], descriptors)
        else:
            self.connection.sendall(line)

    def receive(self) -> Any:
        """Return the next message. A timeout loses nothing, so the call may be repeated."""
        while b"\n" not in self._pending:
            if self._takes_descriptors:
                chunk, self.descriptors, _, _ = socket.recv_fds(self.connection, 4096, 2)
            else:
                chunk = self.connection.recv(4096)
            if not chunk:
                raise EOFError
            self._pending += chunk
        line, _, self._pending = self._pending.partition(b"\n")
        return self._decode(line.decode())


def _as_message(fields: dict[str, Any]) -> Any:
    return _message_types[fields.pop(_TYPE)](**fields) if _TYPE in fields else fields
