"""Where injection is paused because pods cannot pull or run the agent's image. The controller writes, gateways read."""

import msgspec
from msgspec import Struct

from warmstart_operator.kube import state
from warmstart_operator.kube.client import Kube
from warmstart_operator.settings import Settings

PAUSE_SECONDS = 900
# Pull secrets differ by namespace, so a pause covers one namespace. Once this many are paused, all are.
_EVERYWHERE = 3


class Pauses(Struct, frozen=True):
    """Where and until when injection is paused."""

    # The agent's image, with its pull secrets.
    image: str = ""
    until: dict[str, float] = {}
    # Pods that were created before this time cause no pause.
    resumed_at: float = 0.0

    def active(self, image: str, now: float) -> dict[str, float]:
        return {namespace: until for namespace, until in self.until.items() if until > now and image == self.image}

    def cover(self, namespace: str, image: str, now: float) -> bool:
        active = self.active(image, now)
        return namespace in active or len(active) >= _EVERYWHERE


def load(kube: Kube, settings: Settings) -> Pauses:
    try:
        return msgspec.json.decode(state.read(kube, settings).get("pauses", "{}"), type=Pauses)
    except ValueError:
        return Pauses()


def save(kube: Kube, settings: Settings, pauses: Pauses) -> None:
    state.write(kube, settings, {"pauses": msgspec.json.encode(pauses).decode()})
