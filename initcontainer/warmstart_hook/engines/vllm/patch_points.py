"""The functions and classes of vLLM that the hook wraps.

They are found by name anywhere within a subpackage, since releases move them from module to module.
"""

from __future__ import annotations

import os

WORKER = "WorkerWrapperBase"
ARGUMENTS = "EngineArgs"
WEIGHTS = "process_weights_after_loading"
SERVE_COMMAND = "validate_parsed_serve_args"
SERVER_SETUP = "setup_server"
SERVE_HTTP = "serve_http"
RAY_VARIABLES = "get_env_vars_to_copy"

# Each patch point, and the subpackages of `vllm` in which to look for it.
POINTS = {
    WORKER: ("v1.worker", "worker"),
    ARGUMENTS: ("engine",),
    WEIGHTS: ("model_executor.model_loader",),
    SERVE_COMMAND: ("entrypoints",),
    SERVER_SETUP: ("entrypoints",),
    SERVE_HTTP: ("entrypoints",),
    RAY_VARIABLES: ("ray",),
}
# Either of these shows that a server is starting, and so that a probe will come.
ANNOUNCEMENTS = (SERVE_COMMAND, SERVER_SETUP)

# The methods of a worker that are wrapped, in the order in which vLLM calls them.
LOAD_MODEL = "load_model"
WARM_UP = "compile_or_warm_up_model"
COMPILE_STEPS = ("determine_available_memory", "initialize_from_config", WARM_UP)
# Those that serve requests, if the release has them.
SERVING_STEPS = ("execute_model", "sample_tokens")

# Those that this process has met, and so need not look for.
patched: set[str] = set()


def missing(vllm: str, names: tuple[str, ...] = tuple(POINTS)) -> list[str]:
    """The patch points that the source in the folder `vllm` lacks."""
    found: set[str] = set()
    for packages in {POINTS[name] for name in names}:
        found |= defined(vllm, packages, {name for name in names if POINTS[name] == packages})
    return [name for name in names if name not in found]


def defined(vllm: str, packages: tuple[str, ...], names: set[str]) -> set[str]:
    """Which of the names a module in those subpackages defines, as a function or a class."""
    import re

    definition = re.compile(rf"\n(?:async def|def|class) ({'|'.join(names)})\b".encode())
    found: set[str] = set()
    for package in packages:
        for folder, _, files in os.walk(os.path.join(vllm, *package.split("."))):
            for name in files:
                if name.endswith(".py") and found != names:
                    with open(os.path.join(folder, name), "rb") as source:
                        found.update(match.decode() for match in definition.findall(b"\n" + source.read()))
    return found
