"""models.py TINY_MODEL DIR [NAME...]: download or make the models that the tests serve, each as DIR/NAME."""

import json
import os
import shutil
import sys
from pathlib import Path

os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_IMPLICIT_TOKEN="1", HF_HUB_DISABLE_PROGRESS_BARS="1")
TINY, MODELS = Path(sys.argv[1]), Path(sys.argv[2])
PRETRAINED = {
    "chat": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "embedding": "sentence-transformers/all-MiniLM-L6-v2",
    "speech": "openai/whisper-tiny",
}


def download(name, folder):
    from huggingface_hub import snapshot_download

    wanted, unwanted = ["*.json", "*.txt", "model.safetensors"], ["onnx/*", "openvino/*", "runs/*"]
    snapshot_download(PRETRAINED[name], local_dir=folder, allow_patterns=wanted, ignore_patterns=unwanted)


def experts(folder):
    import torch
    from transformers import Qwen3MoeConfig, Qwen3MoeForCausalLM

    shutil.copytree(TINY, folder)
    tiny = json.loads((TINY / "config.json").read_text())
    shape = ("vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads")
    config = Qwen3MoeConfig(
        **{name: tiny[name] for name in (*shape, "max_position_embeddings", "initializer_range")},
        num_experts=4,
        num_experts_per_tok=2,
        moe_intermediate_size=128,
    )
    torch.manual_seed(0)
    Qwen3MoeForCausalLM(config).save_pretrained(folder)


def lora(folder):
    """An adapter for the tiny model."""
    import torch
    from safetensors.torch import save_file

    folder.mkdir()
    targets = ["q_proj", "v_proj"]
    config = {"peft_type": "LORA", "r": 8, "lora_alpha": 8, "target_modules": targets}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    torch.manual_seed(0)
    weights = {
        f"base_model.model.model.layers.{layer}.self_attn.{target}.lora_{half}.weight": torch.randn(shape) / 5
        for layer in range(6)
        for target in targets
        for half, shape in (("A", (8, 128)), ("B", (128, 8)))
    }
    save_file(weights, folder / "adapter_model.safetensors")


def quantised(method, folder):
    """The tiny model with random 4-bit projections. Like most such checkpoints, it does not list them."""
    import torch
    from safetensors.torch import load_file, save_file

    shutil.copytree(TINY, folder)
    settings = {"bits": 4, "group_size": 128, "quant_method": method}
    settings |= {"zero_point": True, "version": "gemm"} if method == "awq" else {"sym": True, "desc_act": False}
    config = json.loads((TINY / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({**config, "quantization_config": settings}))
    weights = load_file(TINY / "model.safetensors")
    torch.manual_seed(0)
    for name in [name for name in weights if name.endswith("_proj.weight")]:
        (outputs, inputs), layer = weights.pop(name).shape, name.removesuffix("weight")
        packed = (inputs, outputs // 8) if method == "awq" else (inputs // 8, outputs)
        weights[layer + "qweight"] = torch.randint(-(2**31), 2**31, packed, dtype=torch.int32)
        weights[layer + "qzeros"] = torch.full((inputs // 128, outputs // 8), 0x77777777, dtype=torch.int32)
        weights[layer + "scales"] = torch.full((inputs // 128, outputs), 0.04, dtype=torch.float16)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


MAKERS = {
    **{name: lambda folder, name=name: download(name, folder) for name in PRETRAINED},
    **{name: lambda folder, name=name: quantised(name, folder) for name in ("awq", "gptq")},
    "experts": experts,
    "lora": lora,
}

MODELS.mkdir(parents=True, exist_ok=True)
for name in sys.argv[3:] or MAKERS:
    if not (MODELS / name).exists():
        print(f"setup: getting the model {name}", file=sys.stderr)
        draft = MODELS / f".{name}"
        shutil.rmtree(draft, ignore_errors=True)
        try:
            MAKERS[name](draft)
        except OSError as error:
            sys.exit(f"setup: could not get the model {name}: {error}")
        draft.rename(MODELS / name)
