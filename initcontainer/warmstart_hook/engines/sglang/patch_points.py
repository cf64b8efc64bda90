"""The functions and classes of SGLang that the hook wraps or calls. A release that lacks any runs untouched."""

PACKAGE = "sglang"

ARGUMENTS = "ServerArgs"
PORTS = "PortArgs"
LAUNCH = "launch_server"
LIFESPAN = "lifespan"
SERVER_WARM_UP = "_wait_and_warmup"
SCHEDULER = "Scheduler"
RUNNER = "ModelRunner"
LOADER = "DefaultModelLoader"
AUTOTUNING = "flashinfer_autotune_cache_path"
# A release without one of these has no such cache or server, and so lacks nothing.
PIECEWISE = "SGLangBackend"
DIFFUSION = "dispatch_launch"

# Each patch point, and the subpackages or modules of `sglang` in which to look for it.
POINTS = {
    **dict.fromkeys([ARGUMENTS, PORTS], ("srt.server_args",)),
    **dict.fromkeys([LAUNCH, LIFESPAN, SERVER_WARM_UP], ("srt.entrypoints.http_server",)),
    SCHEDULER: ("srt.managers.scheduler",),
    RUNNER: ("srt.model_executor.model_runner",),
    LOADER: ("srt.model_loader.loader",),
    AUTOTUNING: ("srt.model_executor.runner",),
    PIECEWISE: ("srt.compilation",),
    DIFFUSION: ("multimodal_gen.runtime.launch_server",),
}

# The scheduler's methods that are wrapped, in the order in which SGLang calls them.
CONFIGURE = "init_model_config"
WARM_UP = "init_all_cuda_graphs"
COMPILE_STEPS = ("init_memory_pools", "init_all_attention_backends", WARM_UP)
SERVE = "run_event_loop"
# The runner's, and the loader's. With `--startup-weight-load-mode overlap`, the real weights come only in the second.
LOAD_MODEL = "load_model"
FINISH_LOADING = "finalize_startup_weight_load"
WEIGHTS = "postprocess_weights"

_METHODS = {
    ARGUMENTS: ("resolved_dict",),
    PORTS: ("init_new",),
    SCHEDULER: (CONFIGURE, *COMPILE_STEPS, SERVE),
    RUNNER: (LOAD_MODEL, FINISH_LOADING),
    LOADER: (WEIGHTS,),
}
REQUIRED = {
    "redirect_third_party_caches": ("srt.environ",),
    "namespace_of": ("srt.arg_groups.arg_utils",),
    **{name: places for name, places in POINTS.items() if name not in (*_METHODS, PIECEWISE, DIFFUSION)},
    **{f"{name}.{method}": POINTS[name] for name, methods in _METHODS.items() for method in methods},
}
