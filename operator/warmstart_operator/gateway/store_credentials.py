"""Makes the credentials of the chart's own S3 server. Made by Helm, they would change at each render."""

import secrets

from warmstart_operator.kube.client import Kube
from warmstart_operator.settings import Settings


def ensure(kube: Kube, settings: Settings) -> None:
    if settings.store_secret and kube.get("secrets", settings.namespace, settings.store_secret) is None:
        keys = {"AWS_ACCESS_KEY_ID": secrets.token_hex(10), "AWS_SECRET_ACCESS_KEY": secrets.token_hex(20)}
        kube.create("secrets", settings.namespace, {"metadata": {"name": settings.store_secret}, "stringData": keys})
