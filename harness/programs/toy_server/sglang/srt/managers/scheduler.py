import os
from pathlib import Path
from types import SimpleNamespace

import sglang.srt.layers.deep_gemm_wrapper.compile_utils  # noqa: F401
import toy_engine as toy
import toy_peers
from sglang.srt.compilation.backend import SGLangBackend
from sglang.srt.environ import envs
from sglang.srt.model_executor.model_runner import ModelRunner
from sglang.srt.model_executor.runner.flashinfer_autotune import flashinfer_autotune_cache_path


class Scheduler:
    def __init__(self, server_args):
        self.server_args, rank = server_args, server_args.node_rank
        self.init_model_config()
        self.runner = ModelRunner(rank, server_args.nnodes)
        self.runner.begin(
            SGLangBackend().folder() / f"{rank}/model.so", toy.kernel("TRITON_CACHE_DIR", f"{rank}.cubin")
        )
        self.runner.load_model()
        self.init_memory_pools()
        self.init_all_attention_backends()
        self.init_all_cuda_graphs()
        if self.runner.startup_weight_load:
            self.runner.finalize_startup_weight_load()

    def init_model_config(self):
        is_generation = toy.setting("TOY_RUNNER") != "pooling"
        self.model_config = SimpleNamespace(hf_config={}, is_generation=is_generation, context_len=2048, vocab_size=0)

    def init_memory_pools(self):
        toy_peers.barrier(self.runner.peers)

    def init_all_attention_backends(self):
        """Writes a file wherever SGLang does on a GPU."""
        deep_gemm, jit = Path(os.environ["DG_JIT_CACHE_DIR"], "cache/a"), Path(envs.SGLANG_JIT_CACHE_DIR.get())
        for path in (
            *(deep_gemm / "kernel.cu", deep_gemm / "kernel.cubin", jit / "rope/deps/rope.so"),
            *(jit / "rope/.staging-1/rope.o", Path(envs.SGLANG_CUTE_AOT_CACHE_DIR.get(), "attention.o")),
            flashinfer_autotune_cache_path(self.runner.rank),
            Path(envs.SGLANG_CACHE_DIR.get(), "paged_experts/weights"),
        ):
            path.exists() or toy.build(path)

    def init_all_cuda_graphs(self):
        self.runner.warm_up()

    def run_event_loop(self, *request):
        return self.runner.execute_model(*request)
