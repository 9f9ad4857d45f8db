"""Messages between the user's process and its child."""

import _socket
import socket
import struct
from collections.abc import Callable

HEADER = struct.Struct("Q")  # The length of the message that follows.
CHUNK_BYTES = 2**16
NO_SIGNAL = getattr(socket, "MSG_NOSIGNAL", 0)  # The user's program may die of a broken pipe.


class Channel:
    """One end of a pair of sockets. An empty message says that the sender is at work.

    Args:
        on_silence: Called each time that the socket's timeout passes. It raises to end the wait.
    """

    def __init__(self, end: socket.socket, on_silence: Callable[[], None] = lambda: None) -> None:
        self.socket = end
        self._on_silence = on_silence
        self._received = bytearray()

    def send(self, message: bytes) -> None:
        rest = memoryview(HEADER.pack(len(message)) + message)
        while rest:
            try:
                # The child refuses the subclass's `send` to the env.
                rest = rest[_socket.socket.send(self.socket, rest, NO_SIGNAL) :]
            except TimeoutError as error:
                self._wait_on(error)

    def receive(self) -> bytes:
        """Raises `EOFError` if the other end is closed."""
        (size,) = HEADER.unpack(self._read(HEADER.size))
        return self._read(size)

    def _read(self, size: int) -> bytes:
        received = self._received
        while len(received) < size:
            try:
                chunk = self.socket.recv(CHUNK_BYTES)
            except TimeoutError as error:
                self._wait_on(error)
                continue
            if not chunk:
                raise EOFError
            received += chunk
        message = bytes(received[:size])
        del received[:size]
        return message

    def _wait_on(self, error: TimeoutError) -> None:
        # An alarm of the user's own may raise this too, from a frame of its handler.
        if error.__traceback__ is not None and error.__traceback__.tb_next is not None:
            raise error
        self._on_silence()
