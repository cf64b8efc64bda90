"""One rank of the toy server, in either engine's shape."""

import random
import sys
import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import toy_engine as toy
import toy_peers


@contextmanager
def models():
    """The hook takes the digest of models with no tensors: one for each weight."""
    sys.modules["torch"] = SimpleNamespace()
    yield [SimpleNamespace(state_dict=lambda keep_vars: {})] * (1 + int(toy.setting("TOY_WEIGHTS", "0")))
    del sys.modules["torch"]


class ToyWorker:
    is_open, is_dead = False, False

    def __init__(self, rank, nodes):
        self.rank, self.nodes = rank, nodes

    def begin(self, model, helper):
        self.model, self.helper = model, helper
        self.restored = self.helper.exists()
        self.fault = toy.chosen_fault(self.restored, self.model.exists())
        self.peers = toy_peers.meet(self.nodes, self.rank)

    def warm_up(self):
        self.loaded = toy.compile_or_load(self.fault, self.model, self.helper)
        toy_peers.barrier(self.peers)

    def execute_model(self, request=None, waiting=1):
        """The least of all ranks' outputs, so that one wrong rank makes the answer wrong."""
        request = request or {}
        if self.fault == "slow-request":
            threading.Event().wait()
        if self.fault == "late-error" and self.is_open:
            raise RuntimeError("an illegal memory access")
        if self.is_dead or (self.fault == "sampling-crash" and request.get("temperature")):
            self.is_dead = True
            raise RuntimeError("an illegal memory access")
        if self.fault in ("no-tokens", "random"):
            return None if self.fault == "no-tokens" else -1 - 99 * random.random()
        length = len(request.get("prompt", ""))
        is_hit = {"long-prompts": length > 1000, "one-length": length == 54, "batches": waiting > 30}.get(self.fault)
        own = toy.load(self.model) - float(toy.setting("TOY_WEIGHTS", "0"))
        own += toy.error_in_answer("wrong" if is_hit else self.fault)
        if self.rank:
            return own
        for peer in self.peers:
            peer.send("run")
        return min([own, *(float(peer.receive()) for peer in self.peers)])

    def follow_leader(self):
        [leader] = self.peers
        while leader.receive():
            leader.send(self.execute_model())

    def status(self):
        seconds = round(time.monotonic() - toy.BEGAN, 3)
        return {"restored": self.restored, "loaded": self.loaded, "compiled": 1 - self.loaded, "seconds": seconds}
