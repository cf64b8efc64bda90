"""Answers a start's request: asks the registry for a grant, and hands its cache to the hook."""

import logging
import time
from contextlib import suppress

from msgspec.structs import replace

from warmstart.errors import DamageError, WarmstartError
from warmstart.model import keys
from warmstart.model.client import RegistryClient
from warmstart.model.messages import AcquireRequest, Grant, Loan
from warmstart.model.reports import Report, Skipped
from warmstart.reasons import Reason
from warmstart_agent.background import in_background
from warmstart_agent.check import marks
from warmstart_agent.identify import key, open_mappings
from warmstart_agent.pod import hook_messages
from warmstart_agent.pod.hook_messages import InvalidMessageError
from warmstart_agent.pod.journal import Journal
from warmstart_agent.pod.state import AgentState, Plan
from warmstart_agent.pod.workspace import Workspace
from warmstart_agent.restore import loans
from warmstart_agent.restore.staging import Staged, Stager
from warmstart_hook import layout, messages
from warmstart_hook.shared_dir import new_id

log = logging.getLogger("warmstart")

# The agent answers this long before the hook would give up, so that the miss has its true reason.
_MARGIN_SECONDS = 0.25
_MAX_WAIT_SECONDS = 600.0
_REPORT_SECONDS = 1.0
_LOAN_SECONDS = 3.0
_NO_INPUTS = "the list of the code that its cold start loaded is missing"


def request_for(plan: Plan, state: AgentState, now: float, *, restarted: bool) -> AcquireRequest:
    """A start that finds a mark asks for no cache."""
    return AcquireRequest(
        plan.start, plan.factors, restarted, plan.configuration in state.marks, marks.avoided(state, now)
    )


class Planner:
    """Makes each start's plan by its deadline. Whatever goes wrong becomes the reason for a cold start."""

    def __init__(
        self, workspace: Workspace, registry: RegistryClient, stager: Stager, journal: Journal, role: str
    ) -> None:
        self._workspace = workspace
        self._registry = registry
        self._stager = stager
        self._journal = journal
        self._role = role

    def plan(self, start: str, *, is_supervised: bool) -> Plan:
        folder, state = self._workspace.start_folder(start), self._journal.state
        try:
            request = hook_messages.read(folder, messages.START_REQUEST.name, messages.START_REQUEST.kind)
            if not (request["factors"] or request["skip"]):
                raise InvalidMessageError("the hook's StartRequest message has no factors")
        except InvalidMessageError as error:
            return Plan(start, {}, Grant("", Reason.UNKNOWN_ENGINE, str(error)))
        # A worker that Ray started does not know of its server.
        will_answer = request["will_answer"] or self._workspace.shared.is_held(layout.FRONTEND)
        measured = key.with_role(request["factors"], self._role, will_answer=will_answer)
        factors, reason = self._folded(measured), Reason(request["skip"] or Reason.DEADLINE)
        grant = Grant(keys.key_of(factors) if factors else "", reason, request["skip_detail"], ignored=self._ignored)
        plan = Plan(start, factors, grant, request["engine"], request["gpus"], request["launched_at"])
        plan = replace(
            plan,
            overlap=request["overlap"],
            will_answer=will_answer,
            probe_has_failed=state.failed_probe == plan.configuration,
        )
        if not (request["skip"] or messages.DECISION.is_in(folder)):  # Otherwise the hook has decided alone.
            deadline = min(request["deadline"], time.time() + _MAX_WAIT_SECONDS) - _MARGIN_SECONDS
            self._await_earlier_starts(plan, deadline, is_supervised=is_supervised)
            plan = self._obtain(plan, measured, state, deadline)
        return replace(plan, tested=plan.grant.mark or state.marks.get(plan.configuration))

    def report_of_second_engine(self, name: str) -> Report:
        first, detail = self._journal.state.start, ""
        with suppress(InvalidMessageError):
            factors = self._folded(
                hook_messages.read(self._workspace.shared, name, messages.START_REQUEST.kind)["factors"]
            )
            added = [keys.FactorName.ROLE, keys.FactorName.PROBED, keys.LAZY_CODE + "*"]
            theirs = keys.relevant(first.plan.factors, added) if first else {}
            differing = keys.summarize(keys.differences(theirs, factors)) if theirs and factors else ""
            detail = differing and f"it differs in {differing}"
        return Skipped(new_id(), Reason.SECOND_ENGINE, detail)

    @property
    def _ignored(self) -> list[str]:
        """The `ignoreFactors` of the last grant, if there was one."""
        last = self._journal.state.start
        return last.plan.grant.ignored if last else []

    def _folded(self, measured: keys.Factors) -> keys.Factors:
        return open_mappings.folded(measured, self._ignored)

    def _await_earlier_starts(self, plan: Plan, deadline: float, *, is_supervised: bool) -> None:
        """Waits briefly for earlier starts' reports and uploads.

        A report may free a trial. Under `warmstart run`, this start may try what the last one is publishing.
        """

        def is_publishing() -> bool:
            pending = [each for each in self._journal.state.all_starts() if each.is_publishing(time.time())]
            return any(each.plan.configuration == plan.configuration for each in pending)

        began = time.time()
        while (waited := time.time() - began) < (deadline - began) / 2:
            if not ((self._journal.state.outbox and waited < _REPORT_SECONDS) or (is_supervised and is_publishing())):
                return
            time.sleep(0.01)

    def _obtain(self, plan: Plan, measured: keys.Factors, state: AgentState, deadline: float) -> Plan:
        # More launches than starts means that one crashed before it asked for a cache.
        restarted = self._workspace.server_launches() > state.starts + 1 or plan.configuration in state.keys
        try:
            plan = in_background(lambda: key.with_inputs(plan, measured, self._registry)).result(deadline - time.time())
            if (lazy := key.lazy_factors(self._workspace.start_folder(plan.start), plan.inputs, deadline)) is None:
                return replace(plan, grant=replace(plan.grant, reason=Reason.SLOW_DISK))
            plan = replace(plan, factors=plan.factors | lazy)
            plan = replace(
                plan, grant=replace(plan.grant, key=keys.key_of(keys.relevant(plan.factors, plan.grant.ignored)))
            )
            request = request_for(plan, state, time.time(), restarted=restarted)
            grant = in_background(lambda: self._registry.acquire(request)).result(deadline - time.time())
            if grant.offer and not plan.inputs:
                grant = replace(grant, offer=None, reason=Reason.DAMAGED, detail=_NO_INPUTS)
            plan = replace(plan, grant=grant, probe_has_failed=plan.probe_has_failed or grant.probe_has_failed)
            if grant.offer is None:
                return self._borrow(plan, request, deadline) if grant.reason is Reason.NO_ENTRY else plan
            staged = self._stager.take(grant.offer, grant.limits, deadline - time.time())
            return self._hand_over(plan, staged)
        except TimeoutError:
            reason = Reason.DEADLINE
            detail = "the download had not finished" if plan.grant.offer else "the registry had not answered"
        except WarmstartError as error:
            reason, detail = error.reason, str(error)
            plan = replace(plan, damaged=error.digest or None if isinstance(error, DamageError) else None)
        except OSError as error:
            reason, detail = Reason.LOCAL_DISK, str(error)
        except MemoryError:
            reason, detail = Reason.AGENT_MEMORY, ""
        except Exception as error:
            log.exception("could not get a cache, so this start is cold")
            reason, detail = Reason.AGENT_ERROR, type(error).__name__
        return replace(plan, grant=replace(plan.grant, reason=reason, detail=detail))

    def _borrow(self, plan: Plan, request: AcquireRequest, deadline: float) -> Plan:
        """Stages another key's kernels. If that fails, the start is the plain miss that it would have been."""
        with suppress(TimeoutError, WarmstartError, OSError, MemoryError):
            soon = min(deadline, time.time() + _LOAN_SECONDS)
            offered = in_background(lambda: self._registry.borrow(request)).result(soon - time.time()).loans
            if loan := next((each for each in offered if self._has_code_of(each, plan, soon)), None):
                staged = self._stager.take(loan.offer, plan.grant.limits, deadline - time.time())
                if kept := loans.keep_only_kernels(staged.path):
                    what = ", ".join(
                        f"{count} file{'s' * (count > 1)} of {name}" for name, count in sorted(kept.items())
                    )
                    borrowed = f"it borrowed {what} from {loan.offer.key[: keys.SHORT]}, which {loan.workload} built"
                    return replace(
                        self._hand_over(plan, staged), loan=replace(loan, code={}, inputs=[]), borrowed=borrowed
                    )
        return plan

    def _has_code_of(self, loan: Loan, plan: Plan, deadline: float) -> bool:
        """Whether this image has all the code that the lender had loaded, so that it would compile the same kernels."""
        inputs = sorted({*loan.inputs, *filter(str.isidentifier, loan.code)})
        lazy = key.lazy_factors(self._workspace.start_folder(plan.start), inputs, deadline)
        return lazy is not None and loan.code.items() <= keys.code(plan.factors | lazy).items()

    def _hand_over(self, plan: Plan, staged: Staged) -> Plan:
        self._workspace.clear(layout.STAGED)
        self._workspace.hand_over(staged.path, self._workspace.shared.folder(layout.STAGED), plan.start)
        return replace(plan, staged=True, restore_seconds=staged.seconds, restored_bytes=staged.stored_bytes)
