"""Calls the routes of a FastAPI application from inside its process, past all middleware and with no socket."""

from __future__ import annotations

import asyncio
import copy
import json
from typing import Any, NamedTuple


class Response(NamedTuple):
    """A route's status, and its body as text."""

    status: int
    text: str


class Client:
    """Use it on the application's own event loop."""

    def __init__(self, app: Any) -> None:
        bare = copy.copy(app)
        bare.user_middleware = []
        self._app = app
        self._routes = type(app).build_middleware_stack(bare)

    async def call(self, path: str, body: object = None, headers: dict[str, str] | None = None) -> Response:
        """GET without a body, and POST with one."""
        headers = {"host": "localhost", "content-type": "application/json", **(headers or {})}
        scope = {
            "type": "http",
            "asgi": {"version": "3.0"},
            "http_version": "1.1",
            "method": "POST" if body else "GET",
            "scheme": "http",
            "path": path,
            "query_string": b"",
            "headers": [(name.encode(), value.encode()) for name, value in headers.items()],
            "app": self._app,
        }
        incoming: asyncio.Queue[dict[str, Any]] = asyncio.Queue()
        incoming.put_nowait({"type": "http.request", "body": json.dumps(body).encode() if body else b""})
        sent: list[dict[str, Any]] = []

        async def send(message: dict[str, Any]) -> None:
            sent.append(message)

        try:
            await self._routes(scope, incoming.get, send)
        except Exception:  # Starlette raises an error again once it has answered with it.
            if not sent:
                return Response(500, "")
        return Response(sent[0]["status"], b"".join(each.get("body", b"") for each in sent).decode(errors="replace"))
