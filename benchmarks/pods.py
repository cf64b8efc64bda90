"""Pods without Kubernetes: the real agent and hook, the real registry over HTTP, and presigned URLs to S3."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from benchmarks.measuring import BenchmarkError, service
from harness.tools import eventually
from warmstart.model.messages import PublishReport
from warmstart.model.reports import Report
from warmstart.registry.paths import Scope
from warmstart.registry.signing import new_private_key
from warmstart_agent.gateway.client import GatewayClient
from warmstart_hook import layout
from warmstart_hook.shared_dir import new_id

SCOPE = Scope("bench")


@dataclass(frozen=True)
class Pod:
    shared: Path
    agent: int
    messages: Path

    def environment(self) -> dict[str, str]:
        """What the webhook adds to the engine's container."""
        return {layout.ROOT_VARIABLE: str(self.shared), "PYTHONPATH": str(self.shared / layout.HOOK)}

    def report(self, outcome: str) -> Report:
        report = msgspec.json.decode(self._message("report"), type=Report)
        if report.outcome != outcome:
            raise BenchmarkError(f"a start was to be a {outcome}, and was {report.outcome}: {report.message()}")
        return report

    def published(self) -> PublishReport:
        report = msgspec.json.decode(self._message("published"), type=PublishReport)
        if not report.stored_bytes:
            raise BenchmarkError(f"a cache was not published: {report.result} {report.detail}")
        return report

    def published_build(self) -> None:
        """Waits for the bytecode and `modelinfos`, which are published after the cache."""
        restored = self.shared.parent / layout.PRIVATE / "build-generation"
        eventually(lambda: not restored.exists(), 300, "the agent publishes for its builds")

    def memory(self, field: str) -> float:
        """The agent's VmRSS (now) or VmHWM (at most, so far), in MiB."""
        return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{self.agent}/status").read_text())[1]) / 1024

    def _message(self, operation: str) -> bytes:
        path = self.messages.with_suffix(f".{operation}")
        eventually(path.exists, 300, f"the agent sends its {operation} message")
        return path.read_bytes()


@dataclass(frozen=True)
class Gateway:
    url: str
    folder: Path

    def client(self, workload: str) -> GatewayClient:
        return GatewayClient(self.url, "", self._token(workload))

    @contextmanager
    def pod(self, workload: str, role: str = "") -> Iterator[Pod]:
        """A new pod, as its engine's container starts. Every pod has the same path, as the key demands."""
        home, token = self.folder / "pod", self._token(workload)
        home.mkdir()
        settings = {
            **layout.AGENT_VARIABLES,
            "WARMSTART_HOME": str(home),
            "WARMSTART_GATEWAY": self.url,
            "WARMSTART_TOKEN_FILE": str(token),
            "WARMSTART_ROLE": role or workload,
        }
        with subprocess.Popen([sys.executable, "-m", "warmstart_agent"], env=os.environ | settings) as agent:
            try:
                eventually((home / layout.SHARED / layout.WAKE_PIPE).exists, 60, "the agent starts", pause=0.005)
                yield Pod(home / layout.SHARED, agent.pid, token)
            finally:
                agent.terminate()
        shutil.rmtree(home)

    def _token(self, workload: str) -> Path:
        path = self.folder / f"{workload}-{new_id()}"
        path.write_text(path.name)
        return path


@contextmanager
def gateway(endpoint: str, bucket: str, folder: Path) -> Iterator[Gateway]:
    folder.mkdir(exist_ok=True)
    (folder / "key.pem").write_bytes(new_private_key())
    with service("benchmarks.registry_server", endpoint, bucket, folder) as url:
        yield Gateway(url, folder)
