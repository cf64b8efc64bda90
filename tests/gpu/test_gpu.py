"""A real GPU and real Inductor and Triton caches, through the hook's API. Settings: tests.gpu.torch_runs.py."""

import os
import shutil
import signal
from pathlib import Path

import pytest

from harness.tools import missing
from tests.gpu.cutting_engine import cut_kernels
from tests.gpu.torch_runs import Runner, require_torch
from warmstart.archive import manifest as manifests
from warmstart.registry.catalog import CACHE
from warmstart.registry.paths import LOCAL_SCOPE, Scope
from warmstart.registry.signing import new_private_key
from warmstart_cli.targets.base import StoreTarget
from warmstart_cli.targets.local import registry_at

pytestmark = pytest.mark.gpu
HERE = Path(__file__).parent
LAYERS = 2
CUDA_ERROR_NOT_INITIALIZED = 3


@pytest.fixture(scope="module", autouse=True)
def gpu():
    require_torch()


@pytest.fixture
def runner(tmp_path):
    return Runner(tmp_path, LAYERS)


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


def entries(store):
    found = StoreTarget(registry_at(str(store), None), None).entries()
    return [entry for entry in found if entry.kind == CACHE]


def stored_files(store):
    [entry], registry = entries(store), registry_at(str(store), None)
    [generation] = registry.records.read(Scope(LOCAL_SCOPE).record(entry.key)).live()
    blobs = registry.blobs(Scope(LOCAL_SCOPE), entry.key, generation.id)
    return [file.path for file in manifests.load(blobs, generation.build.manifest, registry.policy.limits).files]


def ends(run, *outcomes):
    assert (run.code, run.outcomes) == (0, list(outcomes)), run.output
    return run


def test_the_identity_agrees_with_torch_and_creates_no_cuda_context(runner, store):
    seen = ends(runner.shared(store, HERE / "identity_engine.py"), "miss").notes

    assert seen["driver_status"] == CUDA_ERROR_NOT_INITIALIZED
    assert (seen["context_after_begin"], seen["context_after_tensor"]) == (False, True)
    [entry] = entries(store)
    assert entry.factors["hardware.accelerator"] == seen["name"]
    assert entry.factors["hardware.compute_capability"] == seen["capability"]
    assert entry.factors["hardware.count"] == str(seen["count"])
    assert entry.factors["hardware.driver_cuda"] == seen["driver_cuda"]
    # torch leaves out what the driver keeps for itself.
    assert int(entry.factors["hardware.memory"].removesuffix(" GiB")) == pytest.approx(seen["gibibytes"], abs=1.5)


def test_a_miss_a_trial_and_a_hit_give_the_same_output_bit_for_bit(runner, store):
    miss, trial, hit = (ends(runner.shared(store), outcome) for outcome in ("miss", "trial", "hit"))

    assert miss.notes["logprobs"] == trial.notes["logprobs"] == hit.notes["logprobs"]
    assert len(set(hit.notes["logprobs"])) > 100
    assert [(entry.state, entry.hits) for entry in entries(store)] == [("Validated", 1)]
    files = stored_files(store)
    assert any(path.startswith("inductor/fxgraph/") for path in files)
    assert any(path.startswith("triton/") and path.endswith(".cubin") for path in files)


def test_cut_kernels_crash_a_plain_restart(runner, tmp_path):
    ends(runner.plain(tmp_path / "disk"))
    cut_kernels(tmp_path / "disk")

    assert runner.plain(tmp_path / "disk").code == -signal.SIGSEGV


def test_cut_kernels_fail_their_trial_and_the_program_still_answers(runner, store):
    program = HERE / "cutting_engine.py"
    publisher = ends(runner.shared(store, program, CUT="1"), "miss")

    victim = ends(runner.shared(store, program), "failed", "miss")

    crash, retry = victim.reports
    assert (crash["reason"], retry["reason"]) == ("warm-crash", "cold-retry")
    assert "Segmentation fault" in crash["error"]
    assert victim.notes["logprobs"] == pytest.approx(publisher.notes["logprobs"], abs=0.1)
    [entry] = entries(store)
    assert crash["generation"] in [event.generation for event in entry.evidence if event.what == "quarantined"]
    assert ends(runner.shared(store, program), "trial").reports[0]["generation"] != crash["generation"]


def test_a_cache_from_another_gpu_model_is_refused(tmp_path, store, monkeypatch):
    """Run it on two models, with the folder WARMSTART_GPU_EXCHANGE carried from the first to the same path."""
    exchange = Path(os.environ.get("WARMSTART_GPU_EXCHANGE") or missing("a folder in WARMSTART_GPU_EXCHANGE"))
    runner, key = Runner(tmp_path, LAYERS, exchange / "workdir"), exchange / "key.pem"
    monkeypatch.setenv("WARMSTART_SIGNING_KEY", str(key))
    if not key.exists():
        exchange.mkdir(parents=True, exist_ok=True)
        key.write_bytes(new_private_key())
        for outcome in ("miss", "trial", "hit"):
            ends(runner.shared(exchange / "store"), outcome)
        missing(f"a second run on another GPU model, with {exchange} as this run leaves it")
    shutil.copytree(exchange / "store", store)
    [theirs] = entries(store)
    assert theirs.state == "Validated"

    run = ends(runner.shared(store), "miss")

    [report] = run.reports
    print(report["message"])
    assert (report["reason"], report["restored_bytes"]) == ("no-entry", 0)
    assert theirs.gpu != run.notes["device"]
    differing = {difference["factor"] for difference in report["differences"]}
    assert "hardware.accelerator" in differing
    assert all(factor.startswith("hardware.") for factor in differing), "the two machines differ in their software too"
