"""A stand-in for SGLang's CPU kernels: causal attention over its paged cache, and a hash for seeded sampling.

Any other kernel fails when it is called.
"""

import sys
import types

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention


def attend(query: Tensor, keys: Tensor, values: Tensor, slots: Tensor, scale: float) -> Tensor:
    """The queries are the last tokens of the sequence whose cache slots are given."""
    visible = torch.ones(len(query), len(slots), dtype=torch.bool).tril(len(slots) - len(query))
    q, k, v = (t.transpose(0, 1).float() for t in (query, keys[slots.long()], values[slots.long()]))
    return scaled_dot_product_attention(q, k, v, attn_mask=visible, scale=scale, enable_gqa=True).transpose(0, 1)


def decode(q, keys, values, _ks, _vs, out, k, v, new_slots, _scratch, table, rows, lengths, scale, *_unused):
    keys[new_slots.long()] = k.reshape(-1, *keys.shape[1:])
    values[new_slots.long()] = v.reshape(-1, *values.shape[1:])
    for i, (row, length) in enumerate(zip(rows.tolist(), lengths.tolist(), strict=True)):
        out[i : i + 1] = attend(q[i : i + 1], keys, values, table[row, :length], scale)


def extend(q, _k, _v, out, keys, values, _ks, _vs, table, rows, lengths, counts, starts, _longest, scale, *_unused):
    for row, length, count, start in zip(*(each.tolist() for each in (rows, lengths, counts, starts)), strict=True):
        out[start : start + count] = attend(q[start : start + count], keys, values, table[row, :length], scale)


def noise(seeds, positions, columns):
    """Not MurmurHash, but like it a function of its three arguments alone."""
    pairs = zip(seeds.tolist(), positions.tolist(), strict=True)
    rows = (torch.randint(1 << 32, columns.shape, generator=torch.Generator().manual_seed(a ^ b)) for a, b in pairs)
    return torch.stack(list(rows)).to(torch.uint32)


library = torch.library.Library("sgl_kernel", "FRAGMENT")
REST = "float scale, float cap, bool cross, int window, Tensor? encoder, Tensor? sinks"
library.define(
    "decode_attention_cpu(Tensor q, Tensor(a!) keys, Tensor(b!) values, float ks, float vs, Tensor(c!) out, Tensor? k, "
    f"Tensor? v, Tensor slots, Tensor scratch, Tensor table, Tensor rows, Tensor lengths, {REST}) -> ()"
)
library.define(
    "extend_attention_cpu(Tensor q, Tensor? k, Tensor? v, Tensor(a!) out, Tensor keys, Tensor values, float ks, "
    "float vs, Tensor table, Tensor rows, Tensor lengths, Tensor counts, Tensor starts, int longest, "
    f"{REST}, Tensor? tree, bool causal) -> ()"
)
library.define("murmur_hash32_cpu(Tensor seeds, Tensor positions, Tensor columns) -> Tensor")
library.impl("decode_attention_cpu", decode, "CPU")
library.impl("extend_attention_cpu", extend, "CPU")
library.impl("murmur_hash32_cpu", noise, "CPU")
torch.library.register_fake(
    "sgl_kernel::murmur_hash32_cpu",
    lambda seeds, _, columns: seeds.new_empty((seeds.shape[0], columns.shape[0]), dtype=torch.uint32),
    lib=library,
)


def __getattr__(name: str):
    if name.startswith("__"):
        raise AttributeError(name)

    def missing(*args, **kwargs):
        raise NotImplementedError(f"the stand-in has no kernel {name}")

    return missing


__path__: list[str] = []
for part in ("mamba", "kvcacheio"):
    sys.modules[f"sgl_kernel.{part}"] = module = types.ModuleType(f"sgl_kernel.{part}")
    module.__getattr__ = __getattr__
