"""This process's start time, and its warnings."""

import sys
import time

STARTED_AT = time.time()


def warn(message: str) -> None:
    if sys.stderr:
        print(f"warmstart: {message}", file=sys.stderr, flush=True)
