"""Measures a vLLM worker's key factors from its resolved configuration. Every setting counts unless listed here."""

from __future__ import annotations

import copy
import os
import sys
from typing import Any

from warmstart_hook import layout
from warmstart_hook.adapter import SkipError
from warmstart_hook.engines.vllm import compile_hash, switches
from warmstart_hook.identify import remote_code
from warmstart_hook.identify.flattening import flatten, matcher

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
    "*parallel_config.*numa_bind*",
    "*parallel_config.assigned_physical_gpu_ids",
    "*parallel_config._api_process_*",
    "*_transfer_config.engine_id",
    "*_transfer_config.*_ip",
    "*_transfer_config.*_port",
    "*_transfer_config.*_rank",
    "*_transfer_config.*_extra_config",
    "*shm_cache_buffer_name",
    "*_events_config",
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
# Up to 0.11.0 this is an attribute but not a dataclass field, so `flatten` does not find it.
_ARCHITECTURE = "config.model_config.hf_config"
# Unless the checkpoint lists these layers, vLLM takes them from a set, so their order changes with each process.
_LAYER_SETS = ("modules_to_not_convert", "modules_in_block_to_quantize")


def measure(config: Any, worker: Any, gpus: int) -> dict[str, str]:
    """Returns the factors of vLLM's own. Raises SkipError if its settings rule out a shared cache."""
    switches.check()  # A script may have set one since it imported vLLM.
    if config.compilation_config.cache_dir:
        raise SkipError("fixed-cache-dir")
    factors = _config(config)
    factors.update(compile_hash.variables())
    factors.update(remote_code.measure(_remote_models(config)))
    factors.update(_place(config.parallel_config, worker, gpus))
    if transfer := config.kv_transfer_config:
        role = {"role.connector": transfer.kv_connector, "role.kv_role": transfer.kv_role}
        factors.update({name: value[:200] for name, value in role.items() if value and value.isidentifier()})
    return factors


def data_parallel_rank(parallel: Any) -> int:
    return int(getattr(parallel, "data_parallel_index", parallel.data_parallel_rank))


def _remote_models(config: Any) -> list[remote_code.Model]:
    models = (config.model_config, getattr(getattr(config, "speculative_config", None), "draft_model_config", None))
    return [
        remote_code.Model(
            home=getattr(model, "hf_config_path", None) or model.model,
            hf_config=model.hf_config,
            revision=getattr(model, "revision", None),
            code_revision=getattr(model, "code_revision", None),
        )
        for model in models
        if model is not None and getattr(model, "trust_remote_code", False)
    ]


def _config(config: Any) -> dict[str, str]:
    view = copy.copy(config)
    if getattr(config, "quant_config", None):
        vars(view)["quant_config"] = _with_sorted_layers(config.quant_config, config.model_config)
    found = flatten("config", view, _IGNORED_CONFIG)
    if hasattr(config.model_config, "hf_config") and not any(name.startswith(_ARCHITECTURE + "[") for name in found):
        found.update(flatten(_ARCHITECTURE, config.model_config.hf_config, _IGNORED_CONFIG))
    return found


def _with_sorted_layers(quantization: Any, model: Any) -> Any:
    checkpoint = getattr(model.hf_config, "quantization_config", None)
    ordered = copy.copy(quantization)
    for name in _LAYER_SETS:
        layers = getattr(quantization, name, None)
        if isinstance(layers, list) and not (isinstance(checkpoint, dict) and checkpoint.get(name)):
            setattr(ordered, name, sorted(layers, key=str))
    return ordered


def _place(parallel: Any, worker: Any, gpus: int) -> dict[str, str]:
    """The `place.*` factors: which ranks and devices this pod has. They are the same for all of its workers."""
    devices, local_index = _devices(parallel), parallel.data_parallel_rank_local or 0
    if devices and getattr(parallel, "data_parallel_external_lb", False):
        # With an external load balancer every rank has local index 0, so the real one is derived from its devices.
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
        layout.SPANS_PODS_FACTOR: "true" if spans else "false",
    }
    # Generated code embeds its device's index. A list for one data-parallel rank is shifted to the pod's first rank.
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
