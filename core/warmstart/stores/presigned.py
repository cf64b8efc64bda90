"""Moves objects through presigned URLs. A URL is a credential, so none appears in an error."""

import re
import ssl
import threading
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import urllib3

from warmstart.archive.manifest import MAX_OBJECT_BYTES
from warmstart.errors import StoreError, StoreFullError
from warmstart.model.messages import Link
from warmstart.stores.retries import retrying

_ATTEMPTS = 4
_FIRST_PAUSE_SECONDS = 0.3
_TIMEOUT = urllib3.Timeout(connect=3, read=15)
_ERROR_CODE = re.compile(rb"<Code>([A-Za-z.]{1,60})</Code>")


class _TransferError(StoreError):
    """One attempt failed. Unlike a failure to get the URL, this is retried."""


class Transfers:
    """Downloads and uploads through presigned URLs, with retries."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pools: dict[str, urllib3.PoolManager] = {}

    def get(self, sign: Callable[[], Link]) -> bytes | None:
        return self._request("GET", sign, None)

    def put(self, sign: Callable[[], Link], data: bytes) -> None:
        self._request("PUT", sign, data)

    def _request(self, method: str, sign: Callable[[], Link], body: bytes | None) -> bytes | None:
        """Makes the request, with retries. Each has a fresh URL, in case the last one expired."""
        retry = retrying(_TransferError, _ATTEMPTS, _FIRST_PAUSE_SECONDS)
        return retry(lambda: self._attempt(method, sign(), body))

    def _attempt(self, method: str, link: Link, body: bytes | None) -> bytes | None:
        host = urlsplit(link.url).hostname
        try:
            # Whoever wrote the object chose its Content-Encoding, so that is not decoded.
            response = self._pool(link).request(
                method, link.url, body, headers=link.headers, preload_content=False, decode_content=False
            )
            data = response.read(MAX_OBJECT_BYTES + 1)
            if len(data) > MAX_OBJECT_BYTES or response.read(1):
                response.close()
            response.release_conn()
        except urllib3.exceptions.HTTPError as error:
            host = f"{host} through the proxy" if isinstance(error, urllib3.exceptions.ProxyError) else host
            raise _TransferError(f"{method} to {host} failed ({type(error).__name__})") from None
        if response.status == 200:
            return data
        if response.status == 507:
            raise StoreFullError(f"{host} refused an upload")
        code = found[1].decode() if (found := _ERROR_CODE.search(data[:1000])) else ""
        if response.status == 404 and method == "GET" and code != "NoSuchBucket":
            return None
        raise _TransferError(f"{method} to {host} was answered with HTTP {response.status} {code}".rstrip())

    def _pool(self, link: Link) -> urllib3.PoolManager:
        url = urlsplit(link.url)
        proxy = "" if link.direct or proxy_bypass(url.netloc) else getproxies().get(url.scheme, "")
        with self._lock:
            name = f"{url.scheme} {proxy} {link.ca_pem}"
            if name not in self._pools:
                self._pools[name] = _connect(url.scheme == "https", proxy, link.ca_pem)
            return self._pools[name]


def _connect(secure: bool, proxy: str, ca_pem: str) -> urllib3.PoolManager:
    try:
        context = ssl.create_default_context(cadata=ca_pem or None) if secure else None
    except (ssl.SSLError, TypeError) as error:
        raise StoreError("the store's caBundle must hold PEM certificates and nothing else") from error
    options: dict[str, Any] = {"maxsize": 8, "retries": False, "timeout": _TIMEOUT, "ssl_context": context}
    if not proxy:
        return urllib3.PoolManager(**options)
    try:
        address = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
        headers = urllib3.make_headers(proxy_basic_auth=address.auth and unquote(address.auth))
        return urllib3.ProxyManager(address.url, proxy_headers=headers, **options)
    except ValueError:  # Its text may quote a password.
        raise StoreError("HTTPS_PROXY or HTTP_PROXY is not of the form http://HOST:PORT") from None
