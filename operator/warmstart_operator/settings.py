"""What the chart tells the operator's processes."""

import json
import os
from dataclasses import dataclass, field
from typing import Any

DEFAULT_AGENT_RESOURCES = {"requests": {"cpu": "50m", "memory": "64Mi"}, "limits": {"memory": "256Mi"}}


@dataclass(frozen=True)
class Settings:
    """The operator's settings, from its environment."""

    namespace: str
    # Of the Service and the webhook, and the stem of every other object's name.
    name: str
    agent_image: str
    agent_pull_policy: str = "IfNotPresent"
    agent_resources: dict[str, Any] = field(default_factory=lambda: DEFAULT_AGENT_RESOURCES)

    @classmethod
    def from_environment(cls) -> "Settings":
        return cls(
            os.environ["WARMSTART_NAMESPACE"],
            os.environ["WARMSTART_NAME"],
            os.environ["WARMSTART_AGENT_IMAGE"],
            os.environ["WARMSTART_AGENT_PULL_POLICY"],
            json.loads(os.environ["WARMSTART_AGENT_RESOURCES"]),
        )

    @property
    def host(self) -> str:
        return f"{self.name}.{self.namespace}.svc"
