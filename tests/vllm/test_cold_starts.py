"""Cold starts that go wrong, or that warmstart has no part in."""

import json
import os
import signal

import pytest

from harness.engines import COMPILING, PATIENCE, Engine, Served
from harness.store import in_a_container
from harness.tools import CPU_BUILD, NEWEST, free_port, missing
from tests.core.world import read_tree

pytestmark = pytest.mark.vllm
ENGINE = Engine(NEWEST)


def press_ctrl_c_in_mid_compile(process, cache):
    """As the linker begins to write one of the model's kernels."""

    def linking():
        return [path for path in cache.glob("torch_compile_cache/**/*.main.so") if not path.stat().st_size]

    process.until(linking, PATIENCE, pause=0.001)
    os.killpg(process.process.pid, signal.SIGINT)


@pytest.mark.thorough
def test_ctrl_c_in_mid_compile_crash_loops_plain_vllm(site, tmp_path):
    own = {"VLLM_CACHE_ROOT": str(tmp_path / "cache"), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "inductor")}

    def plain():
        return site.spawn(ENGINE.command(free_port()), {**ENGINE.environment(tmp_path), **own})

    first = plain()
    press_ctrl_c_in_mid_compile(first, tmp_path / "cache")
    first.wait()
    for restart in (plain() for _ in range(2)):
        assert restart.wait(PATIENCE) == 1
        assert "file too short" in restart.log


@pytest.mark.thorough
def test_after_ctrl_c_in_mid_compile_under_warmstart_the_next_start_is_clean(site):
    run = ENGINE.start(site).run
    press_ctrl_c_in_mid_compile(run, site.workdir / "shared/cache/vllm")
    run.wait()
    assert (run.outcomes, site.entries()) == (["skipped interrupted"], [])
    assert ENGINE.serve(site).outcomes == ["miss no-entry"]


@pytest.mark.parametrize(
    ("fault", "remedy"),
    [
        ("deepseek-v4-on-l20", "supports the model on this GPU"),
        ("vllm-24797", "another all2all backend, or --enforce-eager"),
        ("vllm-30905", "torch 2.10, or drop compile_sizes"),
    ],
    ids=["deepseek-v4-on-l20", "vllm-24797", "vllm-30905"],
)
@pytest.mark.thorough
def test_a_compile_failure_publishes_nothing_and_blames_no_cache(site, fault, remedy):
    """The fault is the test plugin's: Inductor raises the reported error as it lowers the model."""
    run = ENGINE.start(site, FAULT=fault).run
    assert run.wait(PATIENCE) == 1
    assert (run.outcomes, site.entries()) == (["failed compile-failure"], [])
    [line] = [line for line in run.log.splitlines() if line.startswith("warmstart: failed")]
    assert "compile failure, not a cache fault: InductorError at faults:" in line
    assert remedy in line


@pytest.mark.thorough
def test_a_cache_dir_that_the_user_fixed_is_left_to_the_user(site, tmp_path):
    own = tmp_path / "own"
    flags = ("--compilation-config", json.dumps({"cache_dir": str(own)}))
    served = ENGINE.start(site, *flags, VLLM_CACHE_ROOT=str(tmp_path / "root"))
    assert (served.report()["outcome"], served.report()["reason"]) == ("skipped", "fixed-cache-dir")
    served.run.until(lambda: own.exists() and os.listdir(own), PATIENCE)
    assert site.entries() == []


@pytest.mark.thorough
@pytest.mark.parametrize("version", [CPU_BUILD, NEWEST])
def test_a_cache_that_plain_vllm_has_baked_into_the_image_is_loaded_and_neither_changed_nor_published(
    site, tmp_path, version
):
    if tmp_path.stat().st_dev != os.stat("/").st_dev:
        missing("a folder for temporary files on the root file system")
    engine = Engine(version)
    port, baked = free_port(), tmp_path / "baked"
    own = {"VLLM_CACHE_ROOT": str(baked / "vllm"), "TORCHINDUCTOR_CACHE_DIR": str(baked / "inductor")}
    plain = site.spawn(engine.command(port), {**engine.environment(tmp_path), **own})
    engine.ask(Served(plain, port))
    plain.stop()
    before = read_tree(baked / "vllm")
    os.utime(baked / "vllm/torch_compile_cache", (1, 1))
    outer = in_a_container(tmp_path / "spare")
    served = Served(site.start(engine.command(port), {**engine.environment(tmp_path), **own}, outer=outer), port)
    engine.ask(served)
    assert (served.run.outcomes, COMPILING in served.run.log) == (["skipped own-cache"], False)
    assert site.entries() == []
    after = read_tree(baked / "vllm")
    assert [name for name, data in before.items() if after.get(name) != data] == []
    # A plain restart may build a kernel again: see `detect_vector_isa`.
    assert [name for name in after.keys() - before.keys() if "/inductor_cache/" not in name] == []
