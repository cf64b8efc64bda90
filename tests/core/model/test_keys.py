import hashlib

from hypothesis import given
from hypothesis import strategies as st

from warmstart.model import keys

factors = st.dictionaries(st.text('ab":,', max_size=3), st.text('ab":,', max_size=3), max_size=3)


def test_a_key_is_the_digest_of_canonical_json():
    assert keys.key_of({"b": "é", "a": "1"}) == hashlib.sha256(b'{"a":"1","b":"\\u00e9"}').hexdigest()


@given(factors, factors)
def test_keys_are_equal_exactly_when_no_factor_differs(ours, theirs):
    assert (keys.key_of(ours) == keys.key_of(theirs)) == (ours == theirs) == (not keys.differences(theirs, ours))


def test_patterns_ignore_whole_names_only():
    found = keys.relevant({"env.A": "", "env.AB": "", "env.a": "", "config.x.y": ""}, ["env.A", "config.x.*"])
    assert list(found) == ["env.AB", "env.a"]


def test_the_nearest_entry_has_the_fewest_differences():
    ours = {"a": "1", "b": "1"}
    assert keys.nearest(ours, {"far": {}, "near": {"a": "1"}}) == ("near", [keys.Difference("b", keys.ABSENT, "1")])
    assert keys.nearest(ours, {}) is None


def test_a_summary_is_short_and_puts_causes_before_what_is_derived_from_them():
    ours = {"config.compilation_config.sizes": "2", "config.dtype": "x" * 300, "env.A": "1"}
    summary = keys.summarize(keys.differences({}, ours), most=2)
    assert summary == f"dtype (absent) → {'x' * 28}…{'x' * 28}, env.A (absent) → 1, and 1 more"
