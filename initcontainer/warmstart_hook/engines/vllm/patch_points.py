"""The functions and classes of vLLM that the hook wraps.

They are found by name anywhere within a subpackage, since releases move them from module to module.
"""

PACKAGE = "vllm"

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
