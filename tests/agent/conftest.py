import pytest

from harness.runs import SCOPE, Site
from warmstart.model.messages import Caller
from warmstart.registry.session import Session
from warmstart_agent.agent import Agent
from warmstart_agent.pod.workspace import Workspace
from warmstart_hook import layout
from warmstart_hook.shared_dir import new_id


class Bench:
    """An agent in this process, and a shared folder in which the test plays the hook."""

    def __init__(self, site):
        site.workdir.mkdir(exist_ok=True)
        self.workspace = Workspace(site.workdir)
        self.reports = []
        self._session = Session(site.registry, SCOPE, Caller(SCOPE.name, "pod", "bench"))
        self.agent = self._new_agent()

    def _new_agent(self):
        return Agent(self.workspace, self._session, "", lambda report, _: self.reports.append(report))

    def restart_agent(self):
        self.agent.close(30)
        self.agent = self._new_agent()

    def begin(self, messages):
        start = new_id()
        folder = self.workspace.shared.folder(layout.STARTS).folder(start)
        for name, data in messages.items():
            folder.write(name, data)
        self.workspace.shared.write(layout.CURRENT, start.encode())
        return start, folder


@pytest.fixture
def site(tmp_path):
    with Site(tmp_path) as made:
        yield made


@pytest.fixture
def bench(site):
    made = Bench(site)
    yield made
    made.agent.close(30)
