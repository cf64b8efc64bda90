#!/bin/bash
# sglang-cpu.sh DIR VERSION: install a real SGLang that compiles on any x86 CPU, and a tiny model. For tests only.
# Then: DIR/serve [FLAG...]   (loopback, port 30000 unless told; MODEL=... for another model; CLI=1 for `sglang serve`)
# With --enable-torch-compile it compiles its decode step with Inductor. Like its image, it has no bytecode.
# PyPI has no CPU build of its kernels, so sglang_kernels.py stands in for them. Needs g++, and Python 3.11 as $PYTHON.
set -euo pipefail
here=$(dirname "$(realpath "$0")") dir=$(realpath -m "$1") version=$2
"${PYTHON:-python3.11}" -m venv "$dir"
"$dir/bin/pip" install -q --no-compile uv torch==2.13.0
never() { printf '%s; sys_platform=="never"\n' "$@"; }
{
  echo torch==2.13.0
  never torchvision torchaudio torchcodec torchao timm datasets modelscope py-spy kernels helion tml-renderers
  never cuda-python cuda-toolkit cuda-tile flashinfer-python flash-attn-4 humming-kernels quack-kernels tilelang
  never nvidia-cutlass-dsl nvidia-mathdx nvshmem4py-cu13 tokenspeed-mla torch-memory-saver
  never sglang-kernel sgl-deep-ep sgl-deep-gemm sgl-fa3 sgl-flash-mla sgl-deepseek-recipe
} >"$dir/overrides.txt"
"$dir/bin/uv" pip install -q --python "$dir/bin/python" --override "$dir/overrides.txt" "sglang==$version" triton dill
"$dir/bin/uv" pip install -q --python "$dir/bin/python" --no-deps torchvision==0.28.0

site=$dir/lib/python3.11/site-packages
# SGLang imports torchvision for any model. Its operators do not load beside a CPU build of torch, and are not needed.
: >"$site/torchvision/_meta_registrations.py"
cp "$here/sglang_kernels.py" "$site/sgl_kernel.py"
# It compiles only with its AMX attention backend, which it gives up on other processors. Keep that backend.
sed -i 's/and not get_platform().has_amx$/and False/' "$site/sglang/srt/arg_groups/overrides.py"
# Data-parallel replicas would all meet in the one file that `serve` names.
sed -i 's/dist_init_method = dist_init_method_override$/& + f"-{dist_port}"/' "$site/sglang/srt/distributed/bootstrap.py"
# Releases before 1.0 describe each operator to torch.compile, even one that is not there.
sed -i 's/^    return torch.library.register_fake(f"sgl_kernel::{op_name}")$/& if hasattr(torch.ops.sgl_kernel, op_name) else id/' \
  "$site/sglang/srt/model_executor/cpu_graph_runner.py"
# LoRA pins its memory, and NIXL is told that the KV cache is on a GPU.
find "$site/sglang/srt/lora" "$site/sglang/srt/disaggregation/nixl" -name '*.py' -exec \
  sed -i 's/pin_memory=True/pin_memory=False/; s/_reg_descs(regions), kind)/_reg_descs(regions), "DRAM")/' {} +
"$dir/bin/python" -B "$here/tiny_model.py" "$dir/model"

cat >"$dir/serve" <<END
#!/bin/sh
# Without SGLANG_HOST_IP it finds its address by a route to a public host.
export SGLANG_HOST_IP=\${SGLANG_HOST_IP:-127.0.0.1} GLOO_SOCKET_IFNAME=\${GLOO_SOCKET_IFNAME:-lo}
export HF_HUB_OFFLINE=1 DO_NOT_TRACK=1 AWS_EC2_METADATA_DISABLED=true
export SGLANG_USE_CPU_ENGINE=1 OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE=\${PYTHONDONTWRITEBYTECODE-1}
# By default its ranks meet at a port that listens on every address.
rm -f /tmp/sglang-port-\$\$-*
export SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE=\${SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE-file:///tmp/sglang-port-\$\$}
set -- "\${MODEL:-$dir/model}" --host 127.0.0.1 --device cpu --dtype bfloat16 --context-length 128 \\
  --max-total-tokens 1024 --max-running-requests 4 --torch-compile-max-bs 1 --disable-overlap-schedule \\
  --grammar-backend none "\$@"
[ -z "\${CLI-}" ] || exec "$dir/bin/sglang" serve "\$@"
exec "$dir/bin/python" -m sglang.launch_server --model-path "\$@"
END
chmod +x "$dir/serve"
