"""The operator's processes. Each imports only its own part."""

import asyncio
import logging
import os
import sys
import urllib.request

import msgspec

from warmstart_operator.kube.client import Kube
from warmstart_operator.settings import Settings


def _connect() -> Kube:
    return Kube.from_kubeconfig(path) if (path := os.environ.get("KUBECONFIG")) else Kube.in_cluster()


def main(part: str = "", request: str = "") -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("warmstart").setLevel(logging.INFO)
    logging.getLogger("urllib3").setLevel(logging.ERROR)  # Its warnings quote presigned URLs.
    if part not in ("gateway", "controller", "admin", "selftest"):
        sys.exit("usage: python -m warmstart_operator gateway | controller | admin REQUEST | selftest")
    settings = Settings.from_environment()
    if part == "gateway":
        from warmstart_operator.gateway.server import Gateway

        asyncio.run(Gateway(_connect(), settings).serve())
    elif part == "controller":
        from warmstart_operator.controller import process

        asyncio.run(process.serve(_connect(), settings))
    elif part == "admin":
        from warmstart_operator import admin

        answer = admin.perform(_connect(), settings, msgspec.json.decode(request, type=admin.AdminRequest))
        sys.stdout.buffer.write(msgspec.json.encode(answer))
    else:
        url = f"http://{settings.name}-metrics.{settings.namespace}.svc:8080/healthz"
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=10) as response:
            print(response.read().decode())


if __name__ == "__main__":
    main(*sys.argv[1:3])
