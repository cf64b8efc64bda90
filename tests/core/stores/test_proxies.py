"""Transfers where egress needs a proxy. The proxy is a script on loopback, and the bucket's host does not exist."""

import base64

import pytest

from tests.core.stores.servers import scripted
from tests.core.world import TEAM, World
from warmstart.admin import actions
from warmstart.errors import StoreError
from warmstart.model.messages import Link
from warmstart.policy import Mode
from warmstart.stores.presigned import Transfers


@pytest.fixture
def proxy(monkeypatch):
    with scripted(lambda _: (200, {}, b"proxied")) as (url, requests):
        monkeypatch.setenv("http_proxy", url.replace("//", "//me:p%40ss@"))
        monkeypatch.setenv("no_proxy", "")
        yield requests


def test_a_transfer_goes_through_the_proxy_with_its_password(proxy):
    assert Transfers().get(lambda: Link("http://bucket.invalid/pack")) == b"proxied"
    [request] = proxy
    assert request.path == "http://bucket.invalid/pack"
    assert base64.b64decode(request.headers["Proxy-Authorization"].split()[1]) == b"me:p@ss"


def test_the_built_in_store_and_a_host_in_no_proxy_are_reached_directly(proxy, monkeypatch):
    with scripted(lambda _: (200, {}, b"direct")) as (url, _):
        assert Transfers().get(lambda: Link(url, direct=True)) == b"direct"
        monkeypatch.setenv("no_proxy", "example.org,127.0.0.1")
        assert Transfers().get(lambda: Link(url)) == b"direct"


def test_a_proxy_that_cannot_be_used_is_named_without_its_password(proxy, monkeypatch):
    monkeypatch.setenv("http_proxy", "socks5://me:secret@127.0.0.1:1")
    with pytest.raises(StoreError, match="HTTP_PROXY is not of the form") as caught:
        Transfers().get(lambda: Link("http://bucket.invalid/pack"))
    assert "secret" not in str(caught.value)


@pytest.mark.s3
def test_a_read_only_cache_tests_its_links_and_writes_nothing(minio, monkeypatch):
    store = minio.store(minio.new_bucket())
    registry, link = World(None, store).replica(mode=Mode.READ_ONLY), store.link
    assert [each.ok for each in actions.examine(registry, TEAM, links=True)] == [True, True]
    monkeypatch.setattr(store, "link", lambda *request: Link(link(*request).url.replace("us-east-1", "eu-west-1")))
    assert [each.ok for each in actions.examine(registry, TEAM, links=True)] == [True, False]
    assert list(store.items("")) == []
