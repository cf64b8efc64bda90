"""The operator's processes. Each imports only its own part."""

import asyncio
import logging
import sys
import urllib.request

import msgspec

from warmstart_operator.kube.client import Kube
from warmstart_operator.settings import Settings


def main(part: str = "", request: str = "") -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("warmstart").setLevel(logging.INFO)
    logging.getLogger("urllib3").setLevel(logging.ERROR)  # Its warnings quote presigned URLs.
    if part not in ("gateway", "controller", "admin", "selftest"):
        sys.exit("usage: python -m warmstart_operator gateway | controller | admin REQUEST | selftest")
    settings = Settings.from_environment()
    if part == "gateway":
        import uvloop

        from warmstart_operator.gateway.server import Gateway

        # asyncio's own loop fills a buffer of 256 KiB for each TLS connection, and every pod of a fleet connects.
        uvloop.run(Gateway(_connect(settings), settings).serve())
    elif part == "controller":
        from warmstart_operator.controller import process

        asyncio.run(process.serve(_connect(settings), settings))
    elif part == "admin":
        from warmstart_operator import admin

        sys.stdout.buffer.write(msgspec.json.encode(admin.perform(_connect(settings), settings, request)))
    else:
        url = f"http://{settings.name}-metrics.{settings.namespace}.svc:{settings.metrics_port}/healthz"
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=10) as response:
            print(response.read().decode())


def _connect(settings: Settings) -> Kube:
    return Kube.from_kubeconfig(settings.kubeconfig) if settings.kubeconfig else Kube.in_cluster()


if __name__ == "__main__":
    main(*sys.argv[1:3])
