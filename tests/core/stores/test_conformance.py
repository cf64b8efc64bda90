"""What every store must do. Each test has a prefix of its own."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from threading import Barrier

import pytest
import urllib3

from harness import s3
from harness.store import Server
from harness.tools import free_port
from tests.core.world import FILES, TEAM, World, new_id
from warmstart.admin import actions
from warmstart.errors import ConflictError, StoreError, UnsafeStoreError
from warmstart.reasons import Outcome
from warmstart.stores.base import check_conditional_writes
from warmstart.stores.directory import DirectoryStore
from warmstart.stores.presigned import Transfers

SERVERS = [pytest.param(kind, marks=[pytest.mark.s3, pytest.mark.xdist_group(kind)]) for kind in ("minio", "weed")]
every_store = pytest.mark.parametrize("kind", ["directory", "builtin", *SERVERS])
every_server = pytest.mark.parametrize("kind", ["builtin", *SERVERS])


@pytest.fixture(scope="module")
def builtin(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("builtin")) as server:
        yield server


@pytest.fixture(scope="module")
def minio_bucket(minio):
    return minio, minio.new_bucket()


@pytest.fixture(scope="module")
def weed_bucket(tmp_path_factory):
    with ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            # SeaweedFS also listens 10,000 above its port, which must still be a port.
            patch.setattr(s3, "free_port", lambda: next(port for port in iter(free_port, 0) if port < 55_000))
            server = stack.enter_context(s3.serve("weed", tmp_path_factory.mktemp("weed")))
        bucket = server.new_bucket()
        server.client().put_object(Bucket=bucket, Key="first", Body=b".")  # It waits for the bucket's volumes.
        yield server, bucket


@pytest.fixture
def open_at(kind, request, tmp_path):
    if kind == "directory":
        return lambda prefix: DirectoryStore(tmp_path / prefix.strip("/"))
    if kind == "builtin":
        own = new_id()
        return lambda prefix: request.getfixturevalue("builtin").store(f"/{own}/{prefix.strip('/')}")
    (server, bucket), own = request.getfixturevalue(f"{kind}_bucket"), new_id()
    return lambda prefix: server.store(bucket, prefix=f"/{own}/{prefix}")


@pytest.fixture
def store(open_at):
    return open_at("store")


def status(method, link, body=None):
    return urllib3.request(method, link.url, body=body, headers=link.headers, retries=False).status


@every_store
@pytest.mark.parametrize("size", [0, 1, 9 << 20])
def test_what_is_put_is_read_back_and_listed_until_it_is_deleted(store, size):
    data = os.urandom(size)
    assert store.get("a/b", size) is None
    store.put("a/b", data)
    assert store.get("a/b", size).data == data
    (item,) = store.items("a/")
    assert (item.name, item.size) == ("a/b", size) and abs(item.modified - time.time()) < 300
    store.delete("a/b"), store.delete("a/b")
    assert (store.get("a/b", size), list(store.items("a/"))) == (None, [])


@every_store
def test_an_oversized_object_is_cut_short_and_can_be_replaced(store):
    store.put("big", bytes(1 << 20))
    found = store.get("big", 10_000)
    assert len(found.data) == 10_001
    store.compare_and_swap("big", b"small", found.version)
    assert store.get("big", 10).data == b"small"


@every_store
def test_the_stamp_changes_with_the_object(store):
    stamps = set()
    for data in (b"one", b"two"):
        store.put("a/b", data)
        stamps |= {item.stamp for item in store.items("a/")}
    assert len(stamps) == 2


@every_store
def test_a_swap_needs_the_current_version(store):
    store.compare_and_swap("doc", b"one", None)
    first = store.get("doc", 10).version
    store.compare_and_swap("doc", b"two", first)
    for stale in (None, first):
        with pytest.raises(ConflictError):
            store.compare_and_swap("doc", b"three", stale)
    assert store.get("doc", 10).data == b"two"
    check_conditional_writes(store, "checks/")
    assert list(store.items("checks/")) == []


@every_store
def test_of_many_swaps_at_once_exactly_one_wins(store, kind):
    # SeaweedFS makes each writer that finds the object locked sleep for seconds.
    writers, names = (3, "a") if kind == "weed" else (12, "abc")
    barrier = Barrier(writers)

    def wins(data, version):
        barrier.wait()
        with suppress(ConflictError):
            store.compare_and_swap(name, data, version)
            return data
        return None

    with ThreadPoolExecutor(writers) as pool:
        for name in names:
            version = None
            for _ in range(4):
                won = list(
                    filter(None, pool.map(wins, [new_id().encode() for _ in range(writers)], [version] * writers))
                )
                found = store.get(name, 100)
                assert won == [found.data]
                version = found.version


@every_store
def test_a_listing_goes_on_past_a_thousand_objects_and_folders(store):
    folders = [f"{number:04}" for number in range(1010)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda folder: store.put(f"many/{folder}/x", b"."), folders))
    assert sorted(item.name for item in store.items("many/")) == [f"many/{folder}/x" for folder in folders]
    assert sorted(store.folders("many/")) == folders


@every_store
def test_prefixes_and_folders_with_a_common_beginning_are_apart(open_at):
    one, other = open_at("é +/team/"), open_at("é +/team-b")
    one.put("v1/a/x", b"1"), one.put("v1/ab/x", b"2"), one.put("v1/file", b"3"), other.put("v1/c/x", b"4")
    assert [item.name for item in one.items("v1/a/")] == ["v1/a/x"]
    assert (sorted(one.folders("v1/")), other.folders("v1/"), one.folders("none/")) == (["a", "ab"], ["c"], [])
    assert other.get("v1/a/x", 10) is None
    assert open_at("é +/team").get("v1/a/x", 10).data == b"1"


@every_store
def test_the_registry_works_on_it(store, kind):
    world = World(None, store)
    assert [f for f in actions.examine(world.registry, TEAM, links=kind != "directory") if not f.ok] == []
    world.validated()
    pod = world.pod()
    assert (pod.run().outcome, pod.load()) == (Outcome.HIT, FILES)


@every_server
def test_presigned_urls_move_an_object(open_at):
    store, transfers, data = open_at("é +"), Transfers(), os.urandom(9 << 20)
    assert transfers.get(lambda: store.link("GET", "pack", 0)) is None
    transfers.put(lambda: store.link("PUT", "pack", len(data)), data)
    assert transfers.get(lambda: store.link("GET", "pack", 0)) == data == store.get("pack", len(data)).data


@every_server
def test_a_presigned_url_allows_one_method_one_size_and_one_object(store):
    store.put("mine", b"kept"), store.put("theirs", b"kept")
    upload, download = store.link("PUT", "mine", 4), store.link("GET", "mine", 0)
    moved = type(download)(download.url.replace("/mine", "/theirs"))
    tries = [("PUT", upload, b"longer"), ("PUT", upload, b"s"), ("GET", upload), ("DELETE", upload)]
    tries += [("PUT", download, b"four"), ("DELETE", download), ("GET", moved)]
    assert [each for each in tries if status(*each) not in (400, 403)] == []
    assert store.get("mine", 10).data == b"kept"
    assert (status("GET", download), status("PUT", upload, b"four")) == (200, 200)


@every_server
def test_an_expired_url_is_refused_and_a_fresh_one_is_asked_for(store, monkeypatch):
    store.put("pack", b"data")
    fresh = store.link("GET", "pack", 0)
    monkeypatch.setattr(f"{type(store).__module__}.LINK_SECONDS", 1)
    download, upload = store.link("GET", "pack", 0), store.link("PUT", "pack", 4)
    time.sleep(2.1)
    assert (status("GET", download), status("PUT", upload, b"late")) == (403, 403)
    assert Transfers().get(iter([download, fresh]).__next__) == b"data"


@pytest.mark.parametrize("kind", SERVERS)
def test_a_wrong_bucket_is_named(kind, request):
    store = request.getfixturevalue(f"{kind}_bucket")[0].store("no-such-bucket")
    with pytest.raises(StoreError, match="s3://no-such-bucket answered NoSuchBucket"):
        World(None, store).pod().ask()
    with pytest.raises(StoreError, match="404 NoSuchBucket"):
        Transfers().get(lambda: store.link("GET", "pack", 0))


@pytest.mark.s3
def test_garage_is_refused_since_it_ignores_conditional_writes(tmp_path):
    with s3.serve("garage", tmp_path) as server:
        world = World(None, server.store(server.new_bucket()))
        with pytest.raises(UnsafeStoreError, match="ignores If-None-Match") as caught:
            world.pod().publish()
        assert "MinIO or SeaweedFS" in caught.value.reason.sentence()
        assert list(world.store.items("v1/")) == []
        findings = actions.examine(world.registry, TEAM, links=False)
        assert [(each.check, each.ok) for each in findings] == [("bucket access", True), ("conditional writes", False)]
