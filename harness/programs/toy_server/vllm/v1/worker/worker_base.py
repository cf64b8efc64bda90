import toy_engine as toy
import toy_peers
from toy_worker import ToyWorker, models
from vllm.compilation.counter import compilation_counter
from vllm.model_executor.model_loader import utils


class Worker(ToyWorker):
    local_rank = 0

    def __init__(self, config):
        super().__init__(config.parallel_config.node_rank, config.parallel_config.nnodes)
        self.name = config.model_config.model

    def init_device(self):
        self.begin(*toy.kernels(self.rank, self.name))

    def load_model(self):
        toy.load_weights(self.fault)
        with models() as loaded:
            for model in loaded:
                utils.process_weights_after_loading(model)

    def determine_available_memory(self):
        toy_peers.barrier(self.peers)

    def initialize_from_config(self):
        pass

    def compile_or_warm_up_model(self):
        self.warm_up()
        compilation_counter.num_aot_artifacts_loaded += self.loaded
        compilation_counter.num_aot_artifacts_saved += not self.loaded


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
