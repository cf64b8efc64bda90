import random
import sys
import threading
import time
from types import SimpleNamespace

import toy_engine as toy
from vllm import distributed
from vllm.compilation.counter import compilation_counter
from vllm.model_executor.model_loader import utils


class Worker:
    local_rank, is_open, is_dead = 0, False, False

    def __init__(self, config):
        self.rank, self.nodes = config.parallel_config.node_rank, config.parallel_config.nnodes
        self.name = config.model_config.model

    def init_device(self):
        self.model, self.helper = toy.kernels(self.rank, self.name)
        self.restored = self.helper.exists()
        self.fault = toy.chosen_fault(self.restored, self.model.exists())
        self.peers = distributed.meet(self.nodes, self.rank)

    def load_model(self):
        toy.load_weights(self.fault)
        sys.modules["torch"] = (
            SimpleNamespace()
        )  # The hook takes the digest of models with no tensors: one for each weight.
        for _ in range(1 + int(toy.setting("TOY_WEIGHTS", "0"))):
            utils.process_weights_after_loading(SimpleNamespace(state_dict=lambda keep_vars: {}))
        del sys.modules["torch"]

    def determine_available_memory(self):
        distributed.barrier(self.peers)

    def initialize_from_config(self):
        pass

    def compile_or_warm_up_model(self):
        self.loaded = toy.compile_or_load(self.fault, self.model, self.helper)
        compilation_counter.num_aot_artifacts_loaded += self.loaded
        compilation_counter.num_aot_artifacts_saved += not self.loaded
        distributed.barrier(self.peers)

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


class WorkerWrapperBase:
    def __init__(self, config):
        self.vllm_config, self.worker = config, Worker(config)

    def init_device(self):
        self.worker.init_device()


def start_worker(config):
    wrapper = WorkerWrapperBase(config)
    wrapper.init_device()
    for step in ("load_model", "determine_available_memory", "initialize_from_config", "compile_or_warm_up_model"):
        getattr(wrapper.worker, step)()
    return wrapper.worker
