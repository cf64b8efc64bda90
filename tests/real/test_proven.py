"""For each real engine, one validated entry in S3, made in the role decode, and all that can be shown with it."""

import itertools
import json
import os
import shutil
from dataclasses import dataclass, replace

import pytest
import zstandard

from harness.engines import BUILDING, Engine, Finished, Sglang, assert_shared, copy_with_damage, last_factors
from harness.runs import Site
from harness.tools import sglang, vllm
from warmstart.model import keys
from warmstart_hook.identify import flattening

pytestmark = pytest.mark.thorough
VLLM, SGLANG = (
    pytest.param(name, marks=[getattr(pytest.mark, name), pytest.mark.xdist_group(name)]) for name in ("vllm", "sglang")
)
only_vllm, only_sglang = (pytest.mark.parametrize("proven", [each], indirect=True) for each in (VLLM, SGLANG))

KV_BOTH = json.dumps(
    {
        "kv_connector": "ExampleConnector",
        "kv_role": "kv_both",
        "kv_connector_extra_config": {"shared_storage_path": "kv"},
    }
)
DECODE = Engine(flags=("--kv-transfer-config", KV_BOTH), role="decode")
API_KEY, OTHER_API_KEY, HF_TOKEN = "sk-5f1c09d2e7b84a36", "sk-a07e3c41d95b2f68", "hf_Qm3xLw8RtZp2Vb6NcYk4"


@dataclass
class Proven:
    engine: Engine
    site: Site
    miss: Finished
    trial: Finished
    hit: Finished

    @property
    def key(self):
        return self.miss.reports[0]["key"]

    @property
    def record(self):
        return next(entry.record for entry in self.site.entries() if entry.key == self.key)

    def damaged(self, folder, *damage, **options):
        return copy_with_damage(self.site, self.key, folder, *damage, **options)


# The engine, its first start's flags and variables, and its third start's flags.
STARTS = {
    "vllm": (
        DECODE,
        ("--hf-token", HF_TOKEN),
        {"VLLM_API_KEY": API_KEY},
        ("--seed", "7", "--max_num_seqs=4", "--max-num-batched-tokens=128"),
    ),
    "sglang": (
        Sglang(role="decode"),
        ("--api-key", API_KEY, "--model-loader-extra-config", json.dumps({"num_threads": 2})),
        {"SGLANG_ADMIN_API_KEY": API_KEY},
        ("--random-seed", "7", "--nccl-port", "19999", "--tensor-parallel-size=1", "--enable-metrics"),
    ),
}


@pytest.fixture(scope="module", params=[VLLM, SGLANG])
def proven(request, tmp_path_factory, minio):
    engine, flags, secrets, others = STARTS[request.param]
    elsewhere = ("--host", "127.0.0.2", "--api-key", OTHER_API_KEY, "--served-model-name", "other")
    with Site(tmp_path_factory.mktemp(request.param), minio) as site:
        yield Proven(
            engine,
            site,
            engine.serve(site, *flags, asking={"api_key": API_KEY}, HF_TOKEN=HF_TOKEN, **secrets),
            engine.serve(site),
            engine.serve(site, *elsewhere, *others, asking={"api_key": OTHER_API_KEY, "host": "127.0.0.2"}),
        )


def test_another_port_host_api_key_seed_served_name_and_spelling_hit_the_same_entry(proven):
    assert_shared(proven.miss, proven.trial, proven.hit, overlaps=False)
    assert proven.engine is not DECODE or "Directly load AOT compilation" in proven.hit.log
    assert {run.reports[0]["key"] for run in (proven.trial, proven.hit)} == {proven.key}


def test_no_stored_byte_holds_the_api_key_or_the_hugging_face_token(proven, minio):
    client, bucket = minio.client(), proven.site.bucket
    stored = b""
    for item in client.list_objects_v2(Bucket=bucket)["Contents"]:
        data = client.get_object(Bucket=bucket, Key=item["Key"])["Body"].read()
        stored += data
        if data.startswith(zstandard.FRAME_HEADER):
            stored += zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True).read()
    assert all(sign in stored for sign in (b"hf_config", b"fxgraph", b"\x7fELF"))
    assert not [secret for secret in (API_KEY, OTHER_API_KEY, HF_TOKEN) if secret.encode() in stored]
    assert b"cache_key_factors.json" not in stored


def lower_isa(proven):
    return "avx2" if proven.record.factors["hardware.vector_isa"] == "AVX512" else "default"


@only_vllm
def test_batch_size_dtype_role_vector_isa_a_compile_variable_and_a_patched_file_each_enter_the_key(proven, tmp_path):
    installed = next(vllm().glob("lib/*/site-packages/vllm"))
    shutil.copytree(installed, tmp_path / "patched/vllm")
    with (tmp_path / "patched/vllm/model_executor/layers/activation.py").open("a") as file:
        file.write("# patched\n")
    settings = {"ATEN_CPU_CAPABILITY": lower_isa(proven), "VLLM_ENABLE_INDUCTOR_MAX_AUTOTUNE": "0"}
    settings["VLLM_PLUGIN_KERNEL"] = "2"  # vLLM does not know this one.
    with Site(tmp_path, workdir=proven.site.workdir) as site:
        site.set_policy(mode="Observe")
        flags = ("--max-num-batched-tokens", "256", "--dtype", "float32")
        report = DECODE.first_report(site, *flags, PYTHONPATH=str(tmp_path / "patched"), **settings)
        ours = {**last_factors(site), "role.name": "decode"}

    assert (report["reason"], report["key"]) == ("observe-only", keys.key_of(ours))
    theirs = proven.record.factors
    for factor in (
        "config.scheduler_config.max_num_batched_tokens",
        "config.model_config.dtype",
        "hardware.vector_isa",
        "env.VLLM_ENABLE_INDUCTOR_MAX_AUTOTUNE",
        "env.VLLM_PLUGIN_KERNEL",
        "code.vllm",
    ):
        assert keys.key_of({**theirs, factor: ours[factor]}) != proven.key == keys.key_of(theirs), factor
    assert ours["code.torch"] == theirs["code.torch"]


@only_sglang
def test_sglang_s_resolved_settings_mode_variables_and_code_each_enter_the_key(proven, tmp_path):
    shutil.copytree(next(sglang().glob("lib/*/site-packages/sglang")), tmp_path / "patched/sglang")
    with (tmp_path / "patched/sglang/srt/layers/activation.py").open("a") as file:
        file.write("# patched\n")
    flags = ("--max-running-requests", "8", "--disaggregation-mode", "decode", "--disaggregation-transfer-backend=fake")
    settings = {"SGLANG_PLUGIN_KERNEL": "2", "SGLANG_DECODE_SERVICE_HOST": "10.0.0.1", "SGLANG_HOST_IP": "127.0.0.3"}
    with Site(tmp_path, workdir=proven.site.workdir) as site:
        site.set_policy(mode="Observe")
        path = f"{tmp_path / 'patched'}:{proven.engine.path}"
        assert proven.engine.first_report(site, *flags, PYTHONPATH=path, **settings)["reason"] == "observe-only"
        differing = {each.factor for each in keys.differences(proven.record.factors, last_factors(site))}

    assert differing >= {"config.max_running_requests", "role.kv_role", "code.sglang"}
    assert "config.disable_radix_cache" in differing, "no flag sets it, but the mode decode does"
    assert [name for name in differing if name.startswith("env.SGLANG_")] == ["env.SGLANG_PLUGIN_KERNEL"]
    assert "code.torch" not in differing


@only_sglang
def test_a_draft_model_that_changes_under_its_path_changes_the_key(proven, tmp_path):
    draft = shutil.copytree(sglang() / "model", tmp_path / "draft")
    config = json.loads((draft / "config.json").read_text())

    def factors(**changes):
        (draft / "config.json").write_text(json.dumps(config | changes))
        flags = ("--speculative-algorithm", "STANDALONE", "--speculative-draft-model-path", draft)
        assert proven.engine.first_report(site, *flags)["reason"] == "observe-only"
        return last_factors(site)

    with Site(tmp_path, workdir=proven.site.workdir) as site:
        site.set_policy(mode="Observe")
        differences = keys.differences(factors(), factors(rms_norm_eps=0.01))
    assert [each.factor for each in differences] == ["config.draft_hf_config"]


SAMPLING = (
    {"repetition_penalty": 1.3},
    {"seed": 7},
    {"seed": 7, "top_k": 40},
    {"seed": 3, "min_p": 0.1},
    {"frequency_penalty": 0.2, "top_p": 0.8},
    {"logprobs": 3},
)


@only_sglang
def test_a_hit_s_clients_build_no_kernel_alone_or_in_a_batch(proven):
    def meet_clients(served):
        served.await_health()
        for sampling, size in itertools.product(SAMPLING, (1, 3)):
            question = {"prompt": [[5, 6, 7 + at] for at in range(size)], "max_tokens": 4, "temperature": 0.7}
            assert len(served.post("/v1/completions", json=question | sampling)["choices"]) == size
        return served.ask()

    run = replace(proven.engine, ask=meet_clients).serve(proven.site)
    assert (run.outcomes, BUILDING in run.log) == (["hit validated"], False)


def test_a_bad_model_name_blames_no_cache(proven):
    before = proven.record
    run = proven.engine.start(proven.site, MODEL="no-such/model").run
    assert run.wait() == 1
    assert (run.outcomes, proven.record) == (["failed cold-failure"], before)


@only_vllm
def test_vllm_24915_a_prefill_cache_that_kills_every_restart_is_never_validated(proven):
    """The fault is the test plugin's: it raises the reported error wherever graphs were loaded."""
    prefill, site, before = (
        replace(DECODE, role="prefill", settings=(("FAULT", "vllm-24915"),)),
        proven.site,
        proven.record,
    )
    first = prefill.serve(site)
    assert first.reports[0]["differences"] == [{"factor": "role.name", "theirs": "decode", "ours": "prefill"}]

    second = prefill.serve(site, starts=2)

    assert second.outcomes == ["failed warm-crash", "miss cold-retry"]
    assert "diagnosis: increment-version" in second.reports[0]["error"]
    assert second.answer == first.answer
    [record] = [entry.record for entry in site.entries() if entry.key != proven.key]
    assert [each.what for each in record.evidence] == ["published", "strike", "quarantined", "published"]
    assert (record.validated, proven.record) == (None, before)


def kernels(tree):
    found = [path for path in tree.rglob("*.so") if path.stat().st_size]
    assert found
    return found


def test_cut_kernels_cost_one_start_and_are_replaced(proven, tmp_path):
    with proven.damaged(tmp_path, lambda tree: [os.truncate(path, 2000) for path in kernels(tree)]) as site:
        victim, healed = proven.engine.serve(site, starts=2), proven.engine.serve(site)
        assert (victim.outcomes, healed.outcomes) == (["failed warm-crash", "miss cold-retry"], ["trial trial-passed"])
        assert victim.answer == healed.answer == proven.miss.answer
        assert site.evidence() == ["published", "strike", "quarantined", "published", "validated"]


def test_an_empty_kernel_that_only_a_request_loads_fails_its_trial(proven, tmp_path):
    def empty_the_probes_kernel(tree):
        os.truncate(max(kernels(tree), key=lambda path: path.stat().st_mtime), 0)

    with proven.damaged(tmp_path, empty_the_probes_kernel) as site:
        report = proven.engine.first_report(site)
    assert report["outcome"] == "failed"
    assert report["timings"]["compile_seconds"], "the engine was to be healthy until it was asked"


def test_a_healthy_engine_with_wrong_output_is_ended_and_its_cache_quarantined(proven, tmp_path):
    """The fault is the test plugin's: it shifts the logits wherever a cache was loaded."""
    with proven.damaged(tmp_path) as site:
        run = proven.engine.serve(site, starts=2, FAULT="garble")
        assert run.outcomes == ["failed wrong-answer", "miss cold-retry"]
        assert run.answer == proven.miss.answer
        assert "quarantined" in site.evidence()


@only_vllm
def test_a_cache_of_another_vector_isa_fails_its_trial_even_under_the_right_key(proven, tmp_path):
    isa = lower_isa(proven)
    factors = {"hardware.vector_isa": isa.upper(), **flattening.variables({"ATEN_CPU_CAPABILITY": isa})}
    with proven.damaged(tmp_path, factors=factors) as site:
        report = DECODE.first_report(site, ATEN_CPU_CAPABILITY=isa)
        assert report["key"] == site.entry().key
    assert report["outcome"] == "failed"


def test_a_warm_start_that_hangs_is_ended(proven, tmp_path):
    """The fault is the test plugin's. The time allowed is 15 s, three times the stated cold time and 12 s."""
    with proven.damaged(tmp_path, cold={"compile_seconds": 1}, hangSeconds=12) as site:
        report = proven.engine.first_report(site, FAULT="hang")
    assert report["reason"] == "warm-hang"
