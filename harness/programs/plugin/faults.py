"""A plugin of vLLM and SGLang that causes, on the CPU, faults like those reported on GPUs. FAULT names one."""

import os
import sys
import time
from pathlib import Path

COMPILE_ERRORS = {
    "deepseek-v4-on-l20": AssertionError("auto_functionalized was not removed"),
    "vllm-24797": AssertionError("(TensorBox(StorageBox(\n  MultiOutput(name='buf0')\n)), 1)"),
    "vllm-30905": NameError("name 'get_raw_stream' is not defined"),
}


def register():
    from vllm.model_executor.models import registry

    # vLLM inspects the model's class in a process of its own, which costs each of these many starts 8 s.
    registry._run_in_subprocess = lambda inspect: inspect()
    arrange_fault(after_loading_graphs)


def register_in_sglang():
    if "--multiprocessing-fork" in sys.orig_argv:
        import torch

        torch.Tensor.pin_memory = lambda tensor: tensor  # LoRA asks for this, even on the CPU.
        log_builds()
        arrange_fault(after_loading_kernels)


def arrange_fault(on_a_cache):
    fault = os.environ.get("fault".upper())  # Spelt out, it would count in the key, as a plugin's variables do.
    if fault in COMPILE_ERRORS:
        fail_to_compile(COMPILE_ERRORS[fault])
    elif fault:
        on_a_cache({"vllm-24915": mutate_no_tensor, "hang": hang, "garble": garble, "skew": skew}[fault])


def log_builds():
    from torch._inductor.cpp_builder import CppBuilder

    def build(builder, original=CppBuilder.build):
        if builder.get_target_file_path().endswith(".main.so"):
            print("plugin: building a kernel", file=sys.stderr)
        original(builder)

    CppBuilder.build = build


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
            suffer(worker.get_model())
        return result

    CPUWorker.compile_or_warm_up_model = warm_up


def after_loading_kernels(suffer):
    from sglang.srt.managers.scheduler import Scheduler

    original = Scheduler.init_all_cuda_graphs

    def warm_up(scheduler):
        """It comes first, since the compiled graph has its own copy of the weights."""
        if any(Path(os.environ["TORCHINDUCTOR_CACHE_DIR"]).rglob("*.so")):
            suffer(scheduler.tp_worker.model_runner.model)
        original(scheduler)

    Scheduler.init_all_cuda_graphs = warm_up


def mutate_no_tensor(model):
    import torch

    torch.autograd.graph.increment_version([1])


def hang(model):
    time.sleep(3600)


def garble(model):
    """Gives each token another's logit."""
    if hasattr(model, "compute_logits"):
        logits = model.compute_logits
        model.compute_logits = lambda *arguments: logits(*arguments).roll(1, -1)
    else:
        model.lm_head.weight.data.copy_(model.lm_head.weight.roll(1, 0))


def skew(model):
    """Makes this rank's share of each layer wrong, but finite."""
    for name, weight in model.named_parameters():
        if "layernorm" in name:
            weight.data.mul_(-30)
