"""Pods without a kubelet: the real agent, and engines that restart on the folder that it keeps.

The agent talks to the real gateway, with a token that a real API server issued for its pod.
"""

import json
import re
import shutil
import sys

import msgspec

from harness.runs import TOY, Site, toy_settings
from harness.s3 import Server
from harness.tools import eventually
from tests.support import control_plane
from tests.support.proxy import Proxy
from warmstart.errors import RefusedError
from warmstart.policy import Limits
from warmstart.registry.paths import Scope
from warmstart_agent.gateway.client import GatewayClient
from warmstart_operator.api.crds import CACHES

AGENT = (sys.executable, "-m", "warmstart_agent")
# Kills the agent just before its Nth step: a message to the engine, a write of its journal, or a request.
_MORTAL_AGENT = """
import itertools, os, re, sys
from warmstart_agent.__main__ import main
steps, last = itertools.count(1), int(sys.argv[1])
def watch(event, arguments):
    request = event == "http.client.send" and re.match(rb"PUT |POST /v1/(?!link)", arguments[1])
    if (request or event in ("os.rename", "os.link")) and next(steps) == last:
        os.kill(os.getpid(), 9)
sys.addaudithook(watch)
main()
"""
_LWS = "leaderworkerset.sigs.k8s.io/"


class Fleet:
    """A namespace with its CompileCache. The bucket and the gateway are each behind a proxy that can fail."""

    def __init__(self, stack, folder, minio):
        self.plane = control_plane.shared()
        gateway = self.plane.gateway.start()
        self.s3 = stack.enter_context(Proxy(minio.endpoint))
        self.gateway = stack.enter_context(Proxy(gateway.url, gateway.ca_pem))
        self.namespace = self.plane.new_namespace()
        self.cache = self.plane.new_cache(Server(self.s3.url), self.namespace, validation="Canary")
        stack.callback(self.plane.kube.delete, CACHES, None, self.cache)
        self.site = stack.enter_context(Site(folder))
        self.site.scope, self.site.registry = Scope(self.namespace), self.plane.registry(self.cache)
        self.limits = Limits()
        self._client = GatewayClient(gateway.url, gateway.ca_pem, self.token())
        self.set_limits()

    def set_limits(self, **limits):
        """Returns once the gateway applies them."""

        def applied():
            try:
                return self._client.prefetch().limits == self.limits
            except RefusedError:
                return False

        self.limits = msgspec.convert(limits, Limits)
        change = json.dumps({"spec": {"limits": msgspec.to_builtins(self.limits)}})
        self.plane.kubectl("patch", "compilecache", self.cache, "--type=merge", "-p", change)
        eventually(applied, what="the gateway knows the limits", pause=0.02)

    def token(self, group="", member="0"):
        """Makes a pod of the workload, and returns the file with its token."""
        labels = {_LWS + "name": "toy", _LWS + "group-index": group, _LWS + "worker-index": member} if group else {}
        body = self.plane.new_pod(self.namespace, self.cache, labels=labels, owner="ReplicaSet/toy")
        path = self.site.new_file("token")
        path.write_text(self.plane.token(body))
        return path

    def pod(self, **options):
        return Pod(self, **options)

    def publish(self, **settings):
        with self.pod() as pod:
            pod.serve_toy(**settings)
            pod.until(lambda: self.site.state() == "Candidate")

    def validate(self, **settings):
        self.publish(**settings)
        with self.pod() as pod:
            pod.serve_toy(**settings)
            assert pod.outcome() == "trial trial-passed"


class Pod:
    """Pods with one key need one path, as emptyDirs have. So pods that run at once must differ in `member`."""

    def __init__(self, fleet, *, group="", member="0", dies_at=None, agent=AGENT):
        self.site, self._wait_seconds = fleet.site, fleet.limits.wait_seconds
        self.home = self.site.workdir if member == "0" else self.site.folder / f"member-{member}"
        self.shared = self.home / "shared"
        self.agents = []
        self.engines = []
        self._mortal = dies_at is not None
        self.home.mkdir(exist_ok=True)
        self._settings = {
            "WARMSTART_HOME": str(self.home),
            "WARMSTART_TOKEN_FILE": str(fleet.token(group, member)),
            "WARMSTART_GATEWAY": fleet.gateway.url,
        }
        self.start_agent([sys.executable, "-c", _MORTAL_AGENT, dies_at] if dies_at else agent)
        self.until((self.shared / "wake").exists)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in (*self.agents, *self.engines):
            process.kill()
        for name in ("shared", "private"):
            shutil.rmtree(self.home / name)

    def start_agent(self, command=AGENT):
        self.agents.append(self.site.spawn(command, self._settings))

    def start(self, command, environment):
        """Starts the engine's container, or starts it again."""
        for engine in self.engines:
            engine.kill()
        hook = {
            "WARMSTART_DIR": str(self.shared),
            "WARMSTART_WAIT_SECONDS": str(self._wait_seconds),
            "PYTHONPATH": ":".join(filter(None, [str(self.shared / "hook"), environment.get("PYTHONPATH")])),
        }
        self.engines.append(self.site.spawn(command, {**environment, **hook}))
        return self.engines[-1]

    def start_toy(self, **settings):
        return self.start(TOY, toy_settings(settings))

    def serve_toy(self, **settings):
        """What a toy engine says of itself once it is ready."""
        engine = self.start_toy(**settings)
        return self.until(lambda: engine.served)[0]

    @property
    def log(self):
        return "".join(agent.log for agent in self.agents)

    @property
    def outcomes(self):
        return [" ".join(found) for found in re.findall(r" INFO (\w+) \(([\w-]+)\): ", self.log)]

    def outcome(self, number=1, seconds=60):
        return self.until(lambda: self.outcomes[number - 1 :], seconds)[0]

    def until(self, check, seconds=60):
        """Meanwhile, as the kubelet does, restarts an agent that was meant to die."""
        if self._mortal and len(self.agents) == 1:
            self.agents[0].until(lambda: check() or not self.agents[0].running, seconds)
            if not self.agents[0].running:
                self.start_agent()
        try:
            return self.agents[-1].until(check, seconds)
        except AssertionError as error:
            error.add_note(self.engines[-1].log[-4000:] if self.engines else "no engine was started")
            raise
