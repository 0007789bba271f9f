"""A websocket load generator that costs little, because it shares the machine with the server that it measures."""

import contextlib
import socket
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.uri import parse_uri


def framed(payload: bytes, binary: bool = False) -> bytes:
    """A client's frame, made ahead of the timing."""
    return Frame(Opcode.BINARY if binary else Opcode.TEXT, payload).serialize(mask=True)


class Line:
    """A blocking websocket that sends ready-made frames."""

    def __init__(self, url: str, path: str) -> None:
        uri = parse_uri("ws" + url.removeprefix("http") + path)
        self.socket = socket.create_connection((uri.host, uri.port), timeout=120)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        handshake = ClientProtocol(uri)
        self.send = self.answer_ping = self.socket.sendall
        self.send(handshake.connect().serialize())
        self._buffer = b""
        while b"\r\n\r\n" not in self._buffer:
            self._buffer += self._receive()
        head, _, self._buffer = self._buffer.partition(b"\r\n\r\n")
        if b" 101 " not in head:
            raise ConnectionError(head.decode())

    def _receive(self) -> bytes:
        if data := self.socket.recv(1 << 18):
            return data
        raise ConnectionError("the server hung up")

    def read(self) -> list[bytes]:
        """Waits for at least one message, and returns all that are whole."""
        while not (messages := self._split()):
            self._buffer += self._receive()
        return messages

    def _split(self) -> list[bytes]:
        buffer, at, messages = self._buffer, 0, []
        while at + 2 <= len(buffer):
            length, start = buffer[at + 1], at + 2
            if length > 125:
                start += 2 if length == 126 else 8
                length = int.from_bytes(buffer[at + 2 : start])
            if start + length > len(buffer):
                break
            if buffer[at] & 15 == Opcode.PING:
                self.answer_ping(Frame(Opcode.PONG, buffer[start : start + length]).serialize(mask=True))
            else:
                messages.append(buffer[start : start + length])
            at = start + length
        self._buffer = buffer[at:]
        return messages

    def close(self) -> None:
        self.socket.close()


@contextlib.contextmanager
def peer_server() -> Iterator[tuple[str, int]]:
    """Gives its URL and process id."""
    with socket.create_server(("127.0.0.1", 0), backlog=200) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        command = [sys.executable, str(Path(__file__).with_name("peer_server.py")), str(listener.fileno())]
        with subprocess.Popen([command[0], "-P", *command[1:]], pass_fds=[listener.fileno()]) as process:
            try:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}", process.pid
            finally:
                process.kill()
