"""The settings that the chart passes to the operator's processes."""

import json
import os
from dataclasses import dataclass, field
from typing import Any

DEFAULT_AGENT_RESOURCES = {"requests": {"cpu": "50m", "memory": "64Mi"}, "limits": {"memory": "256Mi"}}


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
    # The Secret to make for the chart's own S3 server, if there is one.
    store_secret: str = ""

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
            os.environ.get("WARMSTART_STORE_SECRET", ""),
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
    def state_config_map(self) -> str:
        return f"{self.name}-state"

    @property
    def failures_config_map(self) -> str:
        return f"{self.name}-failures"
