"""The socket between the parent and a worker, which carries one message on each line of JSON."""

import json
import socket
from typing import Any

from .protocol import message_types

_TYPE = "\0type"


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
        """The next message. A timeout loses nothing, so the call may be repeated."""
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
    return message_types[fields.pop(_TYPE)](**fields) if _TYPE in fields else fields
