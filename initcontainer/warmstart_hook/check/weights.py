"""A digest of all of a model's weights. Answers are compared only between starts with the same digest."""

from __future__ import annotations

import ctypes
import hashlib
import sys
from typing import Any

# A prime, so that swapping two rows of a weight changes the column sums.
_COLUMNS = 4093


def digest(model: Any) -> str:
    """Returns a digest of the model's weights.

    Empty if some weight cannot be read. The sums are taken on the weights' own device, which takes milliseconds.
    """
    torch, hasher = sys.modules["torch"], hashlib.sha256()
    for name, tensor in model.state_dict(keep_vars=True).items():
        if not isinstance(tensor, torch.Tensor) or not tensor.numel():
            continue
        if tensor.is_meta or not tensor.untyped_storage().nbytes():  # Reading a freed storage crashes.
            return ""
        hasher.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        for part in _summary(torch, tensor.detach()):
            on_host = part.cpu().contiguous()
            hasher.update(ctypes.string_at(on_host.data_ptr(), on_host.nbytes))
    return hasher.hexdigest()


def combined(digests: list[str]) -> str:
    return hashlib.sha256("".join(digests).encode()).hexdigest()[:32] if digests and all(digests) else ""


def _summary(torch: Any, tensor: Any) -> list[Any]:
    """The tensor's bytes as a table of integers: the sums of its rows and of its columns, and the bytes left over."""
    in_memory_order = tensor.permute(sorted(range(tensor.dim()), key=tensor.stride, reverse=True))
    data = in_memory_order.contiguous().view(-1).as_strided((tensor.numel(),), (1,)).view(torch.uint8)
    begin = -data.storage_offset() % 8
    end = begin + max(len(data) - begin, 0) // (8 * _COLUMNS) * 8 * _COLUMNS
    if end == begin:
        return [data]
    table = data[begin:end].view(torch.int64).view(-1, _COLUMNS)
    return [data[:begin], table.sum(0), table.sum(1), data[end:]]
