import json
import os
import subprocess
import sys
import time
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from xml.etree import ElementTree

import pytest
import urllib3

from benchmarks import chart, results, slow_link
from benchmarks.measuring import interleave, service
from harness.tools import ROOT, program


def benchmark(*arguments):
    command = [sys.executable, "-m", "benchmarks", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)


@pytest.mark.s3
@pytest.mark.slow
@pytest.mark.thorough
def test_the_transfer_benchmark_runs_on_a_tiny_tree(tmp_path):
    for name in ("minio", "s5cmd", "zstd"):
        program(name)
    (tmp_path / "tiny/kernels").mkdir(parents=True)
    for number in range(3):
        (tmp_path / f"tiny/kernels/{number}.cubin").write_bytes(os.urandom(1000))

    done = benchmark("transfers", "--caches", tmp_path / "tiny", "--repeats", "2", "--out", tmp_path / "out")

    assert done.returncode == 0, done.stderr
    found = json.loads((tmp_path / "out/transfers.json").read_text())["comparisons"]
    publish, stored, near, far = found
    assert all(each["name"].endswith("tiny (3 files, 0 MB)") and each["targets"] for each in found)
    assert [len(samples) for samples in publish["samples"].values()] == [2, 2]
    assert all(megabytes > 0.003 for [megabytes] in stored["samples"].values())
    assert {"warmstart", "cp -a", "tar pipe", "s5cmd cp"} <= set(near["samples"])
    assert min(far["samples"]["warmstart"]) > 2 * slow_link.LATENCY_SECONDS
    assert "warmstart ÷ cp -a" in done.stdout


@pytest.mark.s3
@pytest.mark.slow
def test_a_cache_that_is_no_archive_is_refused_with_the_remedy(tmp_path):
    (tmp_path / "notes.txt").write_text("no archive")

    done = benchmark("agent", "--caches", tmp_path / "notes.txt", "--out", tmp_path / "out")

    assert done.returncode == 1
    assert "give --caches archives or folders" in done.stderr
    assert "Traceback" not in done.stderr


def test_the_slow_link_delays_every_request_and_limits_the_rate(tmp_path):
    content = os.urandom(10_000_000)
    (tmp_path / "object").write_bytes(content)

    class Handler(SimpleHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

    with ThreadingHTTPServer(("127.0.0.1", 0), lambda *given: Handler(*given, directory=tmp_path)) as server:
        Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            with service("benchmarks.slow_link", f"http://127.0.0.1:{server.server_port}") as url:
                pool, began = urllib3.PoolManager(), time.monotonic()
                assert [pool.request("GET", f"{url}/object").data == content for _ in range(3)] == [True] * 3
                took = time.monotonic() - began
        finally:
            server.shutdown()

    assert took > 0.95 * 3 * (0.030 + 0.100)


def test_contenders_take_turns_in_changing_order():
    order = []

    interleave({name: lambda name=name: order.append(name) for name in "abc"}, 6)

    rounds = [order[at : at + 3] for at in range(0, len(order), 3)]
    assert [sorted(turn) for turn in rounds] == [["a", "b", "c"]] * 6
    assert len({tuple(turn) for turn in rounds}) > 2


def test_a_target_is_held_against_the_medians_and_can_be_missed():
    comparison = results.Results("suite").add("restore", "s", {"ours": [1.3, 1.3, 0.1], "theirs": [1, 1, 9]})

    comparison.ratio("ours", "theirs", "≤", 1.2)
    comparison.ratio("theirs", "ours", "≥", 0.5)

    assert [(target.value, target.met) for target in comparison.targets] == [(1.3, False), (0.7692, True)]


def test_the_chart_in_the_docs_is_drawn_from_the_kept_results():
    drawn = chart.draw(results.load(ROOT / "benchmarks/results"))

    assert drawn == (ROOT / "docs/performance.svg").read_text(), "run `python -m benchmarks.chart`"
    assert "hit" in ElementTree.fromstring(drawn).itertext()
