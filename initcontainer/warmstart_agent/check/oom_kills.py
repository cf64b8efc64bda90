"""The kernel's count of OOM kills, which is all that one container can see of another's."""

from contextlib import suppress
from pathlib import Path


def count() -> int:
    """Returns the whole node's count. Another pod's kill can excuse a failure, but never gets a cache blamed."""
    with suppress(OSError):
        return int(dict(line.split() for line in Path("/proc/vmstat").read_text().splitlines()).get("oom_kill", 0))
    return 0
