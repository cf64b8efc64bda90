"""An ASGI application with as much of Starlette's shape as the hook uses, and an HTTP server for it."""

import asyncio
import json
import socket
from contextlib import closing
from types import SimpleNamespace

from toy_engine import say, setting


class Application:
    def __init__(self, config, worker):
        self.state = SimpleNamespace(vllm_config=config, worker=worker)
        self.user_middleware, self.middleware_stack, self._one_at_a_time = [], None, asyncio.Lock()
        self._waiting = 0

    def build_middleware_stack(self):
        return self._routes

    async def _routes(self, scope, receive, send):
        body = {"data": [{"id": "toy"}]} if scope["path"] == "/v1/models" else self.state.worker.status()
        if scope["path"] in ("/v1/completions", "/v1/embeddings"):
            request = json.loads((await receive())["body"]) if receive else {}
            self._waiting += 1
            async with self._one_at_a_time:
                value = await asyncio.to_thread(self.state.worker.execute_model, request, self._waiting)
                self._waiting -= 1
            steps = {"tokens": ["a"], "token_logprobs": [value], "top_logprobs": [{"a": value}]}
            body = {"choices": [{"logprobs": value and steps}], "data": [{"embedding": [value, 1.0]}]}
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": json.dumps(body).encode()})


def validate_parsed_serve_args(arguments):
    pass


def setup_server(arguments):
    """As in vLLM, the port is bound now and refuses connections until `serve_http`."""
    sock = socket.socket()
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    sock.bind((setting("TOY_HOST", "127.0.0.1"), int(setting("TOY_PORT", "0"))))
    return sock


async def serve_http(app, sock):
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
