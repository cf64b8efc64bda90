"""Which of a store's folders a CompileCache looks after."""

import pytest

from tests.core.world import World
from warmstart.registry.signing import Keyring, new_private_key
from warmstart_operator.api.crds import CacheSpec, StoreSpec
from warmstart_operator.caches import Cache


def spec(prefix="", **fields):
    return CacheSpec(store=StoreSpec(builtin=True, prefix=prefix), **fields)


@pytest.mark.parametrize(
    ("own", "others", "expected"),
    [
        (spec(namespaces=["kept"]), [], {"kept", "dropped", "_shared"}),
        (spec(namespaces=["a", " kept"]), [None], {"kept"}),
        (spec(share_across_namespaces=True), [], {"kept", "dropped", "_shared"}),
        (spec(namespaces=["kept"]), [spec(namespaces=["drop*"])], {"kept", "_shared"}),
        (spec(namespaces=["kept"]), [spec("elsewhere")], {"kept", "dropped", "_shared"}),
        (spec(namespaces=["kept"], read_namespaces=["dropped"]), [], {"kept", "_shared"}),
        (spec(), [], {"kept", "dropped", "_shared", "trusted", "strange"}),
    ],
)
def test_it_takes_on_what_its_cluster_left_behind_and_nothing_of_anothers(tmp_path, own, others, expected):
    world, (trusted, strange) = World(tmp_path), (Keyring(new_private_key()) for _ in range(2))
    world.keyring = Keyring(new_private_key(), [trusted.public])
    world.configure()
    for namespace in ("kept", "dropped", "_shared", "_local"):
        world.candidate(namespace=namespace)
    for namespace, keyring in {"trusted": trusted, "strange": strange}.items():
        world.candidate(namespace=namespace, registry=world.replica(keyring))
    cache = Cache("default", "1", own, opened=world.registry, foreign_keys=frozenset([trusted.public]))
    assert {scope.name for scope in cache.scopes(others)} == expected
