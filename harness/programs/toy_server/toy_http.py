"""An ASGI application with as much of Starlette's shape as the hook uses, and an HTTP server for it.

It answers in the words of both engines at once.
"""

import asyncio
import json
import socket
from contextlib import closing
from types import SimpleNamespace

from toy_engine import say, setting


class Application:
    def __init__(self, **state):
        self.state = SimpleNamespace(**state)
        self.user_middleware, self.middleware_stack, self._one_at_a_time = [], None, asyncio.Lock()
        self._waiting = 0

    def execute(self, *request):
        return self.state.worker.execute_model(*request)

    def build_middleware_stack(self):
        return self._routes

    async def _routes(self, scope, receive, send):
        body = {"data": [{"id": "toy"}]} if scope["path"] == "/v1/models" else self.state.worker.status()
        if scope["path"] in ("/v1/completions", "/v1/embeddings", "/generate", "/encode"):
            request = json.loads((await receive())["body"]) if receive else {}
            if "input_ids" in request:
                request = {"prompt": request["input_ids"], **request.get("sampling_params", {})}
            self._waiting += 1
            async with self._one_at_a_time:
                value = await asyncio.to_thread(self.execute, request, self._waiting)
                self._waiting -= 1
            steps = {"tokens": ["a"], "token_logprobs": [value], "top_logprobs": [{"a": value}]}
            body = {"choices": [{"logprobs": value and steps}], "data": [{"embedding": [value, 1.0]}]}
            native = {"output_token_logprobs": [[value, 7, None]], "output_top_logprobs": [[[value, 7, None]]]}
            body |= {"meta_info": value and native, "embedding": [value, 1.0]}
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": json.dumps(body).encode()})


def bind():
    """The port refuses connections until `serve`."""
    sock = socket.socket()
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    sock.bind((setting("TOY_HOST", "127.0.0.1"), int(setting("TOY_PORT", "0"))))
    return sock


async def serve(app, sock):
    stack = app.middleware_stack or app.build_middleware_stack()

    async def answer(reader, writer):
        async def send(message):
            writer.write(message.get("body", b"HTTP/1.0 200 OK\r\n\r\n"))

        with closing(writer):
            if head := await reader.read(1 << 16):
                await stack({"type": "http", "path": head.split()[1].decode()}, None, send)
                writer.write_eof()
                await reader.read()  # Closing on an unread body would reset the connection.

    app.state.worker.is_open = True
    server = await asyncio.start_server(answer, sock=sock)
    say(json.dumps(app.state.worker.status()))
    await server.serve_forever()
