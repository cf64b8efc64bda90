"""The ways to start a real engine: plain, in a fresh pod of ours, and in one with b10-transfer."""

import json
import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks import pods, serving
from benchmarks.measuring import BenchmarkError
from harness import s3
from harness.runs import WARMSTART
from harness.tools import DEV, eventually, free_port, missing, vllm

MODEL = "SmolLM2-135M-Instruct"
# b10-transfer insists on folders under /cache and /app. This is its command, for folders elsewhere.
_B10 = """
import os, sys
from b10_transfer import archive, vllm_cache
sys.modules["b10_transfer.config"].REQUIRED_TORCH_CACHE_DIR_PREFIX = os.environ["B10FS_CACHE_DIR"]
archive.validate_path_security = lambda path, *_: path
vllm_cache.main()
"""


def _model() -> dict[str, str]:
    return {"MODEL": str(DEV / "models/chat")} if (DEV / "models/chat").exists() else missing(f"the model {MODEL}")


class Disk:
    """A plain engine on one machine. Each cold start replaces the caches that the next warm one uses."""

    def __init__(self, scratch: Path, flags: Sequence[str] = (), engine: str = "vllm") -> None:
        self._scratch, self._caches, self._flags, self._engine = scratch, scratch / "disk", flags, engine

    def cold(self) -> serving.Server:
        shutil.rmtree(self._caches, ignore_errors=True)
        with self.warm() as server:
            return server

    @contextmanager
    def warm(self, **settings: str) -> Iterator[serving.Server]:
        with serving.serve(
            _model() | serving.local_caches(self._caches) | settings,
            self._scratch,
            flags=self._flags,
            engine=self._engine,
        ) as server:
            yield server


class Command:
    """vLLM under `warmstart run`, with a folder for its store."""

    def __init__(self, scratch: Path) -> None:
        self._scratch, self._report = scratch, scratch / "run.jsonl"
        places = ["--store", scratch / "run-store", "--workdir", scratch / "run-work", "--report", self._report]
        self._outer = [*WARMSTART, "run", *map(str, places), "--"]

    def start(self, outcome: str) -> serving.Server:
        self._report.write_text("")
        shutil.rmtree(self._scratch / "run-tmp", ignore_errors=True)
        settings = _model() | serving.temporary_files(self._scratch / "run-tmp")
        with serving.serve(settings, self._scratch, outer=self._outer) as server:
            if (report := json.loads(eventually(self._report.read_text, 300)))["outcome"] != outcome:
                raise BenchmarkError(f"a start was not a {outcome}: {report['message']}")
            return server


def evict_files() -> None:
    serving.evict(vllm() / "lib", Path(_model()["MODEL"]))


class Pods(ExitStack):
    """An engine in fresh pods. Each miss is on an empty bucket, which the next trial and hits use."""

    def __init__(self, scratch: Path, flags: Sequence[str] = (), engine: str = "vllm") -> None:
        super().__init__()
        self._scratch, self._flags, self._engine = scratch, flags, engine
        self._s3 = self.enter_context(s3.serve("minio", scratch / "minio"))
        self._running = self.enter_context(ExitStack())
        self.waits: list[float] = []

    def miss(self, **settings: str) -> serving.Server:
        self._running.close()
        fresh = pods.gateway(self._s3.endpoint, self._s3.new_bucket(), self._scratch / "gateway")
        self._gateway = self._running.enter_context(fresh)
        with self._start("miss", "llm", settings) as (pod, server):
            pod.published()
            pod.published_build()
            return server

    def trial(self, **settings: str) -> None:
        with self._start("trial", "llm", settings):
            pass

    @contextmanager
    def hit(self, **settings: str) -> Iterator[serving.Server]:
        with self._start("hit", "llm", settings) as (pod, server):
            self.waits.append(pod.report("hit").timings.wait_seconds)
            yield server

    @contextmanager
    def _start(self, outcome: str, workload: str, more: dict[str, str]) -> Iterator[tuple[pods.Pod, serving.Server]]:
        with self._gateway.pod(workload, role="both") as pod:
            settings = _model() | pod.environment() | serving.temporary_files(pod.shared.parent) | more
            with serving.serve(settings, self._scratch, flags=self._flags, engine=self._engine) as server:
                pod.report(outcome)
                yield pod, server


class B10Transfer:
    """`b10-compile-cache & vllm serve` in a fresh pod. Its store is a folder on the local disk, which favours it."""

    def __init__(self, scratch: Path) -> None:
        self._scratch, self._store, self._pod = scratch, scratch / "b10-store", scratch / "b10-pod"
        self._package = DEV / "b10" if (DEV / "b10.done").exists() else missing("b10-transfer")

    def miss(self) -> None:
        with self._start("automatic torch compile cache done"):
            pass

    def hit(self) -> serving.Server:
        with self._start("loaded successfully") as server:
            return server

    @contextmanager
    def _start(self, expected: str) -> Iterator[serving.Server]:
        shutil.rmtree(self._pod, ignore_errors=True)
        self._store.mkdir(exist_ok=True)
        port, settings = free_port(), _model() | serving.local_caches(self._pod)
        own = {
            "PYTHONPATH": str(self._package),
            "BASETEN_FS_ENABLED": "1",
            "B10FS_CACHE_DIR": str(self._store),
            "LOCAL_WORK_DIR": settings["TMPDIR"],
            "MIN_B10FS_SPACE_MB": "1",
            "MAX_CONCURRENT_SAVES": "1",
            "B10_TRANSFER_VLLM_URL": f"http://127.0.0.1:{port}/v1/models",
        }
        command, environment = [vllm() / "bin/python", "-c", _B10], os.environ | settings | own
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as b10:
            try:
                with serving.serve(settings, self._scratch, port) as server:
                    said = b10.communicate(timeout=300)[0].decode()
                    if expected not in said or not any(self._store.iterdir()):
                        raise BenchmarkError(f"b10-transfer did not do its work:\n{said[-3000:]}")
                    yield server
            finally:
                b10.kill()
