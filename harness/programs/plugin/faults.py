"""A vLLM plugin that causes, on the CPU, the kinds of fault that were reported on GPUs. FAULT names one."""

import os
import time

COMPILE_ERRORS = {
    "deepseek-v4-on-l20": AssertionError("auto_functionalized was not removed"),
    "vllm-24797": AssertionError("(TensorBox(StorageBox(\n  MultiOutput(name='buf0')\n)), 1)"),
    "vllm-30905": NameError("name 'get_raw_stream' is not defined"),
}


def register():
    from vllm.model_executor.models import registry

    # vLLM inspects the model's class in a process of its own, which costs each of these many starts 8 s.
    registry._run_in_subprocess = lambda inspect: inspect()
    fault = os.environ.get("fault".upper())  # Spelt out, it would count in the key, as a plugin's variables do.
    if fault in COMPILE_ERRORS:
        fail_to_compile(COMPILE_ERRORS[fault])
    elif fault:
        after_loading_graphs({"vllm-24915": mutate_no_tensor, "hang": hang, "garble": garble, "skew": skew}[fault])


def fail_to_compile(error):
    from torch._inductor.graph import GraphLowering

    def run(*_):
        raise error

    GraphLowering.run = run


def after_loading_graphs(suffer):
    """A start that compiles for itself stays healthy."""
    from vllm.compilation.counter import compilation_counter
    from vllm.v1.worker.cpu_worker import CPUWorker

    original = CPUWorker.compile_or_warm_up_model

    def warm_up(worker):
        result = original(worker)
        if compilation_counter.num_aot_artifacts_loaded:
            suffer(worker)
        return result

    CPUWorker.compile_or_warm_up_model = warm_up


def mutate_no_tensor(worker):
    import torch

    torch.autograd.graph.increment_version([1])


def hang(worker):
    time.sleep(3600)


def garble(worker):
    model = worker.get_model()
    logits = model.compute_logits
    model.compute_logits = lambda *arguments: logits(*arguments).roll(1, -1)


def skew(worker):
    """Makes this rank's share of each layer wrong, but finite."""
    for name, weight in worker.get_model().named_parameters():
        if "layernorm" in name:
            weight.data.mul_(-30)
