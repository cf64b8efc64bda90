"""Serves a volume to whoever has a link. `warmstart.stores.served` makes the links."""

import asyncio
import hmac
import logging
import time
from collections.abc import Callable
from contextlib import ExitStack
from html import escape
from pathlib import Path

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from warmstart.errors import ConflictError, StoreError, StoreFullError
from warmstart.stores.base import LINK_SECONDS
from warmstart.stores.directory import ANY
from warmstart.stores.served import SIGNATURE, signature
from warmstart_operator.store.volume import Volume

log = logging.getLogger("warmstart")
_LEAST_KEY_BYTES = 32
_NOT_SIGNED = "this is warmstart's built-in store, which takes only links that are signed with its key; "
_NOT_SIGNED += "a CompileCache names it as `store: {builtin: true}`"


class Server:
    """Nothing that a request holds counts unless it is signed, but for the bytes of an upload."""

    def __init__(self, volume: Volume, key_file: Path) -> None:
        self._volume = volume
        self._store = volume.store
        self._key_file = key_file

    def application(self) -> web.Application:
        application = web.Application(middlewares=[self._authorize])
        application.add_routes(
            [
                web.get("/links", self._download),
                web.put("/links", self._write),
                web.get("/objects", self._read),
                web.put("/objects", self._write),
                web.delete("/objects", _answering(self._volume.delete)),
                web.get("/items", _answering(lambda folder: list(self._store.items(folder)))),
                web.get("/folders", _answering(self._store.folders)),
                web.get("/space", _answering(lambda _: self._volume.space())),
            ]
        )
        return application

    @web.middleware
    async def _authorize(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        target, _, given = request.raw_path.rpartition(SIGNATURE)
        key = self._key_file.read_bytes().strip()  # The kubelet updates the file when its Secret changes.
        expected = signature(key, request.method, target)
        if len(key) < _LEAST_KEY_BYTES or not hmac.compare_digest(expected.encode(), given.encode(errors="replace")):
            return _refusal(403, "AccessDenied", _NOT_SIGNED)
        if int(request.query["expires"]) < time.time():
            return _refusal(403, "Expired", "the link has expired; check the nodes' clocks")
        try:
            return await handler(request)
        except ConflictError as error:
            return _refusal(412, "Conflict", str(error))
        except StoreFullError as error:
            return _refusal(507, "Full", str(error))
        except StoreError as error:
            log.warning("%s of %s failed: %s", request.method, request.query["name"], error)
            return _refusal(500, "Failed", str(error))

    async def _read(self, request: web.Request) -> web.Response:
        found = await asyncio.to_thread(self._store.get, request.query["name"], int(request.query["most"]))
        return web.Response(body=found.data) if found else web.Response(status=404)

    async def _download(self, request: web.Request) -> web.StreamResponse:
        """The kernel sends the file, so that no download takes memory here."""
        name = request.query["name"]
        found = await asyncio.to_thread(self._store.get, name, 0)
        if found and found.data:
            return web.FileResponse(self._store.path(name))
        return web.Response(status=200 if found else 404)

    async def _write(self, request: web.Request) -> web.Response:
        size, version = int(request.query["size"]), request.query.get("version", ANY) or None
        if request.content_length != size:
            return _refusal(403, "WrongSize", f"this link is for {size} bytes")
        writing = self._volume.writing(request.query["name"], size, version, is_upload=request.path == "/links")
        with ExitStack() as stack:
            file = await asyncio.to_thread(stack.enter_context, writing)
            async with asyncio.timeout(LINK_SECONDS):
                async for chunk in request.content.iter_any():
                    await asyncio.to_thread(file.write, chunk)
            if file.tell() != size:
                raise StoreError("the upload ended early")
            await asyncio.to_thread(stack.close)
        return web.Response()


def _answering(operation: Callable[[str], object]) -> Handler:
    async def handle(request: web.Request) -> web.Response:
        body = await asyncio.to_thread(lambda: msgspec.json.encode(operation(request.query["name"])))
        return web.Response(body=body, content_type="application/json")

    return handle


def _refusal(status: int, code: str, message: str) -> web.Response:
    """Returns an error in the shape of S3's, which agents read, and so does a client that took this for a bucket."""
    body = f"<Error><Code>{code}</Code><Message>{escape(message)}</Message></Error>"
    return web.Response(status=status, text=body, headers={"Warmstart-Error": ascii(message)[1:-1]})
