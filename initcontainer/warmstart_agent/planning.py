"""Answers a start's request: asks the registry for a grant, and hands its cache to the hook."""

import logging
import time
from contextlib import suppress

from msgspec.structs import replace

from warmstart.errors import DamageError, WarmstartError
from warmstart.model import keys
from warmstart.model.messages import AcquireRequest, Grant, InputsRequest, Loan, RegistryClient, Report
from warmstart.reasons import Outcome, Reason
from warmstart_agent import hook_messages, loans, open_mappings
from warmstart_agent.background import in_background
from warmstart_agent.hook_messages import InvalidMessageError
from warmstart_agent.journal import Journal
from warmstart_agent.publish import schedule
from warmstart_agent.staging import Staged, Stager
from warmstart_agent.state import AgentState, Plan, StartState
from warmstart_agent.workspace import Workspace
from warmstart_hook import layout, messages
from warmstart_hook.messages import Inspect
from warmstart_hook.shared_dir import new_id

log = logging.getLogger("warmstart")

# The agent answers this long before the hook would give up, so that the miss has its true reason.
_MARGIN_SECONDS = 0.25
_MAX_WAIT_SECONDS = 600.0
_REPORT_SECONDS = 1.0
_LOAN_SECONDS = 3.0
_NO_INPUTS = "the list of the code that its cold start loaded is missing"


def digest(plan: Plan, granted: StartState | None) -> str:
    """Tells a restarted engine from another one. An earlier grant says which factors to ignore."""
    return keys.configuration(keys.relevant(plan.factors, granted.plan.grant.ignored if granted else []))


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
            return Plan(start, {}, Grant("", Reason.UNKNOWN_ENGINE, str(error)), suspect=state.suspect)
        # A worker that Ray started does not know of its server.
        will_answer = request["will_answer"] or self._workspace.shared.is_held(layout.FRONTEND)
        role = {keys.FactorName.ROLE.value: self._role, keys.FactorName.PROBED.value: "" if will_answer else "false"}
        measured = request["factors"] and {**request["factors"], **{name: each for name, each in role.items() if each}}
        factors = self._folded(measured)
        reason = Reason(request["skip"] or Reason.DEADLINE)
        grant = Grant(keys.key_of(factors) if factors else "", reason, request["skip_detail"])
        plan = Plan(start, factors, grant, request["engine"], request["gpus"], request["launched_at"], state.suspect)
        plan = replace(
            plan,
            will_answer=will_answer,
            may_use_own=not state.next_start_cold,
            probe_has_failed=state.probe_has_failed,
        )
        if request["skip"] or messages.DECISION.is_in(folder):  # The hook has decided without the agent.
            return plan
        deadline = min(request["deadline"], time.time() + _MAX_WAIT_SECONDS) - _MARGIN_SECONDS
        self._await_earlier_starts(plan, deadline, is_supervised=is_supervised)
        return self._obtain(plan, measured, state, deadline)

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
        return Report(new_id(), Outcome.SKIPPED, Reason.SECOND_ENGINE, detail)

    def _folded(self, measured: keys.Factors) -> keys.Factors:
        """With the `ignoreFactors` of the last grant, if there was one."""
        last = self._journal.state.start
        return open_mappings.folded(measured, last.plan.grant.ignored if last else [])

    def _await_earlier_starts(self, plan: Plan, deadline: float, *, is_supervised: bool) -> None:
        """A report may free a trial. Under `warmstart run`, this start may try what the last one is publishing."""

        def is_publishing() -> bool:
            pending = [each for each in self._journal.state.all_starts() if schedule.is_pending(each, time.time())]
            return any(digest(each.plan, each) == digest(plan, each) for each in pending)

        began = time.time()
        while (waited := time.time() - began) < (deadline - began) / 2:
            if not ((self._journal.state.outbox and waited < _REPORT_SECONDS) or (is_supervised and is_publishing())):
                return
            time.sleep(0.01)

    def _obtain(self, plan: Plan, measured: keys.Factors, state: AgentState, deadline: float) -> Plan:
        # More launches than starts means that one crashed before it asked for a cache.
        restarted = self._workspace.server_launches() > state.starts + 1 or digest(plan, state.start) in state.keys
        try:
            plan = in_background(lambda: self._with_inputs(plan, measured)).result(deadline - time.time())
            if (lazy := self._measure(plan, plan.inputs, deadline)) is None:
                return replace(plan, grant=replace(plan.grant, reason=Reason.SLOW_DISK))
            plan = replace(plan, factors=plan.factors | lazy)
            plan = replace(
                plan, grant=replace(plan.grant, key=keys.key_of(keys.relevant(plan.factors, plan.grant.ignored)))
            )
            request = AcquireRequest(plan.start, plan.factors, restarted, state.next_start_cold, state.avoid)
            grant = in_background(lambda: self._registry.acquire(request)).result(deadline - time.time())
            if grant.offer and not plan.inputs:
                grant = replace(grant, offer=None, reason=Reason.DAMAGED, detail=_NO_INPUTS)
            plan = replace(plan, grant=grant, suspect=plan.suspect or grant.suspect, may_use_own=grant.may_use_own)
            plan = replace(plan, probe_has_failed=plan.probe_has_failed or grant.probe_has_failed)
            if grant.offer is None:
                return self._borrow(plan, request, deadline) if grant.reason is Reason.NO_ENTRY else plan
            staged = self._stager.take(grant.offer, grant.limits, deadline - time.time())
            return replace(self._hand_over(plan, staged), may_use_own=False)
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

    def _with_inputs(self, plan: Plan, measured: keys.Factors) -> Plan:
        """Asks what cold starts have loaded later. If the reply changes the factors by `ignoreFactors`, asks again."""
        reply = self._registry.inputs(InputsRequest(plan.factors))
        if (factors := open_mappings.folded(measured, reply.ignored)) != plan.factors:
            reply = self._registry.inputs(InputsRequest(factors))
        return replace(plan, factors=factors, inputs=reply.inputs, grant=replace(plan.grant, ignored=reply.ignored))

    def _measure(self, plan: Plan, inputs: list[str], deadline: float) -> keys.Factors | None:
        """The `lazy_code` factors that those inputs have in this pod. None if they were not hashed in time."""
        if not inputs:
            return {}
        folder, request = self._workspace.start_folder(plan.start), Inspect(task="measure", inputs=inputs)
        with suppress(TimeoutError, InvalidMessageError):
            found = hook_messages.inspect(folder, request, deadline - time.time())
            return found["factors"] if found else None
        return None

    def _borrow(self, plan: Plan, request: AcquireRequest, deadline: float) -> Plan:
        """If that fails, the start is the plain miss that it would have been."""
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
        lazy = self._measure(plan, inputs, deadline)
        return lazy is not None and loan.code.items() <= keys.code(plan.factors | lazy).items()

    def _hand_over(self, plan: Plan, staged: Staged) -> Plan:
        self._workspace.clear(layout.STAGED)
        self._workspace.hand_over(staged.path, self._workspace.shared.folder(layout.STAGED), plan.start)
        return replace(plan, staged=True, restore_seconds=staged.seconds, restored_bytes=staged.stored_bytes)
