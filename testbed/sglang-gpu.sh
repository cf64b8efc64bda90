#!/bin/bash
# sglang-gpu.sh OUT.tar.xz: SGLang 1.0.1 for a Hopper machine that has no package index. For tests only.
# The machine needs nvcc, Python 3.12, torch 2.11, Transformers and the usual scientific packages. Unpack OUT into a folder
# on PYTHONPATH, and source `sglang.env` from there. It also has what tests/gpu needs of our own dependencies.
# SGLang's kernel library has no build for that torch, so sglang_gpu_kernels.py stands in for it. cute-gpu.sh has CuTe.
set -euo pipefail
here=$(dirname "$(realpath "$0")") out=$(realpath -m "$1") work=${TMPDIR:-/tmp}/warmstart-sglang-gpu
source "$here/wheel-sources.sh"
packages=(
  sglang==1.0.1 flashinfer-python==0.7.7 sgl-deep-gemm==0.1.5.post1 apache-tvm-ffi==0.1.11 transformers==5.19.0
  compressed-tensors==0.18.0 openai==2.8.0 openai-harmony==0.0.4 xgrammar==0.2.9 'meteorjson<4' anthropic mistral_common
  annotated-types blake3 dill distro docstring-parser easydict fastapi gguf httpcore2 httpx2 jiter jsonschema
  jsonschema-specifications loguru msgspec opentelemetry-api partial-json-parser pybase64 pydantic pydantic-extra-types
  python-multipart pyzmq referencing rpds-py setproctitle sniffio soundfile starlette truststore typing-inspection uvicorn
  cachetools cffi cryptography jsonpatch jsonpointer pycountry pycparser ruamel.yaml tenacity zstandard
)
get() { "$pip" download -q --no-deps "${wheel[@]}" --platform manylinux2014_x86_64 -d "$work/wheels" "$@"; }
get "${packages[@]}"
get "$(unzip -p "$work"/wheels/pydantic-2*.whl '*/METADATA' | grep -o 'pydantic[-_]core==[0-9.]*')"
rm -rf "$work/site"
for each in "$work"/wheels/*.whl; do unzip -qo "$each" -d "$work/site"; done

cd "$work/site"
rm -rf sglang/{multimodal_gen,test} mistral_common/data pycountry/locales zstandard/_cffi*
find sglang -name '*.so' -delete
find . -name '*.a' -delete
# FlashInfer's autotuner times with a kernel from nv_internal. Without that it keeps no result, and gives no error.
find flashinfer/data/csrc -mindepth 1 -maxdepth 1 -type d ! -name nv_internal -exec rm -r {} +
find flashinfer -path flashinfer/data -prune -o -type f \( ! -name '*.py' -o -size +2M \) -exec rm {} +
cp "$here/sglang_gpu_kernels.py" sgl_kernel.py
# The dual GEMM is for Blackwell, but imports CuTe on any GPU.
sed -i 's/if not is_cuda():$/if True:/' sglang/srt/layers/dual_gemm.py
cat >sglang.env <<'END'
export SGLANG_SKIP_SGL_KERNEL_VERSION_CHECK=1 SGLANG_UNIFIED_RADIX_TREE_CORE_BACKEND=python
# torch 2.11 builds a loaded graph's kernels again, for causes that the releases which SGLang requires do not have.
# Its compile workers use a ptxas of its own, whose version is in Triton's hash. The process that loads uses Triton's.
export TRITON_PTXAS_PATH=$(python3 -c 'from triton import knobs; print(knobs.nvidia.ptxas.path)')
# With either of these, it tunes a kernel that it has tuned before. sglang_gpu_kernels.py mends a third such cause.
export TORCHINDUCTOR_USE_STATIC_CUDA_LAUNCHER=0 TORCHINDUCTOR_DYNAMIC_SCALE_RBLOCK=0
END
tar -c --sort=name . | xz -T2 -3 --block-size=64MiB >"$out"
