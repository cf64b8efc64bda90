"""The settings that the chart passes to the operator's processes."""

import json
import os
import tempfile
from dataclasses import dataclass, field
from typing import Any

DEFAULT_AGENT_RESOURCES = {"requests": {"cpu": "50m", "memory": "64Mi"}, "limits": {"memory": "256Mi"}}
# Within the built-in store's Secret.
STORE_KEY = "key"
_PROXY_VARIABLES = ("HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY")


@dataclass(frozen=True)
class Settings:
    """The operator's settings, from its environment."""

    namespace: str
    # The name of the Service and of the webhook, and the prefix of the other objects' names.
    name: str
    agent_image: str
    agent_pull_policy: str = "IfNotPresent"
    agent_resources: dict[str, Any] = field(default_factory=lambda: DEFAULT_AGENT_RESOURCES)
    # To run outside a cluster: the IP address to listen on, which then also takes the place of the Service.
    address: str | None = None
    https_port: int = 8443
    metrics_port: int = 8080
    kubeconfig: str = ""
    # Secrets of each workload's namespace, with which its pods pull the agent's image.
    agent_pull_secrets: tuple[str, ...] = ()
    # Secrets that an admin supplies. The operator never writes to them.
    supplied_signing_secret: str = ""
    supplied_tls_secret: str = ""
    # The built-in store, if the chart runs it.
    store_url: str = ""
    # More variables for each agent, as in a container's spec.
    agent_env: tuple[dict[str, Any], ...] = ()

    @classmethod
    def from_environment(cls) -> "Settings":
        return cls(
            os.environ["WARMSTART_NAMESPACE"],
            os.environ["WARMSTART_NAME"],
            os.environ["WARMSTART_AGENT_IMAGE"],
            os.environ["WARMSTART_AGENT_PULL_POLICY"],
            json.loads(os.environ["WARMSTART_AGENT_RESOURCES"]),
            os.environ.get("WARMSTART_ADDRESS"),
            int(os.environ.get("WARMSTART_HTTPS_PORT", cls.https_port)),
            int(os.environ.get("WARMSTART_METRICS_PORT", cls.metrics_port)),
            os.environ.get("KUBECONFIG", ""),
            tuple(os.environ.get("WARMSTART_AGENT_PULL_SECRETS", "").split()),
            os.environ.get("WARMSTART_SIGNING_SECRET", ""),
            os.environ.get("WARMSTART_TLS_SECRET", ""),
            os.environ.get("WARMSTART_STORE_URL", ""),
            _agent_env(json.loads(os.environ.get("WARMSTART_AGENT_ENV", "[]"))),
        )

    @property
    def host(self) -> str:
        """Where pods and the API server reach the gateway."""
        return self.address or f"{self.name}.{self.namespace}.svc"

    @property
    def port_suffix(self) -> str:
        """What follows the host in the gateway's URL. The Service has the default port."""
        return f":{self.https_port}" if self.address else ""

    @property
    def agent_source(self) -> str:
        """The agent's image with its pull secrets. A change of either ends a pause of injection."""
        return " with ".join((self.agent_image, *self.agent_pull_secrets))

    @property
    def signing_secret(self) -> str:
        return self.supplied_signing_secret or f"{self.name}-signing"

    @property
    def tls_secret(self) -> str:
        return self.supplied_tls_secret or f"{self.name}-tls"

    @property
    def store_secret(self) -> str:
        return f"{self.name}-store-key" if self.store_url else ""

    @property
    def admin_socket(self) -> str:
        return f"{tempfile.gettempdir()}/{self.name}-{self.metrics_port}.sock"

    @property
    def state_config_map(self) -> str:
        return f"{self.name}-state"

    @property
    def failures_config_map(self) -> str:
        return f"{self.name}-failures"


def _agent_env(given: list[dict[str, Any]]) -> tuple[dict[str, Any], ...]:
    """Agents get the operator's own proxy too, unless it has a password, which every tenant could then read."""
    own = {name: os.environ.get(name.lower()) or os.environ.get(name, "") for name in _PROXY_VARIABLES}
    named = {each["name"].upper() for each in given}
    usable = {name: value for name, value in own.items() if value and "@" not in value and name not in named}
    return (*({"name": name, "value": value} for name, value in usable.items()), *given)
