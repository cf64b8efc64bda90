"""A torch program that uses the hook's API: compiles a seeded transformer, runs it once, and notes how that went.

The default shape is that of an 8B model's layers. It runs in the Python that has torch, and needs nothing else.
"""

import argparse
import hashlib
import json
import time
from collections.abc import Callable
from pathlib import Path

from warmstart_hook import api

# isort: split
import torch
from torch import nn
from torch.nn import functional

HEAD, VOCABULARY, TOKENS = 128, 32_000, 128


class Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.sizes = (width, width // 4, width // 4)
        self.norms = nn.ModuleList(nn.RMSNorm(size) for size in (width, HEAD, HEAD, width))
        self.qkv = nn.Linear(width, sum(self.sizes), bias=False)
        self.out = nn.Linear(width, width, bias=False)
        self.up = nn.Linear(width, 6 * width, bias=False)
        self.down = nn.Linear(3 * width, width, bias=False)

    def forward(self, x: torch.Tensor, angles: torch.Tensor) -> torch.Tensor:
        parts = self.qkv(self.norms[0](x)).split(self.sizes, -1)
        q, k, v = (part.unflatten(-1, (-1, HEAD)).transpose(1, 2) for part in parts)
        q, k = rotate(self.norms[1](q), angles), rotate(self.norms[2](k), angles)
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        gate, up = self.up(self.norms[3](x)).chunk(2, -1)
        return x + self.down(functional.silu(gate) * up)


class Transformer(nn.Module):
    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, width)
        self.layers = nn.ModuleList(Layer(width) for _ in range(layers))
        self.norm = nn.RMSNorm(width)
        self.head = nn.Linear(width, VOCABULARY, bias=False)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        frequencies = 1e6 ** -(torch.arange(0, HEAD, 2, device=tokens.device) / HEAD)
        angles = torch.arange(tokens.shape[1], device=tokens.device)[:, None] * frequencies
        x = self.embedding(tokens)
        for layer in self.layers:
            x = layer(x, angles)
        return self.head(self.norm(x[:, -1])).float().log_softmax(-1)


def rotate(x: torch.Tensor, angles: torch.Tensor) -> torch.Tensor:
    a, b = x.chunk(2, -1)
    return torch.cat((a * angles.cos() - b * angles.sin(), b * angles.cos() + a * angles.sin()), -1).to(x.dtype)


def main(after_warm_up: Callable[[], None] = lambda: None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notes", type=Path, help="where to write the JSON notes")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--width", type=int, default=4096, help="a multiple of 512")
    parser.add_argument("--layers", type=int, default=8)
    chosen = parser.parse_args()
    source = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()

    began = time.time()
    start = api.begin({"model": source[:16], "width": chosen.width, "layers": chosen.layers}, device=chosen.device)
    waited = time.time() - began
    torch.manual_seed(0)
    with torch.device(chosen.device):
        model = Transformer(chosen.width, chosen.layers).to(torch.bfloat16)
        tokens = torch.randint(VOCABULARY, (1, TOKENS))
    began = time.time()
    with start.warm_up(), torch.inference_mode():
        logprobs = torch.compile(model, fullgraph=True)(tokens)[0].tolist()
    warm_up = time.time() - began
    after_warm_up()
    start.ready(logprobs, weights="seed 0")

    name = torch.cuda.get_device_name() if chosen.device == "cuda" else "CPU"
    notes = {"ready_at": time.time(), "waited": waited, "warm_up": warm_up, "logprobs": logprobs}
    chosen.notes.write_text(json.dumps({**notes, "device": name, "torch": torch.__version__}))


if __name__ == "__main__":
    main()
