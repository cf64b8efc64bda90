"""Measures an SGLang scheduler's key factors from its resolved settings. Every setting counts unless listed here."""

from __future__ import annotations

import sys
import typing
from typing import Any

from warmstart_hook import layout
from warmstart_hook.identify import flattening, machine, remote_code
from warmstart_hook.identify.flattening import matcher

# SGLang's groups of settings for its HTTP server and its logs, and those of them that change what runs or is answered.
_FRONTEND_GROUPS = ("serving", "observability")
_IN_FRONTEND_GROUPS = matcher(
    [
        "preferred_sampling_params",
        *("tokenizer_path", "tokenizer_mode", "tokenizer_backend", "tokenizer_worker_num", "skip_tokenizer_init"),
        "warmups",
        "kv_canary*",
        "debug_tensor_dump_*",
        "forward_hooks",
    ]
)
_IGNORED_SETTINGS = matcher(
    [
        *("*_port", "*_ports", "*_ip", "*_addr", "*_urls", "*_endpoint", "*_endpoints", "*_socket", "*_ib_device"),
        *(
            "node_rank",
            "decoupled_spec_rank",
            "numa_node",
            "random_seed",
            "*_timeout",
            "gc_*",
            "custom_sigquit_handler",
        ),
        *("download_dir", "model_checksum", "weight_loader_*", "spec_trace_dir", "ple_offload_dir", "allow*_media_*"),
        # These only size what lies outside the kernels, often by the node.
        *("mem_fraction_static", "mm_*_worker_num", "hicache_ratio", "hicache_size", "hicache_host_memory_fraction"),
        # These can hold credentials.
        *("*_extra_config", "*_linker_config", "modelexpress_config", "watermark_key*", "watermark_config"),
    ]
)
_IGNORED_PARTS = matcher(["config.lora_paths.lora_id", "*._name_or_path"])
_IGNORED_VARIABLES = matcher(
    [
        *("SGLANG_RUN_ID", "SGLANG_DP_RANK", "SGLANG_IS_FIRST_RANK_ON_NODE", "SGLANG_RAY_BUNDLE_INDICES"),
        *("*_INIT_METHOD_OVERRIDE", "*_ALLOWED_PEERS", "*_IP_NIC", "*HICACHE_*", "*_API_KEY", "HF_*"),
        *("SGLANG_LOG_*", "SGLANG_LOGGING_*", "SGLANG_OTLP_*", "*_TIMEOUT*", "SGLANG_BUILD_*", "SGLANG_IMAGE_TAG"),
        *("SGLANG_CACHE_DIR", "*_PROFILER_DIR", "*_RECORDER_DIR", "*_COREDUMP_DIR"),
        *("MOONCAKE_*", "*_MOONCAKE_CUSTOM_MEM_POOL", "*_MOONCAKE_*TRANSFER_*", "*_MOONCAKE_SEND_*"),
    ]
)
# Its own, and those by which it chooses kernels without declaring them.
_VARIABLES = matcher(
    [
        *("SGLANG_*", "SGL_*", "MUSE_*", "GDN_*", "ROCM_QUICK_REDUCE_*", "USE_TRITON_*"),
        *("CK_MOE", "CU_NUM", "BIAS_PREP_ONLY", "TIMM_FUSED_ATTN"),
    ]
)


def measure(settings: dict[str, Any], server_args: Any, model: Any) -> dict[str, str]:
    """Returns the factors of SGLang's own. `settings` are the resolved values of `server_args`."""
    models = {"hf_config": remote_code.Model(settings["model_path"], model.hf_config, settings["revision"], None)}
    if settings["speculative_algorithm"] and (draft := settings["speculative_draft_model_path"]):
        revision = settings["speculative_draft_model_revision"]
        config = model.from_server_args(server_args, model_path=draft, model_revision=revision, is_draft_model=True)
        models["draft_hf_config"] = remote_code.Model(draft, config.hf_config, revision, None)
    configs = {name: each.hf_config for name, each in models.items()}
    factors = {**_config(settings | configs, type(server_args)), **_variables(), **_place(settings)}
    if settings["trust_remote_code"]:
        factors.update(remote_code.measure(list(models.values())))
    if settings["disaggregation_mode"] != "null":
        factors["role.kv_role"] = settings["disaggregation_mode"]
    return factors


def _config(settings: dict[str, Any], arguments: type) -> dict[str, str]:
    """A setting that is None has no factor, which spares hundreds."""
    groups = sys.modules["sglang.srt.arg_groups.arg_utils"].namespace_of(arguments)
    kinds = {name: kind for each in arguments.__mro__ for name, kind in vars(each).get("__annotations__", {}).items()}
    kept = {
        name: flattening.Choice(value) if isinstance(value, str) and value in _choices(kinds.get(name)) else value
        for name, value in settings.items()
        if value is not None
        and not _IGNORED_SETTINGS.match(name)
        and (groups.get(name) not in _FRONTEND_GROUPS or _IN_FRONTEND_GROUPS.match(name))
    }
    kept["model"] = kept.pop("model_path")
    if kept.get("tokenizer_path") == kept["model"]:
        del kept["tokenizer_path"]
    return flattening.settings("config", kept, _IGNORED_PARTS, are_declared=True)


def _choices(kind: object) -> list[object]:
    """The values that a setting's annotation offers."""
    flags = [each for part in typing.get_args(kind) for each in getattr(part, "choices", None) or ()]
    return [*flags, *flattening.literals(kind)]


def _variables() -> dict[str, str]:
    """A variable that it does not declare may be a plugin's."""
    declared = dir(sys.modules["sglang.srt.environ"].envs)
    return machine.variables(
        lambda name: (_VARIABLES.match(name) or name in declared) and not _IGNORED_VARIABLES.match(name)
    )


def _place(settings: dict[str, Any]) -> dict[str, str]:
    """Each node has as many of the server's ranks."""
    first_rank = settings["node_rank"] * max(settings["tp_size"] * settings["pp_size"] // settings["nnodes"], 1)
    return {"place.first_rank": str(first_rank), layout.SPANS_PODS_FACTOR: str(settings["nnodes"] > 1).lower()}
