"""Does for one command what the kubelet and the sidecar do for a container."""

import os
import signal
import time
from collections.abc import Callable, Sequence

from warmstart.model.reports import Failed, Report, Skipped
from warmstart.reasons import Reason
from warmstart_agent.agent import Agent
from warmstart_agent.pod.state import Phase
from warmstart_agent.pod.workspace import Workspace
from warmstart_cli.output import note
from warmstart_cli.running.processes import STOPPING, Command, Signals
from warmstart_hook import layout
from warmstart_hook.shared_dir import new_id

# How long a start that is nearly judged may delay a SIGTERM, or the end of this process.
_VERDICT_SECONDS = 5
_LAST_PUBLISH_SECONDS = 120


class Supervisor:
    """Runs the command, passes signals on, and may start it again cold if a warm start fails."""

    def __init__(
        self, line: Sequence[str], workspace: Workspace, agent: Agent, signals: Signals, wait_seconds: float
    ) -> None:
        self._line = line
        self._workspace = workspace
        self._agent = agent
        self._signals = signals
        self._stopping = False
        search = [str(workspace.path / layout.HOOK), *filter(None, [os.environ.get("PYTHONPATH")])]
        self._environment = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(search),
            layout.ROOT_VARIABLE: str(workspace.path),
            layout.WAIT_VARIABLE: str(wait_seconds),
        }

    def run(self, *, retry: bool) -> int:
        """Returns the command's exit code."""
        command, code = self._launch()
        if code and self._agent.is_worth_a_retry and not self._stopping:
            if retry:
                note("the warm start failed, so the command starts again, cold")
                command.kill_leftovers()
                code = self._launch()[1]
            else:
                note("the warm start failed, and the next one will be cold; --retry would run the command again now")
        self._signals.release()
        self._agent.close(_LAST_PUBLISH_SECONDS)
        return code

    def _launch(self) -> tuple[Command, int]:
        agent, before = self._agent, self._agent.start_id
        agent.command_ended(None)
        command = Command(self._line, self._environment, self._signals)
        while (code := command.exit_code()) is None:
            self._pass_signals_on(command)
            agent.step()
            self._workspace.wait(0.05)
        self._pass_signals_on(None)
        agent.command_ended(code)
        self._step_while(lambda: agent.start_id != before and agent.phase.awaits_verdict)
        if agent.start_id == before:
            agent.post(self._no_start(code))
        return command, code

    def _pass_signals_on(self, command: Command | None) -> None:
        for number, has_it in self._signals.received():
            if number in STOPPING:
                if number == signal.SIGTERM and command:
                    self._step_while(lambda: self._agent.phase is Phase.PROBING)
                self._stopping = True
                self._agent.expect_stop()
            if command and not has_it:
                command.send(number)

    def _step_while(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _VERDICT_SECONDS
        self._agent.step()
        while condition() and time.monotonic() < deadline:
            self._workspace.wait(0.02)
            self._agent.step()

    def _no_start(self, code: int) -> Report:
        """The report for a command that ended before any worker asked for a cache."""
        if self._stopping:
            return Skipped(new_id(), Reason.INTERRUPTED)
        detail = f"the command ended with code {code} before any worker began"
        if code and self._workspace.shared.has(layout.USERS):
            return Failed(new_id(), Reason.COLD_FAILURE, detail)
        return Skipped(new_id(), Reason.HOOK_NEVER_RAN, detail)
