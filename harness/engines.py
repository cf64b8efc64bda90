"""Real vLLM and SGLang under `warmstart run`, and caches that were damaged before they were published."""

import json
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import pytest
import urllib3
from msgspec.structs import replace

from harness.runs import SCOPE, Run, Site
from harness.tools import CPU_BUILD, ROOT, SGLANG, eventually, free_port, sglang, vllm
from warmstart.archive import manifest as manifests
from warmstart.archive.packing import pack
from warmstart.archive.restoring import restore
from warmstart.archive.scanning import scan
from warmstart.model.messages import Caller, Commit, InputsRequest, LeaseRequest
from warmstart.registry.paths import LOCAL_SCOPE
from warmstart.registry.session import Session
from warmstart_agent.identify.open_mappings import folded
from warmstart_cli.running import workdirs
from warmstart_hook import layout, messages
from warmstart_hook.shared_dir import new_id

PLUGIN = ROOT / "harness/programs/plugin"
PATIENCE = 1000
# What the testbed's `serve` sets.
ON_THE_CPU = {
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "1",
}
# What Inductor logs, with TORCH_LOGS=post_grad_graphs, for each graph that it does not find in a cache.
COMPILING = "AFTER POST GRAD"
# What the tests' plugin logs for each kernel that Inductor builds in SGLang, which lowers its graph at every start.
BUILDING = "plugin: building a kernel"


def is_open(host, port):
    with socket.socket() as connection:
        return connection.connect_ex((host, port)) == 0


@dataclass
class Served:
    run: Run
    port: int

    def report(self, number=1):
        return self.run.report(number, PATIENCE)

    def post(self, path, api_key="", host="127.0.0.1", tls=None, headers=(), **body):
        """Waits for the port, which may open after the start is judged. `tls` are options of the connection."""
        url = f"{'https' if tls else 'http'}://{host}:{self.port}{path}"
        self.run.until(lambda: is_open(host, self.port), PATIENCE)
        with urllib3.PoolManager(**tls or {}) as pool:
            headers = {"Authorization": f"Bearer {api_key}".strip(), **dict(headers)}
            response = pool.request("POST", url, headers=headers, timeout=PATIENCE, **body)
        assert response.status == 200, response.data
        return response.json()

    def await_health(self, host="127.0.0.1"):
        def is_healthy():
            with suppress(urllib3.exceptions.HTTPError):
                return urllib3.request("GET", f"http://{host}:{self.port}/health", retries=False).status == 200
            return False

        self.run.until(is_healthy, PATIENCE, pause=0.05)

    def ask_when_healthy(self, api_key="", host="127.0.0.1"):
        """SGLang opens its port before its own warm-up, and does not end if it is stopped in that."""
        self.await_health(host)
        return self.ask(api_key, host)

    def ask(self, api_key="", host="127.0.0.1", tls=None, **more):
        question = {"prompt": "Once upon a time", "max_tokens": 8, "temperature": 0, "logprobs": 1, **more}
        found = self.post("/v1/completions", api_key, host, tls, json=question)["choices"][0]["logprobs"]
        return found["tokens"], found["token_logprobs"]


@dataclass
class Finished:
    outcomes: list
    reports: list
    answer: tuple
    log: str


@dataclass(frozen=True)
class Engine:
    """One way to run vLLM."""

    version: str = CPU_BUILD
    flags: tuple = ()
    settings: tuple = ()
    role: str = ""
    path: str = str(PLUGIN)
    logs_compiling: bool = True
    # Gets a server's answer, as a pair whose first part varies within itself.
    ask: Callable = Served.ask

    def command(self, port, *flags):
        return [vllm(self.version) / "serve", "--port", port, *self.flags, *flags]

    def environment(self, scratch):
        logs = {"TORCH_LOGS": "post_grad_graphs"} if self.logs_compiling else {}
        return {"PYTHONPATH": self.path, **logs, **dict(self.settings)}

    def start(self, site, *flags, **settings):
        port = free_port()
        environment = {**self.environment(site.folder), **settings}
        return Served(site.start(self.command(port, *flags), environment, self.role), port)

    def serve(self, site, *flags, starts=1, asking=(), **settings):
        """Answers one question after its last start, and is stopped."""
        served = self.start(site, *flags, **settings)
        for number in range(1, starts + 1):
            assert (served.report(number)["outcome"] == "failed") == (number < starts), served.run.log[-6000:]
        answer = self.ask(served, **dict(asking))
        served.run.stop()
        return Finished(served.run.outcomes, served.run.reports, answer, served.run.log)

    def first_report(self, site, *flags, **settings):
        run = self.start(site, *flags, **settings).run
        found = run.report(1, PATIENCE)
        run.kill()
        await_end(site)
        return found


@dataclass(frozen=True)
class Sglang(Engine):
    """One way to run SGLang."""

    version: str = SGLANG
    flags: tuple = ("--enable-torch-compile",)
    logs_compiling: bool = False
    ask: Callable = Served.ask_when_healthy

    def command(self, port, *flags):
        return [sglang(self.version) / "serve", "--port", port, *self.flags, *flags]


def await_end(site):
    """A killed engine holds its work folder until its memory is freed."""
    eventually(lambda: not workdirs._is_in_use(site.workdir))
    site.forget_marks()


def agree(answers, tolerance=0):
    """Bit for bit or, with a tolerance, within that in their log-probabilities, up to a tie between two tokens."""
    first, *others = answers
    if not tolerance:
        return all(other == first for other in others)

    def is_near(tokens, logprobs):
        same = next((at for at, token in enumerate(tokens) if token != first[0][at]), len(tokens))
        return 2 * same >= len(tokens) and logprobs[: same + 1] == pytest.approx(first[1][: same + 1], abs=tolerance)

    return all(is_near(*other) for other in others)


def assert_shared(miss, trial, hit, proof="compared", tolerance=0, overlaps=True):
    assert [run.outcomes for run in (miss, trial, hit)] == [
        ["miss no-entry"],
        ["trial trial-passed"],
        ["hit validated"],
    ], [run.reports[-1]["message"] for run in (miss, trial, hit)]
    assert [run.reports[0]["proof"] for run in (trial, hit)] == [proof, proof], trial.reports[0]["message"]
    assert [COMPILING in run.log or BUILDING in run.log for run in (miss, trial, hit)] == [True, False, False]
    assert agree([miss.answer, trial.answer, hit.answer], tolerance), [run.answer for run in (miss, trial, hit)]
    assert len(set(hit.answer[0])) > 1
    assert ("in series" not in hit.reports[0]["message"]) is overlaps, hit.reports[0]["message"]


def last_factors(site):
    """What the hook measured at the latest start, if that was killed and had no lazy code."""
    shared = site.workdir / "shared"
    start = (shared / layout.CURRENT).read_text()
    return folded(json.loads((shared / layout.STARTS / start / messages.START_REQUEST.name).read_text())["factors"], [])


def copy_with_damage(origin, key, folder, damage=lambda tree: None, factors=(), cold=(), **limits):
    """A new site whose Candidate is the origin's validated cache after `damage`, with every checksum right."""
    record = origin.registry.records.read(SCOPE.record(key))
    blobs, build = origin.registry.blobs(SCOPE, key, record.validated.id), record.validated.build
    site, tree = Site(folder, workdir=origin.workdir, **limits), folder / "tree"
    restore(manifests.load(blobs, build.manifest, site.registry.policy.limits), blobs, tree)
    damage(tree)
    session, generation = Session(site.registry, SCOPE, Caller(LOCAL_SCOPE, "publisher", "damaged")), new_id()
    inputs = Session(origin.registry, SCOPE, Caller(LOCAL_SCOPE, "", "")).inputs(InputsRequest(record.factors)).inputs
    key = session.lease(LeaseRequest(generation, {**record.factors, **dict(factors)}, inputs=inputs)).key
    digest, _ = pack(scan(str(tree), site.registry.policy.limits).files, session.blobs(key, generation))
    session.commit(Commit(key, generation, replace(build, manifest=digest, cold=replace(build.cold, **dict(cold)))))
    return site


def cut_and_expect_crash(engine, origin, folder, damage, error):
    with copy_with_damage(origin, origin.entry().key, folder, damage) as site:
        run = engine.start(site).run
        report = run.report(1, PATIENCE)
        run.says(error)
        run.kill()
        await_end(site)
        assert (report["reason"], site.record().validated) == ("warm-crash", None)
        assert " at " in report["error"]
