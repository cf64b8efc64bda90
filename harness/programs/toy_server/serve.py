"""The toy engine as a server, in vLLM's shape: `python serve.py`.

The package `vllm` beside this file is a stand-in that has the hook's patch points. So a start goes through the vLLM
adapter, its probe and the gate before its port opens, as with `vllm serve`. It serves `/v1/completions` and `/health`,
and the toy's status at `/`. It takes the settings of `toy_engine.py`, but for workers and devices, and these:

    TOY_NODES      the pods that the server spans (default 1)
    TOY_NODE_RANK  which of them this is. All but 0 are headless: only the leader's answers show their kernels' output.
    TOY_LEADER     HOST:PORT at which the leader meets the others
"""

import os
import signal
import sys
import threading

sys.path.append(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))

from vllm.entrypoints import cli

if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    cli.serve()
    threading.Event().wait()
