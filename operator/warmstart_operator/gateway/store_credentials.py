"""Makes the built-in store's key. Made by Helm, it would change at each render."""

import secrets

from warmstart_operator.kube.client import Kube
from warmstart_operator.settings import STORE_KEY, Settings


def ensure(kube: Kube, settings: Settings) -> None:
    if settings.store_secret and kube.get("secrets", settings.namespace, settings.store_secret) is None:
        secret = {"metadata": {"name": settings.store_secret}, "stringData": {STORE_KEY: secrets.token_hex(32)}}
        kube.create("secrets", settings.namespace, secret)
