"""A person's changes to one entry. Each raises its error."""

from warmstart.admin import actions
from warmstart.errors import WarmstartError


def _change(registry, scope, key, **change):
    [error] = actions.change_all(registry, [(scope, key)], actions.Change(**change))
    if error:
        raise WarmstartError(error)


def quarantine(registry, scope, key, by, why):
    _change(registry, scope, key, action="quarantine", by=by, reason=why)


def release(registry, scope, key, by, *, discard):
    _change(registry, scope, key, action="release", by=by, discard=discard)


def pin(registry, scope, key, *, pinned):
    _change(registry, scope, key, action="pin" if pinned else "unpin")
