"""SGLang's releases: some run for real, and all have their source checked."""

import ast
import os
import re
from pathlib import Path

import pytest

from harness.engines import Sglang, assert_shared
from harness.tools import DEV, SGLANG, missing
from tests.support.results import record, record_starts
from warmstart_hook.engines.sglang import installed, patch_points
from warmstart_hook.patching import sources

pytestmark = pytest.mark.releases
SOURCES = sorted((DEV / "sglang-sources").glob("[0-9]*"))
OLDEST = (0, 5, 20)
# What the adapter takes for granted besides its patch points, as text that a file or a folder of the source must have.
NEEDS = {
    "srt/entrypoints/http_server.py": (
        *(
            "    lifespan=lifespan,",
            "target=_wait_and_warmup",
            "FAKE_BOOTSTRAP_HOST",
            "    get_parallel,",
            '"/generate"',
        ),
        *(
            '"/encode"',
            '"/tokenize"',
            '"/v1/models"',
            "_global_state.tokenizer_manager",
            "    scheduler_info: ",
            "SGLANG_RUST_SERVER",
        ),
        "def launch_server(\n    server_args",
    ),
    "srt/managers/scheduler.py": (
        "self.model_config = ",
        "self.server_args = ",
        "scheduler.run_event_loop()",
        '"max_total_num_tokens": self',
    ),
    "srt/managers/io_struct.py": (
        *("    input_ids:", "    extra_key:", "    routed_dp_rank:", "    bootstrap_host:", "    bootstrap_room:"),
        *("    lora_path:", "    top_logprobs_num:", "    logprob_start_len:"),
    ),
    "srt/sampling/sampling_params.py": ("max_new_tokens", "min_new_tokens", "sampling_seed", "logit_bias", "min_p"),
    "srt/model_executor/model_runner.py": ("self.startup_weight_load = ",),
    "srt/model_loader/loader.py": ("    @staticmethod\n    def postprocess_weights(model",),
    "srt/layers/deep_gemm_wrapper/compile_utils.py": ('["DG_JIT_CACHE_DIR"] = envs.SGLANG_DG_CACHE_DIR.get()',),
    "srt/environ.py": ("SGLANG_JIT_CACHE_DIR = ", "SGLANG_CUTE_AOT_CACHE_DIR = ", '"~/.cache/sglang"'),
    "kernels/jit": ("envs.SGLANG_JIT_CACHE_DIR.get()", "envs.SGLANG_CUTE_AOT_CACHE_DIR.get()", ".staging-"),
    "srt/model_executor/runner/flashinfer_autotune.py": (
        *("\nfrom sglang.srt.environ import envs", "envs.SGLANG_CACHE_DIR.get()", '"flashinfer"', '"autotune"'),
    ),
    "srt/arg_groups/fields": ('_NS_PATH = "serving"', '_NS_PATH = "observability"', "    encoder_only:"),
    "srt/disaggregation/encoder": ("PortArgs.init_new(server_args)",),
    "multimodal_gen/runtime/launch_server.py": ("def dispatch_launch(", "def launch_server("),
}
# The modules that may use SGLANG_CACHE_DIR for what is not shared: weights, a node's own files, and settings.
NOT_CACHES = re.compile(
    r"environ|paged_experts|runai|ple_|all_reduce_utils|flash_attention_v3|rust_ext|entrypoints/eng"
)


def text(place):
    return "".join(path.read_text() for path in ([place] if place.is_file() else place.rglob("*.py")))


def unmet_needs(package):
    unmet = [need for place, needs in NEEDS.items() for need in needs if need not in text(package / place)]
    adapter, fields = text(Path(patch_points.__file__).parent), text(package / "srt/arg_groups/fields")
    unmet += [name for name in set(re.findall(r'settings\["(\w+)"\]', adapter)) if f"\n    {name}: " not in fields]
    users = (path for path in package.rglob("*.py") if "SGLANG_CACHE_DIR.get()" in path.read_text())
    names = {str(path.relative_to(package)) for path in users if "multimodal_gen" not in path.parts}
    patched = {"srt/compilation/backend.py", "srt/model_executor/runner/flashinfer_autotune.py"}
    unmet += [f"a cache in {name}" for name in names - patched if not NOT_CACHES.search(name)]
    return unmet + ["the order of its steps"] * (not steps_are_in_order(package))


def steps_are_in_order(package):
    [scheduler] = [
        node
        for node in ast.parse(text(package / "srt/managers/scheduler.py")).body
        if getattr(node, "name", "") == patch_points.SCHEDULER
    ]
    methods = {node.name: ast.unparse(node) for node in scheduler.body if isinstance(node, ast.FunctionDef)}
    calls = re.findall(
        r"self\.(\w+)\(", methods["__init__"].replace("self.init_model_worker()", methods["init_model_worker"])
    )
    expected = [patch_points.CONFIGURE, "init_tp_model_worker", *patch_points.COMPILE_STEPS]
    return [name for name in calls if name in expected] == expected


@pytest.mark.parametrize("folder", SOURCES, ids=lambda folder: folder.name)
def test_the_official_source_has_every_patch_point_unless_it_is_older_than_those_that_are_supported(folder):
    package = folder / "sglang"
    lacks = sources.missing(str(package), patch_points.REQUIRED)
    record("sglang_sources", folder.name, lacks=lacks)
    if tuple(map(int, folder.name.split(".")[:3])) < OLDEST:
        assert lacks
        assert not sources.missing(str(package), {"PortArgs.init_new": patch_points.POINTS[patch_points.PORTS]})
    else:
        assert (lacks, unmet_needs(package), installed.ranks_agree(str(package))) == ([], [], True)


def test_the_sources_include_the_release_that_the_tests_run_or_a_later_one():
    newest = max((tuple(map(int, each.name.split(".")[:3])) for each in SOURCES), default=None)
    assert (newest or missing("SGLang's sources")) >= tuple(map(int, SGLANG.split(".")))


@pytest.mark.sglang
@pytest.mark.parametrize("version", os.environ.get("WARMSTART_SGLANG_RELEASES", SGLANG).split())
def test_a_release_misses_is_tried_and_hits(site, version):
    runs = [Sglang(version).serve(site) for _ in range(3)]
    record_starts("sglang", f"SGLang {version}", runs)
    assert_shared(*runs)
