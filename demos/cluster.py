"""`make demo-cluster`: prefill and decode with real KV transfer, in a cluster that is removed afterwards."""

import json
import re
import sys
import tempfile

import pytest
import yaml

from demos.showing import step
from harness.cluster import running, variables
from harness.engines import PATIENCE, PLUGIN
from harness.isolation import isolate
from harness.tools import DEV, ROOT, missing
from harness.workloads import Space, real_vllm

EXAMPLE = ROOT / "deploy/examples/prefill-decode.yaml"
PREFILL, DECODE = "qwen-prefill", "qwen-decode"
QUESTION = {"model": "tiny", "prompt": "A cache is proven when a fresh process has loaded it. " * 2, "temperature": 0}


def on_the_cpu(space, cache, workload, *flags, **settings):
    """The example's Deployment with one replica, a tiny model, and this machine's vLLM in place of the image."""
    [body] = [each for each in yaml.safe_load_all(EXAMPLE.read_text()) if each["metadata"]["name"] == workload]
    template, nixl = body["spec"]["template"], DEV / "nixl" if (DEV / "nixl.done").exists() else missing("NIXL")
    [given] = template["spec"]["containers"]
    transfer = json.loads(given["command"][-1].partition("=")[2]) | {"kv_buffer_device": "cpu"}
    flags = (f"--kv-transfer-config={json.dumps(transfer)}", "--no-enable-prefix-caching", *flags)
    spec = real_vllm(space.cluster, *flags, packages=[nixl, PLUGIN])["spec"]
    spec["containers"][0]["env"] += [
        *given["env"],
        *variables(UCX_TLS="tcp,self,sm", UCX_NET_DEVICES="eth0", **settings),
    ]
    template["metadata"]["annotations"]["warmstart.dev/cache"] = cache
    return {**body, "spec": {**body["spec"], "replicas": 1, "template": {**template, "spec": spec}}}


def expect(found, wanted):
    if found != wanted:
        sys.exit(f"The demo failed: it expected {wanted}, and got {found}.")


def run(space, *command, **options):
    print(f"\n$ kubectl {' '.join(command)}")
    done = space.warmstart(*command[1:], **options) if command[0] == "warmstart" else None
    print(done.stderr + done.stdout if done else space.kubectl(*command), flush=True)


def pass_a_request(space, prefill, decode):
    """Does what a router does, and compares the answer with the decoder's own."""

    def bytes_pulled():
        metrics = space.kubectl("get", "--raw", f"/api/v1/namespaces/{space.name}/pods/{decode}:8000/proxy/metrics")
        return sum(map(float, re.findall(r"^vllm:nixl_bytes_transferred_sum\S* (\S+)", metrics, re.M)))

    def complete(pod, tokens, **more):
        return space.ask(pod, "/v1/completions", {**QUESTION, "max_tokens": tokens, **more})

    alone, before = complete(decode, 8)["choices"][0]["text"], bytes_pulled()
    ticket = complete(prefill, 1, kv_transfer_params={"do_remote_decode": True, "do_remote_prefill": False})
    expect(complete(decode, 8, kv_transfer_params=ticket["kv_transfer_params"])["choices"][0]["text"], alone)
    moved = space.until(lambda: bytes_pulled() - before, "decode counts the transfer")
    step(f"  a request moved {moved:.0f} bytes of KV cache from prefill to decode, and got decode's own answer")


def show(space):
    cache = space.cache(validation="Job")
    release = [on_the_cpu(space, cache, PREFILL, "--max-num-seqs=2"), on_the_cpu(space, cache, DECODE)]
    step("Pre-warming both roles: each compiles once, and is then tried")
    run(space, "warmstart", "prewarm", "-f", "-", stdin=yaml.safe_dump_all(release))

    step("Rolling out")
    space.apply(*release)
    prefill, decode = (space.until(lambda name=name: space.pods(name))[0] for name in (PREFILL, DECODE))
    expect([space.start_of(pod, PATIENCE)["outcome"] for pod in (prefill, decode)], ["hit", "hit"])
    step("  both pods hit")
    pass_a_request(space, prefill, decode)

    step("Ending prefill's container")
    space.kubectl("exec", prefill, "-c", "vllm", "--", "/bin/sh", "-c", "kill 1")
    space.until(lambda: space.ask(decode, "/v1/models", None) and len(space.starts(prefill)) > 1, "a restart", PATIENCE)
    expect(space.history(prefill, 2), [("hit", "validated")] * 2)
    step("  it hit again, while decode went on serving")
    pass_a_request(space, prefill, decode)
    run(space, "events", "--for", f"pod/{prefill}")

    step("Rolling out a prefill whose cache crashes any start that loads it")
    space.apply(on_the_cpu(space, cache, PREFILL, "--max-num-seqs=3", FAULT="vllm-24915"))
    [prefill] = space.until(lambda old=prefill: set(space.pods(PREFILL)) - {old})
    key = space.start_of(prefill, PATIENCE)["key"]
    run(space, "warmstart", "explain", prefill)
    space.until(lambda: space.entry(key).get("quarantines"), "a Job has found the fault", PATIENCE)
    strikes = [each["by"] for each in space.entry(key)["evidence"] if each["what"] == "strike"]
    expect([each.startswith("warmstart-validate-") for each in strikes], [True])
    expect([[start["outcome"] for start in space.starts(pod)] for pod in (prefill, decode)], [["miss"], ["hit"]])
    step("  a Job crashed on it and had it quarantined, and no serving pod loaded it")
    pass_a_request(space, prefill, decode)
    run(space, "warmstart", "ls")


def main():
    with tempfile.TemporaryDirectory(prefix="warmstart-demo-") as folder:
        isolate(folder)
        step("Building the image, starting a cluster and MinIO, and installing the chart (a few minutes at first)")
        try:
            with running(folder) as cluster:
                show(Space(cluster))
        except pytest.skip.Exception as absent:
            sys.exit(f"This demo is {absent}. `make demo` needs no cluster.")


if __name__ == "__main__":
    main()
