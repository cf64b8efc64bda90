"""Measures who a vLLM worker is, from its resolved configuration. Everything counts unless it is listed here."""

from __future__ import annotations

import copy
import os
import sys
from typing import Any

from warmstart_hook import redaction
from warmstart_hook.engines.vllm import compile_hash, patch_points
from warmstart_hook.factors import machine
from warmstart_hook.factors.flattening import flatten, matcher

_PER_POD = (
    "instance_id",
    "*parallel_config.rank",
    "*parallel_config.node_rank",
    "*parallel_config.data_parallel_rank*",
    "*parallel_config.data_parallel_index",
    "*parallel_config.*master_*",
    "*parallel_config.*_port",
    "*parallel_config.placement_group",
    "*parallel_config.ray_runtime_env",
    "*parallel_config.numa_bind_*",
    "*parallel_config.assigned_physical_gpu_ids",
    "*parallel_config._api_process_*",
    "*_transfer_config.engine_id",
    "*_transfer_config.*_ip",
    "*_transfer_config.*_port",
    "*_transfer_config.*_rank",
    "*_transfer_config.*_extra_config",
    "*shm_cache_buffer_name",
    "kv_events_config",
    "device_config.device",
)
_FRONTEND = (
    "*model_config.seed",
    "*model_config.served_model_name",
    "*model_config.tokenizer",
    "*model_config.tokenizer_revision",
    "*model_config.hf_token",
    "*model_config.allowed_*",
    "*._name_or_path",
    "cache_config.gpu_memory_utilization",
    "load_config.download_dir",
    "load_config.use_tqdm_on_load",
    "load_config.model_loader_extra_config",
    "observability_config.otlp_traces_endpoint",
    "observability_config.*metrics*",
    "structured_outputs_config",
    "decoding_config",
    "logging_config",
    "*profiler_dir",
    "shutdown_timeout",
)
_FILLED_LATER = (
    "cache_config.num_?pu_blocks",
    "compilation_config.*cache_dir",
    "compilation_config.traced_files",
    "compilation_config.*compilation_time",
    "compilation_config.static_*",
    "compilation_config.*abled_custom_ops",
    "compilation_config.bs_to_padded_graph_size",
)
_IGNORED_CONFIG = matcher("config." + pattern for pattern in (*_PER_POD, *_FRONTEND, *_FILLED_LATER))

# Per node too. Stored keys hold them, so they count with the value that most pods have.
_PER_NODE = {"config.parallel_config.numa_bind": "false", "config.parallel_config._numa_bind_auto": "false"}
# Up to 0.11.0 this is no field of the model's config.
_ARCHITECTURE = "config.model_config.hf_config"
# vLLM makes these lists of layers from sets, unless the checkpoint has them.
_LAYER_SETS = ("modules_to_not_convert", "modules_in_block_to_quantize")
# With this function, ranks load FlashInfer's autotuning only if all of them have it.
_AUTOTUNING_VOTE = "_all_ranks_have_matching_cache"
# A plain completion is safe with these. Some other connectors crash on a request that no router prepared.
_PROBED_CONNECTORS = (None, "NixlConnector", "ExampleConnector", "SharedStorageConnector", "OffloadingConnector")


def package() -> str:
    return str(sys.modules["vllm"].__path__[0])


def release() -> str:
    return str(getattr(sys.modules["vllm"], "__version__", "of an unknown version"))[:60]


def identity(root: str, config: Any, worker: Any) -> dict[str, Any]:
    if sys.modules["vllm.envs"].VLLM_DISABLE_COMPILE_CACHE:
        return {"skip": "cache-disabled"}
    if config.compilation_config.cache_dir:
        return {"skip": "fixed-cache-dir"}
    redaction.remember([config.model_config.hf_token])
    try:
        factors = machine.measure(root, config.device_config.device_type)
    except LookupError as error:
        return {"skip": "unknown-accelerator", "detail": str(error)}
    parallel, transfer = config.parallel_config, config.kv_transfer_config
    connector = transfer.kv_connector if transfer else None
    factors.update(_config(config))
    factors.update(flatten("env", compile_hash.variables(), machine.NOTHING))
    factors.update(_place(parallel, worker, machine.gpus(factors)))
    if transfer:
        factors.update(flatten("role", {"connector": connector, "kv_role": transfer.kv_role}, machine.NOTHING))
    single_rank = parallel.world_size * parallel.data_parallel_size == 1
    return {
        "factors": factors,
        "gpus": machine.gpus(factors),
        "single_rank": single_rank,
        "ranks_agree": single_rank or ranks_agree(package()),
        "release": release(),
        "missing": patch_points.missing(package()),
        **_question(config.model_config, connector),
    }


def data_parallel_rank(parallel: Any) -> int:
    return int(getattr(parallel, "data_parallel_index", parallel.data_parallel_rank))


def ranks_agree(vllm: str) -> bool:
    return bool(patch_points.defined(vllm, ("model_executor.warmup",), {_AUTOTUNING_VOTE}))


def _question(model: Any, connector: str | None) -> dict[str, Any]:
    if model.runner_type != "generate":
        return {"unasked": "the model generates no text"}
    if connector not in _PROBED_CONNECTORS:
        return {"unasked": f"{connector} may not take a request that no router prepared"[:200]}
    logprobs = 5 if model.max_logprobs < 0 else min(model.max_logprobs, 5)
    return {"question": {"logprobs": logprobs, "tokenizer": not model.skip_tokenizer_init}}


def _config(config: Any) -> dict[str, str]:
    view = copy.copy(config)
    if getattr(config, "quant_config", None):
        vars(view)["quant_config"] = _in_steady_order(config.quant_config, config.model_config)
    if getattr(config, "ec_events_config", None):
        vars(view)["ec_events_config"] = None  # It holds the pod's addresses.
    found = flatten("config", view, _IGNORED_CONFIG)
    if hasattr(config.model_config, "hf_config") and not any(name.startswith(_ARCHITECTURE + ".") for name in found):
        found.update(flatten(_ARCHITECTURE, config.model_config.hf_config, _IGNORED_CONFIG))
    return {**found, **{name: usual for name, usual in _PER_NODE.items() if found.get(name) == "true"}}


def _in_steady_order(quantization: Any, model: Any) -> Any:
    checkpoint = getattr(model.hf_config, "quantization_config", None)
    steady = copy.copy(quantization)
    for name in _LAYER_SETS:
        layers = getattr(quantization, name, None)
        if isinstance(layers, list) and not (isinstance(checkpoint, dict) and checkpoint.get(name)):
            setattr(steady, name, sorted(layers, key=str))
    return steady


def _place(parallel: Any, worker: Any, gpus: int) -> dict[str, str]:
    devices, local_index = _devices(parallel), parallel.data_parallel_rank_local or 0
    if devices and getattr(parallel, "data_parallel_external_lb", False):
        # With a port for each rank, every rank of a pod takes itself for the first, and only its devices tell.
        local_index = min(devices[0] // parallel.world_size, data_parallel_rank(parallel))
    first_rank = worker.rank - worker.local_rank
    spans = (
        first_rank > 0
        or getattr(parallel, "nnodes", 1) > 1
        or parallel.data_parallel_size > max(parallel.data_parallel_size_local, 1)
        or (parallel.world_size > gpus > 0 and parallel.distributed_executor_backend == "ray")
    )
    place = {
        "place.first_rank": str(first_rank),
        "place.first_data_parallel_index": str(data_parallel_rank(parallel) - local_index),
        "place.spans_pods": "true" if spans else "false",
    }
    # Generated code names its device. A list for one data-parallel rank alone is taken as the first rank would have it.
    shift = local_index * parallel.world_size if len(devices) <= parallel.world_size else 0
    if any(device - shift != position for position, device in enumerate(devices)):
        place["place.devices"] = ",".join(str(device - shift) for device in devices)[:240]
    return place


def _devices(parallel: Any) -> list[int]:
    """The N of each `cuda:N` that `--device-ids` or Ray chose. Empty where the ranks alone choose."""
    physical = list(getattr(parallel, "assigned_physical_gpu_ids", None) or [])
    if not physical:
        return []
    platform = sys.modules["vllm.platforms"].current_platform
    visible = os.environ.get(platform.device_control_env_var)
    if not visible:
        return physical
    order = [platform.device_control_id_to_physical_device_id(each) for each in visible.split(",")]
    return [order.index(each) for each in physical]
