"""Does for one command what the kubelet and the sidecar do for a container."""

import os
import signal
import time
from collections.abc import Callable, Sequence

from warmstart.model.messages import Report
from warmstart.reasons import Outcome, Reason
from warmstart_agent.agent import Agent
from warmstart_agent.state import Phase
from warmstart_agent.workspace import Workspace
from warmstart_cli.output import note
from warmstart_cli.running.inputs import Inputs
from warmstart_cli.running.processes import STOPPING, Command, Signals
from warmstart_hook import layout
from warmstart_hook.shared_dir import new_id

# How long a start that is nearly judged may delay a SIGTERM, or the end of this process.
_VERDICT_SECONDS = 5
# A command that runs on for longer than this after its warm start has failed has gone on to other work.
_LINGER_SECONDS = 60
_LAST_PUBLISH_SECONDS = 120


class Supervisor:
    """Runs the command, passes signals on, and starts it again cold if a warm start fails and that loses nothing."""

    def __init__(
        self, line: Sequence[str], workspace: Workspace, agent: Agent, signals: Signals, wait_seconds: float
    ) -> None:
        self._line = line
        self._workspace = workspace
        self._agent = agent
        self._signals = signals
        self._stopping = False
        self._failed_at: float | None = None
        search = [str(workspace.path / layout.HOOK), *filter(None, [os.environ.get("PYTHONPATH")])]
        self._environment = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(search),
            layout.ROOT_VARIABLE: str(workspace.path),
            layout.WAIT_VARIABLE: str(wait_seconds),
        }

    def run(self, *, retry: bool | None) -> int:
        """Returns the command's exit code. `retry` None retries only if the command's input is known to be whole."""
        inputs = Inputs()
        command, code = self._launch()
        if code and self._agent.has_failed_warm and not self._stopping:
            if why_not := self._why_no_retry(inputs, retry):
                note(f"the warm start failed, and the next one will be cold; it is not retried now, since {why_not}")
            else:
                note("the warm start failed, so the command starts again, cold")
                command.kill_leftovers()
                code = self._launch()[1]
        self._signals.release()
        self._agent.close(_LAST_PUBLISH_SECONDS)
        return code

    def _why_no_retry(self, inputs: Inputs, retry: bool | None) -> str:
        if retry is False:
            return "--no-retry was given"
        has_lingered = self._failed_at is not None and time.monotonic() > self._failed_at + _LINGER_SECONDS
        if not retry and (self._agent.has_served or has_lingered):
            return "the command has done other work, which would be done twice (--retry overrides this)"
        return "" if inputs.rewind() or retry else "the command may have read its input (--retry overrides this)"

    def _launch(self) -> tuple[Command, int]:
        agent, before = self._agent, self._agent.start_id
        agent.command_ended(None)
        command = Command(self._line, self._environment, self._signals)
        while (code := command.exit_code()) is None:
            self._pass_signals_on(command)
            agent.step()
            if agent.has_failed_warm:
                self._failed_at = self._failed_at or time.monotonic()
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
            return Report(new_id(), Outcome.SKIPPED, Reason.INTERRUPTED)
        detail = f"the command ended with code {code} before any worker began"
        if code and self._workspace.shared.has(layout.USERS):
            return Report(new_id(), Outcome.FAILED, Reason.COLD_FAILURE, detail)
        return Report(new_id(), Outcome.SKIPPED, Reason.HOOK_NEVER_RAN, detail)
