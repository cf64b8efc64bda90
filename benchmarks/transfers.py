"""Restore and publish, the way a pod's agent does them, against what people use instead."""

import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from benchmarks import caches, pods
from benchmarks.caches import Cache
from benchmarks.measuring import Bench, BenchmarkError, interleave, seconds, service
from benchmarks.results import Results
from harness import s3
from harness.tools import DEV, find, program
from warmstart.archive import manifest as manifests
from warmstart.archive.packing import pack
from warmstart.archive.restoring import restore
from warmstart.archive.scanning import scan
from warmstart.model.messages import Commit, LeaseRequest, PublisherInfo
from warmstart.policy import Limits
from warmstart_hook.shared_dir import new_id

OURS, COPY, PIPE, S5CMD, AWS = "warmstart", "cp -a", "tar pipe", "s5cmd cp", "aws s3 sync"
UNPACK = "warmstart unpack"
_RESTORES = {
    COPY: 'cp -a "$CACHE" "$TARGET"',
    PIPE: 'mkdir "$TARGET"; "$S5CMD" cat "$PLACE/tar/cache.tar.zst" | zstd -d | tar x -C "$TARGET"',
    S5CMD: '"$S5CMD" cp "$PLACE/files/*" "$TARGET/"',
    AWS: '"$AWS" s3 sync --only-show-errors "$PLACE/files" "$TARGET"',
    UNPACK: '"$PYTHON" -m warmstart_cli unpack "$DIGEST" "$TARGET" --store "$PLACE/plumbing"',
}
_PUBLISH = 'tar c -C "$CACHE" . | zstd | "$S5CMD" pipe "$PLACE/tar/cache.tar.zst"'
_PREPARE = '"$S5CMD" cp "$CACHE/" "$PLACE/files/"; "$PYTHON" -m warmstart_cli pack "$CACHE" --store "$PLACE/plumbing"'
# Tools that fetch file by file take up to a minute a run, so they join only every third round.
_RARELY = {S5CMD: 3, AWS: 3}


@dataclass
class _Route:
    """A cache, and one way to reach the bucket that holds it."""

    cache: Cache
    server: s3.Server
    bucket: str
    gateway: pods.Gateway
    prefix: str = field(default_factory=new_id)
    commit: Commit | None = None

    def publish(self) -> None:
        client, generation = self.gateway.client("transfers"), new_id()
        listing = scan(str(self.cache.path), Limits())
        key = client.lease(LeaseRequest(generation, {"config.run": generation})).key
        digest, _ = pack(listing.files, client.blobs(key, generation), listing.empty_folders)
        self.commit = Commit(key, generation, PublisherInfo(digest))
        client.commit(self.commit)

    def restore(self, target: Path) -> None:
        blobs = self.gateway.client("transfers").blobs(self.commit.key, self.commit.generation)
        restore(manifests.load(blobs, self.commit.build.manifest, Limits()), blobs, target, for_anyone=True)

    def stored_megabytes(self) -> dict[str, list[float]]:
        store = self.server.store(self.bucket)
        folders = {OURS: pods.SCOPE.generation(self.commit.key, self.commit.generation), PIPE: f"{self.prefix}/tar/"}
        return {name: [sum(item.size for item in store.items(folder)) / 1e6] for name, folder in folders.items()}

    def shell(self, script: str, target: Path | None = None) -> None:
        names = {
            "CACHE": str(self.cache.path),
            "PLACE": f"s3://{self.bucket}/{self.prefix}",
            "TARGET": str(target or ""),
            "DIGEST": self.commit.build.manifest if self.commit else "",
            "PYTHON": sys.executable,
            "S5CMD": program("s5cmd"),
            "AWS": _aws() or "",
            "S3_ENDPOINT_URL": self.server.endpoint,
        }
        environment = os.environ | self.server.environment() | names
        done = subprocess.run(["bash", "-eo", "pipefail", "-c", script], env=environment, stdout=subprocess.DEVNULL)
        if done.returncode:
            raise BenchmarkError(f"this failed with {self.cache.name}: {script}")


def run(bench: Bench, results: Results) -> None:
    repeats, target = bench.repeats or 9, bench.scratch / "restored"
    if not _aws():
        results.facts["left out"] = f"{AWS}, which `testbed/setup.sh bench` installs"
    with s3.serve("minio", bench.scratch / "minio") as server, service("benchmarks.slow_link", server.endpoint) as far:
        bucket = server.new_bucket()
        with (
            pods.gateway(server.endpoint, bucket, bench.scratch / "near") as near_gateway,
            pods.gateway(far, bucket, bench.scratch / "far") as far_gateway,
        ):
            for cache in caches.obtain(bench):
                near = _Route(cache, server, bucket, near_gateway)
                _publish(near, repeats, results)
                near.shell(_PREPARE)
                _restore_nearby(near, target, repeats, results)
                slow = replace(near, server=s3.Server(far), gateway=far_gateway)
                _restore_from_afar(slow, target, repeats, results)


def _publish(route: _Route, repeats: int, results: Results) -> None:
    ways = {OURS: partial(seconds, route.publish), PIPE: partial(seconds, partial(route.shell, _PUBLISH))}
    results.add(f"Publish: {route.cache}", "s", interleave(ways, repeats)).ratio(OURS, PIPE, "≤", 1.2)
    results.add(f"Stored: {route.cache}", "MB", route.stored_megabytes()).ratio(OURS, PIPE, "≤", 1)


def _restore_nearby(route: _Route, target: Path, repeats: int, results: Results) -> None:
    samples = _restores(route, [COPY, UNPACK, PIPE, S5CMD, AWS], target, repeats)
    comparison = results.add(f"Restore on loopback: {route.cache}", "s", samples)
    comparison.ratio(OURS, COPY, "≤", 1.2)
    for rival, lead in {PIPE: 1.5, S5CMD: 10, AWS: 40}.items():
        if rival in samples:
            comparison.ratio(rival, OURS, "≥", lead)


def _restore_from_afar(route: _Route, target: Path, repeats: int, results: Results) -> None:
    samples = _restores(route, [PIPE, S5CMD, AWS], target, repeats)
    comparison = results.add(f"Restore at 30 ms and 100 MB/s: {route.cache}", "s", samples)
    for rival in list(samples)[1:]:
        comparison.ratio(rival, OURS, ">", 1)


def _restores(route: _Route, rivals: list[str], target: Path, repeats: int) -> dict[str, list[float]]:
    """Times each way into a new folder, and compares its first result with the cache."""
    ways = {OURS: route.restore}
    ways |= {name: partial(route.shell, _RESTORES[name]) for name in rivals if name != AWS or _aws()}
    expected, unchecked = _contents(route.cache.path), set(ways)

    def timed(name: str, way: Callable[[Path], None]) -> float:
        os.sync()  # Or a run pays for the one before.
        took = seconds(partial(way, target))
        if name in unchecked and _contents(target) != expected:
            raise BenchmarkError(f"{name} did not restore {route.cache.name} as it was")
        unchecked.discard(name)
        shutil.rmtree(target)
        return took

    return interleave({name: partial(timed, name, way) for name, way in ways.items()}, repeats, _RARELY)


def _contents(top: Path) -> dict[Path, bytes]:
    files = (path for path in top.rglob("*") if path.is_file())
    return {path.relative_to(top): hashlib.sha256(path.read_bytes()).digest() for path in files}


def _aws() -> str | None:
    return shutil.which("aws", path=DEV / "bench/bin") or find("aws")
