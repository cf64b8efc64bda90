"""Plain torch for vLLM's 4-bit matrix product, which its CPU build has only for processors with AVX512.

It has the real operator's name and schema, so a compiled graph calls it as it would the real one.
"""

import torch

NAME = "_C::cpu_gemm_wna16"
SCHEMA = (
    "(Tensor input, Tensor q_weight, Tensor(a2!) output, Tensor scales, Tensor? zeros, Tensor? bias,"
    " SymInt pack_factor, str isa_hint) -> ()"
)


def unpack(packed):
    """Eight values from each int32 of the last dimension, lowest bits first."""
    return ((packed.unsqueeze(-1) >> torch.arange(0, 32, 4)) & 15).flatten(-2)


def multiply(x, packed, output, scales, zeros, bias, *_):
    (groups, outputs), inputs = scales.shape, x.size(1)
    # vLLM stores the weights in blocks of 16 outputs.
    values = unpack(packed).view(-1, inputs, 16).transpose(0, 1).reshape(groups, -1, outputs)
    weights = (values - (8 if zeros is None else unpack(zeros).unsqueeze(1))) * scales.unsqueeze(1).float()
    output.copy_(x.float() @ weights.view(inputs, outputs) + (0 if bias is None else bias))


if not hasattr(torch.ops._C, "cpu_gemm_wna16"):
    torch.library.define(NAME, SCHEMA)
    torch.library.impl(NAME, "cpu", multiply)
