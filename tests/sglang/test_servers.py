"""Real SGLang, in the ways that people serve with it. `make test` runs the first test alone."""

import json
import signal

import pytest
import urllib3

from harness.engines import BUILDING, PATIENCE, PLUGIN, Sglang, assert_shared
from harness.tools import DEV, free_port, missing, model, sglang
from tests.support.results import record_starts
from warmstart.registry.paths import Scope
from warmstart_hook.engines.sglang import patch_points

pytestmark = pytest.mark.sglang
# With no torch.compile it starts in half the time. The probe's seeded requests still make it compile kernels.
EAGER = Sglang(flags=())
SHARED = [["miss no-entry"], ["trial trial-passed"], ["hit validated"]]


def test_a_cold_start_is_probed_and_publishes_its_kernels_with_its_answers_and_its_bytecode(site):
    served = EAGER.start(site)
    served.await_health()
    # SGLang refuses this while any request runs, and on a slow machine the port opens before the probe has ended.
    assert urllib3.request("POST", f"http://127.0.0.1:{served.port}/flush_cache", timeout=PATIENCE).status == 200
    served.report(), served.ask(), (run := served.run).stop()

    assert (run.outcomes, BUILDING in run.log, "could not" in run.log) == (["miss no-entry"], True, False)
    steps = {patch_points.LAUNCH, patch_points.WEIGHTS, *patch_points.COMPILE_STEPS, patch_points.LIFESPAN}
    assert set(run.reports[0]["reached"]) >= steps
    view, [reference] = site.entry().view(0), site.record().candidate.build.references
    assert (view.engine, view.model, view.factors["config.dtype"]) == ("sglang", str(sglang() / "model"), "bfloat16")
    assert {"code.sglang", "code.torch", "config.hf_config"} <= view.factors.keys()
    assert reference.weights
    assert len({answer[0].token for answer in reference.answers.values()}) > 3
    assert site.registry.catalog.entries([Scope(site.scope.name, of_builds=True)])


def three_starts(site, row, engine, **options):
    runs = [engine.serve(site, **options) for _ in range(3)]
    record_starts("sglang", row, runs)
    return runs


@pytest.mark.thorough
@pytest.mark.timeout(2400)
def test_a_pretrained_model_with_torch_compile(site):
    runs = three_starts(site, "SmolLM2-135M-Instruct, with torch.compile", Sglang(), MODEL=str(model("chat")))
    assert_shared(*runs)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("row", "flags"),
    [
        ("Tensor parallel in one pod", ("--tp-size", "2")),
        ("Data parallel in one pod", ("--dp-size", "2")),
        ("Two tokenizer workers", ("--tokenizer-worker-num", "2")),
        ("LoRA", ("--lora-backend", "torch_native", "--lora-paths", f"tuned={DEV / 'models/lora'}")),
    ],
)
def test_a_server_misses_is_tried_and_hits(site, row, flags):
    if row == "LoRA":
        model("lora")
    settings = {"SGLANG_CPU_OMP_THREADS_BIND": "0|1"} if "parallel" in row else {}
    assert_shared(*three_starts(site, row, Sglang(flags=flags), **settings))


@pytest.mark.thorough
def test_sglang_serve_has_one_key_for_flags_and_for_a_config_file(site, tmp_path):
    (tmp_path / "config.yaml").write_text("enable-torch-compile: true\nrandom-seed: 9\n")
    flags, file = Sglang(), Sglang(flags=("--config", tmp_path / "config.yaml"))
    runs = [engine.serve(site, CLI="1") for engine in (flags, file, file)]
    record_starts("sglang", "sglang serve, with flags and then --config", runs)
    assert_shared(*runs)
    assert "'sglang serve' is the recommended" not in runs[-1].log


@pytest.mark.thorough
def test_the_probe_fits_a_small_kv_cache_and_a_short_queue(site):
    run = EAGER.serve(site, "--max-total-tokens", "96", "--page-size", "16", "--max-queued-requests", "4")
    assert (run.outcomes, run.reports[0]["proof"]) == (["miss no-entry"], "answered")


@pytest.mark.thorough
def test_a_server_with_no_cpp_compiler_is_not_asked_for_what_needs_one(site):
    runs = [EAGER.serve(site, CXX="no-such-compiler") for _ in range(2)]
    assert ([run.outcomes for run in runs], runs[1].reports[0]["proof"]) == (SHARED[:2], "compared")
    assert ["Traceback" in run.log for run in runs] == [False, False]


@pytest.mark.thorough
def test_a_server_whose_graphs_all_fail_to_compile_has_a_hit(site):
    assert [Sglang().serve(site, CXX="no-such-compiler").outcomes for _ in range(3)] == SHARED


@pytest.mark.thorough
def test_the_sampling_that_a_server_prefers_does_not_reach_the_probe(site):
    preferred = {"min_new_tokens": 4, "n": 2, "logit_bias": {"7": 100}, "stop_token_ids": [7], "top_k": 3}
    flags = ("--preferred-sampling-params", json.dumps(preferred))
    assert EAGER.first_report(site, *flags)["proof"] == "answered"


@pytest.mark.thorough
def test_a_server_with_no_tokenizer_is_not_tried_on_the_cache_of_one_that_had_one(site):
    def ask_in_tokens(served):
        served.await_health()
        return served.post("/generate", json={"input_ids": [5, 6, 7], "sampling_params": {"max_new_tokens": 2}})

    EAGER.serve(site)
    run = Sglang(flags=("--skip-tokenizer-init",), ask=ask_in_tokens).serve(site)
    assert run.outcomes == ["miss no-entry"]
    assert [each["factor"] for each in run.reports[0]["differences"]] == ["config.skip_tokenizer_init"]
    assert "Traceback" not in run.log


@pytest.mark.thorough
def test_a_server_that_is_stopped_during_its_probe_does_not_wait_for_its_own_warm_up_to_fail(site):
    run = EAGER.start(site).run
    run.says("Prefill batch", PATIENCE)
    run.process.send_signal(signal.SIGINT)
    assert run.wait(PATIENCE) != 128 + signal.SIGKILL
    assert "Initialization failed" not in run.log


def without_a_peer(served):
    served.await_health()
    question = {"input_ids": [5, 6, 7], "sampling_params": {"temperature": 0, "max_new_tokens": 4}, "rid": "a"}
    found = served.post("/generate", json={**question, "bootstrap_host": "2.2.2.2", "bootstrap_room": 1})
    return found["output_ids"][:1], []


@pytest.mark.thorough
@pytest.mark.parametrize("mode", ["prefill", "decode"])
def test_prefill_and_decode_have_their_answers_compared_with_no_peer(site, mode):
    nixl = DEV / "nixl" if (DEV / "nixl.done").exists() else missing("NIXL")
    flags = ("--enable-torch-compile", "--disaggregation-mode", mode, "--disaggregation-transfer-backend", "nixl")
    flags += ("--disaggregation-bootstrap-port", str(free_port()))
    flags += ("--disaggregation-decode-retraction-backup", "cpu_tensor") * (mode == "decode")  # The other needs CUDA.
    settings = (("UCX_TLS", "self,sm,tcp"), ("UCX_NET_DEVICES", "lo"))
    engine = Sglang(flags=flags, settings=settings, path=f"{PLUGIN}:{nixl}", ask=without_a_peer)

    runs = three_starts(site, f"The mode {mode}, with NIXL", engine)

    assert [run.outcomes for run in runs] == SHARED
    assert [run.reports[0]["proof"] for run in runs[1:]] == ["compared", "compared"]
    assert site.entry().view(0).role == mode
    assert engine.serve(site, starts=2, FAULT="garble").outcomes == ["failed wrong-answer", "miss cold-retry"]
