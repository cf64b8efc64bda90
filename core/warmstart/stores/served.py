"""The built-in store as the operator uses it: a folder behind warmstart's own server.

Every request is a link: a URL whose method, path and query are signed. So the key itself is never sent.
"""

import hmac
import time
from collections.abc import Iterator
from urllib.parse import quote, urlencode

import msgspec
import urllib3

from warmstart.errors import ConflictError, StoreError, StoreFullError
from warmstart.model.messages import Link
from warmstart.stores.base import LINK_SECONDS, Item, Space, Versioned
from warmstart.stores.directory import ANY, version_of

SIGNATURE = "&signature="
_ERRORS = {412: ConflictError, 507: StoreFullError}


def signature(key: bytes, method: str, target: str) -> str:
    """Signs a request. `target` is a URL's path and query, as they are sent."""
    return hmac.new(key, f"{method} {target}".encode(errors="replace"), "sha256").hexdigest()


class ServedStore:
    """The objects under one prefix of the built-in store."""

    readers = 4

    def __init__(self, url: str, key: bytes, prefix: str = "") -> None:
        self._url = url
        self._key = key
        self._prefix = prefix.strip("/") + "/" if prefix.strip("/") else ""
        if {"", ".", ".."} & set(self._prefix.split("/")[:-1]):
            raise StoreError(f"the prefix {prefix!r} is no plain folder name; write one such as `staging` or `a/b`")
        self._pool = urllib3.PoolManager(
            maxsize=64,
            timeout=urllib3.Timeout(connect=2, read=20),
            retries=urllib3.Retry(total=2, backoff_factor=0.1, redirect=False),
        )

    def __str__(self) -> str:
        return "the built-in store" + (f"'s folder {self._prefix}" if self._prefix else "")

    def get(self, name: str, max_bytes: int) -> Versioned | None:
        response = self._request("GET", "objects", name, most=max_bytes)
        return Versioned(response.data, version_of(response.data)) if response.status == 200 else None

    def put(self, name: str, data: bytes) -> None:
        self.compare_and_swap(name, data, ANY)

    def compare_and_swap(self, name: str, data: bytes, version: str | None) -> None:
        self._request("PUT", "objects", name, data, size=len(data), version=version or "")

    def delete(self, name: str) -> None:
        self._request("DELETE", "objects", name)

    def items(self, folder: str) -> Iterator[Item]:
        for item in msgspec.json.decode(self._request("GET", "items", folder).data, type=list[Item]):
            yield item._replace(name=item.name.removeprefix(self._prefix))

    def folders(self, folder: str) -> list[str]:
        return msgspec.json.decode(self._request("GET", "folders", folder).data, type=list[str])

    def link(self, method: str, name: str, size: int) -> Link:
        return Link(self._signed(method, "links", name, size=size), direct=True)

    def space(self) -> Space:
        found, own = msgspec.json.decode(self._request("GET", "space", "").data, type=Space), self._prefix
        sizes = found.by_scope.items()
        return found._replace(by_scope={n.removeprefix(own) if n.startswith(own) else f"/{n}": s for n, s in sizes})

    def _signed(self, method: str, operation: str, name: str, **query: object) -> str:
        fields = {"name": self._prefix + name, **query, "expires": int(time.time() + LINK_SECONDS)}
        target = f"/{operation}?{urlencode(fields, safe='/', quote_via=quote)}"
        return self._url + target + SIGNATURE + signature(self._key, method, target)

    def _request(
        self, method: str, operation: str, name: str, body: bytes | None = None, **query: object
    ) -> urllib3.BaseHTTPResponse:
        try:
            response = self._pool.request(method, self._signed(method, operation, name, **query), body)
        except urllib3.exceptions.HTTPError as error:  # Its text quotes the link.
            cause = type(getattr(error, "reason", None) or error).__name__
            raise StoreError(f"{self} did not answer at {self._url} ({cause}); check its pod and its claim") from None
        if response.status != 200 and (response.status, method, operation) != (404, "GET", "objects"):
            said = response.headers.get("Warmstart-Error", f"HTTP {response.status}")
            raise _ERRORS.get(response.status, StoreError)(f"{self} answered: {said}")
        return response
