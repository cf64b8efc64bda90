"""A namespace that reads another's validated entries."""

from tests.core.world import FILES, KEY
from warmstart.model.messages import LinkRequest
from warmstart.reasons import Outcome, Reason
from warmstart.registry.paths import Scope
from warmstart.rules.blame import DAY


def reader(world, namespace="team"):
    return world.pod(namespace=namespace, reads=["staging"])


def test_a_download_can_finish_after_the_source_has_validated_a_new_generation(world, monkeypatch):
    old, pod = world.validated(namespace="staging"), reader(world)
    assert pod.ask().offer.generation == old
    world.pod(namespace="staging").publish({**FILES, "more": b"kernel"}, parent=old)
    assert world.pod(namespace="staging").run().outcome is Outcome.TRIAL
    monkeypatch.setattr(world.store, "link", lambda method, name, size: name)
    assert pod.session.link(LinkRequest(KEY, old, "0" * 64)) == Scope("staging").generation(KEY, old) + "0" * 64


def test_a_strike_is_kept_by_the_reader_and_keeps_that_generation_from_it_for_a_week(world):
    generation = world.validated(namespace="staging")
    before, pod = world.objects(), reader(world)
    assert pod.ask().offer
    pod.crash(), pod.run()
    [entry] = world.registry.catalog.entries([Scope("team")])
    assert [(each.what, each.generation) for each in entry.record.evidence] == [("strike", generation)]
    assert entry.view(world.now).model == "tiny" and before.items() <= world.objects().items()
    assert (reader(world).ask().reason, reader(world).session.prefetch().offers) == (Reason.NO_ENTRY, [])
    assert reader(world, "other").ask().offer
    world.now += 7 * DAY
    assert reader(world).ask().offer
