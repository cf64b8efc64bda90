"""What the built-in store does beyond the stores' conformance suite."""

import gzip
import os
import socket
import threading
import time
from contextlib import suppress
from urllib.parse import urlsplit

import pytest
import urllib3

from harness import s3
from harness.store import Server
from harness.tools import eventually
from tests.core.world import FACTORS, FILES, KEY, TEAM, World
from warmstart.admin import actions, retention
from warmstart.errors import StoreError, StoreFullError
from warmstart.reasons import Outcome, Publication, Reason
from warmstart.stores.presigned import Transfers
from warmstart.stores.served import ServedStore

MIB = 1 << 20


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path) as found:
        yield found


def ask(method, url, body=None, **headers):
    return urllib3.request(method, url, body=body, headers=headers, retries=False)


def world_on(server, prefix=""):
    world = World(None, server.store(prefix))
    world.now = time.time()
    return world


def test_a_request_without_the_key_gets_nothing(server):
    server.store().put("v1/secret", b"data")
    paths = ["/", "/v1/secret", "/space", "/objects?name=v1/secret&most=9&expires=99999999999", "/items?name=v1/"]
    paths += [f"{path}&signature={given}" for path in paths[3:] for given in ("", "0" * 64, "%C3%A9")]
    methods = ("GET", "HEAD", "PUT", "POST", "DELETE", "OPTIONS")
    assert {ask(method, server.url + path).status for path in paths for method in methods} == {403}
    with pytest.raises(StoreError, match="signed with its key"):
        ServedStore(server.url, b"x" * 64).get("v1/secret", 9)
    assert server.store().get("v1/secret", 9).data == b"data"


def test_an_empty_key_lets_no_one_in_and_a_new_one_needs_no_restart(server):
    server.key_file.write_bytes(b"")
    with pytest.raises(StoreError):
        ServedStore(server.url, b"").folders("")
    server.key_file.write_bytes(b"n" * 64 + b"\n")
    assert ServedStore(server.url, b"n" * 64).folders("") == []


def test_nothing_that_is_added_to_a_link_changes_what_it_does(server):
    store = server.store()
    store.put("mine", b"mine"), store.put("theirs", b"theirs")
    url = store.link("GET", "mine", 0).url
    changed = [url + "&name=theirs", url.replace("?", "?name=theirs&"), url.replace("/links", "/items")]
    changed += [url.replace("/links", "/objects"), url.replace("expires=1", "expires=9")]
    assert {ask("GET", each).status for each in changed} == {403}
    packed = gzip.compress(bytes(MIB))
    headers = {"Content-Encoding": "gzip", "x-amz-copy-source": "theirs"}
    assert ask("PUT", store.link("PUT", "new", len(packed)).url, packed, **headers).status == 200
    assert store.get("new", MIB).data == packed
    assert ask("PUT", store.link("PUT", "new", 4).url, iter([b"four", b"more"])).status == 403


def test_a_compilecache_that_takes_it_for_a_bucket_is_told_what_to_write(server):
    with pytest.raises(StoreError, match=r"store: \{builtin: true\}"):
        s3.Server(server.url).store("warmstart").folders("v1/")


@pytest.mark.parametrize("name", ["../key", "a/../../key", "/etc/passwd"])
def test_no_name_leads_out_of_the_folder(server, name):
    with pytest.raises(StoreError, match="outside"):
        server.store().get(name, 100)


def test_what_was_acknowledged_survives_a_kill_and_what_was_not_leaves_nothing(tmp_path):
    server, acknowledged = Server(tmp_path), {}

    def write(writer):
        with suppress(StoreError):
            while True:
                name, data = f"v1/{writer}/{len(acknowledged)}", os.urandom(200_000)
                server.store().put(name, data)
                acknowledged[name] = data

    with server, socket.create_connection(("127.0.0.1", server.port)) as halfway:
        link = urlsplit(server.store().link("PUT", "v1/half/way", 10).url)
        halfway.sendall(f"PUT {link.path}?{link.query} HTTP/1.1\r\nHost: a\r\nContent-Length: 10\r\n\r\nhalf".encode())
        writers = [threading.Thread(target=write, args=(number,)) for number in range(4)]
        for each in writers:
            each.start()
        eventually(lambda: len(acknowledged) > 30 and list(server.store().items("v1/half/")))
        server.process.kill()
        for each in writers:
            each.join()
    with server:
        stored = {item.name: server.store().get(item.name, MIB).data for item in server.store().items("v1/")}
        assert acknowledged.items() <= stored.items()
        assert {len(data) for data in stored.values()} == {200_000}
        assert server.store().space().used == 200_000 * len(stored)


def tear(path):
    path.write_bytes(path.read_bytes()[:20])


def make_unreadable(path):
    """Root reads a file of any mode, so a link stands in for one that the disk cannot read."""
    path.unlink()
    path.symlink_to("/etc/hostname")


@pytest.mark.parametrize("damage", [tear, make_unreadable])
def test_a_damaged_record_is_skipped_reported_and_deleted(server, damage):
    world = world_on(server)
    world.validated(), world.validated(namespace="other")
    damage(server.volume / "warmstart" / TEAM.record(KEY))
    assert {entry.scope.name: entry.view(0).state for entry in world.entries()} == {
        "team": "Untrusted",
        "other": "Validated",
    }
    assert [each.action for each in retention.collect(world.registry, [TEAM], dry_run=False)] == ["keep"]
    assert world.pod().ask().reason is Reason.UNTRUSTED
    actions.delete(world.registry, TEAM, KEY)
    world.validated()


@pytest.mark.parametrize("damage", [tear, make_unreadable])
def test_a_damaged_pack_is_never_sent_whole_and_is_reported(server, damage):
    world = world_on(server)
    world.validated()
    item = next(world.store.items(TEAM.data(KEY)))
    damage(server.volume / "warmstart" / item.name)
    assert len(Transfers().get(lambda: world.store.link("GET", item.name, 0))) in (0, 20)
    assert [each.ok for each in actions.verify(world.registry, world.entries())] == [False]


def fill(world):
    """Publishes caches through links, as agents do, until there is no room. Returns their keys."""
    keys = []
    with pytest.raises(StoreFullError):
        for number in range(100):
            pod = world.pod(factors={**FACTORS, "config.batch": f"{number}0"}, namespace="big", workload=str(number))
            pod.run()
            if pod.publish() is Publication.BLOCKED:
                raise StoreFullError
            keys.append(pod.lease.key)
            name = pod.session._scope.generation(pod.lease.key, pod.generation) + "f" * 64
            Transfers().put(lambda name=name: world.store.link("PUT", name, 4 * MIB), os.urandom(4 * MIB))
    return keys


@pytest.mark.parametrize("room", [{"size": 40 * MIB}, {"disk": "40m", "size": 200 * MIB}], ids=["size", "disk"])
def test_a_full_volume_refuses_uploads_keeps_serving_and_recovers(tmp_path, room):
    with Server(tmp_path, **room) as server:
        world = world_on(server)
        world.validated()
        keys, pod = fill(world), world.pod()
        assert len(keys) > 4
        assert (pod.run().outcome, pod.load()) == (Outcome.HIT, FILES)
        assert [each for each in actions.examine(world.registry, TEAM, links=True) if not each.ok] == []
        actions.delete(world.registry, type(TEAM)("big"), keys[0])
        Transfers().put(lambda: world.store.link("PUT", "v1/more", 4 * MIB), bytes(4 * MIB))


def test_an_entry_can_be_deleted_from_a_disk_that_something_else_has_filled(tmp_path):
    with Server(tmp_path, disk="40m", size=40 * MIB) as server:
        world = world_on(server)
        world.validated({"triton/kernel.cubin": os.urandom(12 * MIB)})
        with suppress(OSError):
            (server.mounted / "other").write_bytes(bytes(40 * MIB))
        assert world.pod().run().outcome is Outcome.HIT
        assert "store.size" in world.pod(factors={**FACTORS, "config.batch": "1"}).take_lease().detail
        actions.delete(world.replica(), TEAM, KEY)
        world.validated()


def test_retention_makes_room_in_the_largest_namespace_before_the_volume_is_full(tmp_path):
    with Server(tmp_path, size=40 * MIB) as server:
        world = world_on(server)
        world.validated()
        for number in range(8):
            world.now += 1
            kernel, factors = {"triton/k.cubin": os.urandom(4 * MIB)}, {**FACTORS, "config.batch": f"{number}0"}
            world.candidate(kernel, factors=factors, namespace="big", workload=str(number))
        scopes = world.registry.catalog.scopes()
        expired = retention.collect(world.registry, scopes, dry_run=False)
        assert [(each.namespace, each.action) for each in expired] == [("big", "expire")] * 2
        assert world.store.space().used > 32 * MIB
        world.now += 400
        retention.collect(world.registry, scopes, dry_run=False)
        assert world.store.space().used < 25 * MIB


def with_kernels(world, *mebibytes, **pod):
    for number, size in enumerate(mebibytes):
        factors = {**FACTORS, "config.batch": f"{number}0"}
        world.candidate({"triton/k.cubin": os.urandom(int(size * MIB))}, factors=factors, workload=str(number), **pod)
    return world


def expired(world):
    return len(retention.collect(world.registry, world.registry.catalog.scopes(), dry_run=False))


@pytest.mark.parametrize(("large", "small"), [("big", ""), ("", "quiet")])
def test_what_fills_the_volume_under_one_prefix_costs_a_small_namespace_under_another_nothing(tmp_path, large, small):
    with Server(tmp_path, size=40 * MIB) as server:
        big, quiet = with_kernels(world_on(server, large), *[4] * 7), with_kernels(world_on(server, small), 1, 1, 0.01)
        assert [expired(quiet), expired(quiet), expired(big)] == [0, 0, 1]


def test_no_namespaces_name_lifts_the_limit(tmp_path):
    with Server(tmp_path, size=8 * MIB) as server:
        link = server.store().link("PUT", f"v1/checks/data/{KEY}/{KEY[:16]}/{KEY}", 8 * MIB)
        assert ask("PUT", link.url, bytes(8 * MIB)).status == 507


def test_uploads_of_one_name_at_once_count_once(server):
    threads = [threading.Thread(target=server.store().put, args=("v1/same", bytes(MIB))) for _ in range(24)]
    for step in ("start", "join"):
        for thread in threads:
            getattr(thread, step)()
    assert server.store().space().used == MIB


@pytest.mark.parametrize("prefix", ["..", "a//b", "a/./b"])
def test_a_prefix_that_is_another_name_for_a_folder_is_refused(prefix):
    with pytest.raises(StoreError, match="no plain folder name"):
        ServedStore("http://127.0.0.1:1", b"", prefix)
