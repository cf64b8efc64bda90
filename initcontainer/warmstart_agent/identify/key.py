"""Completes the factors that the hook has measured, with the pod's role and the code that cold starts load later."""

import time
from contextlib import suppress

from msgspec.structs import replace

from warmstart.model import keys
from warmstart.model.client import RegistryClient
from warmstart.model.messages import InputsRequest
from warmstart_agent.identify import open_mappings
from warmstart_agent.pod import hook_messages
from warmstart_agent.pod.hook_messages import InvalidMessageError
from warmstart_agent.pod.state import Plan
from warmstart_hook.messages import Inspect
from warmstart_hook.shared_dir import SharedDir


def with_role(measured: keys.Factors, role: str, *, will_answer: bool) -> keys.Factors:
    """Adds the pod's role, and whether it can be probed. A start with no factors gets none."""
    added = {keys.FactorName.ROLE.value: role, keys.FactorName.PROBED.value: "" if will_answer else "false"}
    return measured and {**measured, **{name: each for name, each in added.items() if each}}


def with_inputs(plan: Plan, measured: keys.Factors, registry: RegistryClient) -> Plan:
    """Asks what cold starts have loaded later. If the reply changes the factors by `ignoreFactors`, asks again."""
    reply = registry.inputs(InputsRequest(plan.factors))
    if (factors := open_mappings.folded(measured, reply.ignored)) != plan.factors:
        reply = registry.inputs(InputsRequest(factors))
    return replace(plan, factors=factors, inputs=reply.inputs, grant=replace(plan.grant, ignored=reply.ignored))


def lazy_factors(start: SharedDir, inputs: list[str], deadline: float) -> keys.Factors | None:
    """Returns the `lazy_code` factors that those inputs have in this pod, or None if they were not hashed in time."""
    if not inputs:
        return {}
    with suppress(TimeoutError, InvalidMessageError):
        found = hook_messages.inspect(start, Inspect(task="measure", inputs=inputs), deadline - time.time())
        return found["factors"] if found else None
    return None
