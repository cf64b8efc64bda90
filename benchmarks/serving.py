"""A real engine on the CPU, from its launch to its end."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import urllib3

from benchmarks.measuring import BenchmarkError
from harness.engines import ON_THE_CPU
from harness.tools import eventually, free_port, sglang, vllm

_STREAMS, _TOKENS = 4, 32
_FLAGS = ("--host", "127.0.0.1", "--max-model-len", "128", "--max-num-seqs", "4", "--max-num-batched-tokens", "128")
_SETTINGS = ON_THE_CPU | {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1"}


@dataclass(frozen=True)
class Server:
    url: str
    # From the launch to the first answer.
    seconds: float
    # The sum of its processes' peaks by then.
    memory_mib: float

    def tokens_per_second(self) -> float:
        with ThreadPoolExecutor(_STREAMS) as streams:
            began = time.perf_counter()
            return sum(streams.map(partial(_complete, self.url), [_TOKENS] * _STREAMS)) / (time.perf_counter() - began)


def _complete(url: str, tokens: int) -> int:
    question = {"prompt": "Once upon a time", "max_tokens": tokens, "temperature": 0, "ignore_eos": True}
    answer = urllib3.request("POST", f"{url}/v1/completions", json=question, timeout=300)
    return answer.json()["usage"]["completion_tokens"]


def family(pid: int) -> list[int]:
    """Returns a process and all its descendants."""
    children: list[str] = []
    with suppress(OSError):
        children = [each for path in Path(f"/proc/{pid}/task").glob("*/children") for each in path.read_text().split()]
    return [pid, *(each for child in children for each in family(int(child)))]


def _peak_mib(pid: int) -> float:
    with suppress(OSError):
        return sum(map(int, re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()))) / 1024
    return 0.0


def evict(*folders: Path) -> None:
    """Drops the folders' files from the page cache, as on a node that has not read them yet."""
    for path in (path for folder in folders for path in folder.rglob("*") if path.is_file()):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def local_caches(folder: Path) -> dict[str, str]:
    """The settings that keep everything that plain vLLM caches in one folder."""
    names = {"VLLM_CACHE_ROOT": "vllm", "TORCHINDUCTOR_CACHE_DIR": "inductor", "TRITON_CACHE_DIR": "triton"}
    return {**{name: str(folder / part) for name, part in names.items()}, **temporary_files(folder)}


def temporary_files(folder: Path) -> dict[str, str]:
    """Inductor keeps its precompiled header there, so a start is only fresh with a new one."""
    (folder / "tmp").mkdir(parents=True, exist_ok=True)
    return {"TMPDIR": str(folder / "tmp")}


@contextmanager
def serve(
    settings: dict[str, str],
    scratch: Path,
    port: int = 0,
    flags: Sequence[str] = (),
    outer: Sequence[str] = (),
    engine: str = "vllm",
) -> Iterator[Server]:
    port = port or free_port()
    log, url = scratch / f"{engine}-{port}.log", f"http://127.0.0.1:{port}"
    program = [sglang() / "serve"] if engine == "sglang" else [vllm() / "bin/vllm", "serve", settings["MODEL"], *_FLAGS]
    command = [*outer, *map(str, program), "--port", str(port), *flags]

    def healthy() -> bool:
        if process.poll() is not None:
            raise BenchmarkError(f"{engine} ended before it was ready:\n{log.read_text()[-3000:]}")
        with suppress(urllib3.exceptions.HTTPError):
            return urllib3.request("GET", f"{url}/health", retries=False, timeout=60).status == 200
        return False

    began = time.perf_counter()
    with log.open("w") as output:
        process = subprocess.Popen(
            command,
            env=os.environ | _SETTINGS | settings,
            cwd=scratch,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        eventually(healthy, 900, f"{engine} is ready", pause=0.05)
        _complete(url, 1)
        yield Server(url, time.perf_counter() - began, sum(map(_peak_mib, family(process.pid))))
    finally:
        process.terminate()  # First, so that it gives its shared memory back.
        with suppress(subprocess.TimeoutExpired):
            process.wait(10)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
