"""Probes an OpenAI-compatible server with one short completion, from inside its process and past all middleware."""

from __future__ import annotations

import asyncio
import copy
import json
import time
from collections.abc import Callable
from concurrent import futures
from threading import Event
from typing import Any

from warmstart_hook import messages
from warmstart_hook.messages import ProbeOptions, ProbeResult, TokenLogprobs
from warmstart_hook.shared_dir import finite

_PROMPT = "The capital of France is"
_TOKEN_IDS = [11, 23, 37, 41, 53]
_TIMEOUT_SECONDS = 120
_HOLD_SECONDS = 10
_BUSY = (408, 429)


class _UnsupportedError(Exception):
    """The server does not accept such a request."""


class _InconclusiveError(Exception):
    """The server is busy or slow, which says nothing about the cache."""


class _FailedError(Exception):
    """The engine accepted the request, and failed."""


class Client:
    """Calls the routes of a FastAPI application on its event loop, from another thread."""

    def __init__(self, app: Any, loop: asyncio.AbstractEventLoop, *, is_patient: bool = False) -> None:
        bare = copy.copy(app)
        bare.user_middleware = []
        self._app = app
        self._routes = type(app).build_middleware_stack(bare)
        self._loop = loop
        self._is_patient = is_patient

    def call(self, path: str, body: object = None, rank: int | None = None) -> Any:
        request = asyncio.run_coroutine_threadsafe(self._request(path, body, rank), self._loop)
        try:
            status, text = request.result(None if self._is_patient else _TIMEOUT_SECONDS)
        except (futures.TimeoutError, futures.CancelledError) as error:
            request.cancel()
            raise _InconclusiveError(f"{path} gave no answer in {_TIMEOUT_SECONDS} s") from error
        if status == 200:
            return json.loads(text)
        problem = f"{path} answered HTTP {status}: {text[:200]}"
        # A NaN in the answer makes the server's JSON encoder fail. That has no status or error code of its own.
        if body and (status == 500 or "Out of range float" in text):
            raise _FailedError(problem)
        if status in (*range(400, 500), 501) and status not in _BUSY:
            raise _UnsupportedError(problem)
        raise _InconclusiveError(problem)

    async def _request(self, path: str, body: object, rank: int | None) -> tuple[int, str]:
        headers = {"host": "localhost", "content-type": "application/json"}
        if rank is not None:
            headers["x-data-parallel-rank"] = str(rank)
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
        except Exception as error:  # Starlette raises an error again once it has answered with it.
            if not sent:
                return 500, repr(error)
        return sent[0]["status"], b"".join(each.get("body", b"") for each in sent).decode(errors="replace")


def probe(client: Client, ranks: list[int | None], options: ProbeOptions) -> ProbeResult:
    """The message for the agent: an answer from each data-parallel rank, or why there is none."""
    try:
        request = {
            "model": client.call("/v1/models")["data"][0]["id"],
            "prompt": _PROMPT if options["tokenizer"] else _TOKEN_IDS,
            "max_tokens": 4,
            "temperature": 0,
            "repetition_penalty": 1,
            "ignore_eos": True,
            "logprobs": options["logprobs"],
            "return_tokens_as_token_ids": True,
            "return_token_ids": True,
        }
        choices = [client.call("/v1/completions", request, rank)["choices"][0] for rank in ranks]
        answers = [_steps(choice["logprobs"]) for choice in choices]
        return messages.answered(answers, choices[0].get("prompt_token_ids") or [])
    except _UnsupportedError as error:
        return messages.unanswered("unsupported", str(error))
    except _FailedError as error:
        return messages.unanswered("failed", str(error))
    except (_InconclusiveError, LookupError, TypeError, ValueError) as error:
        return messages.unanswered("inconclusive", str(error))


def probe_twice(client: Client, ranks: list[int | None], options: ProbeOptions) -> ProbeResult:
    """Only an answer that is wrong both times ends an engine."""
    first = probe(client, ranks, options)
    if first["result"] in ("unsupported", "inconclusive"):
        return first
    second = probe(client, ranks, options)
    if first["result"] == "answered":
        return {**first, "repeated": second["answers"]}
    if second["result"] == "answered":
        return messages.unanswered("inconclusive", f"one of two requests failed: {first['detail']}")
    return first


def hold_requests(app: Any, judged: Event, on_progress: Callable[[], None] = lambda: None) -> Any:
    """Holds an ASGI application's requests until the probe is judged, so that no client sees a bad cache's answer.

    If they are let through sooner, each reply to one shows that the engine is only busy, and has not hung.
    """
    opens_at = time.monotonic() + _HOLD_SECONDS

    async def holding(scope: Any, receive: Any, send: Any) -> None:
        while not judged.is_set() and scope["type"] == "http" and time.monotonic() < opens_at:
            await asyncio.sleep(0.01)
        if judged.is_set() or scope.get("method") != "POST":
            await app(scope, receive, send)
            return
        status = 0

        async def noting(message: dict[str, Any]) -> None:
            nonlocal status
            status = message.get("status", status)
            if status == 200 and message.get("body") and not judged.is_set():
                on_progress()
            await send(message)

        await app(scope, receive, noting)

    return holding


def _steps(found: Any) -> list[TokenLogprobs]:
    return [
        {"token": token, "top": {name: finite(value) for name, value in {**(top or {}), token: chosen}.items()}}
        for token, chosen, top in zip(found["tokens"], found["token_logprobs"], found["top_logprobs"])
    ]
