"""How settings become factors."""

import array
import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import functools
import json
import re
from pathlib import Path
from types import SimpleNamespace
from typing import Literal

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from warmstart.model.messages import BoundedFactors
from warmstart_agent.identify.open_mappings import folded
from warmstart_hook.identify import flattening
from warmstart_hook.identify.flattening import NOTHING, flatten, matcher


@dataclasses.dataclass
class Config:
    """As one of the engine's own."""

    __module__ = "vllm.config"
    mode: object = None
    port: int = 0
    backend: Literal["fast", "slow"] | str = "fast"


def stored(settings, ignored=()):
    """A program's factors, as they leave the pod."""
    return folded(flattening.settings("config", settings), ignored)


def test_what_the_engine_declares_is_clear_if_it_is_a_number_or_one_of_a_fixed_set():
    mode = enum.Enum("Mode", "FAST").FAST
    value = SimpleNamespace(a=Config(mode, 80), sizes=[2, 1 << 40], f=len, model="org/name", on=True, none=None)
    assert flatten("c", value, matcher(["*.port"])) == {
        "c.(type)": "types.SimpleNamespace",
        "c.a.mode": "FAST",
        "c.a.backend": "fast",
        "c.sizes": "[2, 1099511627776]",
        "c.f": "builtins.len",
        "c.model": "org/name",
        "c.on": "true",
        "c.none": "null",
    }


@pytest.mark.parametrize("text", ["my-own", Path("/my-own"), b"my-own", ["my-own"], {"my-own": 1}, Config("my-own")])
def test_any_other_text_of_the_engine_s_is_a_digest(text):
    assert "my-own" not in json.dumps(folded(flatten("config", Config(backend=text)), []))


def test_each_of_vllm_s_hundreds_of_variables_keeps_its_name():
    found = flattening.settings("env", {f"V{number}": number << 20 for number in range(400)}, are_declared=True)
    assert found["env.V399"] == str(399 << 20)


def test_an_entry_of_a_mapping_can_be_ignored_though_the_mapping_is_one_digest():
    first, second = ({"extra": {"pod": {"id": number}, "kernel": "fast"}} for number in (1, 2))
    assert list(stored(first)) == ["config.extra"]
    assert stored(first) != stored(second)
    assert stored(first, ["config.extra.pod.*"]) == stored(second, ["config.extra.pod.*"])
    assert stored(first, ["config.extra.pod.*"]) == stored({"extra": {"kernel": "fast"}})


@pytest.mark.parametrize("build", [lambda end: "x" * 5000 + end, lambda end: {**dict.fromkeys(range(5000)), "z": end}])
def test_a_difference_counts_however_deep_in_a_large_value_it_lies(build):
    ours, theirs = (flatten("c", build(end), NOTHING) for end in "ab")
    assert ours != theirs
    assert msgspec.convert(ours, BoundedFactors) == ours


def test_a_configuration_that_holds_itself_has_an_end():
    config = Config()
    config.mode = config
    assert flatten("c", config, NOTHING)["c.mode"].endswith("Config")


_texts = st.text(st.characters(), max_size=400)
_values = st.recursive(
    st.none() | st.booleans() | st.floats() | st.binary() | _texts,
    lambda inner: st.lists(inner) | st.dictionaries(_texts, inner),
    max_leaves=8,
)


@given(_values)
def test_the_agent_accepts_the_factors_of_any_configuration(value):
    found = flatten("config", value, NOTHING)
    assert msgspec.json.decode(msgspec.json.encode(found), type=BoundedFactors) == found


class Hidden:
    def __init__(self, bits):
        self.name, self._bits = "same", bits


class Slotted:
    __slots__ = ("bits",)

    def __init__(self, bits):
        self.bits = bits

    def method(self): ...


def nested(value, depth):
    return nested({"in": value}, depth - 1) if depth else value


@pytest.mark.parametrize(
    "make",
    [
        lambda n: range(1, n),
        lambda n: slice(n),
        lambda n: array.array("i", [1, n]),
        lambda n: bytearray([n]),
        lambda n: collections.deque([n]),
        lambda n: complex(0, n),
        lambda n: decimal.Decimal(n) / 10,
        lambda n: fractions.Fraction(1, n),
        lambda n: datetime.timedelta(n),
        lambda n: re.compile("a" * n),
        lambda n: functools.partial(round, ndigits=n),
        lambda n: lambda x: x * n,
        lambda n: (lambda x: x + 2) if n == 2 else (lambda x: x + 5),
        lambda n: json if n == 2 else re,
        lambda n: Slotted(n).method,
        lambda n: nested(n, 15),
        lambda n: f"https://models.example/m?revision={n}",
        lambda n: [f"https://models.example/m?revision={n}&X-Amz-Signature=1"],
        lambda n: {"eos_token": "end" * n},
        lambda n: {"think_token": f"<|think{n}|>"},
        Hidden,
        Slotted,
    ],
)
def test_values_of_any_type_that_differ_give_other_factors_and_equal_ones_the_same(make):
    first, other, again = (flatten("c", {"x": make(number)}, NOTHING) for number in (2, 5, 2))
    assert first == again != other


def test_a_value_that_cannot_be_read_never_repeats():
    value = (number for number in range(3))
    assert flatten("c", value, NOTHING) != flatten("c", value, NOTHING)
    assert flatten("c", nested(1, 100), NOTHING) != flatten("c", nested(2, 100), NOTHING)


@given(_values, _values)
def test_settings_that_differ_never_share_their_factors(first, second):
    if repr(first) != repr(second) and first != second:
        assert stored({"x": first}) != stored({"x": second})


@pytest.mark.parametrize(
    "pair", [(1, "1"), ("true", True), ({1: 0}, {"1": 0}), ({"a.b": 1}, {"a": {"b": 1}}), ({"a": {}}, {}), ([{}], [[]])]
)
def test_values_that_are_spelt_alike_differ(pair):
    assert stored({"x": pair[0]}) != stored({"x": pair[1]})


@pytest.mark.parametrize(
    "make",
    [
        lambda secret: {"headers": {"Proxy-Authorization": f"Basic {secret}"}},
        lambda secret: {"api_keys": {f"sk-{secret}": "alice"}},
        lambda secret: {"keys": [{secret: True}]},
        lambda secret: {f"sk-{secret}": "alice"},
        lambda secret: {"pin": int(secret)},
        lambda secret: {"model": f"s3://me:a/{secret}@models/m"},
        lambda secret: {"model": f"me:{secret}@models/m"},
        lambda secret: {"dtype": secret, "pooling_token": secret},
        lambda secret: {"blob": secret.encode()},
        lambda secret: {"login": Hidden(f"me:{secret}")},
        lambda secret: {"login": SimpleNamespace(**{f"u{secret}": 1})},
    ],
)
def test_a_program_s_text_is_stored_as_a_digest_that_still_differs(make):
    ours, theirs, again = (stored(make(each)) for each in ("15485863", "32452843", "15485863"))
    assert "15485863" not in json.dumps(ours)
    assert ours == again != theirs


def test_a_program_s_model_and_short_numbers_are_clear():
    assert stored({"model": "org/name", "batch": 8, "scale": 0.5, "sizes": (1, 2)}) == {
        "config.model": "org/name",
        "config.batch": "8",
        "config.scale": "0.5",
        "config.sizes": "[1, 2]",
    }
