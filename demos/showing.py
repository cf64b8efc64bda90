"""What both demos ask and print."""

import sys
import time

from warmstart_cli.output import print_table

QUESTION = {"model": "tiny", "prompt": "Once upon a time", "max_tokens": 8, "temperature": 0}
TURNS = ("nothing is cached, so vLLM compiles", "it tries the published cache", "it gets the validated cache")
_BEGAN = time.monotonic()


def step(text):
    print(f"[{time.monotonic() - _BEGAN:4.0f} s] {text}", flush=True)


def conclude(starts):
    """`starts` are (outcome, reason, seconds, answer). Exits with 1 unless the job was done."""
    cold = starts[0]
    rows = [
        (number, outcome, reason, f"{seconds:.1f} s", f"{cold[2] / seconds:.1f}x", "yes" if answer == cold[3] else "NO")
        for number, (outcome, reason, seconds, answer) in enumerate(starts, 1)
    ]
    print()
    print_table(("START", "OUTCOME", "REASON", "READY AFTER", "SPEED-UP", "SAME ANSWER"), rows)
    if [(start[0], start[3]) for start in starts] != [(outcome, cold[3]) for outcome in ("miss", "trial", "hit")]:
        sys.exit("The demo failed: it expects a miss, a trial and a hit, all with the same answer.")
