"""Measures a model's own code, which `--trust-remote-code` runs.

Transformers imports a copy that it makes while the model loads, so the key has to be taken from the source.
"""

from __future__ import annotations

import glob
import os
import sys
from typing import Any, NamedTuple

from warmstart_hook.identify import flattening

# The package in which Transformers keeps its copies.
PACKAGE = "transformers_modules"


class Model(NamedTuple):
    """A model whose own code the engine is allowed to run."""

    # Its folder or repository, and Transformers' configuration of it.
    home: str
    hf_config: Any
    revision: str | None
    code_revision: str | None


def measure(models: list[Model]) -> dict[str, str]:
    found = [_source(*each) for model in models for each in _homes(model)]
    return {"code.(remote code)": flattening.digest(found)} if any(found) else {}


def _homes(model: Model) -> list[tuple[str, str, str | None]]:
    """Each folder or repository that holds code of the model, with a file in it and the revision that is asked for."""
    classes = dict(getattr(model.hf_config, "auto_map", None) or {}).values()
    others = {name.rpartition(".")[0] for name in classes if isinstance(name, str) and "--" in name}
    homes = [(each.split("--")[0], each.split("--")[1] + ".py", model.code_revision) for each in sorted(others)]
    return [(model.home, "config.json", model.code_revision or model.revision), *homes] if classes else []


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
