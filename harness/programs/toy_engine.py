"""A stand-in for an engine, with the real hook: `warmstart run -- python toy_engine.py`, or the same in a pod.

It needs only the standard library. It "compiles" a model and a helper kernel by writing one file each into the
folders of torch.compile and Triton, loads them when they are there, answers from them, and stays up until SIGTERM.
Once ready it prints one line, `toy: {JSON}`, with `restored`, `loaded`, `compiled`, `answer` and `seconds`.
This one uses the hook's API. `toy_server/serve.py` is the same engine as a server in vLLM's shape, and
`toy_server/sglang` in SGLang's.

    TOY_MODEL            a factor of the key (default "toy"); "random" gives a new key at every start
    TOY_BATCH            another factor, if it is set
    TOY_WEIGHTS          shifts the answer and names the weights; not part of the key (default 0)
    TOY_DEVICE           "cpu" (default), "cuda", or any other word
    TOY_COMPILE_SECONDS  how long the model takes to compile (default 0)
    TOY_KERNEL_BYTES     incompressible bytes in the model's kernel (default 1000)
    TOY_IMPORT_SECONDS   a pause before the engine asks for its cache, as vLLM's imports are (default 0)
    TOY_WEIGHTS_SECONDS  how long the weights take to load (default 0)
    TOY_RUNNER           "pooling" makes a server one of embeddings
    TOY_WORKERS          processes in this pod (default 1); each has a model kernel of its own
    TOY_PORT             once ready, answer every GET on this port with the same JSON
    TOY_HOST             the address for that (default 127.0.0.1; a pod's probes need 0.0.0.0)
    TOY_GROW             a path: once it exists, one more kernel is compiled, as under traffic
    TOY_EXIT             exit with this status once ready

    TOY_FAULT            what goes wrong:
        crash            an exception in the warm-up, with the text of TOY_ERROR
        segfault         SIGSEGV in the warm-up
        kill             SIGKILL in the warm-up
        hang             the warm-up never ends; it prints `toy: hanging`
        gil-hang         likewise, in a C function that holds the GIL
        wrong            a finite answer that is far off
        nan              an answer that is not finite
        compile-failure  an exception from within Inductor's folder, with the text of TOY_ERROR
        half-written     the model's kernel is cut short and the warm-up never ends; loading such a kernel crashes
        ignore-cache     the restored model is not loaded, but compiled again
        bad-model        an exception before the warm-up, as when weights cannot be loaded
        slow-request     in a server, the first request never ends
        late-error       in a server, every request raises once the port is open
        long-prompts     in a server, only the answers to prompts of over 1,000 tokens are wrong
        one-length       likewise, those to prompts of 54 tokens
        batches          likewise, those to requests that wait for 30 others
        sampling-crash   in a server, a sampled request ends the engine
        no-tokens        in a server, every answer is empty
        random           in a server, every answer is another
        bad-flag         exit with status 2 before asking for a cache
    TOY_FAULT_ON         when it does:
        model            only if the model's kernel was restored (default), so a reduced cache works
        restored         if any cache was restored
        cold             only if none was
        always
    TOY_FAULT_RANK       only in this worker (default: in all)
"""

import ctypes
import json
import os
import signal
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from warmstart_hook import api

BEGAN = time.monotonic()
setting = os.environ.get
RANK = int(setting("TOY_RANK", "0"))
END = b"end of kernel"


def say(text):
    os.write(1, f"toy: {text}\n".encode())


def kernel(variable, name):
    return Path(setting(variable, "toy-cache"), name)


def build(path, size=100):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"-1.5\n" + os.urandom(size) + END)


def load(path):
    content = path.read_bytes()
    if not content.endswith(END):
        raise ImportError(f"{path}: file too short")
    return float(content.partition(b"\n")[0])


def chosen_fault(restored, has_model):
    applies = {"model": has_model, "restored": restored, "cold": not restored, "always": True}
    mine = setting("TOY_FAULT_RANK", str(RANK)) == str(RANK)
    return setting("TOY_FAULT") if mine and applies[setting("TOY_FAULT_ON", "model")] else None


def suffer(fault, model):
    error = RuntimeError(setting("TOY_ERROR", "the toy engine broke"))
    if fault == "crash":
        raise error
    if fault == "compile-failure":
        exec(compile("raise error", "/toy/torch/_inductor/compile_fx.py", "exec"), {"error": error})
    if fault in ("segfault", "kill"):
        os.kill(os.getpid(), signal.SIGSEGV if fault == "segfault" else signal.SIGKILL)
    if fault == "half-written":
        build(model)
        os.truncate(model, 10)
    while fault == "gil-hang":
        ctypes.PyDLL(None).system(b"sleep 999")
    if fault in ("hang", "half-written"):
        say("hanging")
        threading.Event().wait()


def kernels(rank, name="toy"):
    """The paths of the model's kernel and of the helper."""
    model = kernel("VLLM_CACHE_ROOT", f"torch_compile_cache/{name}/rank_{rank}_0/model.so")
    return model, kernel("TRITON_CACHE_DIR", f"helper/rank_{rank}.cubin")


def load_weights(fault):
    time.sleep(float(setting("TOY_WEIGHTS_SECONDS", "0")))
    if fault == "bad-model":
        raise FileNotFoundError("the model has no weights")


def compile_or_load(fault, model, helper):
    """The warm-up. Returns 1 if the model's kernel was loaded, and 0 if it was compiled."""
    loaded = int(model.exists() and fault != "ignore-cache")
    suffer(fault, model)
    if not loaded:
        time.sleep(float(setting("TOY_COMPILE_SECONDS", "0")))
        build(model, int(setting("TOY_KERNEL_BYTES", "1000")))
    if not helper.exists():
        build(helper)
    load(model), load(helper)
    return loaded


def error_in_answer(fault):
    return {"wrong": -5.0, "nan": float("nan")}.get(fault, 0.0)


def start_peers():
    """Returns the other workers, each with a pipe to this one. If one fails, so does the engine."""
    peers = [
        subprocess.Popen(
            [sys.executable, __file__],
            env={**os.environ, "TOY_RANK": str(rank)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        for rank in range(1, int(setting("TOY_WORKERS", "1")))
    ]
    for peer in peers:
        threading.Thread(target=lambda peer=peer: (peer.wait(), os._exit(1)), daemon=True).start()
    return peers


def serve(status):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(status.encode())

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer((setting("TOY_HOST", "127.0.0.1"), int(setting("TOY_PORT"))), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()


def main():
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    if setting("TOY_FAULT") == "bad-flag":
        sys.exit(2)
    if not RANK and setting("TOY_MODEL") == "random":
        os.environ["TOY_MODEL"] = os.urandom(4).hex()
    peers = [] if RANK else start_peers()
    time.sleep(float(setting("TOY_IMPORT_SECONDS", "0")))
    factors = {
        "model": setting("TOY_MODEL", "toy"),
        **({"batch": setting("TOY_BATCH")} if setting("TOY_BATCH") else {}),
    }
    start = api.begin(factors, device=setting("TOY_DEVICE", "cpu"))
    if RANK:
        say("joined")
        sys.stdin.readline()
        threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start()
    for peer in peers:
        peer.stdout.readline()
    for peer in peers:
        os.write(peer.stdin.fileno(), b"go\n")

    model, helper = kernels(RANK)
    fault = chosen_fault(start.restored, model.exists())
    load_weights(fault)
    with start.warm_up():
        loaded = compile_or_load(fault, model, helper)
    weights = setting("TOY_WEIGHTS", "0")
    answer = [load(model) - float(weights) + error_in_answer(fault), load(helper)]
    start.ready(answer, weights=weights, loaded=loaded, compiled=1 - loaded)
    if RANK:
        say("ready")
        threading.Event().wait()
    for peer in peers:
        peer.stdout.readline()

    counts = {"restored": start.restored, "loaded": loaded, "compiled": 1 - loaded}
    status = json.dumps({**counts, "answer": answer, "seconds": round(time.monotonic() - BEGAN, 3)})
    if setting("TOY_PORT"):
        serve(status)
    say(status)
    if setting("TOY_EXIT"):
        os._exit(int(setting("TOY_EXIT")))
    if setting("TOY_GROW"):
        while not os.path.exists(setting("TOY_GROW")):
            time.sleep(0.05)
        build(kernel("TRITON_CACHE_DIR", f"{os.urandom(4).hex()}/traffic.cubin"))
        say("grown")
    threading.Event().wait()


if __name__ == "__main__":
    main()
