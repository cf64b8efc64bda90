"""Keeps the agent's state on disk, so that the agent can be killed at any step."""

import logging
import threading
from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from warmstart_agent.pod.state import AgentState, StartState

log = logging.getLogger("warmstart")


class Journal:
    """Holds the state for the main loop and the outbox's thread. Each reads a snapshot, and updates under one lock."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        try:
            self._state = msgspec.json.decode(path.read_bytes(), type=AgentState)
        except FileNotFoundError:
            self._state = AgentState()
        except ValueError as error:
            log.warning("the agent begins afresh, since its saved state is unreadable: %s", error)
            self._state = AgentState()

    @property
    def state(self) -> AgentState:
        return self._state

    def update(self, change: Callable[[AgentState], AgentState]) -> None:
        with self._lock:
            changed = change(self._state)
            try:
                temporary = self._path.with_suffix(".tmp")
                temporary.write_bytes(msgspec.json.encode(changed))
                temporary.replace(self._path)
            except OSError as error:
                log.warning("could not save the agent's state, so a restart of the agent would lose it: %s", error)
            self._state = changed  # Only now, so that the other thread never acts on what a kill could undo.

    def update_start(self, start: str, change: Callable[[StartState], StartState]) -> None:
        """Changes the state of one start, unless that has been forgotten."""

        def apply(each: StartState) -> StartState:
            return change(each) if each.plan.start == start else each

        def apply_to_all(state: AgentState) -> AgentState:
            unpublished = [each for each in map(apply, state.unpublished) if each.publish_task]
            return replace(state, start=state.start and apply(state.start), unpublished=unpublished)

        self.update(apply_to_all)
