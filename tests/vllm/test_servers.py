"""The ways in which people run vLLM, on its last build for the CPU. `make test-models` runs all of them."""

import json
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from harness.engines import COMPILING, ON_THE_CPU, PATIENCE, Engine, Finished, assert_shared, await_end
from harness.runs import Site
from harness.tools import free_port, program, vllm
from tests.support.results import record_starts

pytestmark = [pytest.mark.vllm, pytest.mark.models]


@dataclass(frozen=True)
class Program(Engine):
    kind: str = ""

    def command(self, port, *flags):
        return [vllm() / "bin/python", Path(__file__).with_name("programs.py"), self.kind, vllm() / "model", port]

    def environment(self, scratch):
        return {**super().environment(scratch), **ON_THE_CPU}

    def serve(self, site):
        finished = super().serve(site)
        # uvicorn ends by the signal itself, which orphans vLLM's engine process. A container's end would kill that.
        site.processes[-1].kill()
        await_end(site)
        return finished


def check(row, runs, proof):
    record_starts("servers", row, runs)
    assert_shared(*runs, proof=proof)


def test_a_server_behind_client_certificates_and_its_own_middleware_is_probed(site, tmp_path):
    key, certificate = str(tmp_path / "tls.pem"), str(tmp_path / "certificate.pem")
    subject = ["-subj", "/CN=engine", "-addext", "subjectAltName=IP:127.0.0.1"]
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", certificate, *subject]
    subprocess.run([program("openssl"), *request], check=True, capture_output=True)
    tls = ("--ssl-keyfile", key, "--ssl-certfile", certificate, "--ssl-ca-certs", certificate, "--ssl-cert-reqs", "2")
    client = {"ca_certs": certificate, "cert_file": certificate, "key_file": key}

    def ask(served):
        with pytest.raises(AssertionError):
            served.ask(tls=client)
        return served.ask("open-sesame", tls=client)

    engine = Engine(flags=(*tls, "--middleware", "doorman.check"), ask=ask)
    check("Client certificates and an authenticating middleware", [engine.serve(site) for _ in range(3)], "compared")


def test_the_offline_class_is_proven_by_its_warm_up_and_the_entry_says_so(site):
    def run_to_its_end():
        run = Program(kind="offline").start(site).run
        assert run.wait(PATIENCE) == 0, run.log[-3000:]
        [answer] = [line.partition(" ")[2] for line in run.log.splitlines() if line.startswith("answer: ")]
        return Finished(run.outcomes, run.reports, (json.loads(answer),), run.log)

    check("The offline LLM class", [run_to_its_end() for _ in range(3)], "warm-up")
    assert "proven by its warm-up alone" in site.command("show", site.entry().key).stdout


def test_a_wrapper_that_never_reaches_serve_http_is_proven_by_its_warm_up(site):
    engine = Program(kind="wrapper", ask=lambda served: (served.post("/predict"),))
    check("A wrapper with a server of its own", [engine.serve(site) for _ in range(3)], "warm-up")


def test_each_rank_of_a_data_parallel_server_is_probed(site):
    engine = Engine(flags=("-dp", "2"))
    check("Data parallel in one pod", [engine.serve(site) for _ in range(3)], "compared")


def over_two_pods(first, second, leader, worker):
    """Starts both halves of a server, each with its own agent and folders, and asks the first."""
    served, other = leader.start(first), worker.start(second)
    served.report(), other.report()
    answer = leader.ask(served)
    runs = [served.run, other.run]
    for run in runs:
        run.until(lambda run=run: run.outcomes != ["miss no-entry"] or "publishing: published" in run.log)
    for run in runs:
        run.process.terminate()
    for run in runs:
        run.wait()
    return [Finished(run.outcomes, run.reports, answer, run.log) for run in runs]


@pytest.fixture
def pods(tmp_path):
    """Two work folders on one store."""
    with ExitStack() as stack:
        first, second = (stack.enter_context(Site(tmp_path / name)) for name in ("first", "second"))
        second.location, second.environment = first.location, first.environment
        yield first, second


def halves(size, *flags, first=(), second=(), **options):
    """The two pods of a server with `size` data-parallel ranks."""
    flags = ("-dp", str(size), "-dpl", str(size // 2), "-dpa", "127.0.0.1", "-dpp", str(free_port()), *flags)
    return Engine(flags=(*flags, *first), **options), Engine(flags=(*flags, *second))


def without_the_sampler(run):
    """A headless worker publishes before its leader's probe makes it compile the graph for log-probabilities."""
    head, *graphs = run.log.split(COMPILING)
    return replace(run, log=COMPILING.join([head, *(each for each in graphs if "sample/ops/logprobs.py" not in each)]))


def test_one_server_over_two_pods_with_a_headless_worker(pods):
    roles = {"first": ("--api-server-count=1",), "second": ("-dpr", "1", "--headless")}

    def ask_the_worker(served):
        question = {"prompt": "Once upon a time", "max_tokens": 8, "temperature": 0, "return_token_ids": True}
        [choice] = served.post("/v1/completions", headers={"X-data-parallel-rank": "1"}, json=question)["choices"]
        return (choice["token_ids"],)

    leader, worker = zip(
        *(over_two_pods(*pods, *halves(2, ask=ask_the_worker, **roles)) for _ in range(3)), strict=True
    )

    check("Data parallel over two pods, the leader", leader, "compared")
    check("Data parallel over two pods, the headless worker", list(map(without_the_sampler, worker)), "warm-up")
    assert {entry.record.factors["place.first_data_parallel_index"] for entry in pods[0].entries()} == {"0", "1"}


def test_with_hybrid_balancing_the_second_pod_is_probed_too(pods):
    flags = ("--data-parallel-hybrid-lb", "--api-server-count=1", "--enforce-eager")
    rounds = (over_two_pods(*pods, *halves(4, *flags, second=("-dpr", "2"))) for _ in range(3))
    first, second = zip(*rounds, strict=True)

    check("Hybrid balancing, ranks 0 and 1", first, "compared")
    check("Hybrid balancing, ranks 2 and 3", second, "compared")


def test_an_id_in_the_additional_config_that_is_new_at_each_start_can_be_ignored(site):
    """As older releases of Dynamo set one. It is in vLLM's own hash too."""
    site.set_policy(ignoreFactors=["config.additional_config.start_id"])
    runs = [Engine().serve(site, "--additional-config", json.dumps({"start_id": id})) for id in "abc"]
    assert_shared(*runs, overlaps=False)  # A command that is new each time has no plan.
