"""Describes the installed vLLM and its settings, as far as the agent and the probe need them besides the key."""

from __future__ import annotations

import sys
from typing import Any

from warmstart_hook.engines.vllm import patch_points
from warmstart_hook.messages import EngineInfo, PatchPoints, ProbeOptions

# In a release with this function, ranks load FlashInfer's autotuning only if all of them have it.
_AUTOTUNING_VOTE = "_all_ranks_have_matching_cache"
# A plain completion is safe with these. Some other connectors crash on a request that did not come through a router.
_PROBED_CONNECTORS = (None, "NixlConnector", "ExampleConnector", "SharedStorageConnector", "OffloadingConnector")


def package_folder() -> str:
    return str(sys.modules["vllm"].__path__[0])


def release() -> str:
    return "vLLM " + str(getattr(sys.modules["vllm"], "__version__", "of an unknown version"))[:60]


def describe(config: Any) -> EngineInfo:
    single_rank = config.parallel_config.world_size * config.parallel_config.data_parallel_size == 1
    why_no_probe = _why_no_probe(config)
    return EngineInfo(
        release=release(),
        patch_points=PatchPoints(
            server=list(patch_points.ANNOUNCEMENTS),
            weights=patch_points.WEIGHTS,
            warm_up=patch_points.WARM_UP,
            probe=patch_points.SERVE_HTTP,
            missing=patch_points.missing(package_folder()),
        ),
        single_rank=single_rank,
        ranks_agree=single_rank or ranks_agree(package_folder()),
        probe=None if why_no_probe else _probe_options(config.model_config),
        why_no_probe=why_no_probe,
    )


def ranks_agree(folder: str) -> bool:
    return bool(patch_points.defined(folder, ("model_executor.warmup",), {_AUTOTUNING_VOTE}))


def _why_no_probe(config: Any) -> str:
    connector = config.kv_transfer_config.kv_connector if config.kv_transfer_config else None
    if config.model_config.runner_type != "generate":
        return "the model generates no text"
    if connector not in _PROBED_CONNECTORS:
        return f"{connector} may crash on a request that did not come through a router"[:200]
    return ""


def _probe_options(model: Any) -> ProbeOptions:
    logprobs = 5 if model.max_logprobs < 0 else min(model.max_logprobs, 5)
    return ProbeOptions(logprobs=logprobs, tokenizer=not model.skip_tokenizer_init)
