"""Which servers are probed, and which of their data-parallel ranks."""

import sys
from types import SimpleNamespace

import pytest

from warmstart_hook.engines.vllm import api_server, engine_info
from warmstart_hook.engines.vllm.dialect import VllmDialect


@pytest.mark.parametrize(
    ("size", "first", "balancing", "ranks", "expected"),
    [
        (1, 0, "", [0], {0: None}),
        (2, 0, "", [0], {0: 0, 1: 1}),
        (40, 0, "", range(8), {rank: rank for rank in (*range(8), *range(8, 40, 4))}),
        (8, 4, "hybrid", [4, 5, 6, 7], {4: 0, 5: 1, 6: 2, 7: 3}),
        (8, 5, "external", [4, 5, 6, 7], {5: None}),
    ],
)
def test_a_server_asks_the_ranks_that_it_reaches_by_the_numbers_that_it_knows(size, first, balancing, ranks, expected):
    modes = {f"data_parallel_{mode}_lb": mode == balancing for mode in ("hybrid", "external")}
    parallel = SimpleNamespace(data_parallel_size=size, data_parallel_rank=first, **modes)
    headers = {
        rank: {} if number is None else {"x-data-parallel-rank": str(number)} for rank, number in expected.items()
    }
    dialect = VllmDialect(parallel)
    assert {rank: dialect.request({"prompt": []}, "", rank)[1] for rank in dialect.ranks(ranks)} == headers


@pytest.mark.parametrize(
    ("rust", "arguments", "announced"),
    [
        (False, {}, [True, True]),
        (None, {}, [False, True]),
        (True, {}, [False, False]),
        (False, {"api_server_count": 0}, [False, True]),
    ],
)
def test_a_probe_is_announced_only_once_it_is_known_that_python_will_serve(
    tmp_path, monkeypatch, rust, arguments, announced
):
    seen = []
    monkeypatch.setitem(sys.modules, "vllm.envs", SimpleNamespace(VLLM_USE_RUST_FRONTEND=rust))
    monkeypatch.setattr(api_server.patches, "announce_server", lambda *_: seen.__setitem__(-1, True))
    for step in (api_server.on_serve_command, api_server.on_server_setup):
        seen.append(False)
        exec(
            "(lambda: step(root, given))()",
            {"__package__": "vllm", "step": step, "root": str(tmp_path), "given": SimpleNamespace(**arguments)},
        )
    assert seen == announced


def connector(name, *inner):
    extra = {"connectors": [{"kv_connector": each} for each in inner]}
    return {"kv_transfer_config": SimpleNamespace(kv_connector=name, kv_connector_extra_config=extra)}


@pytest.mark.parametrize(
    ("model", "settings", "is_probed"),
    [
        ({}, {}, True),
        ({}, connector("NixlPullConnector"), True),
        ({}, connector("MultiConnector", "NixlConnector", "OffloadingConnector"), True),
        ({}, connector("MultiConnector", "NixlConnector", "MoRIIOConnector"), False),
        ({}, {"ec_transfer_config": SimpleNamespace(ec_role="ec_producer")}, False),
        ({"multimodal_config": SimpleNamespace(mm_encoder_only=True)}, {}, False),
        ({"is_diffusion": True}, {}, False),
    ],
)
def test_an_engine_is_not_probed_if_that_could_crash_it_or_show_nothing(model, settings, is_probed):
    config = SimpleNamespace(**{"model_config": SimpleNamespace(**model), "kv_transfer_config": None, **settings})
    assert (engine_info._why_no_probe(config) == "") is is_probed
