"""Folds the entries of each open mapping into one factor. Their names may be secrets, and so stay in the pod."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from warmstart.model import keys


def folded(factors: Mapping[str, str], ignored: Sequence[str]) -> keys.Factors:
    """The hook names an entry `parent[path]`. To `ignoreFactors` it is `parent.path`."""
    plain: keys.Factors = {}
    entries: dict[str, keys.Factors] = defaultdict(dict)
    for name, value in factors.items():
        parent, is_entry, path = name.partition("[")
        if is_entry and parent.startswith(("config.", "env.")):
            entries[parent][f"{parent}.{path[:-1]}"] = value
        else:
            plain[name] = value
    kept = {parent: keys.relevant(each, ignored) for parent, each in entries.items()}
    return plain | {parent: keys.digest(keys.key_of(each)) for parent, each in kept.items() if each}
