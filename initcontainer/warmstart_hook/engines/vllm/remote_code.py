"""Measures a model's own code, which `--trust-remote-code` runs.

Transformers imports a copy that it makes while the model loads, so the key has to be taken from the source.
"""

from __future__ import annotations

import glob
import os
import sys
from typing import Any

from warmstart_hook.factors import flattening

# The package in which Transformers keeps its copies.
PACKAGE = "transformers_modules"


def measure(config: Any) -> dict[str, str]:
    models = (config.model_config, getattr(getattr(config, "speculative_config", None), "draft_model_config", None))
    found = [_source(*each) for model in models if getattr(model, "trust_remote_code", False) for each in _homes(model)]
    return {"code.(remote code)": flattening.digest(found)} if any(found) else {}


def _homes(model: Any) -> list[tuple[str, str, str | None]]:
    """Each folder or repository that holds code of the model, with a file in it and the revision that is asked for."""
    classes = dict(getattr(model.hf_config, "auto_map", None) or {}).values()
    others = {name.rpartition(".")[0] for name in classes if isinstance(name, str) and "--" in name}
    revision = getattr(model, "code_revision", None)
    own = getattr(model, "hf_config_path", None) or model.model
    homes = [(each.split("--")[0], each.split("--")[1] + ".py", revision) for each in sorted(others)]
    return [(own, "config.json", revision or getattr(model, "revision", None)), *homes] if classes else []


def _source(home: str, file: str, revision: str | None) -> object:
    """A folder's Python files, or a repository's commit: its other files may not have been downloaded yet."""
    if os.path.isdir(home):
        found = {}
        for path in sorted(glob.glob(os.path.join(glob.escape(home), "**", "*.py"), recursive=True)):
            with open(path, "rb") as source:
                found[os.path.relpath(path, home)] = source.read()
        return found
    cached = sys.modules["huggingface_hub"].try_to_load_from_cache(home, file, revision=revision)
    if isinstance(cached, str):
        return cached.rpartition("/snapshots/")[2]
    return os.urandom(8)  # The commit is unknown, so the key must not repeat.
