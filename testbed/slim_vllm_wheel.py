"""slim_vllm_wheel.py WHEEL OUT.tar.xz [SM]: the official vLLM wheel, cut to one GPU architecture. For tests only.

It drops optional libraries, and blanks the device code of other architectures in the rest. For Hopper that leaves
nothing of Marlin or FlashAttention, so serve with `--attention-backend TRITON_ATTN`. FlashAttention 2's empty library
stays, since vLLM does not start without one. On a machine without FlashInfer, set VLLM_USE_FLASHINFER_SAMPLER=0.
"""

import io
import re
import struct
import sys
import tarfile
import zipfile

DROP = re.compile(r"_vllm_fa3_C|vllm-rs$|fmha_sm100/|_qutlass_C|_flashmla|/static/|cpython-31[0134]-")
FATBIN = struct.pack("<IHH", 0xBA55ED50, 1, 16)


def keep_one_architecture(library: bytes, sm: int) -> bytes:
    """Zero the code of every other architecture in each fat binary, keeping all headers and offsets."""
    data = bytearray(library)
    at = data.find(FATBIN)
    while at >= 0:
        entry = at + 16
        end = entry + struct.unpack_from("<Q", data, at + 8)[0]
        while entry < end:
            _kind, _version, header, size = struct.unpack_from("<HHIQ", data, entry)
            if struct.unpack_from("<I", data, entry + 28)[0] != sm:
                data[entry + header : entry + header + size] = bytes(size)
            entry += header + size
        at = data.find(FATBIN, end)
    return bytes(data)


def main(wheel: str, out: str, sm: str = "90") -> None:
    with zipfile.ZipFile(wheel) as source, tarfile.open(out, "w:xz") as target:
        for name in source.namelist():
            if name.endswith("/") or DROP.search(name):
                continue
            data = source.read(name)
            if name.endswith(("stable_libtorch.abi3.so", "_vllm_fa2_C.abi3.so")):
                data = keep_one_architecture(data, int(sm))
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(data), 0o755
            target.addfile(member, io.BytesIO(data))


if __name__ == "__main__":
    main(*sys.argv[1:])
