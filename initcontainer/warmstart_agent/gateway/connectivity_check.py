"""Tries the gateway and the store from a pod, for `warmstart doctor`. Prints each one's fault, or "", as JSON."""

import json
import logging
from collections.abc import Callable

from warmstart.errors import GatewayError, RefusedError, WarmstartError
from warmstart_agent.gateway.client import GatewayClient


def _fault(attempt: Callable[[], object], kind: type[WarmstartError]) -> str:
    try:
        attempt()
    except RefusedError:
        pass  # The gateway answered, and the CompileCache's mode allows no download.
    except WarmstartError as error:
        return str(error) if isinstance(error, kind) else ""
    return ""


def main() -> None:
    logging.getLogger("urllib3").setLevel(logging.ERROR)  # Its warnings quote presigned URLs.
    client = GatewayClient.from_environment()
    faults = {"gateway": _fault(client.prefetch, GatewayError)}
    if not faults["gateway"]:
        absent = "0" * 64
        faults["store"] = _fault(lambda: client.blobs(absent, absent[:16]).get(absent), WarmstartError)
    print(json.dumps(faults))


if __name__ == "__main__":
    main()
