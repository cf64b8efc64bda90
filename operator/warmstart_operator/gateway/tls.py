"""Keeps the Secret, the listening socket and the webhook's configuration on the same certificates."""

import base64
import socket
import ssl
import tempfile
from contextlib import suppress
from datetime import UTC, datetime

from warmstart.errors import WarmstartError
from warmstart_operator.gateway import certificates
from warmstart_operator.injection.pod_patch import GatewayAddress
from warmstart_operator.kube.client import STRATEGIC, Kube, KubeError, secret_data, with_data
from warmstart_operator.settings import Settings

WEBHOOKS = "mutatingwebhookconfigurations"


class Tls:
    """Renews the gateway's certificates and puts them into use."""

    def __init__(self, kube: Kube, settings: Settings) -> None:
        self._kube = kube
        self._settings = settings
        self._leaf = b""
        self.gateway = GatewayAddress(settings)
        self.context = self._current = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        # Each handshake takes the latest context, so a renewal needs no restart.
        self.context.sni_callback = lambda connection, *_: setattr(connection, "context", self._current)

    def refresh(self) -> bool:
        """Returns whether the webhook is registered."""
        address = self.gateway.address
        with suppress(OSError):
            address = address or str(socket.getaddrinfo(self._settings.host, 443)[0][4][0])
        hosts = [self._settings.host, *filter(None, [address])]
        data = self._supplied() if self._settings.supplied_tls_secret else self._secret(hosts)
        if data["tls.crt"] != self._leaf:
            self._current, self._leaf = _server_context(data), data["tls.crt"]
        self.gateway = GatewayAddress(self._settings, data["ca.crt"].decode(), address)
        return self._register(base64.b64encode(data["ca.crt"]).decode())

    def _supplied(self) -> dict[str, bytes]:
        """Refuses what no client would accept, so that the certificate in use stays."""
        name, host = self._settings.tls_secret, self._settings.host
        data = secret_data(self._kube.get("secrets", self._settings.namespace, name) or {})
        remedy = f"it needs tls.crt for {host}, tls.key, and their CA in ca.crt"
        if lacking := [key for key in ("tls.crt", "tls.key", "ca.crt") if not data.get(key)]:
            raise WarmstartError(f"the Secret {name} is missing or lacks {lacking[0]}; {remedy}")
        try:
            _shake_hands(_server_context(data), ssl.create_default_context(cadata=data["ca.crt"].decode()), host)
        except (ssl.SSLError, ValueError) as error:
            raise WarmstartError(f"the Secret {name} cannot be used ({error}); {remedy}") from error
        return data

    def _secret(self, hosts: list[str]) -> dict[str, bytes]:
        """Reads the certificates, and renews them if that is due.

        If replicas renew at the same time, one wins. The others fail here, and find its certificates on retry.
        """
        namespace, name = self._settings.namespace, self._settings.tls_secret
        secret = self._kube.get("secrets", namespace, name)
        stored = secret_data(secret or {})
        data = certificates.renewed(stored, hosts, datetime.now(UTC))
        if secret is None:
            if self._kube.create("secrets", namespace, with_data({"metadata": {"name": name}}, data)) is None:
                raise KubeError("another replica has just issued the certificates")
        elif data != stored:
            self._kube.replace("secrets", namespace, with_data(secret, data))
        return data

    def _register(self, bundle: str) -> bool:
        found = self._kube.get(WEBHOOKS, None, self._settings.name)
        stale = [
            hook["name"] for hook in (found or {}).get("webhooks", []) if hook["clientConfig"].get("caBundle") != bundle
        ]
        if stale:
            hooks = [{"name": name, "clientConfig": {"caBundle": bundle}} for name in stale]
            self._kube.patch(WEBHOOKS, None, self._settings.name, {"webhooks": hooks}, STRATEGIC)
        return found is not None


def _server_context(data: dict[str, bytes]) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile() as file:
        file.write(data["tls.crt"] + b"\n" + data["tls.key"])
        file.flush()
        context.load_cert_chain(file.name, password="")
    return context


def _shake_hands(server: ssl.SSLContext, client: ssl.SSLContext, host: str) -> None:
    """Tries a handshake in memory, as far as the client's check of the certificate."""
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    ends = client.wrap_bio(down, up, server_hostname=host), server.wrap_bio(up, down, server_side=True)
    for end in ends * 2:
        with suppress(ssl.SSLWantReadError):
            end.do_handshake()
