"""`make demo-cluster`: three pods of an annotated vLLM Deployment, in a cluster that is removed afterwards."""

import sys
import tempfile
import time

import pytest

from demos.showing import QUESTION, TURNS, conclude, step
from harness.cluster import running
from harness.isolation import isolate
from harness.workloads import Space, deployment, real_vllm


def show(space):
    starts = []
    for number, turn in enumerate(TURNS, 1):
        step(f"Pod {number} of {len(TURNS)}: {turn}")
        began = time.monotonic()
        if starts:
            name = space.next_pod("llm")
        else:
            space.apply(deployment("llm", real_vllm(space.cluster)))
            name = space.until(lambda: space.pods("llm"))[0]
        found = space.start_of(name, 900)
        seconds = time.monotonic() - began
        step(f"  {name}: {found['outcome']}: {found['message']}")
        answer = space.ask(name, "/v1/completions", QUESTION)["choices"][0]["text"]
        starts.append((found["outcome"], found["reason"], seconds, answer))
        if found["outcome"] == "miss":
            step(f"  {name}: {space.publication(name)}")
    space.until(lambda: space.entry(found["key"]).get("hits"))
    print(f"\n$ kubectl get compilecacheentries\n{space.kubectl('get', 'compilecacheentries')}", end="")
    return starts


def main():
    with tempfile.TemporaryDirectory(prefix="warmstart-demo-") as folder:
        isolate(folder)
        step("Building the image, starting a cluster and MinIO, and installing the chart (a few minutes at first)")
        try:
            with running(folder) as cluster:
                starts = show(Space(cluster))
        except pytest.skip.Exception as missing:
            sys.exit(f"This demo is {missing}. `make demo` needs no cluster.")
    conclude(starts)


if __name__ == "__main__":
    main()
