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

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from warmstart.model.messages import BoundedFactors
from warmstart_hook import redaction
from warmstart_hook.factors.flattening import NOTHING, flatten, matcher


@pytest.fixture(autouse=True)
def no_known_secrets(monkeypatch):
    monkeypatch.setattr(redaction, "_known", set())


@dataclasses.dataclass
class Config:
    mode: object = None
    port: int = 0
    hf_token: str = ""


def test_a_configuration_becomes_named_strings_with_no_address_in_them():
    mode = enum.Enum("Mode", "FAST").FAST
    value = {"a": Config(mode, 80), "ops": {"y", "x"}, "sizes": [2, 1], "f": len, "p": Path("/m"), "o": object()}
    assert flatten("c", value, matcher(["*.port"])) == {
        "c.a.mode": "FAST",
        "c.ops": '["x", "y"]',
        "c.sizes": '["2", "1"]',
        "c.f": "builtins.len",
        "c.p": "/m",
        "c.o": "builtins.object",
    }


def test_each_of_vllm_s_hundreds_of_variables_keeps_its_name():
    assert flatten("env", {f"V{number}": number for number in range(400)}, NOTHING)["env.V399"] == "399"


def test_secrets_are_no_factors_and_are_scrubbed_from_others():
    value = {"a": Config(hf_token="hf_abcdefgh"), "url": "s3://k:s@b/m?sig=1", "note": "hf_abcdefgh", "max_token": 5}
    found = flatten("c", value, matcher(["c.a.mode", "c.a.port"]))
    assert found == {"c.url": "s3://***@b/m?***", "c.note": "***", "c.max_token": "5"}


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


def test_a_url_s_query_is_not_stored_and_its_signature_does_not_count():
    ours, theirs = (flatten("c", f"https://b/m?revision=secret-7&X-Amz-Signature={n}", NOTHING) for n in (1, 2))
    assert ours == theirs
    assert "secret-7" not in ours["c"]


@pytest.mark.parametrize(
    "make",
    [
        lambda secret: {"headers": {"Proxy-Authorization": f"Basic {secret}"}},
        lambda secret: {"pwd": secret},
        lambda secret: {"signingKeys": [secret]},
        lambda secret: {"watermark": {"key": int(secret)}},
        lambda secret: {"a name that no list has": f"x{secret}"},
        lambda secret: {"blob": secret.encode()},
        lambda secret: {"login": Hidden(f"me:{secret}")},
    ],
)
def test_free_form_text_is_stored_as_a_digest_that_still_differs(make):
    ours, theirs, again = (flatten("c", make(each), NOTHING, NOTHING) for each in ("15485863", "32452843", "15485863"))
    assert "15485863" not in json.dumps(ours)
    assert ours == again != theirs


def test_what_is_known_to_be_safe_keeps_its_text_and_so_its_key():
    value = {"model": "org/name", "kv_cache_dtype": "fp8_e4m3", "x": "bfloat16", "version": "1.2rc1", "batch": 8}
    value |= {"num_key_value_heads": 8, "sizes": [1, 2], "eos_token": "</s>", "max_bytes": 1 << 40, "key": None}
    assert flatten("c", value, NOTHING, NOTHING) == flatten("c", value, NOTHING)


def test_a_defined_setting_is_clear_and_a_mapping_within_it_is_not():
    found = flatten("c", Config(mode=Config(port="any text", mode={"note": "any text"})), NOTHING, NOTHING)
    assert (found["c.mode.port"], found["c.mode.mode.note"][:7]) == ("any text", "sha256:")
