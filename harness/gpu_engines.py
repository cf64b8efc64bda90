"""Real vLLM and SGLang on a GPU, with seeded random weights in Qwen3-8B's shape, for the tests and the benchmarks.

WARMSTART_TORCH_PYTHON names the Python that has the engine, if this one does not. WARMSTART_VLLM_FLAGS are added to
`vllm serve`.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from harness.engines import Engine, Served
from harness.tools import ROOT, missing

PYTHON = os.environ.get("WARMSTART_TORCH_PYTHON", sys.executable)
FLAGS = shlex.split(os.environ.get("WARMSTART_VLLM_FLAGS", ""))
# In nats. Inductor tunes some kernels by timing them, so two starts can round differently.
# One step of a bfloat16 logit between 4 and 8 is 0.031.
TOLERANCE = 0.05
QWEN3_8B = {
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "torch_dtype": "bfloat16",
    "hidden_act": "silu",
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 151936,
    "max_position_embeddings": 40960,
    "rope_theta": 1000000,
    "rms_norm_eps": 1e-6,
    "tie_word_embeddings": False,
}
_FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic", "fmt": "e4m3", "weight_block_size": [128, 128]}
MODELS = {"dense": QWEN3_8B, "FP8": {**QWEN3_8B, "quantization_config": _FP8}}

# Qwen3-30B-A3B's layers, but 12 of its 48.
EXPERTS = "mixture of experts"
_EXPERTS = QWEN3_8B | {"architectures": ["Qwen3MoeForCausalLM"], "model_type": "qwen3_moe", "hidden_size": 2048}
_EXPERTS |= {"num_hidden_layers": 12, "num_key_value_heads": 4, "intermediate_size": 6144}
_EXPERTS |= {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768, "norm_topk_prob": True}

# Other ways to serve the dense model.
SERVERS = ("dense with LoRA", "dense with a worker process")
# DeepGEMM compiles a kernel in about 4 s. With the default of 8,192 tokens a batch, its warm-up takes many minutes.
_FLAGS = {
    "FP8": ("--max-num-batched-tokens", "64", "--max-num-seqs", "32"),
    SERVERS[1]: ("--distributed-executor-backend", "mp"),
}


@dataclass(frozen=True)
class SglangModel:
    attention: str
    # The families that it fills besides Triton's and SGLang's JIT.
    families: tuple = ()
    flags: tuple = ()
    quantization: dict | None = None
    layers: int = 4
    sampling: str = "pytorch"


SGLANG_MODELS = {
    "dense in SGLang": SglangModel("triton", layers=36),
    "Triton in SGLang": SglangModel("triton"),
    "FP8 in SGLang": SglangModel(
        "triton", ("DeepGEMM",), ("--chunked-prefill-size", "64", "--fp8-gemm-backend", "deep_gemm"), _FP8
    ),
    "FlashInfer in SGLang": SglangModel("flashinfer", ("FlashInfer JIT",), sampling="flashinfer"),
    "ModelOpt FP8 in SGLang": SglangModel(
        "triton", ("FlashInfer autotuning",), quantization={"quant_method": "modelopt", "quant_algo": "FP8"}
    ),
    "FlashAttention 4 in SGLang": SglangModel("fa4", ("SGLang's CuTe objects",)),
    "torch.compile in SGLang": SglangModel(
        "triton", ("Inductor",), ("--enable-torch-compile", "--torch-compile-max-bs", "2")
    ),
}
_WEIGHTS = """
import pathlib, sys, torch
from safetensors.torch import save_file
torch.manual_seed(0)
def weight(*shape, scale=0.02):
    return (torch.randn(shape, device="cuda") * scale if shape[1:] else torch.ones(shape)).bfloat16().cpu()
shapes = {"self_attn.q_proj": (4096, 4096), "self_attn.k_proj": (1024, 4096), "self_attn.v_proj": (1024, 4096)}
shapes |= {"self_attn.o_proj": (4096, 4096), "self_attn.q_norm": (128,), "self_attn.k_norm": (128,)}
shapes |= {"mlp.gate_proj": (12288, 4096), "mlp.up_proj": (12288, 4096), "mlp.down_proj": (4096, 12288)}
shapes |= {"input_layernorm": (4096,), "post_attention_layernorm": (4096,)}
folder = pathlib.Path(sys.argv[1])
for first in range(0, 36, 9):
    named = {f"model.layers.{n}.{name}.weight": shapes[name] for n in range(first, first + 9) for name in shapes}
    layers = {name: weight(*shape) for name, shape in named.items()}
    save_file(layers, folder / f"layers-{first}.safetensors")
ends = {"model.embed_tokens.weight": weight(151936, 4096, scale=1), "lm_head.weight": weight(151936, 4096)}
save_file({**ends, "model.norm.weight": weight(4096)}, folder / "ends.safetensors")
"""
_ADAPTER = """
import json, pathlib, sys, torch
from safetensors.torch import save_file
folder, outputs = pathlib.Path(sys.argv[1]), {"q_proj": 4096, "v_proj": 1024}
folder.mkdir()
config = {"peft_type": "LORA", "r": 8, "lora_alpha": 8, "target_modules": list(outputs)}
(folder / "adapter_config.json").write_text(json.dumps(config))
torch.manual_seed(0)
weights = {
    f"base_model.model.model.layers.{layer}.self_attn.{name}.lora_{half}.weight": torch.randn(shape) / 50
    for layer in range(36) for name, size in outputs.items() for half, shape in (("A", (8, 4096)), ("B", (size, 8)))
}
save_file(weights, folder / "adapter_model.safetensors")
"""


@dataclass(frozen=True)
class GpuEngine(Engine):
    folder: Path = Path()

    def command(self, port, *flags):
        serve = [PYTHON, "-m", "vllm.entrypoints.cli.main", "serve", self.folder]
        # A fixed size for the KV cache lets several servers share the GPU.
        sizes = ["--max-model-len", "4096", "--kv-cache-memory-bytes", "2G", "--gpu-memory-utilization", "0.05"]
        return [*serve, *self._usual_flags(port), *sizes, *self.flags, *FLAGS, *flags]

    def _usual_flags(self, port):
        dummy = [] if any(self.folder.glob("*.safetensors")) else ["--load-format", "dummy"]
        return ["--host", "127.0.0.1", "--port", port, *dummy]

    def environment(self, scratch):
        """A new home and a new folder for temporary files, as a new pod has."""
        home = Path(tempfile.mkdtemp(prefix="home-", dir=scratch))
        (home / "tmp").mkdir()
        local = {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
        # A socket's path is limited to 107 bytes.
        places = {"HOME": str(home), "TMPDIR": str(home / "tmp"), "VLLM_RPC_BASE_PATH": tempfile.gettempdir()}
        return {**super().environment(scratch), **local, **places, "HF_HUB_OFFLINE": "1"}


@dataclass(frozen=True)
class GpuSglang(GpuEngine):
    def command(self, port, *flags):
        serve = [PYTHON, "-m", "sglang.launch_server", "--model-path", self.folder, "--grammar-backend", "none"]
        sizes = ["--context-length", "4096", "--max-total-tokens", "16384", "--mem-fraction-static", "0.9"]
        # The stand-in for its kernels holds on to each CUDA graph's tensors, so a large prefill would fill the GPU.
        sizes += ["--chunked-prefill-size", "256"]
        return [*serve, *self._usual_flags(port), *sizes, "--max-running-requests", "64", *self.flags, *flags]

    def environment(self, scratch):
        return {**super().environment(scratch), "SGLANG_HOST_IP": "127.0.0.1", "SGLANG_JIT_DEEPGEMM_FAST_WARMUP": "1"}


def versions(name=""):
    """The GPU's name, and the versions of that model's engine, torch and, if it is installed, FlashInfer."""
    engine = "SGLang" if name in SGLANG_MODELS else "vLLM"
    code = f"""
import importlib.metadata, json, torch, {engine.lower()} as engine
found = {{"device": torch.cuda.get_device_name(), "{engine}": engine.__version__, "torch": torch.__version__}}
found |= {{"FlashInfer": each.version for each in importlib.metadata.distributions(name="flashinfer-python")}}
print(json.dumps(found))
"""
    done = subprocess.run([PYTHON, "-c", code], capture_output=True, text=True)
    if done.returncode:
        missing(f"a GPU, and a Python with {engine}; name it in WARMSTART_TORCH_PYTHON")
    return json.loads(done.stdout.splitlines()[-1])


def gpu_engine(name, folder):
    """Writes the model's config, and a tokenizer that has a word for every token."""
    folder.mkdir()
    words = ["?", "The", "capital", "of", "France", "is", "Once", "upon", "a", "time"]
    words += [f"w{number}" for number in range(len(words), QWEN3_8B["vocab_size"])]
    config = {**MODELS, EXPERTS: _EXPERTS}.get(name, QWEN3_8B)
    if model := SGLANG_MODELS.get(name):
        config = config | {"num_hidden_layers": model.layers}
        config |= {"quantization_config": model.quantization} if model.quantization else {}
    files = {
        "config.json": config,
        "tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast"},
        "tokenizer.json": {
            "version": "1.0",
            "added_tokens": [],
            "pre_tokenizer": {"type": "Whitespace"},
            "model": {"type": "WordLevel", "unk_token": "?", "vocab": {word: at for at, word in enumerate(words)}},
        },
    }
    for file, content in files.items():
        (folder / file).write_text(json.dumps(content))
    path = os.pathsep.join(filter(None, [str(ROOT / "tests/gpu/plugin"), os.environ.get("PYTHONPATH")]))
    if model:
        flags = ("--attention-backend", model.attention, "--sampling-backend", model.sampling, *model.flags)
        return GpuSglang(flags=flags, path=path, ask=Served.ask_when_healthy, folder=folder)
    flags = _FLAGS.get(name, ())
    if name == SERVERS[0]:
        subprocess.run([PYTHON, "-c", _ADAPTER, folder / "adapter"], check=True)
        flags = ("--enable-lora", "--lora-modules", f"tuned={folder / 'adapter'}")
    return GpuEngine(flags=flags, path=path, folder=folder)


def write_weights(folder):
    """Writes the dense model's 16 GB of weights as files. An engine whose folder has them loads those."""
    folder.mkdir()
    subprocess.run([PYTHON, "-c", _WEIGHTS, folder], check=True)
    return sorted(folder.iterdir())
