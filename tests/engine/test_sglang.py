"""What is particular to SGLang, on its stand-in, which writes a file wherever SGLang does on a GPU."""

import shutil
import sys

import pytest

from harness.runs import TOY_PATH, TOY_SERVERS, completion, toy_settings
from harness.store import on_small_disk
from harness.tools import ROOT, free_port
from warmstart.archive import manifest

pytestmark = pytest.mark.slow
WEIGHTS = "paged_experts/weights"
# All that it writes if it is left to itself.
OWN_FILES = {
    *("deep_gemm/cache/a/kernel.cu", "deep_gemm/cache/a/kernel.cubin", "jit/rope/deps/rope.so", "cute_aot/attention.o"),
    *("jit/rope/.staging-1/rope.o", "flashinfer/autotune/rank_tp0_pp0_dp0.json", "torch_compile_cache/0/model.so"),
    *("triton/0.cubin", WEIGHTS),
}


def serve(site, outer=(), **settings):
    (command, needs), port = TOY_SERVERS["sglang"], free_port()
    run = site.start(command, toy_settings({"port": port, "HOME": site.folder, **needs, **settings}), outer=outer)
    run.report()
    assert run.until(lambda: completion(port)) == -1.5
    run.stop()
    return run


def own_files(site):
    own = site.folder / ".cache/sglang"
    return {str(path.relative_to(own)) for path in own.rglob("*") if path.is_file()}


def test_each_of_its_caches_is_shared_and_the_weights_in_its_cache_folder_are_not(site):
    assert [serve(site).outcomes for _ in range(3)] == [["miss no-entry"], ["trial trial-passed"], ["hit validated"]]
    entry = site.entry()
    blobs = site.registry.blobs(site.scope, entry.key, entry.record.validated.id)
    files = manifest.load(blobs, entry.record.validated.build.manifest, site.registry.policy.limits).files
    assert {file.path for file in files} == {
        "launch/plan.json",
        "sglang/cute_aot/attention.o",
        "sglang/flashinfer/autotune/rank_tp0_pp0_dp0.json",
        "sglang/jit/rope/deps/rope.so",
        "sglang/torch_compile_cache/0/model.so",
        "triton/0.cubin",
        "vllm/deep_gemm/cache/a/kernel.cu",
        "vllm/deep_gemm/cache/a/kernel.cubin",
    }
    assert own_files(site) == {WEIGHTS}


def test_a_start_that_is_skipped_only_in_the_scheduler_has_all_of_its_own_folders_back(site, tmp_path):
    changed = changed_release(tmp_path, "server_args.py", '"cpu"', '"tpu"')
    assert serve(site, PYTHONPATH=changed).outcomes == ["skipped unknown-accelerator"]
    assert own_files(site) == OWN_FILES


def changed_release(folder, file, old, new):
    """Returns a PYTHONPATH with the stand-in, in which that file's text is replaced."""
    shutil.copytree(ROOT / "harness/programs/toy_server/sglang", folder / "changed/sglang")
    for path in (folder / "changed").rglob(file):
        path.write_text(path.read_text().replace(old, new))
    return f"{folder}/changed:{TOY_PATH}"


@pytest.mark.parametrize("point", ["init_memory_pools", "_wait_and_warmup", "postprocess_weights"])
def test_a_release_that_lacks_a_patch_point_runs_untouched_and_says_so(site, tmp_path, point):
    run = serve(site, PYTHONPATH=changed_release(tmp_path, "*.py", point, "renamed"))
    assert (run.outcomes, own_files(site), site.entries()) == (["skipped unknown-engine"], OWN_FILES, [])
    assert "SGLang 0.0.0+toy has no " in run.reports[0]["message"]
    assert point in run.reports[0]["message"]


@pytest.mark.parametrize(
    ("baked", "outcome"),
    [
        ("sglang/deep_gemm/cache/a", "skipped own-cache"),
        ("sglang/jit/rope", "skipped own-cache"),
        ("sglang/kernels.lock", "miss no-entry"),
        ("vllm/torch_compile_cache/a", "miss no-entry"),
    ],
)
def test_kernels_that_were_compiled_ahead_and_are_read_only_are_used(site, tmp_path, baked, outcome):
    site.set_policy(mode="Off")
    serve(site)
    site.set_policy()
    (folder := site.folder / ".cache" / baked).mkdir(parents=True, exist_ok=True)
    mounted = folder if baked.endswith(".lock") else folder.parent
    (tmp_path / "spare").mkdir()
    outer = on_small_disk(tmp_path / "spare", "1m", f'mount --bind -o ro {mounted} {mounted} && exec "$@"')
    assert serve(site, outer).outcomes == [outcome]


def test_kernels_that_an_earlier_command_compiled_ahead_are_used(site):
    (command, needs), port = TOY_SERVERS["sglang"], free_port()
    script = '"$0" -m sglang.compile_deep_gemm && exec "$0" "$@"'
    run = site.start(["sh", "-c", script, *command], toy_settings({"port": port, "HOME": site.folder, **needs}))
    run.report(2)
    assert (run.outcomes, own_files(site)) == (["skipped own-cache"] * 2, OWN_FILES)
    run.stop()
    assert serve(site).outcomes == ["miss no-entry"]


@pytest.mark.parametrize(
    "launch",
    [
        "from sglang.srt.server_args import *; PortArgs.init_new(ServerArgs())",
        "from sglang.multimodal_gen.runtime.launch_server import *; dispatch_launch()",
    ],
    ids=["encoder", "diffusion"],
)
def test_a_server_with_no_scheduler_keeps_its_own_folders(site, launch):
    code = f"import toy_engine as toy; {launch}; toy.build(toy.kernel('TRITON_CACHE_DIR', '0.cubin'))"
    settings = {"HOME": site.folder, "PYTHONPATH": TOY_PATH, "encoder_only": 1}
    run = site.start([sys.executable, "-c", code], toy_settings(settings))
    assert (run.wait(), run.outcomes, own_files(site)) == (0, ["skipped unknown-engine"], {"triton/0.cubin"})


def test_vllm_is_not_skipped_for_importing_a_release_that_lacks_a_patch_point(site, tmp_path):
    path = changed_release(tmp_path, "*.py", "init_memory_pools", "renamed")
    (python, script, *_), port = TOY_SERVERS["vllm"][0], free_port()
    code = f"import runpy, sglang.srt.server_args; runpy.run_path({str(script)!r}, run_name='__main__')"
    run = site.start([python, "-c", code], toy_settings({"port": port, "HOME": site.folder, "PYTHONPATH": path}))
    assert (run.report()["outcome"], run.until(lambda: completion(port)), own_files(site)) == ("miss", -1.5, set())


def test_its_own_warm_up_which_gives_up_on_a_shut_port_waits_for_the_verdict(site):
    serve(site)
    site.engine = "sglang"
    run = site.start_server(fault="wrong", HOME=site.folder)
    run.says("its own warm-up begins cold")
    assert (run.report()["reason"], run.log.count("its own warm-up begins")) == ("wrong-answer", 1)


def test_weights_that_come_only_after_the_warm_up_are_no_hang_and_are_compared(site):
    site.set_policy(limits={"hangSeconds": 1})
    serve(site, late_weights=1)
    run = serve(site, late_weights=1, weights_seconds=2.5)
    assert (run.outcomes, run.reports[0]["proof"]) == (["trial trial-passed"], "compared")
    assert site.record().validated.build.references[0].weights


def test_the_variables_that_choose_kernels_count_and_those_of_logs_and_storage_do_not(site):
    counted = ("SGLANG_LOGPROB_CHUNK_SIZE", "SGLANG_MOONCAKE_EP_BF16_DISPATCH", "MUSE_MOE_BACKEND", "FLA_USE_FAST_OPS")
    serve(site, **dict.fromkeys([*counted, "SGLANG_LOG_MS", "SGLANG_HICACHE_MOONCAKE_REUSE_TE", "MOONCAKE_MASTER"], 1))
    assert {name[4:] for name in site.entry().view(0).factors if name.startswith("env.")} == {*counted}


@pytest.mark.parametrize(("queue", "proof"), [(16, "compared"), (3, "warm-up")])
def test_the_probe_leaves_half_of_a_limited_queue_free(site, queue, proof):
    """The fault spoils only batches larger than that."""
    runs = [serve(site, queue=queue, fault="batches") for _ in range(2)]
    assert (runs[1].outcomes, runs[1].reports[0]["proof"]) == (["trial trial-passed"], proof)


def test_a_server_whose_kv_store_ignores_the_probe_s_keys_is_not_probed(site):
    [report] = [serve(site, flexkv=1) for _ in range(2)][1].reports
    assert (report["proof"], "FlexKV" in report["message"]) == ("warm-up", True)
