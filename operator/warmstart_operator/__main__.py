"""The operator's processes. Each imports only its own part."""

import logging
import os
import shutil
import socket
import sys
import threading
from contextlib import suppress

from warmstart_operator.settings import Settings


def main(part: str = "") -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("warmstart").setLevel(logging.INFO)
    logging.getLogger("urllib3").setLevel(logging.ERROR)  # Its warnings quote presigned URLs.
    if part not in ("gateway", "controller", "admin", "selftest"):
        sys.exit("usage: python -m warmstart_operator gateway | controller | admin | selftest")
    settings = Settings.from_environment()
    if part == "admin":
        _relay_to_controller(settings)
    elif part == "selftest":
        _selftest(settings)
    else:
        _serve(settings, part)


def _serve(settings: Settings, part: str) -> None:
    from warmstart_operator.kube.client import Kube

    kube = Kube.from_kubeconfig(settings.kubeconfig) if settings.kubeconfig else Kube.in_cluster()
    if part == "gateway":
        import uvloop

        from warmstart_operator.gateway.server import Gateway

        # asyncio's own loop fills a buffer of 256 KiB for each TLS connection, and every pod of a fleet connects.
        uvloop.run(Gateway(kube, settings).serve())
    else:
        import asyncio

        from warmstart_operator.controller import process

        asyncio.run(process.serve(kube, settings))


def _relay_to_controller(settings: Settings) -> None:
    def send() -> None:
        with suppress(OSError):
            while data := os.read(0, 1 << 18):
                connection.sendall(data)
            connection.shutdown(socket.SHUT_WR)

    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(settings.admin_socket)
        threading.Thread(target=send, daemon=True).start()
        shutil.copyfileobj(connection.makefile("rb"), sys.stdout.buffer)


def _selftest(settings: Settings) -> None:
    import urllib.request

    url = f"http://{settings.name}-metrics.{settings.namespace}.svc:{settings.metrics_port}/healthz"
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=10) as response:
        print(response.read().decode())


if __name__ == "__main__":
    main(*sys.argv[1:2])
