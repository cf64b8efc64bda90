"""Whether a start reached all the steps that prove a cache, and which it missed. Pure functions."""

from warmstart_agent.pod.hook_messages import Observed
from warmstart_agent.pod.state import Plan


def may_hide_a_server(plan: Plan) -> bool:
    """Whether this release of the engine could start a server that the hook does not notice."""
    points = plan.engine["patch_points"]
    return bool(points["server"]) and set(points["server"]) <= set(points["missing"])


def can_be_probed(plan: Plan) -> bool:
    points = plan.engine["patch_points"]
    return points["probe"] not in points["missing"]


def is_probed(seen: Observed) -> bool:
    """Whether the probe has a result, from each data-parallel rank that has a server of its own."""
    ranks = {joined["data_parallel_rank"] for joined in seen.joined}
    return seen.probe is not None and (not seen.probe["ranks"] or ranks <= set(seen.probe["ranks"]))


def reached(plan: Plan, seen: Observed, announced: list[str]) -> list[str]:
    """The patch points that the start passed. `announced` are those from before its first worker."""
    points = plan.engine["patch_points"]
    names = [name for name in announced if name in points["server"]]
    names += [name for warm in seen.warm for name in warm["reached"]]
    return list(dict.fromkeys([*names, points["probe"]] if names and seen.probe else names))[:32]


def why_unproven(plan: Plan, seen: Observed, has_server: bool) -> str:
    """Why a start that did not fail proves nothing. Empty if it is proven."""
    release, points = plan.engine["release"], plan.engine["patch_points"]
    if seen.probe and seen.probe["result"] == "inconclusive":
        return seen.probe["detail"] or "the probe got no answer"
    if not seen.all_warm:
        return f"a worker of {release} never reached {points['warm_up']}"
    if is_probed(seen):
        return ""
    if has_server:
        return f"{release} never reached {points['probe']}, so it was not probed"
    return "the hook cannot tell whether the engine has a server to probe" if may_hide_a_server(plan) else ""


def missing_patch_points(plan: Plan) -> str:
    missing = " and ".join(plan.engine["patch_points"]["missing"])
    return missing and f"{plan.engine['release']} lacks the patch point {missing}, so look for a newer warmstart"
