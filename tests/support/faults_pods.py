"""Pods without Kubernetes: the real sidecar, and engines that restart on the folder that it keeps.

The gateway here is a stand-in. It serves the real registry, and takes a caller's word for who it is.
"""

import itertools
import re
import shutil
import sys

import msgspec

from tests.support.proxy import Handler, Loopback
from tests.support.runs import SCOPE, TOY, toy_settings
from warmstart.errors import WarmstartError
from warmstart.model import messages
from warmstart.registry.paths import LOCAL_SCOPE
from warmstart.registry.session import Session
from warmstart_operator.gateway.api import error_response

AGENT = (sys.executable, "-m", "warmstart_agent")
_REQUESTS = {
    "acquire": messages.AcquireRequest,
    "report": messages.Report,
    "lease": messages.LeaseRequest,
    "commit": messages.Commit,
    "published": messages.PublishReport,
    "link": messages.LinkRequest,
}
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
_names = itertools.count()


class Gateway(Loopback):
    def __init__(self, registry):
        super().__init__(_Operations)
        self.registry = registry


class _Operations(Handler):
    def do_POST(self):
        caller = msgspec.json.decode(self.headers["Authorization"].removeprefix("Bearer "), type=messages.Caller)
        name, body = self.path.removeprefix("/v1/"), self.body()
        arguments = [msgspec.json.decode(body, type=_REQUESTS[name])] if name in _REQUESTS else []
        try:
            answer = getattr(Session(self.server.registry, SCOPE, caller), name)(*arguments)
        except WarmstartError as error:
            self.answer(*error_response(error))
        else:
            self.answer(200, msgspec.json.encode(answer))


class Pod:
    """Every pod of a site has the same folder, as emptyDirs have one path. So a site runs one pod at a time."""

    def __init__(self, site, gateway_url, *, group="", dies_at=None, agent=AGENT):
        self.site = site
        self.shared = site.workdir / "shared"
        self.agents = []
        self.engines = []
        self._mortal = dies_at is not None
        site.workdir.mkdir(exist_ok=True)
        token = site.new_file("token")
        token.write_bytes(msgspec.json.encode(messages.Caller(LOCAL_SCOPE, f"pod-{next(_names)}", "toy", group=group)))
        self._settings = {
            "WARMSTART_HOME": str(site.workdir),
            "WARMSTART_TOKEN_FILE": str(token),
            "WARMSTART_GATEWAY": gateway_url,
        }
        self.start_agent([sys.executable, "-c", _MORTAL_AGENT, dies_at] if dies_at else agent)
        self.until((self.shared / "bell").exists)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in (*self.agents, *self.engines):
            process.kill()
        for name in ("shared", "private"):
            shutil.rmtree(self.site.workdir / name)

    def start_agent(self, command=AGENT):
        self.agents.append(self.site.spawn(command, self._settings))

    def start(self, command, environment):
        """Starts the engine's container, or starts it again."""
        for engine in self.engines:
            engine.kill()
        hook = {
            "WARMSTART_DIR": str(self.shared),
            "WARMSTART_WAIT_SECONDS": str(self.site.registry.policy.limits.wait_seconds),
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
