"""Describes the installed vLLM and its settings, as far as the agent and the probe need them besides the key."""

from __future__ import annotations

import sys
from typing import Any

from warmstart_hook.engines.vllm import patch_points
from warmstart_hook.messages import EngineInfo, PatchPoints, ProbeOptions
from warmstart_hook.patching import patches, sources

# In a release with this function, ranks load FlashInfer's autotuning only if all of them have it.
_AUTOTUNING_VOTE = "_all_ranks_have_matching_cache"
# A plain completion is safe with these. Some other connectors crash on a request that did not come through a router.
_PROBED_CONNECTORS = (
    "NixlConnector",
    "NixlPullConnector",
    "ExampleConnector",
    "SharedStorageConnector",
    "OffloadingConnector",
)


def package_folder() -> str:
    return str(sys.modules["vllm"].__path__[0])


def describe(config: Any) -> EngineInfo:
    single_rank = config.parallel_config.world_size * config.parallel_config.data_parallel_size == 1
    why_no_probe = _why_no_probe(config)
    return EngineInfo(
        release=patches.release(patch_points.PACKAGE),
        patch_points=PatchPoints(
            server=list(patch_points.ANNOUNCEMENTS),
            weights=patch_points.WEIGHTS,
            warm_up=patch_points.WARM_UP,
            probe=patch_points.SERVE_HTTP,
            missing=missing(*patch_points.POINTS),
        ),
        single_rank=single_rank,
        ranks_agree=single_rank or ranks_agree(package_folder()),
        probe=None if why_no_probe else _probe_options(config),
        why_no_probe=why_no_probe,
    )


def missing(*names: str) -> list[str]:
    """Those of the patch points that this vLLM lacks."""
    return sources.missing(
        package_folder(), {name: patch_points.POINTS[name] for name in names if name not in patches.applied}
    )


def ranks_agree(folder: str) -> bool:
    return bool(sources.defined(folder, ("model_executor.warmup",), {_AUTOTUNING_VOTE}))


def _why_no_probe(config: Any) -> str:
    model, transfer, encoder = (
        config.model_config,
        config.kv_transfer_config,
        getattr(config, "ec_transfer_config", None),
    )
    if getattr(encoder, "ec_role", "") == "ec_producer" or getattr(
        getattr(model, "multimodal_config", None), "mm_encoder_only", False
    ):
        return "it only encodes, and gives no tokens"
    if getattr(model, "is_diffusion", False):
        return "a diffusion model's answers do not repeat"
    if transfer and not _is_probed(transfer.kv_connector, getattr(transfer, "kv_connector_extra_config", None)):
        return "its KV connector may crash on a request that did not come through a router"
    return ""


def _is_probed(connector: str | None, extra: dict[str, Any] | None) -> bool:
    if connector == "MultiConnector":
        inner = (extra or {}).get("connectors", [])
        return all(_is_probed(each.get("kv_connector"), each.get("kv_connector_extra_config")) for each in inner)
    return connector is None or connector in _PROBED_CONNECTORS


def _probe_options(config: Any) -> ProbeOptions:
    """A setting that a release lacks gets a value with which any model can be asked."""
    model = config.model_config
    return ProbeOptions(
        pooling=model.runner_type == "pooling",
        max_logprobs=20 if model.max_logprobs < 0 else model.max_logprobs,
        max_tokens=getattr(model, "max_model_len", 128),
        max_batch=getattr(getattr(config, "scheduler_config", None), "max_num_seqs", 8),
        vocabulary=model.get_vocab_size() if hasattr(model, "get_vocab_size") else 0,
        # It crashes a vLLM that speculates on the CPU.
        top_k=config.device_config.device_type != "cpu" or not getattr(config, "speculative_config", None),
    )
