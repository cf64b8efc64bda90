"""registry_server ENDPOINT BUCKET FOLDER: the gateway's registry API without Kubernetes, on loopback.

A token is a pod's name, WORKLOAD-ID. The signing key is FOLDER/key.pem, and reports are left in FOLDER.
"""

import asyncio
import socket
import sys
from pathlib import Path

import msgspec
from aiohttp import web

from benchmarks.pods import SCOPE
from harness.s3 import Server
from warmstart.model.messages import (
    FOR_BUILDS,
    AcquireRequest,
    Activity,
    Caller,
    Commit,
    Damage,
    InputsRequest,
    InUse,
    LaunchRequest,
    LaunchResult,
    LeaseRequest,
    LinkRequest,
    PublishReport,
)
from warmstart.model.reports import Report
from warmstart.policy import Policy
from warmstart.registry.registry import Registry
from warmstart.registry.session import Session
from warmstart.registry.signing import Keyring

_MESSAGES = {
    "acquire": AcquireRequest,
    "activity": Activity,
    "borrow": AcquireRequest,
    "damaged": Damage,
    "inputs": InputsRequest,
    "launch": LaunchRequest,
    "launched": LaunchResult,
    "in_use": InUse,
    "report": Report,
    "lease": LeaseRequest,
    "commit": Commit,
    "published": PublishReport,
    "link": LinkRequest,
}


def _serve(endpoint: str, bucket: str, folder: Path) -> None:
    policy = Policy(borrow_kernels=False)  # Each miss is to compile and publish everything.
    registry = Registry(Server(endpoint).store(bucket), Keyring((folder / "key.pem").read_bytes()), policy)

    async def answer(request: web.Request) -> web.Response:
        name, body = request.match_info["operation"], await request.read()
        operation = name.removeprefix(FOR_BUILDS).replace("-", "_")
        pod = request.headers["Authorization"].removeprefix("Bearer ")
        session = Session(registry, SCOPE, Caller(SCOPE.name, pod, pod.rpartition("-")[0]))
        session = session.for_builds() if name.startswith(FOR_BUILDS) else session
        arguments = [msgspec.json.decode(body, type=_MESSAGES[operation])] if operation in _MESSAGES else []
        result = await asyncio.to_thread(getattr(session, operation), *arguments)
        if operation in ("report", "published"):
            (folder / "draft").write_bytes(body)
            (folder / "draft").rename(folder / f"{pod}.{operation}")
        return web.Response(body=msgspec.json.encode(result))

    app = web.Application()
    app.router.add_post("/v1/{operation}", answer)
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    web.run_app(app, sock=listener, print=None, access_log=None)


if __name__ == "__main__":
    _serve(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
