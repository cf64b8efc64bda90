from warmstart_operator.injection.pauses import Pauses


def test_a_pause_is_one_namespaces_and_one_images_until_three_namespaces_have_it():
    one = Pauses("agent:1", {"a": 10})
    assert one.cover("a", "agent:1", 9)
    assert not any([one.cover("b", "agent:1", 9), one.cover("a", "agent:2", 9), one.cover("a", "agent:1", 11)])
    assert Pauses("agent:1", dict.fromkeys("abc", 10)).cover("d", "agent:1", 9)
