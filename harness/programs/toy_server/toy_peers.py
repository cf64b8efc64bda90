"""The pods of one server. As with a collective, each waits for the others, and ends when it loses one."""

import os
import queue
import socket
import threading
import time

from toy_engine import say, setting


class Peer:
    def __init__(self, connection):
        self._connection, self._lines = connection, queue.Queue()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self):
        try:
            for line in self._connection.makefile():
                self._lines.put(line.strip())
        finally:
            say("lost a peer")
            os._exit(1)

    def send(self, value):
        self._connection.sendall(f"{value}\n".encode())

    def receive(self):
        return self._lines.get()


def meet(nodes, rank):
    """The leader's workers, or a worker's leader."""
    if nodes == 1:
        return []
    host, _, port = setting("TOY_LEADER").rpartition(":")
    if not rank:
        with socket.create_server((setting("TOY_HOST", "127.0.0.1"), int(port))) as listener:
            return [Peer(listener.accept()[0]) for _ in range(nodes - 1)]
    while True:
        try:
            return [Peer(socket.create_connection((host, int(port))))]
        except OSError:
            time.sleep(0.05)


def barrier(peers):
    for peer in peers:
        peer.send("here")
    for peer in peers:
        peer.receive()
