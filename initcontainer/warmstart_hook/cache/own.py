"""Links the entries of a cache that the user has baked into the image, or mounted, into a cold start's tree.

The libraries then find them where they lie, with the absolute paths that they embed. What the engine compiles goes
into the tree, beside the links. Links are never published.
"""

from __future__ import annotations

import glob
import os
import time

from warmstart_hook import layout
from warmstart_hook.cache import environment, families

_MAX_SECONDS = 2.0


def link(live: str) -> bool:
    """Returns whether any of torch.compile's graphs were linked."""
    if os.environ.get(layout.OWN_CACHE_VARIABLE) == "off":
        return False
    deadline, has_graphs = time.monotonic() + _MAX_SECONDS, False
    known = {"XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or "~/.cache"}
    for family in (each for each in families.FAMILIES if each.entries):
        ((variable, ours),) = family.variables.items()
        default = family.default_folder
        for name, value in known.items():
            default = default.replace("$" + name, value)
        theirs = known[variable] = os.path.expanduser(environment.original(variable) or default)
        # A folder of entries is no entry. Linked, it would take in what the engine compiles.
        holders = {os.path.dirname(pattern) for pattern in family.entries}
        for pattern in family.entries if theirs else ():
            for entry in glob.iglob(os.path.join(glob.escape(os.path.abspath(theirs)), pattern)):
                within = os.path.relpath(entry, theirs)
                path = os.path.join(live, ours, within)
                if time.monotonic() > deadline:
                    return has_graphs
                if within not in holders and not os.path.lexists(path):
                    os.makedirs(os.path.dirname(path), exist_ok=True)
                    os.symlink(entry, path)
                    has_graphs |= family.torch_compile
    return has_graphs
