"""Which data-parallel ranks a server probes."""

from types import SimpleNamespace

import pytest

from warmstart_hook.engines.vllm import api_server


@pytest.mark.parametrize(
    ("size", "first", "balancing", "ranks", "expected"),
    [
        (1, 0, "", [0], {0: None}),
        (2, 0, "", [0], {0: 0}),  # Without a number, the request could go to the headless pod.
        (8, 4, "hybrid", [4, 5, 6, 7], {4: 0, 5: 1, 6: 2, 7: 3}),
        (8, 5, "external", [4, 5, 6, 7], {5: None}),
    ],
)
def test_a_server_asks_its_own_ranks_by_the_numbers_that_it_knows(size, first, balancing, ranks, expected):
    modes = {f"data_parallel_{mode}_lb": mode == balancing for mode in ("hybrid", "external")}
    parallel = SimpleNamespace(data_parallel_size=size, data_parallel_rank=first, **modes)
    assert api_server.routes(parallel, ranks) == expected
