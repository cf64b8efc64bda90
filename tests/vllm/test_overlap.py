"""Real vLLM, whose processes do their imports side by side."""

import os

import pytest

from harness.engines import Engine, agree
from harness.runs import Site

pytestmark = [pytest.mark.vllm, pytest.mark.thorough]
STARTS = int(os.environ.get("WARMSTART_REPEATED_STARTS", "3"))


@pytest.mark.timeout(1200 + 200 * STARTS)
@pytest.mark.parametrize("executor", ["uni", "mp"])
def test_every_start_on_one_core_is_a_hit_with_spares(tmp_path, executor):
    engine = Engine(flags=("--distributed-executor-backend", executor))
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    try:
        with Site(tmp_path) as site:
            cold, _ = engine.serve(site), engine.serve(site)
            plain = engine.serve(site, WARMSTART_OVERLAP="off")
            assert plain.outcomes == ["hit validated"], "the key does not depend on the overlap"
            for _ in range(STARTS):
                hit = engine.serve(site)
                assert hit.outcomes == ["hit validated"]
                assert "in series" not in hit.reports[0]["message"]
                assert "in the usual way" not in hit.log
                assert agree([cold.answer, plain.answer, hit.answer])
    finally:
        os.sched_setaffinity(0, cores)
