"""`warmstart run` with a store that fails or a disk that is full: the engine starts and answers."""

import shlex
import subprocess

import pytest

from harness import store
from harness.runs import PROGRAM, TOY, WARMSTART, Run, Site, assert_cold_in_time, toy_settings
from harness.s3 import Server
from harness.tools import missing
from tests.support.proxy import Proxy

pytestmark = pytest.mark.slow


@pytest.fixture
def s3(minio):
    with Proxy(minio.endpoint) as proxy:
        yield proxy


@pytest.fixture
def bucket(tmp_path, s3):
    with Site(tmp_path, Server(s3.url)) as site:
        yield site


@pytest.mark.s3
@pytest.mark.parametrize(
    ("fault", "matching", "reason", "cause"),
    [
        ("down", "", "store-unavailable", "cannot be used"),
        ("refuse", "", "store-unavailable", "SlowDown"),
        ("forbid", "", "store-unavailable", "AccessDenied"),
        ("cut", "/data/", "store-unavailable", "broke off"),
    ],
)
@pytest.mark.thorough
def test_warmstart_run_starts_cold_when_s3_fails(bucket, s3, fault, matching, reason, cause):
    bucket.validate_toy()
    before = bucket.record()
    s3.fail(fault, matching)
    run = bucket.start_toy(exit=0)
    report = run.report()
    run.wait()
    assert (report["outcome"], report["reason"]) == ("miss", reason)
    assert cause in report["message"]
    assert_cold_in_time(run.served[0])
    s3.heal()
    assert bucket.record() == before


@pytest.mark.s3
def test_a_wrong_bucket_is_named_and_costs_a_cold_start(bucket):
    bucket.location = "s3://no-such-bucket"
    run = bucket.toy()
    assert run.outcomes == ["miss store-unavailable"]
    assert "s3://no-such-bucket answered NoSuchBucket" in run.reports[0]["message"]
    assert_cold_in_time(run.served[0])


def on_small_disk(site, folder, size, *, before="true", between="true", **settings):
    """`warmstart run`, with a real tmpfs on `folder` in a mount namespace of its own."""
    unshare = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*unshare, "true"], check=False).returncode:
        missing("user namespaces, to mount a small disk")
    folder.mkdir(exist_ok=True)
    report = site.new_file("jsonl")
    engine = ["sh", "-c", f"{between}; exec {shlex.join(TOY)}"]
    options = ["--store", site.location, "--workdir", site.workdir, "--report", report]
    script = f'mount -t tmpfs -o size={size} tmpfs "$0" && {{ {before}; exec "$@"; }}'
    command = [*unshare, "sh", "-c", script, folder, *WARMSTART, "run", *options, "--", *engine]
    run = Run(command, {**site.environment, **toy_settings({"exit": 0, **settings})}, site.new_file("log"), report)
    site.processes.append(run)
    assert run.wait() == 0, run.log
    assert_cold_in_time(run.served[0])
    return run


def test_a_cache_that_takes_over_half_of_the_free_disk_is_not_restored(site):
    """Its kernel is a file of zeros, and so is quick to publish."""
    site.validate_program(
        during="loaded or os.truncate(kernel.with_name('big.so').touch() or kernel.with_name('big.so'), 600 << 20)"
    )
    run = site.start(PROGRAM, {}, outer=store.on_small_disk(site.workdir, "1100m"))
    assert (run.wait(), run.outcomes, site.state()) == (0, ["miss local-disk"], "Validated")


def test_on_a_full_disk_the_engine_gets_its_own_cache_folders_back(site, tmp_path):
    own = {"VLLM_CACHE_ROOT": tmp_path / "own", "TRITON_CACHE_DIR": tmp_path / "own"}
    run = on_small_disk(site, site.workdir, "1m", between='cat /dev/zero >"$WARMSTART_DIR/filler" 2>/dev/null', **own)
    assert "so the engine starts without it: OSError(28" in run.log
    assert list(tmp_path.glob("own/**/model.so"))


def test_a_full_store_is_named_and_costs_only_the_publish(site):
    run = on_small_disk(site, site.folder / "store", "64k", before='cat /dev/zero >"$0/filler" 2>/dev/null')
    assert run.outcomes == ["miss no-entry"]
    assert "No space left on device" in run.log
