"""Who owns the cache folders: warmstart for an engine that it serves, and the user for everything else."""

import os
import subprocess
import sys

import pytest

from harness.runs import PROGRAM, TOY, TOY_SERVER, shell
from harness.store import in_a_container, on_small_disk
from harness.tools import ROOT
from tests.core.world import read_tree

pytestmark = pytest.mark.slow
# Imports the stand-in for vLLM, and says where FlashInfer would then keep its kernels.
IMPORTS = [sys.executable, "-c", "import os, vllm; print('base', os.getenv('FLASHINFER_WORKSPACE_BASE'))"]
STAND_IN = {"PYTHONPATH": str(ROOT / "harness/programs/toy_server")}


@pytest.fixture
def own(tmp_path):
    """The variables of a folder in which the plain toy has compiled."""
    variables = {"VLLM_CACHE_ROOT": str(tmp_path / "own/vllm"), "TRITON_CACHE_DIR": str(tmp_path / "own/triton")}
    subprocess.run(TOY, env={**variables, "TOY_EXIT": "0"}, check=True, capture_output=True)
    before = read_tree(tmp_path / "own")
    yield variables
    assert read_tree(tmp_path / "own") == before


def run_toy(site, settings, outer=()):
    run = site.start(TOY, {"TOY_EXIT": "0", **settings}, outer=outer)
    assert run.wait() == 0, run.log
    return run


def test_a_cache_on_a_writable_volume_or_home_is_neither_used_nor_changed(site, own):
    assert [run_toy(site, own).outcomes for _ in range(3)] == [
        ["miss no-entry"],
        ["trial trial-passed"],
        ["hit validated"],
    ]


def test_one_that_is_mounted_read_only_is_used_unless_the_user_says_otherwise(site, own, tmp_path):
    (tmp_path / "spare").mkdir()
    outer = on_small_disk(tmp_path / "spare", "1m", f'mount --bind -o ro {tmp_path}/own {tmp_path}/own && exec "$@"')
    run = run_toy(site, own, outer)
    assert (run.outcomes, run.served[0]["loaded"], site.entries()) == (["skipped own-cache"], 1, [])
    assert run_toy(site, {"WARMSTART_OWN_CACHE": "off", **own}, outer).outcomes == ["miss no-entry"]


def test_so_is_one_that_is_older_than_its_container(site, own, tmp_path):
    outer = in_a_container(tmp_path / "spare")
    os.utime(tmp_path / "own/vllm/torch_compile_cache", (1, 1))
    is_on_root = tmp_path.stat().st_dev == os.stat("/").st_dev
    assert run_toy(site, own, outer).outcomes == ["skipped own-cache" if is_on_root else "miss no-entry"]


def test_where_our_disk_is_small_the_engine_keeps_its_own_folders(site, own):
    site.workdir.mkdir()
    run = run_toy(site, own, on_small_disk(site.workdir, "8m"))
    assert (run.outcomes, run.served[0]["loaded"]) == (["skipped small-disk"], 1)


@pytest.mark.parametrize(
    ("variable", "reason"), [("VLLM_FORCE_AOT_LOAD", "forced-load"), ("VLLM_DISABLE_COMPILE_CACHE", "cache-disabled")]
)
def test_an_engine_that_may_not_compile_or_cache_is_left_alone_from_its_import_on(site, own, variable, reason):
    run = site.start(TOY_SERVER, {variable: "1", **own})
    run.report()
    assert (run.outcomes, run.until(lambda: run.served)[0]["loaded"]) == ([f"skipped {reason}"], 1)
    run.stop()
    assert "base None" in site.program(IMPORTS, **STAND_IN, **{variable: "1"}).log


@pytest.mark.parametrize(("mode", "is_redirected"), [("ReadOnly", True), ("Observe", False), ("Off", False)])
def test_so_is_any_engine_in_a_mode_that_loads_nothing(site, mode, is_redirected):
    site.set_policy(mode=mode)
    assert ("base None" not in site.program(IMPORTS, **STAND_IN).log) == is_redirected


def test_a_process_that_imports_no_engine_is_never_redirected(site):
    code = "import os; print('root', os.getenv('TRITON_CACHE_DIR'))"
    assert "root /mine" in site.program([sys.executable, "-c", code], TRITON_CACHE_DIR="/mine").log


def test_what_a_trainer_has_compiled_stays_through_the_starts_of_its_engines(site):
    trainer = f"""import os, pathlib, subprocess, vllm
built = pathlib.Path(os.environ["TORCH_EXTENSIONS_DIR"], "loss.txt"); built.write_text("mine")
for model in "ab": subprocess.run({PROGRAM}, env={{**os.environ, "MODEL": model}}, check=True)
print("trained with", built.read_text())"""
    for _ in range(2):
        assert "trained with mine" in site.program([sys.executable, "-c", trainer], **STAND_IN).log


# Compiles two of five kernels and a graph, and then runs out of time.
TOO_SLOW = """graph = Path(os.environ['VLLM_CACHE_ROOT'], 'torch_compile_cache/graph.so')
assert not graph.exists(); graph.parent.mkdir(exist_ok=True); graph.write_text('half')
cut = kernel.with_name('cut.so'); assert not cut.exists()
left = [path for path in map(kernel.with_name, ['a.so', 'b.so', 'c.so', 'd.so', 'e.so']) if not path.exists()]
for path in left[:int(os.environ.get('EACH', 2))]: path.write_text('kernel')
if left[2:]: cut.write_bytes(Path(sys.executable).read_bytes()[:1000]); raise TimeoutError"""


@pytest.mark.parametrize("restarts", ["within one run", "as new runs"])
def test_a_first_compile_that_outlasts_each_start_makes_progress(site, restarts):
    command = shell('"$@" || "$@" || "$@"') if restarts == "within one run" else PROGRAM
    runs = [site.program(command, during=TOO_SLOW) for _ in range(1 if command is not PROGRAM else 3)]
    assert [each for run in runs for each in run.outcomes] == [*["failed cold-failure"] * 2, "miss no-entry"]
    assert site.record().candidate.files == 7


def test_each_configuration_keeps_its_own_unfinished_kernels(site):
    logs = [site.program(during=TOO_SLOW, BATCH=batch).log for batch in "1212"]
    assert ["compiles m" in log for log in logs] == [True, True, False, False]


def test_an_ignored_factor_does_not_cost_a_start_its_unfinished_kernels(site):
    site.set_policy(ignoreFactors=["config.batch"])
    assert [site.program(during=TOO_SLOW, BATCH=batch).wait() for batch in "123"] == [1, 1, 0]


def test_unfinished_kernels_of_code_that_has_changed_since_reach_no_other_start(site, tmp_path):
    def start(source, **more):
        if source:
            (tmp_path / "lazy.py").write_text(f"SOURCE = {source!r}")
            os.utime(tmp_path / "lazy.py", (1e9, 1e9))
        steps = {"before": "import lazy; os.environ['KERNEL'] = lazy.SOURCE", "after": "say(kernel.read_text())"}
        return site.program(PYTHONPATH=tmp_path, PYTHONDONTWRITEBYTECODE=1, **steps, **more)

    start("old", during="os.kill(os.getpid(), 9)"), start("newer")
    run = start("")
    assert (run.outcomes, "newer" in run.log.splitlines()) == (["miss no-entry"], True)


def test_kernels_are_not_kept_without_progress(site):
    site.program(during=TOO_SLOW), site.program(during=TOO_SLOW, EACH="0")
    assert "compiles m" in site.program(during=TOO_SLOW).log
