#!/bin/bash
# cute-gpu.sh OUT.tar.xz: the CuTe DSL that SGLang 1.0.1 requires, for the machine of sglang-gpu.sh. For tests only.
# Unpack OUT into a folder, and put that and its `nvidia_cutlass_dsl/dsl_packages` on PYTHONPATH.
set -euo pipefail
here=$(dirname "$(realpath "$0")") out=$(realpath -m "$1") work=${TMPDIR:-/tmp}/warmstart-cute-gpu
source "$here/wheel-sources.sh"
"$pip" download -q --no-deps "${wheel[@]}" -d "$work/wheels" nvidia-cutlass-dsl{,-libs-{base,core,cu13}}==4.8.0 quack-kernels==0.6.5
rm -rf "$work/site"
for each in "$work"/wheels/*.whl; do unzip -qo "$each" -d "$work/site"; done
rm -r "$work/site/nvidia_cutlass_dsl/dsl_packages/iket/profiler"
tar -C "$work/site" -c --sort=name . | xz -T1 --x86 --lzma2=preset=6,dict=256MiB >"$out"
