"""`make demo`: three starts of real vLLM under `warmstart run`, with a folder as the store."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import urllib3

from demos.showing import QUESTION, TURNS, conclude, step
from harness.engines import is_open
from harness.isolation import isolate
from harness.tools import DEV, free_port, vllm

WARMSTART = [sys.executable, "-m", "warmstart_cli"]


def start(folder, model):
    port, report, log = free_port(), folder / "report.jsonl", folder / "vllm.log"
    report.write_text("")
    options = ["--store", folder / "store", "--workdir", folder / "work", "--report", report]
    engine = [vllm() / "serve", "--port", str(port), "--served-model-name", "tiny"]
    settings = {**os.environ, "MODEL": str(model)}
    began = told = time.monotonic()
    with (
        log.open("w") as file,
        subprocess.Popen(
            [*WARMSTART, "run", *options, "--", *engine], env=settings, stdout=file, stderr=file
        ) as process,
    ):
        try:
            while not (report.read_text().endswith("\n") and is_open("127.0.0.1", port)):
                if process.poll() is not None:
                    sys.exit(f"vLLM ended early:\n{log.read_text()[-3000:]}")
                if time.monotonic() > told + 10:
                    told = time.monotonic()
                    step("  vLLM: " + (log.read_text().splitlines() or ["importing"])[-1].rpartition("] ")[2][:90])
                time.sleep(0.1)
            seconds, found = time.monotonic() - began, json.loads(report.read_text().splitlines()[0])
            step(f"  {found['outcome']}: {found['message']}")
            answer = urllib3.request("POST", f"http://127.0.0.1:{port}/v1/completions", json=QUESTION, timeout=120)
        finally:
            process.terminate()
    return found["outcome"], found["reason"], seconds, answer.json()["choices"][0]["text"]


def main():
    with tempfile.TemporaryDirectory(prefix="warmstart-demo-") as name:
        folder, starts = Path(name), []
        isolate(folder)
        chat = DEV / "models/chat"
        model, called = (chat, "SmolLM2-135M-Instruct") if chat.exists() else (vllm() / "model", "a tiny random model")
        step(f"Real vLLM on the CPU, with {called}. Each start is a new process with empty local caches.")
        for number, turn in enumerate(TURNS, 1):
            step(f"Start {number} of {len(TURNS)}: {turn}")
            starts.append(start(folder, model))
            step(f"  {QUESTION['prompt']}…{starts[-1][3]!r}")
        print("\n$ warmstart ls", flush=True)
        subprocess.run([*WARMSTART, "ls", "--store", folder / "store"], check=True)
    conclude(starts)


if __name__ == "__main__":
    main()
