"""The other ways in which vLLM lays out its cache."""

import os

import pytest

from harness.engines import Engine, assert_shared, cut_and_expect_crash

pytestmark = [pytest.mark.vllm, pytest.mark.thorough]

PIECEWISE = Engine(settings=(("VLLM_USE_AOT_COMPILE", "0"),))
INDEX = "vllm_compile_cache.py"


def cut(pattern, fraction=0.5):
    def damage(tree):
        [*found] = tree.rglob(pattern)
        assert found
        for path in found:
            os.truncate(path, int(path.stat().st_size * fraction))

    return damage


def test_0_32_without_aot_compilation(site, tmp_path):
    assert_shared(*(PIECEWISE.serve(site) for _ in range(3)))
    cut_and_expect_crash(PIECEWISE, site, tmp_path / "index", cut(INDEX), "SyntaxError")
    cut_and_expect_crash(PIECEWISE, site, tmp_path / "artifact", cut("artifact_*"), "checksum does not match")


def test_two_tensor_parallel_workers_share_one_start(site):
    engine = Engine(flags=("-tp", "2"))
    assert_shared(*(engine.serve(site) for _ in range(3)))
