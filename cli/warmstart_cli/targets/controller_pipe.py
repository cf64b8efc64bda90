"""Talks to the controller through `exec` in its pod, for the commands that need an administrator."""

import io
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any

import websocket
from kubernetes.stream import ws_client

from warmstart.admin import frames
from warmstart.errors import WarmstartError
from warmstart_cli.targets import pod_exec
from warmstart_operator.kube.client import Json, Kube

_COMMAND = ["python", "-m", "warmstart_operator", "admin"]
_CHUNK_BYTES = 1 << 18


def exchange(kube: Kube, pod: Json, sent: Iterable[bytes]) -> Iterator[bytes]:
    """Sends the frames and an empty one, and then yields the controller's."""
    session = pod_exec.open_session(kube, pod, pod["spec"]["containers"][0]["name"], _COMMAND, stdin=True)
    try:
        with closing(session):
            waiting = bytearray()
            for frame in sent:
                waiting += frames.encode(frame)
                if len(waiting) >= _CHUNK_BYTES:
                    _send(session.sock, waiting)
            waiting += frames.encode(b"")
            _send(session.sock, waiting)
            yield from frames.decode(io.BufferedReader(_Output(session.sock)).read)
    except (websocket.WebSocketException, ConnectionError) as error:
        raise WarmstartError(f"the connection to the controller broke ({error}); run the command again") from error


def _send(sock: Any, waiting: bytearray) -> None:
    for start in range(0, len(waiting), _CHUNK_BYTES):
        sock.send_binary(bytes([ws_client.STDIN_CHANNEL]) + waiting[start : start + _CHUNK_BYTES])
    waiting.clear()


class _Output(io.RawIOBase):
    """The command's standard output. The client's own reader would keep all of it in memory."""

    def __init__(self, sock: Any) -> None:
        self._sock = sock
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._rest:
            kind, data = self._sock.recv_data()
            if kind == websocket.ABNF.OPCODE_CLOSE:
                return 0
            self._rest = memoryview(data)[1:] if data[:1] == bytes([ws_client.STDOUT_CHANNEL]) else self._rest
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count
