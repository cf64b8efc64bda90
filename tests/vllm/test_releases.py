"""vLLM's releases: some run for real, and all have their source checked. `make test-all` runs the newest alone."""

import ast
import os
import shutil

import pytest

from harness.engines import COMPILING, Engine, assert_shared, cut_and_expect_crash
from harness.tools import DEV, RELEASES, missing, vllm
from tests.support.results import record, record_starts
from warmstart_hook.engines.vllm import engine_info, patch_points
from warmstart_hook.patching import sources

OLDER = pytest.mark.releases
SOURCES = sorted((DEV / "sources").glob("[0-9]*"))
STEPS = (patch_points.LOAD_MODEL, *patch_points.COMPILE_STEPS)


def release(version):
    if version not in RELEASES:
        pytest.skip(f"vLLM {version} among the chosen releases")
    return Engine(version)


@pytest.mark.vllm
@pytest.mark.thorough
@pytest.mark.parametrize("version", [*(pytest.param(each, marks=OLDER) for each in RELEASES[:-1]), RELEASES[-1]])
def test_six_equal_layers_miss_are_tried_and_hit_with_a_probe_that_counts(site, version):
    runs = [Engine(version).serve(site) for _ in range(3)]

    [torch] = vllm(version).glob("lib/*/site-packages/torch-*.dist-info")
    record_starts("releases", version, runs, torch=torch.stem.partition("-")[2].partition("+")[0])
    assert_shared(*runs)
    assert {"config.model_config.hf_config", "code.vllm", "code.torch"} <= site.record().factors.keys()
    expected = {*patch_points.ANNOUNCEMENTS, "init_device", patch_points.WEIGHTS, patch_points.SERVE_HTTP}
    assert set(runs[2].reports[0]["reached"]) >= {*expected, patch_points.LOAD_MODEL, patch_points.WARM_UP}
    assert site.record().evidence[-1].detail == "its answers agree with a cold start's"


@pytest.mark.vllm
@pytest.mark.thorough
def test_breakable_graphs_need_no_torch_compile_and_still_miss_are_tried_and_hit(site):
    runs = [Engine(RELEASES[-1]).serve(site, VLLM_USE_BREAKABLE_CUDAGRAPH="1") for _ in range(3)]
    assert [run.outcomes for run in runs] == [["miss no-entry"], ["trial trial-passed"], ["hit validated"]]
    assert site.record().factors["config.compilation_config.use_breakable_cudagraph"].lower() == "true"
    assert list(site.workdir.glob("shared/cache/**/torch_aot_compile")) == []
    assert (runs[2].answer, runs[2].reports[0]["proof"]) == (runs[0].answer, "compared")


@OLDER
@pytest.mark.vllm
def test_0_11_fails_its_trial_without_its_graphs(site, tmp_path):
    engine = release("0.11.0")
    assert [engine.serve(site).outcomes for _ in range(2)] == [["miss no-entry"], ["trial trial-passed"]]
    damage = (lambda tree: shutil.rmtree(min(tree.rglob("fxgraph"))), "Inductor cache lookup failed")
    cut_and_expect_crash(engine, site, tmp_path / "damaged", *damage)


@OLDER
@pytest.mark.vllm
def test_0_21_loads_its_cache_under_another_pod_ip_and_its_first_sampled_request_compiles_nothing(site):
    """Its own hash takes in the pod's IP, and a plain server's first request that samples compiles a kernel."""
    engine = release("0.21.0")
    miss = engine.serve(site, VLLM_NIXL_SIDE_CHANNEL_HOST="127.0.0.5")
    trial = engine.start(site, VLLM_NIXL_SIDE_CHANNEL_HOST="127.0.0.6")
    assert (miss.outcomes, trial.report()["reason"]) == (["miss no-entry"], "trial-passed")
    assert (COMPILING in miss.log, COMPILING in trial.run.log) == (True, False)
    assert miss.answer == trial.ask()

    kernels = sorted(site.workdir.glob("shared/cache/**/*.so"))
    trial.ask(temperature=0.8)
    assert kernels == sorted(site.workdir.glob("shared/cache/**/*.so")) != []


def definitions(package, name):
    """The syntax trees of a patch point's definitions. They are found without the hook's help."""
    return [
        node
        for folder in patch_points.POINTS[name]
        for path in (package / folder.replace(".", "/")).rglob("*.py")
        if name in (text := path.read_text())
        for node in ast.parse(text).body
        if getattr(node, "name", None) == name
    ]


def methods(*classes):
    return {node.name for each in classes for node in each.body if isinstance(node, ast.FunctionDef)}


def unmet_needs(package):
    """All that the hook takes for granted of a release, and that this one does not have."""

    def source(*patterns):
        return "".join(path.read_text() for pattern in patterns for path in package.glob(pattern))

    def first_argument(name):
        return {node.args.args[0].arg for node in definitions(package, name)}

    workers = [node for node in ast.parse(source("v1/worker/gpu_worker.py")).body if isinstance(node, ast.ClassDef)]
    servers, loaders = source("entrypoints/**/*.py"), source("model_executor/model_loader/base_loader.py")
    needs = {
        **{name: definitions(package, name) for name in patch_points.POINTS},
        **{name: name in methods(*workers) for name in STEPS},
        **{
            f"a call of {name}": f" {name}(" in servers.replace(f"def {name}(", "")
            for name in patch_points.ANNOUNCEMENTS
        },
        "init_device": "init_device" in methods(*definitions(package, patch_points.WORKER)),
        "serve_http(app)": first_argument(patch_points.SERVE_HTTP) == {"app"},
        "a call of serve_http": "await serve_http(" in servers,
        "process_weights_after_loading(model)": first_argument(patch_points.WEIGHTS) == {"model"},
        "a call of process_weights_after_loading": f"{patch_points.WEIGHTS}(model" in loaders,
        "state.vllm_config": "state.vllm_config = " in servers,
        "return_token_ids": "return_token_ids" in servers,
        "RAY_NON_CARRY_OVER_ENV_VARS": "RAY_NON_CARRY_OVER_ENV_VARS = set(" in source("ray/*.py"),
        **{
            name: name in source("config/parallel.py")
            for name in ("data_parallel_external_lb", "data_parallel_hybrid_lb", "data_parallel_rank_local")
        },
        "device_control_id_to_physical_device_id": "assigned_physical_gpu_ids" not in source("config/parallel.py")
        or "def device_control_id_to_physical_device_id" in source("platforms/interface.py"),
    }
    return [name for name, met in needs.items() if not met]


@OLDER
@pytest.mark.parametrize("folder", SOURCES, ids=lambda folder: folder.name)
def test_the_official_source_has_every_patch_point(folder):
    package = folder / "vllm"
    unmet, agree = unmet_needs(package), engine_info.ranks_agree(str(package))
    record("sources", folder.name, lacks=unmet, ranks_agree=agree)
    assert (unmet, sources.missing(str(package), patch_points.POINTS)) == ([], [])
    assert agree == (tuple(map(int, folder.name.split(".")[:2])) >= (0, 32))


@OLDER
def test_no_minor_release_is_left_out():
    minors = sorted(int(folder.name.split(".")[1]) for folder in SOURCES) or missing("vLLM's sources")
    assert minors[-1] >= int(RELEASES[-1].split(".")[1])
    assert len(RELEASES) == 1 or minors == list(range(11, minors[-1] + 1))


@pytest.mark.vllm
@pytest.mark.thorough
def test_a_release_without_serve_http_says_so_and_validates_nothing(site, tmp_path):
    """The newest release, with that function renamed wherever it stands."""
    installed, changed = next(vllm(RELEASES[-1]).glob("lib/*/site-packages/vllm")), tmp_path / "changed/vllm"
    shutil.copytree(installed, changed)
    for path in (changed / "entrypoints").rglob("*.py"):
        if "serve_http" in (text := path.read_text()):
            path.write_text(text.replace("serve_http", "serve_requests"))
    assert (unmet_needs(installed), sources.missing(str(changed), patch_points.POINTS)) == ([], ["serve_http"])
    engine = Engine(RELEASES[-1], flags=("--enforce-eager",))

    run = engine.serve(site, PYTHONPATH=os.pathsep.join([str(changed.parent), engine.path]))

    [report] = run.reports
    assert f"vLLM {RELEASES[-1]} lacks the patch point serve_http" in report["message"]
    assert "nothing is published" in report["message"]
    assert (report["proof"], site.entries()) == ("", [])
