"""A hit means that nothing was compiled, anywhere, and a key holds the builds of the engine itself."""

import sys

import pytest

from harness.runs import Site
from harness.tools import program

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("hits")]

# The variables FIRST, BEFORE, DURING and AFTER hold Python to run at each stage.
ENGINE = """
import ctypes, os, subprocess, sys, time
from pathlib import Path
from warmstart_hook import api
def write(folder, name):
    path = Path(os.path.expandvars(folder), name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("kernel")
    return path
exec(os.getenv("FIRST", ""))
start = api.begin({"model": "m"}, device="cpu")
exec(os.getenv("BEFORE", ""))
with start.warm_up():
    for folder, name in [("$VLLM_CACHE_ROOT", "torch_compile_cache/m/graph.so"), ("$TRITON_CACHE_DIR", "A/k.cubin")]:
        if not Path(os.path.expandvars(folder), name).exists():
            print("compiles", name)
            moment = time.time() + float(os.getenv("CLOCK", "0"))
            os.utime(write(folder, name), (moment, moment))
    exec(os.getenv("DURING", ""))
start.ready([-1.0], weights="w")
exec(os.getenv("AFTER", ""))
"""


def start(site, command=(sys.executable, "-c", ENGINE), **settings):
    run = site.start(command, {name: str(value) for name, value in settings.items()})
    assert run.wait() == 0, run.log
    return run


def validate(site, **settings):
    assert [start(site, **settings).outcomes for _ in range(2)] == [["miss no-entry"], ["trial trial-passed"]]


@pytest.fixture(scope="module")
def validated(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("hits")) as site:
        validate(site)
        site.set_policy(mode="ReadOnly")
        yield site


# What importing an engine does.
LAUNCH = "from warmstart_hook import launching; launching.launch(os.environ['WARMSTART_DIR']); "
BUILD = "subprocess.run(['{gcc}', '-shared', '-xc', '/dev/null', '-o', '{scratch}/op.{kind}'], check=True)"
BEHIND_A_SHELL = "os.system('{gcc} -shared -xc /dev/null -o {scratch}/op.so'); ctypes.CDLL('{scratch}/op.so')"


@pytest.mark.parametrize(
    ("stage", "code", "named"),
    [
        ("DURING", "write('$CUDA_CACHE_PATH', '3/a/5f1c09d2')", "1 file of CUDA driver"),
        ("DURING", "os.utime(write('$HUMMING_CACHE_DIR', 'a/kernel.cubin'), (1, 1))", "1 file of Humming"),
        ("DURING", "write('$TRITON_CACHE_DIR', 'A/k.cubin')", "1 file of Triton"),
        ("DURING", "write('$VLLM_CACHE_ROOT', 'new_jit/a/k.cubin')", "cache/vllm/new_jit, which is not shared"),
        ("BEFORE", "os.environ['TRITON_CACHE_DIR'] = '{scratch}/rank0'", "{scratch}/rank0, where the engine moved"),
        ("BEFORE", "os.environ['TRITON_CACHE_DIR'] += '_rank0'", "triton_rank0"),
        ("DURING", BUILD.replace("{kind}", "bin"), "the output of gcc in {scratch}"),
        ("DURING", BEHIND_A_SHELL, "a library in {scratch}"),
        ("FIRST", LAUNCH + "write('$TVM_FFI_CACHE_DIR', 'a.so')", "TVM-FFI before it asked"),
    ],
    ids=["no suffix", "old time", "again", "no family", "moved", "moved nearby", "compiler", "library", "early"],
)
@pytest.mark.thorough
def test_a_start_that_compiled_anything_is_no_hit_and_says_where(validated, tmp_path, stage, code, named):
    words = {"scratch": tmp_path, "gcc": program("gcc")}
    run = start(validated, **{stage: code.format(**words)})
    assert run.outcomes == ["partial compiled-more"]
    assert named.format(**words) in run.reports[0]["message"]


def test_locks_logs_unpacked_graphs_headers_and_a_compiler_s_version_are_no_compiling(validated, tmp_path):
    for name in ("image", "include"):
        (tmp_path / name).mkdir()
    (tmp_path / "image/baked.cubin").touch()
    code = f"""
write('$TRITON_CACHE_DIR', 'A/lock'), write('$FLASHINFER_WORKSPACE_BASE', '.cache/flashinfer/jit.log')
write('$TORCHINDUCTOR_CACHE_DIR', 'fxgraph/unpacked')
subprocess.run([{program("gcc")!r}, '--version'])
subprocess.run(['g++', '-x', 'c++-header', '/dev/null', '-o', {str(tmp_path / "include/prefix.h.gch")!r}], check=True)
os.environ['HUMMING_CACHE_DIR'] = {str(tmp_path / "image")!r}
"""
    assert start(validated, DURING=code).outcomes == ["hit validated"]


def test_importing_vllm_after_the_start_began_keeps_the_restored_cache(validated, tmp_path):
    (tmp_path / "vllm").mkdir()
    (tmp_path / "vllm/__init__.py").touch()
    run = start(validated, BEFORE=f"sys.path.append({str(tmp_path)!r}); import vllm")
    assert (run.outcomes, "compiles" in run.log) == (["hit validated"], False)


@pytest.mark.parametrize("ahead", [3, 86400])
@pytest.mark.thorough
def test_files_from_a_publisher_whose_clock_is_ahead_are_not_taken_for_new_ones(site, ahead):
    site.set_policy(limits={"growthSeconds": 1})
    serving = site.start([sys.executable, "-c", ENGINE], {"CLOCK": str(ahead), "AFTER": "time.sleep(600)"})
    serving.until(lambda: site.state() == "Candidate")
    serving.stop()

    runs = [start(site, DURING="time.sleep(1.5)") for _ in range(2)]

    assert [run.reports[0]["message"].count("it compiled") for run in runs] == [0, 0]
    assert (runs[1].outcomes, site.evidence()) == (["hit validated"], ["published", "validated"])


def test_what_a_start_compiled_without_a_suffix_is_published_and_then_hits(site):
    validate(site)
    code = "Path(os.environ['CUDA_CACHE_PATH'], '5f1c').exists() or write('$CUDA_CACHE_PATH', '5f1c')"
    assert [start(site, DURING=code).reports[0]["outcome"] for _ in range(3)] == ["partial", "trial", "hit"]


def test_an_engine_has_its_own_builds_and_not_those_of_its_launcher(site, tmp_path):
    launcher = f"""
import os, subprocess, sys
from warmstart_hook import api
path = os.pathsep.join([os.environ["PYTHONPATH"], os.environ["PACKAGES"]])
sys.exit(subprocess.call([sys.executable, "-c", {ENGINE!r}], env={{**os.environ, "PYTHONPATH": path}}))
"""
    for version in ("3.1.0", "3.5.0"):
        (tmp_path / version).mkdir()
        (tmp_path / version / "triton.py").write_text(f"VERSION = {version!r}")
        run = start(site, [sys.executable, "-c", launcher], PACKAGES=tmp_path / version, FIRST="import triton")
    assert [each["factor"] for each in run.reports[0]["differences"]] == ["code.triton"]
