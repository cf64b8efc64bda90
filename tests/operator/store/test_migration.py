"""Volumes that real SeaweedFS wrote, with the previous release's flags and objects."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from harness import s3
from harness.store import COMMAND, Server, on_small_disk
from harness.tools import ROOT, eventually, free_port, program
from tests.core.world import read_tree, write_tree

pytestmark = [pytest.mark.s3, pytest.mark.xdist_group("migration")]

STORED = read_tree(ROOT / "tests/core/stored_319630e")
# Enough for several pages of a listing, and for a kill to come midway.
MANY = {f"staging é/v1/team/usage/{number:064x}": b"%d" % number for number in range(1100)}
LARGE = {f"v1/team/data/large-{number}": os.urandom(9 << 20) for number in range(3)}
OBJECTS = STORED | MANY | LARGE


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    volume = tmp_path_factory.mktemp("seaweedfs")
    ports = {f"{p}.port{kind}": free_port() for p in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")}
    command = [program("weed"), "server", "-dir=.", "-ip=127.0.0.1", "-master.peers=none", "-master.telemetry=false"]
    command += ["-master.volumeSizeLimitMB=64", "-volume.max=352", "-s3", "-s3.ip.bind=127.0.0.1"]
    command += ["-s3.port.iceberg=0", *(f"-{flag}={port}" for flag, port in ports.items())]
    server = s3.Server(f"http://127.0.0.1:{ports['s3.port']}")
    environment = os.environ | server.environment()
    with subprocess.Popen(command, cwd=volume, env=environment, stderr=subprocess.DEVNULL) as weed:
        try:
            eventually(server.answers, 90, pause=0.3)
            server.client().create_bucket(Bucket="warmstart")
            store = server.store("warmstart")
            for name, data in (OBJECTS | {"v1/deleted": b"gone"}).items():
                store.put(name, data)
            store.delete("v1/deleted")
            times = {item.name: item.modified for item in store.items("")}
        finally:
            weed.kill()
    for port in ports.values():
        for socket in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
            socket.unlink()
    (volume / "notes.txt").write_text("A user's own file.")
    return volume, times


@pytest.fixture
def server(filled, tmp_path):
    shutil.copytree(filled[0], tmp_path / "volume")
    return Server(tmp_path)


def migrate(server, outer=()):
    return subprocess.run([*outer, *COMMAND, "migrate", server.volume, program("weed")], capture_output=True, text=True)


def served(server):
    with server:
        store = server.store()
        found = {item.name: store.get(item.name, 1 << 24).data for item in store.items("")}
    return {name: data for name, data in found.items() if not name.startswith("buckets/")}


def names(server):
    return {path.name for path in server.volume.iterdir()}


@pytest.mark.thorough
def test_after_a_kill_midway_every_object_arrives_and_only_then_the_old_files_go(server, filled):
    with pytest.raises(AssertionError, match=r"--set store\.image"), server:
        pass
    before = names(server)
    with subprocess.Popen([*COMMAND, "migrate", server.volume, program("weed")], start_new_session=True) as first:
        eventually((server.volume / "warmstart/staging é").exists, pause=0.005)
        os.killpg(first.pid, signal.SIGKILL)
    assert before < names(server)
    assert 0 < len(read_tree(server.volume / "warmstart")) < len(OBJECTS)
    (server.volume / "warmstart/deleted-since").write_bytes(b"by the old store, after a rollback")

    assert migrate(server).returncode == 0
    assert names(server) == {"warmstart", "notes.txt"}
    assert served(server) == OBJECTS
    with server:
        assert {item.name: item.modified for item in server.store().items("v1/")}.items() <= filled[1].items()
        assert [item.name.split("/")[::2] for item in server.store().items("buckets/")] == [["buckets", "ready"]]
    assert (migrate(server).returncode, served(server)) == (0, OBJECTS)


@pytest.mark.thorough
def test_after_a_rollback_and_a_second_upgrade_what_the_new_store_held_comes_first(server):
    held = {next(iter(STORED)): b"pinned since", "v1/team/new": b"published since"}
    write_tree(server.volume / "warmstart", held)
    assert (migrate(server).returncode, served(server)) == (0, OBJECTS | held)


def test_a_volume_without_room_says_so_and_migrates_once_it_is_larger(server, tmp_path):
    old = server.volume.rename(tmp_path / "old")
    server.volume.mkdir()
    script = f'cp -a {old}/. "$0"; "$@"; code=$?; rm -r {old}; cp -a "$0" {old}; exit $code'
    done = migrate(server, on_small_disk(server.volume, "50m", script))
    assert (done.returncode, "the copy needs" in done.stderr, "store.size" in done.stderr) == (1, True, True)
    old.replace(server.volume)
    assert (migrate(server).returncode, served(server)) == (0, OBJECTS)


@pytest.mark.thorough
def test_an_object_that_seaweedfs_has_lost_is_named_and_nothing_is_deleted(server):
    largest = max(server.volume.glob("*.dat"), key=lambda path: path.stat().st_size)
    data = bytearray(largest.read_bytes())
    at = next(found for each in LARGE.values() if (found := data.find(each[:64])) >= 0)
    data[at : at + 64] = bytes(64)
    largest.write_bytes(data)
    done = migrate(server)
    [lost] = OBJECTS.keys() - served(server).keys()
    assert (done.returncode, lost in done.stderr, largest.exists()) == (0, True, True)
