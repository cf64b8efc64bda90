"""Answers a start's request: asks the registry for a grant, and hands its cache to the hook."""

import logging
import time

from msgspec.structs import replace

from warmstart.errors import DamageError, WarmstartError
from warmstart.model import keys
from warmstart.model.messages import AcquireRequest, Grant, RegistryClient
from warmstart.reasons import Reason
from warmstart_agent import hook_messages
from warmstart_agent.background import in_background
from warmstart_agent.hook_messages import InvalidMessageError
from warmstart_agent.staging import Stager
from warmstart_agent.state import AgentState, Plan
from warmstart_agent.workspace import Workspace
from warmstart_hook import layout, messages

log = logging.getLogger("warmstart")

# The agent answers this long before the hook would give up, so that the miss has its true reason.
_MARGIN_SECONDS = 0.25
_MAX_WAIT_SECONDS = 600.0


class Planner:
    """Makes each start's plan by its deadline. Whatever goes wrong becomes the reason for a cold start."""

    def __init__(self, workspace: Workspace, registry: RegistryClient, stager: Stager, role: str) -> None:
        self._workspace = workspace
        self._registry = registry
        self._stager = stager
        self._role = role

    def plan(self, start: str, state: AgentState) -> Plan:
        folder = self._workspace.start_folder(start)
        try:
            request = hook_messages.read(folder, messages.START_REQUEST.name, messages.START_REQUEST.kind)
            if not (request["factors"] or request["skip"]):
                raise InvalidMessageError("the hook's StartRequest message has no factors")
        except InvalidMessageError as error:
            return Plan(start, {}, Grant("", Reason.UNKNOWN_ENGINE, str(error)), suspect=state.suspect)
        factors = request["factors"]
        if self._role and factors:
            factors = {**factors, keys.FactorName.ROLE.value: self._role}
        reason = Reason(request["skip"] or Reason.DEADLINE)
        grant = Grant(keys.key_of(factors) if factors else "", reason, request["skip_detail"])
        plan = Plan(start, factors, grant, request["engine"], request["gpus"], request["launched_at"], state.suspect)
        if request["skip"] or messages.DECISION.is_in(folder):  # The hook has decided without the agent.
            return plan
        return self._obtain(plan, state, min(request["deadline"], time.time() + _MAX_WAIT_SECONDS) - _MARGIN_SECONDS)

    def _obtain(self, plan: Plan, state: AgentState, deadline: float) -> Plan:
        restarted = state.start is not None or self._workspace.server_launches() > 1
        request = AcquireRequest(plan.start, plan.factors, restarted, state.next_start_cold, state.avoid)
        try:
            grant = in_background(lambda: self._registry.acquire(request)).result(deadline - time.time())
            plan = replace(plan, grant=grant, suspect=plan.suspect or grant.suspect)
            if grant.offer is None:
                return plan
            staged = self._stager.take(grant.offer, grant.limits, deadline - time.time())
            self._workspace.clear(layout.STAGED)
            self._workspace.hand_over(staged.path, self._workspace.shared.folder(layout.STAGED), plan.start)
            return replace(plan, staged=True, restore_seconds=staged.seconds, restored_bytes=staged.stored_bytes)
        except TimeoutError:
            reason = Reason.DEADLINE
            detail = "the download had not finished" if plan.grant.offer else "the registry had not answered"
        except WarmstartError as error:
            reason, detail = error.reason, str(error)
            plan = replace(plan, damaged=error.digest or None if isinstance(error, DamageError) else None)
        except OSError as error:
            reason, detail = Reason.LOCAL_DISK, str(error)
        except Exception as error:
            log.exception("could not get a cache, so this start is cold")
            reason, detail = Reason.AGENT_ERROR, type(error).__name__
        return replace(plan, grant=replace(plan.grant, reason=reason, detail=detail))
