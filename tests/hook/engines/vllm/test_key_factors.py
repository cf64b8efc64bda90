"""vLLM's own part of the key, for settings that need several GPUs or nodes to arise."""

import sys
from types import SimpleNamespace

import pytest

from warmstart_hook.engines.vllm.key_factors import _config, _place

ALONE = {"data_parallel_rank": 0, "data_parallel_rank_local": None, "data_parallel_size": 1, "world_size": 8}


def place(rank=0, local_rank=0, **parallel):
    config = SimpleNamespace(
        **{**ALONE, "data_parallel_size_local": 4, "distributed_executor_backend": "mp", **parallel}
    )
    return _place(config, SimpleNamespace(rank=rank, local_rank=local_rank), gpus=8)


@pytest.mark.parametrize(
    ("rank", "local_rank", "parallel", "expected"),
    [
        (3, 3, {}, ("0", "0", "false")),
        (11, 3, {"nnodes": 2}, ("8", "0", "true")),
        (0, 0, {"data_parallel_size": 8, "data_parallel_index": 6, "data_parallel_rank_local": 2}, ("0", "4", "true")),
        (0, 0, {"world_size": 16, "distributed_executor_backend": "ray"}, ("0", "0", "true")),
    ],
)
def test_workers_of_one_pod_share_a_place_and_pods_of_one_server_do_not(rank, local_rank, parallel, expected):
    assert tuple(place(rank, local_rank, **parallel).values()) == expected


@pytest.fixture
def gpus(monkeypatch):
    platform = SimpleNamespace(
        device_control_env_var="CUDA_VISIBLE_DEVICES", device_control_id_to_physical_device_id=int
    )
    monkeypatch.setitem(sys.modules, "vllm.platforms", SimpleNamespace(current_platform=platform))
    return lambda visible: monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)


@pytest.mark.parametrize(
    ("visible", "assigned", "parallel", "expected"),
    [
        ("", [0], {}, None),
        ("", [1], {}, "1"),
        ("4,5", [4], {}, None),
        ("4,5", [5, 4], {"world_size": 2}, "1,0"),
        ("", [2, 3], {"world_size": 2, "data_parallel_rank": 1, "data_parallel_rank_local": 1}, None),
        ("", [2, 3], {"data_parallel_rank": 1, "data_parallel_rank_local": 1}, "2,3"),
    ],
)
def test_a_device_counts_where_the_ranks_alone_would_choose_another(gpus, visible, assigned, parallel, expected):
    gpus(visible)
    assert place(assigned_physical_gpu_ids=assigned, **{"world_size": 1, **parallel}).get("place.devices") == expected


def test_the_ranks_of_a_pod_with_a_port_for_each_share_a_place(gpus):
    gpus("")
    each = {"world_size": 2, "data_parallel_size": 8, "data_parallel_size_local": 1, "data_parallel_external_lb": True}
    first, second = (
        place(data_parallel_rank=4 + at, assigned_physical_gpu_ids=[2 * at, 2 * at + 1], **each) for at in (0, 1)
    )
    assert first == second
    assert first["place.first_data_parallel_index"] == "4"


def factors(layers=None, checkpoint=None, **fields):
    model = SimpleNamespace(hf_config=SimpleNamespace(quantization_config=checkpoint))
    quantization = SimpleNamespace(modules_to_not_convert=layers)
    return _config(SimpleNamespace(model_config=model, quant_config=quantization, **fields))


def test_layers_are_sorted_only_where_vllm_listed_them_itself():
    listed = {"modules_to_not_convert": ["b", "a"]}
    assert factors(["b", "a"]) == factors(["a", "b"])
    assert factors(["b", "a"], listed) != factors(["a", "b"], listed)


def test_a_node_s_numa_binding_and_a_pod_s_event_endpoint_do_not_count():
    def on(bound, events):
        return factors(parallel_config=SimpleNamespace(numa_bind=bound, _numa_bind_auto=bound), ec_events_config=events)

    assert on(True, SimpleNamespace(endpoint="tcp://10.0.0.7")) == on(False, None)
