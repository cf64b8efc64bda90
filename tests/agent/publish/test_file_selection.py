"""What leaves the pod, and what never does."""

import sys

import pytest

from harness.runs import PROGRAM, SCOPE, Site, stages
from harness.tools import eventually, program
from warmstart.archive import manifest
from warmstart.policy import Limits
from warmstart_agent.pod.workspace import Workspace
from warmstart_agent.publish import file_selection
from warmstart_hook.cache.families import FAMILIES, VARIABLES, family_of
from warmstart_hook.restore import swap

# Paths as each library builds them from its variable.
TORCH_COMPILE = [
    "$VLLM_CACHE_ROOT/torch_compile_cache/0123456789/rank_0_0/backbone/vllm_compile_cache.py",
    "$VLLM_CACHE_ROOT/torch_compile_cache/0123456789/rank_1_0_dev1/backbone/artifact_shape_None_subgraph_0",
    "$VLLM_CACHE_ROOT/torch_compile_cache/0123456789/rank_0_0/triton_cache/KEY/kernel.cubin",
    "$VLLM_CACHE_ROOT/torch_compile_cache/torch_aot_compile/abc/rank_0_0/model",
    "$VLLM_CACHE_ROOT/torch_compile_cache/torch_aot_compile/abc/inductor_cache/ab/cab.so",
    "$VLLM_CACHE_ROOT/torch_aot_compile/abc/rank_0_0/model",
    "$TORCHINDUCTOR_CACHE_DIR/fxgraph/ab/fab/entry",
    "$WARMSTART_SGLANG_CACHE_DIR/torch_compile_cache/abc/rank_0_0/backbone/sglang_compile_cache.py",
]
AUTOTUNING = [
    "$VLLM_CACHE_ROOT/flashinfer_autotune_cache/abc/rank_0.json",
    "$FLASHINFER_WORKSPACE_BASE/.cache/flashinfer/autotune/configs.json",
    "$WARMSTART_SGLANG_CACHE_DIR/flashinfer/autotune/abc/rank_tp0_pp0_dp0.json",
]
KERNELS = [
    "$TRITON_CACHE_DIR/KEY/__grp__kernel.json",
    "$DG_JIT_CACHE_DIR/cache/kernel.gemm.abc/kernel.cu",
    "$DG_JIT_CACHE_DIR/cache/kernel.gemm.abc/kernel.cubin",
    "$FLASHINFER_WORKSPACE_BASE/.cache/flashinfer/0.6.8/90a/cached_ops/sampling/.ninja_log",
    "$FLASHINFER_WORKSPACE_BASE/.cache/flashinfer/0.6.8/90a/cached_ops/sampling/.ninja_deps",
    "$FLASHINFER_WORKSPACE_BASE/.cache/flashinfer/0.6.8/90a/generated/sampling.cu",
    "$TILELANG_CACHE_DIR/abc/kernel_lib.so",
    "$CUTE_DSL_CACHE_DIR/module.mlir",
    "$QUACK_CACHE_DIR/abc/kernel.o",
    "$FLASH_ATTENTION_CUTE_DSL_CACHE_DIR/abc/fwd.o",
    "$CUDA_CACHE_PATH/0/a/0123abcd",
    "$AITER_JIT_DIR/module_moe.so",
    "$TRTLLM_DG_CACHE_DIR/cache/gemm_swapAB_4096_4096/nvcc_kernel.cubin",
    "$EP_JIT_CACHE_DIR/cache/kernel.dispatch.abc/kernel.cu",
    "$EP_JIT_CACHE_DIR/cache/kernel.dispatch.abc/kernel.cubin",
    "$HUMMING_CACHE_DIR/abc/kernel.cubin",
    "$B12X_COMPILE_CACHE_DIR/ab/abc.o",
    "$MINFER_FMHA_CACHE_DIR/abc/fmha.so",
    "$MM_SPARSE_ATTN_AOT_CACHE/v1/abc/manifest.json",
    "$TORCH_EXTENSIONS_DIR/op/op.so",
    "$TVM_FFI_CACHE_DIR/op_abc/op.so",
    "$FLYDSL_RUNTIME_CACHE_DIR/launch_abc/def.pkl",
    "$VLLM_CACHE_ROOT/rocm_segmented_attention/abc.json",
    "$SGLANG_JIT_CACHE_DIR/rope/abc/rope.so",
    "$SGLANG_CUTE_AOT_CACHE_DIR/abc/attention.o",
    "$SGLANG_DG_CACHE_DIR/cache/kernel.gemm.def/kernel.cu",
    "$SGLANG_DG_CACHE_DIR/cache/kernel.gemm.def/kernel.cubin",
]
# It is published with the bytecode, and not with a key's cache.
MODELINFO = "$VLLM_CACHE_ROOT/modelinfos/vllm-model_executor-models-llama-LlamaForCausalLM.json"
PRIVATE = [
    "$VLLM_CACHE_ROOT/torch_compile_cache/0123456789/rank_0_0/backbone/cache_key_factors.json",
    "$VLLM_CACHE_ROOT/torch_compile_cache/torch_aot_compile/abc/rank_0_0/model.123.tmp",
    "$VLLM_CACHE_ROOT/gpu_p2p_access_cache_for_0,1.json",
    "$VLLM_CACHE_ROOT/startup_plan/plan.json",
    "$VLLM_CACHE_ROOT/assets/model_streamer/config.json",
    "$VLLM_CACHE_ROOT/dummy_cache/x",
    "$VLLM_CACHE_ROOT/something_new/x",
    "$VLLM_CACHE_ROOT/modelinfos/tmp1a2b3c",
    "$TORCHINDUCTOR_CACHE_DIR/locks/cab.lock",
    "$TRITON_CACHE_DIR/KEY/tmp.pid_7_uuid/kernel.cubin",
    "$TRITON_CACHE_DIR/KEY/lock",
    "$DG_JIT_CACHE_DIR/tmp/uuid/kernel.cubin",
    "$DG_JIT_CACHE_DIR/cache/kernel.half.abc/kernel.cu",
    "$FLASHINFER_WORKSPACE_BASE/.cache/flashinfer/0.6.8/90a/flashinfer_jit.log",
    "$FLASHINFER_WORKSPACE_BASE/.cache/flashinfer/0.6.8/90a/cached_ops/sampling.lock",
    "$FLASHINFER_WORKSPACE_BASE/.cache/flashinfer/0.6.8/90a/cached_ops/sampling/.ninja_lock",
    "$AITER_JIT_DIR/build/lock_module_moe",
    "$TRTLLM_DG_CACHE_DIR/tmp/gemm_1/nvcc_kernel.cubin",
    "$TORCH_EXTENSIONS_DIR/op/lock",
    "$SGLANG_JIT_CACHE_DIR/rope/.staging-1/rope.o",
    "$WARMSTART_SGLANG_CACHE_DIR/paged_experts/weights",
    "$WARMSTART_SGLANG_CACHE_DIR/flashinfer/autotune/abc/rank_tp0_pp0_dp0_gpuGPU-5f1c09d2.json",
    "$AITER_JIT_DIR/build/module_moe/build/lock",
]
SHARED = [*TORCH_COMPILE, *AUTOTUNING, *KERNELS]


def within_cache(paths):
    return sorted(VARIABLES[name[1:]] + "/" + rest for name, _, rest in (path.partition("/") for path in paths))


@pytest.fixture
def workspace(tmp_path):
    made = Workspace(tmp_path)
    swap.replace(str(made.path), None)
    for name in within_cache([*SHARED, MODELINFO, *PRIVATE]):
        path = made.path / "cache" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name)
    return made


def listed(workspace, **options):
    return sorted(found.path for found in file_selection.shareable(workspace.path / "cache", Limits(), **options))


def test_these_paths_cover_every_family_and_variable():
    assert {family_of(name) for name in [*within_cache([*SHARED, MODELINFO]), "launch/plan.json"]} == set(FAMILIES)
    assert {path.partition("/")[0][1:] for path in SHARED} == set(VARIABLES)


def test_autotuning_results_stay_behind_with_more_than_one_rank(workspace):
    assert listed(workspace, single_rank=False) == within_cache([*TORCH_COMPILE, *KERNELS])


def test_where_ranks_agree_before_loading_it_an_engine_s_autotuning_is_shared_for_several(workspace):
    expected = within_cache([*TORCH_COMPILE, *AUTOTUNING[::2], *KERNELS])
    assert listed(workspace, single_rank=False, ranks_agree=True) == expected


def test_links_and_empty_kernels_stay_behind(workspace):
    (workspace.private / "token.json").write_text("the agent's own")
    triton = workspace.path / "cache/triton"
    (triton / "folder").symlink_to(workspace.private)
    (triton / "file.json").symlink_to(workspace.private / "token.json")
    (workspace.path / "modelinfos/link.json").symlink_to(workspace.private / "token.json")
    (triton / "begun.so").touch()
    assert listed(workspace, single_rank=True) == within_cache(SHARED)


def test_kernels_that_the_image_holds_ready_stay_visible(tmp_path, monkeypatch):
    (tmp_path / "image").mkdir()
    (tmp_path / "image/module_moe.so").write_text("prebuilt")
    monkeypatch.setenv("AITER_JIT_DIR", str(tmp_path / "image"))
    (tmp_path / "image/aiter/jit/flydsl_cache/launch").mkdir(parents=True)
    (tmp_path / "image/aiter/jit/flydsl_cache/launch/abc.pkl").write_text("bundled")
    monkeypatch.syspath_prepend(tmp_path / "image")
    workspace = Workspace(tmp_path)
    swap.replace(str(workspace.path), None)
    assert (workspace.path / "cache/flydsl/launch/abc.pkl").read_text() == "bundled"
    assert (workspace.path / "cache/aiter/module_moe.so").read_text() == "prebuilt"
    assert listed(workspace, single_rank=True) == []


def run_in_warm_up(site, code, **settings):
    program = f"""
import os, pathlib, subprocess, time
from warmstart_hook import api
start = api.begin({{}}, device="cpu")
with start.warm_up():
    exec({code!r})
start.ready([-1.0])
"""
    run = site.start([sys.executable, "-c", program], settings)
    assert run.wait() == 0, run.log
    return run


@pytest.mark.slow
def test_every_family_reaches_the_next_start_and_nothing_private_does(tmp_path):
    write = f"""
while "AWAITED" in os.environ and not os.path.exists(os.path.expandvars(os.environ["AWAITED"])):
    time.sleep(0.01)
for name in {[*TORCH_COMPILE, *KERNELS, MODELINFO, *PRIVATE]!r}:
    path = pathlib.Path(os.path.expandvars(name))
    if not start.restored:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name)
    elif path.exists():
        print("found", path.read_text())
"""
    with Site(tmp_path) as site:
        run_in_warm_up(site, write)
        entry = site.entry()
        blobs = site.registry.blobs(SCOPE, entry.key, entry.record.candidate.id)
        stored = manifest.load(blobs, entry.record.candidate.build.manifest, Limits())
        assert sorted(file.path for file in stored.files) == within_cache([*TORCH_COMPILE, *KERNELS])

        def found(**settings):
            log = run_in_warm_up(site, write, **settings).log
            return [line[6:] for line in log.splitlines() if line.startswith("found ")]

        # modelinfos goes into place beside the start, which does not wait for it.
        assert found(AWAITED=MODELINFO) == [*TORCH_COMPILE, *KERNELS, MODELINFO]


@pytest.mark.slow
@pytest.mark.tools
def test_ninja_rebuilds_nothing_after_a_restore(tmp_path):
    ninja, gcc = program("ninja"), program("gcc")
    rules = f"""
rule compile
  command = {gcc} -MD -MF $out.d -fPIC -c $in -o $out
  depfile = $out.d
  deps = gcc
rule link
  command = {gcc} -shared $in -o $out
build op.o: compile op.c
build op.so: link op.o
"""
    build = f"""
folder = pathlib.Path(os.environ["FLASHINFER_WORKSPACE_BASE"], ".cache/flashinfer/0.6.8/90a/cached_ops/op")
if not folder.exists():
    folder.mkdir(parents=True)
    (folder / "op.c").write_text("#include <stdio.h>\\nint op(void) {{ return 1; }}")
    (folder / "build.ninja").write_text({rules!r})
"TOUCH" in os.environ and (folder / "op.c").touch()
subprocess.run([{ninja!r}, "-C", folder], check=True)
"""
    with Site(tmp_path) as site:
        runs = [run_in_warm_up(site, build) for _ in range(3)]
        assert ["no work to do" in run.log for run in runs] == [False, True, True]
        assert runs[2].outcomes == ["hit validated"]
        # The control: a newer source makes ninja build all that this engine has.
        touched = run_in_warm_up(site, build, TOUCH="1")
        assert touched.outcomes == ["unused not-loaded"]


HALF_WRITTEN = """
late = kernel.parent.with_name("late") / "late.cubin"
if not late.exists():
    late.parent.mkdir()
    late.with_name("late.json").write_text("describes it")
    writer = f"exec 3>{late}; printf first >&3; until [ -e finish ]; do sleep 0.05; done; printf second >&3"
    compiler = __import__("subprocess").Popen(["sh", "-c", writer])
    while not (late.exists() and late.stat().st_size):
        time.sleep(0.01)
"""


def stored(site, generation):
    entry = site.entry()
    blobs = site.registry.blobs(SCOPE, entry.key, generation.id)
    return {file.path: file.size for file in manifest.load(blobs, generation.build.manifest, Limits()).files}


@pytest.mark.slow
@pytest.mark.parametrize("after", ["time.sleep(60)", "compiler.kill()"], ids=["it serves on", "it is cut off"])
def test_a_kernel_that_a_compiler_has_open_is_not_published_however_long_ago_it_was_written(site, after):
    run = site.start(PROGRAM, stages({"during": HALF_WRITTEN + "    time.sleep(0.6)", "after": after}))
    eventually(lambda: site.state() == "Candidate")
    run.kill()
    assert list(stored(site, site.record().candidate)) == ["triton/m/kernel.cubin"]


@pytest.mark.slow
@pytest.mark.thorough
def test_it_is_published_once_it_is_whole(site):
    site.set_policy(limits={"growthSeconds": 1})
    site.validate_program()
    run = site.start(PROGRAM, stages({"after": HALF_WRITTEN + "time.sleep(3); Path('finish').touch(); time.sleep(60)"}))
    assert stored(site, run.until(lambda: site.record().candidate))["triton/late/late.cubin"] == len("firstsecond")


@pytest.mark.slow
def test_an_engine_whose_warm_up_compiles_nothing_publishes_what_its_traffic_compiles(site):
    site.set_policy(limits={"growthSeconds": 1})
    traffic = "while not Path('go').exists(): time.sleep(0.05)\nkernel.write_text('good'); time.sleep(60)"
    run = site.start(PROGRAM, stages({"during": "kernel.unlink()", "after": traffic}))
    run.says("publishing: empty")
    (site.folder / "go").touch()
    run.says("publishing: published")
    run.stop()
    assert site.program().outcomes == ["trial trial-passed"]


@pytest.mark.slow
def test_what_traffic_builds_from_code_outside_the_key_is_published_only_if_it_is_named_by_its_inputs(site, tmp_path):
    (tmp_path / "grammar.py").touch()
    site.set_policy(limits={"growthSeconds": 1})
    site.validate_program()
    traffic = """
sys.path.append("."); import grammar
for path in (Path(os.environ["TORCH_EXTENSIONS_DIR"], "mask/mask.so"), kernel.with_name("mask.cubin")):
    path.parent.mkdir(exist_ok=True), path.write_text("code")
time.sleep(60)
"""
    run = site.start(PROGRAM, stages({"after": traffic}))
    grown = stored(site, run.until(lambda: site.record().candidate))
    assert sorted(grown) == ["triton/m/kernel.cubin", "triton/m/mask.cubin"]
