"""Where injection is paused because pods cannot pull the agent's image. The controller writes, gateways read."""

import msgspec
from msgspec import Struct

from warmstart_operator.kube.client import Kube, dig
from warmstart_operator.settings import Settings

PAUSE_SECONDS = 900
# Pull rights are a namespace's own, so a pause is too, until this many have one.
_EVERYWHERE = 3


class Pauses(Struct, frozen=True):
    """Where and until when injection is paused."""

    image: str = ""
    until: dict[str, float] = {}

    def active(self, image: str, now: float) -> dict[str, float]:
        return {namespace: until for namespace, until in self.until.items() if until > now and image == self.image}

    def cover(self, namespace: str, image: str, now: float) -> bool:
        active = self.active(image, now)
        return namespace in active or len(active) >= _EVERYWHERE


def load(kube: Kube, settings: Settings) -> Pauses:
    text = dig(kube.get("configmaps", settings.namespace, f"{settings.name}-state"), "data", "pauses")
    try:
        return msgspec.json.decode(text or "{}", type=Pauses)
    except ValueError:
        return Pauses()


def save(kube: Kube, settings: Settings, pauses: Pauses) -> None:
    name, data = f"{settings.name}-state", {"pauses": msgspec.json.encode(pauses).decode()}
    if kube.create("configmaps", settings.namespace, {"metadata": {"name": name}, "data": data}) is None:
        kube.patch("configmaps", settings.namespace, name, {"data": data})
