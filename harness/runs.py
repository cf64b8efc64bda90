"""Starts engines under `warmstart run`, and reads what became of them."""

import itertools
import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import msgspec
import urllib3
import zstandard

from harness.tools import ROOT, eventually, free_port
from warmstart.policy import Policy
from warmstart.registry.paths import LOCAL_SCOPE, Scope
from warmstart.registry.registry import Registry
from warmstart.registry.signing import Keyring, new_private_key
from warmstart.stores.directory import DirectoryStore

WARMSTART = [sys.executable, "-m", "warmstart_cli"]
TOY = [sys.executable, str(ROOT / "harness/programs/toy_engine.py")]
TOY_SERVER = [sys.executable, str(ROOT / "harness/programs/toy_server/serve.py")]
TOY_PATH = os.pathsep.join(str(ROOT / "harness/programs" / folder) for folder in ("toy_server", ""))
# Each engine's stand-in, and the variables that it needs.
TOY_SERVERS = {
    "vllm": (TOY_SERVER, {}),
    "sglang": ([sys.executable, "-m", "sglang.launch_server"], {"PYTHONPATH": TOY_PATH}),
}
PROGRAM = [sys.executable, str(ROOT / "harness/programs/staged_program.py")]
SCOPE = Scope(LOCAL_SCOPE)
PROMISED_DELAY = 15


def toy_settings(settings):
    """`fault="crash"` becomes TOY_FAULT=crash. Names in capitals stay as they are."""
    return {name if name.isupper() else f"TOY_{name.upper()}": str(value) for name, value in settings.items()}


def stages(settings):
    """`during="pass"` becomes STAGE_DURING=pass. Names in capitals stay as they are."""
    return {name if name.isupper() else f"STAGE_{name.upper()}": str(value) for name, value in settings.items()}


def shell(script):
    """A shell script in which "$@" is the staged program."""
    return ["sh", "-c", script, "sh", *PROGRAM]


def outcomes(reports):
    return [f"{report['outcome']} {report['reason']}" for report in reports]


def assert_cold_in_time(served):
    assert (served["restored"], served["answer"]) == (False, [-1.5, -1.5])
    assert served["seconds"] < PROMISED_DELAY


def completion(port):
    """The log-probability that a toy server answers a client with, or None if the connection fails."""
    with suppress(urllib3.exceptions.HTTPError, ValueError):
        answer = urllib3.request("POST", f"http://127.0.0.1:{port}/v1/completions", retries=False, timeout=30).json()
        return answer["choices"][0]["logprobs"]["token_logprobs"][0]
    return None


class Process:
    """A command in a session of its own, with its output in a file."""

    def __init__(self, command, environment, log, **options):
        self._log = log
        with log.open("ab") as file:
            self.process = subprocess.Popen(
                list(map(str, command)),
                env={**os.environ, **environment},
                cwd=log.parent,
                start_new_session=True,
                **{"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file, **options},
            )

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    @property
    def running(self):
        return self.process.poll() is None

    @property
    def served(self):
        """What each toy engine that got ready said of itself."""
        return [json.loads(line[5:]) for line in self.log.splitlines() if line.startswith("toy: {")]

    def until(self, check, seconds=60, pause=0.02):
        """The first true value of `check`. It fails, with the log, if the command ends first."""

        def look():
            running = self.running
            found = check()
            assert found or running, f"the command ended with {self.process.returncode}"
            return found

        try:
            return eventually(look, seconds, pause=pause)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.log[-6000:]}") from None

    def says(self, text, seconds=60):
        self.until(lambda: text in self.log, seconds)

    def wait(self, seconds=120):
        self.until(lambda: not self.running, seconds)
        return self.process.returncode

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.wait()

    def kill(self):
        """Ends the command and its whole family at once, as the loss of a machine does."""
        family = [self.process.pid] if self.running else []
        for parent in family:
            for children in Path(f"/proc/{parent}/task").glob("*/children"):
                with suppress(OSError):
                    family += map(int, children.read_text().split())
        for pid in family:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


class Run(Process):
    def __init__(self, command, environment, log, report, **options):
        super().__init__(command, environment, log, **options)
        self._report = report

    @property
    def reports(self):
        text = self._report.read_text() if self._report.exists() else ""
        return [json.loads(line) for line in text.split("\n")[:-1]]

    @property
    def outcomes(self):
        return outcomes(self.reports)

    def report(self, number=1, seconds=60):
        return self.until(lambda: self.reports[number - 1 :], seconds)[0]


class Site:
    """A store with its signing key and policy. It is a folder, or a new bucket on the S3 `server`."""

    def __init__(self, folder, server=None, workdir=None, **limits):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.workdir = workdir or self.folder / "work"
        self.scope = SCOPE
        self.engine = "vllm"
        self.processes = []
        self._numbers = itertools.count()
        key = self.folder / "key.pem"
        key.write_bytes(new_private_key())
        self.environment = {"WARMSTART_SIGNING_KEY": str(key)}
        if server:
            self.bucket = server.new_bucket()
            self.location, store = f"s3://{self.bucket}", server.store(self.bucket)
            self.environment.update(server.environment())
        else:
            self.location, store = str(self.folder / "store"), DirectoryStore(self.folder / "store")
        self.registry = Registry(store, Keyring(key.read_bytes()), Policy())
        self.set_policy(limits=limits)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in reversed(self.processes):
            process.kill()

    def set_policy(self, **policy):
        self.registry.policy = msgspec.convert(policy, Policy)
        (self.folder / "policy.json").write_text(json.dumps(policy))

    def forget_marks(self):
        """As if the next start were on another machine."""
        for journal in self.workdir.glob("journal-*"):
            journal.unlink()

    def new_file(self, suffix):
        return self.folder / f"{next(self._numbers)}.{suffix}"

    def spawn(self, command, environment):
        self.processes.append(process := Process(command, environment, self.new_file("log")))
        return process

    def start(self, command, environment, role="", flags=(), outer=(), retry=True, **popen):
        """`flags` are for `warmstart run`, and `outer` is a command that runs it. `retry` adds --retry."""
        report = self.new_file("jsonl")
        options = ["--store", self.location, "--policy", self.folder / "policy.json", *flags]
        options += ["--retry"] * (retry and "--no-retry" not in flags)
        options += ["--workdir", self.workdir] if self.workdir else []
        line = [*outer, *WARMSTART, "run", *options, "--report", report, "--role", role, "--", *command]
        self.processes.append(
            run := Run(line, {**self.environment, **environment}, self.new_file("log"), report, **popen)
        )
        return run

    def start_toy(self, role="", **settings):
        return self.start(TOY, toy_settings(settings), role)

    def start_server(self, **settings):
        """The toy as a server, in the shape of `self.engine`. Its `port` is an attribute of the run."""
        port, (command, needs) = free_port(), TOY_SERVERS[self.engine]
        run = self.start(command, toy_settings({"port": port, **needs, **settings}))
        run.port = port
        return run

    def toy(self, **settings):
        """A toy engine that exits once it is ready, run to its end."""
        run = self.start_toy(exit=0, **settings)
        run.wait()
        return run

    def program(self, command=PROGRAM, **settings):
        """The staged program, run to its end."""
        run = self.start(command, stages(settings))
        run.wait()
        return run

    def validate_program(self, command=PROGRAM, **settings):
        assert self.program(command, **settings).outcomes == ["miss no-entry"]
        assert self.program(command, **settings).outcomes == ["trial trial-passed"]

    def validate_toy(self, **settings):
        assert self.toy(**settings).outcomes == ["miss no-entry"]
        assert self.toy(**settings).outcomes == ["trial trial-passed"]

    def command(self, *arguments):
        line = [*WARMSTART, *arguments, "--store", self.location, "--json"]
        return subprocess.run(line, env={**os.environ, **self.environment}, capture_output=True, text=True, check=False)

    def entries(self):
        """Without those of bytecode."""
        found = self.registry.catalog.entries([self.scope])
        return [entry for entry in found if entry.record.factors and not entry.scope.of_builds]

    def stored_text(self):
        """Every byte of a folder store, with packs and manifests unpacked."""
        found = [path.read_bytes() for path in Path(self.location).rglob("*") if path.is_file()]
        return b"".join(
            zstandard.decompress(each) if each.startswith(zstandard.FRAME_HEADER) else each for each in found
        )

    def entry(self):
        (only,) = self.entries()
        return only

    def record(self):
        return self.entry().record

    def state(self):
        """The state of the only entry."""
        return self.record().state(self.registry.clock()) if self.entries() else "Empty"

    def evidence(self):
        return [each.what for each in self.record().evidence]
