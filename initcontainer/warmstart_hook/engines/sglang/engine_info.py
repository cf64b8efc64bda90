"""Describes the installed SGLang and its settings, as far as the agent and the probe need them besides the key."""

from __future__ import annotations

from typing import Any

from warmstart_hook.engines.sglang import installed, patch_points
from warmstart_hook.messages import EngineInfo, PatchPoints, ProbeOptions
from warmstart_hook.patching import patches

_USUAL_BATCH = 64
_LEAST_PAGES = 6
_MOST_LOGPROBS = 20


def describe(settings: dict[str, Any], model: Any) -> EngineInfo:
    single_rank = settings["tp_size"] * settings["pp_size"] * settings["dp_size"] == 1
    why_no_probe = _why_no_probe(settings)
    return EngineInfo(
        release=patches.release(patch_points.PACKAGE),
        patch_points=PatchPoints(
            server=[patch_points.LAUNCH],
            weights=patch_points.LOAD_MODEL,
            warm_up=patch_points.WARM_UP,
            probe=patch_points.LIFESPAN,
            missing=[],
        ),
        single_rank=single_rank,
        ranks_agree=single_rank or installed.ranks_agree(installed.folder()),
        probe=None if why_no_probe else _probe_options(settings, model),
        why_no_probe=why_no_probe,
    )


def _why_no_probe(settings: dict[str, Any]) -> str:
    if settings["dllm_algorithm"]:
        return "a diffusion model's answers do not repeat"
    if settings["checkpoint_engine_wait_weights_before_ready"]:
        return "it gets its weights only once its port is open"
    if settings["max_total_tokens"] and settings["max_total_tokens"] < _LEAST_PAGES * settings["page_size"]:
        return "its KV cache is too small for the probe"
    if _room_in_queue(settings) < 2:
        return "its queue is too short for the probe's batches"
    if settings["enable_flexkv"] or settings["radix_cache_backend"] == "flexkv":
        return "FlexKV would answer the probe from another start's KV cache"
    if settings["ep_join_mode"]:
        return "it joins a server that is running already"
    if settings["disaggregation_mode"] == "decode" and settings["tokenizer_worker_num"] > 1:
        return "the answers of a decode server with several tokenizer workers do not repeat"
    return ""


def _probe_options(settings: dict[str, Any], model: Any) -> ProbeOptions:
    return ProbeOptions(
        pooling=not model.is_generation,
        max_logprobs=_MOST_LOGPROBS,
        max_tokens=model.context_len,
        max_batch=min(settings["max_running_requests"] or _USUAL_BATCH, _room_in_queue(settings)),
        vocabulary=model.vocab_size,
        top_k=True,
    )


def _room_in_queue(settings: dict[str, Any]) -> int:
    """A cold start's probe may run beside SGLang's own warm-up, which ends the server if it finds the queue full."""
    limit = settings["max_queued_requests"]
    return _USUAL_BATCH if limit is None else int(limit) // 2
