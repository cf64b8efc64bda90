"""The built-in store: a restore beside MinIO's, its memory while a fleet restores, and its use of the CPU when idle."""

import asyncio
import hashlib
import os
import shutil
import time
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import aiohttp

from benchmarks import caches
from benchmarks.measuring import Bench, BenchmarkError, interleave, seconds
from benchmarks.results import Results
from harness import s3
from harness.store import Server
from warmstart.archive import manifest as manifests
from warmstart.archive.packing import pack
from warmstart.archive.restoring import restore
from warmstart.archive.scanning import scan
from warmstart.policy import Limits
from warmstart.stores.base import Store
from warmstart.stores.presigned import Transfers

OURS, MINIO = "built-in store", "MinIO"
_PODS, _DOWNLOADS_EACH, _IDLE_SECONDS = 200, 8, 30


@dataclass
class _Linked:
    """Blobs as an agent moves them."""

    store: Store
    transfers: Transfers = field(default_factory=Transfers)

    def get(self, digest: str) -> bytes | None:
        return self.transfers.get(lambda: self.store.link("GET", digest, 0))

    def put(self, digest: str, data: bytes) -> None:
        self.transfers.put(lambda: self.store.link("PUT", digest, len(data)), data)


def run(bench: Bench, results: Results) -> None:
    with s3.serve("minio", bench.scratch / "minio") as minio, Server(bench.scratch / "builtin") as server:
        stores = {OURS: server.store(), MINIO: minio.store(minio.new_bucket())}
        for cache in caches.obtain(bench):
            files = scan(str(cache.path), Limits()).files
            (digest, manifest), _ = (pack(files, _Linked(store)) for store in stores.values())
            ways = {name: partial(_restore, store, digest, bench.scratch / "tree") for name, store in stores.items()}
            results.add(f"Restore: {cache}", "s", interleave(ways, bench.repeats or 9)).ratio(OURS, MINIO, "≤", 1.2)
        took = seconds(lambda: asyncio.run(_fleet(stores[OURS], [each.digest for each in manifest.packs])))
        results.add(f"{_PODS} pods download {cache} at once", "s", {OURS: [took]})
        results.add("The store's peak memory", "MiB", {OURS: [server.peak_mebibytes()]}).at_most(OURS, 256)
        before = server.cpu_seconds()
        time.sleep(_IDLE_SECONDS)
        idle = 1000 * (server.cpu_seconds() - before)
        results.add(f"CPU time in {_IDLE_SECONDS} idle seconds", "ms", {OURS: [idle]}).at_most(OURS, 30)


def _restore(store: Store, digest: str, target: Path) -> float:
    os.sync()
    blobs = _Linked(store)
    took = seconds(lambda: restore(manifests.load(blobs, digest, Limits()), blobs, target, for_anyone=True))
    shutil.rmtree(target)
    return took


async def _fleet(store: Store, digests: list[str]) -> None:
    """Every pod has as many downloads open as an agent has. It checks each pack, and unpacks none."""

    async def download(session: aiohttp.ClientSession, digest: str) -> None:
        async with session.get(store.link("GET", digest, 0).url) as response:
            hasher = hashlib.sha256()
            async for chunk in response.content.iter_any():
                hasher.update(chunk)
        if hasher.hexdigest() != digest:
            raise BenchmarkError("a pack arrived damaged")

    async def pod() -> None:
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=_DOWNLOADS_EACH)) as session:
            await asyncio.gather(*(download(session, digest) for digest in digests))

    await asyncio.gather(*(pod() for _ in range(_PODS)))
