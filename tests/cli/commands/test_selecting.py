"""Commands that choose entries by model, image, workload and age."""

import json
import time

import pytest

from tests.core.world import FACTORS
from warmstart.model import keys
from warmstart.policy import Retention

ENTRIES = {
    "a": {"namespace": "team", "model": "org/large", "image": "vllm:bad", "workload": "Deployment/chat"},
    "b": {"namespace": "other", "model": "org/large", "image": "vllm:bad", "workload": "StatefulSet/chat"},
    "c": {"namespace": "team", "model": "org/small", "image": "vllm:good", "workload": "Deployment/embed"},
}


def factors_of(name):
    return {**FACTORS, "config.model_config.model": ENTRIES[name]["model"]}


@pytest.fixture
def filled(world):
    for (name, entry), days in zip(ENTRIES.items(), (10, 1, 0), strict=True):
        world.now = time.time() - days * 86400
        world.validated(factors=factors_of(name), **{each: entry[each] for each in ("namespace", "image", "workload")})
    return world


def listed(warmstart, *arguments):
    found = json.loads(warmstart("ls", "--json", *arguments).stdout)
    return {next(n for n, each in ENTRIES.items() if each["workload"] == e["workload"]): e for e in found}


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        (["--image", "vllm:bad"], "ab"),
        (["--model", "org/*", "--workload", "chat"], "ab"),
        (["--workload", "sts/chat"], "b"),
        (["--older-than", "2d"], "a"),
        (["--newer-than", "2d", "--image", "*bad"], "b"),
        ([keys.key_of(factors_of("a"))[:8]], "ab"),
        (["--image", ""], ""),
    ],
)
def test_selectors_narrow_each_other(warmstart, filled, arguments, names):
    assert "".join(sorted(listed(warmstart, *arguments))) == names


def test_ls_shows_who_published_and_the_totals(warmstart, filled):
    done = warmstart("ls")
    entries, by_namespace, by_model = (table.splitlines()[1:] for table in done.stdout.split("\n\n"))
    assert entries[0].split()[-3:] == ["Deployment/embed", "vllm:good", "-"]
    assert [line.split()[:2] for line in (*by_namespace, *by_model)] == [
        *(["team", "2"], ["other", "1"], ["org/large", "2"], ["org/small", "1"])
    ]
    assert "has room for 214.7 GB more" in done.stderr


def test_a_bad_image_is_quarantined_in_every_namespace_after_a_dry_run(warmstart, filled):
    before, short = filled.objects(), keys.key_of(factors_of("a"))[:12]
    planned = warmstart("quarantine", "--image", "vllm:bad", "--dry-run").stdout
    assert filled.objects() == before
    done = warmstart("quarantine", "--image", "vllm:bad").stdout
    assert planned.replace("Would quarantine", "Quarantined") == done
    assert [line.split()[1] for line in done.splitlines()] == [f"other/{short}", f"team/{short}"]
    assert {name: each["state"] for name, each in listed(warmstart).items()} == {
        **dict.fromkeys("ab", "Quarantined"),
        "c": "Validated",
    }


def test_a_delete_goes_on_past_a_pinned_entry_and_needs_a_selector(warmstart, filled):
    warmstart("pin", "--workload", "deploy/chat")
    for flags in (["--dry-run"], []):
        assert "pinned" in warmstart("delete", "--model", "org/large", *flags, code=3).stderr
    assert "give a KEY" in warmstart("delete", code=2).stderr
    assert "no entry matches" in warmstart("delete", "--model", "", code=3).stderr
    assert "as in 30d" in warmstart("delete", "--older-than", "30", code=2).stderr
    assert sorted(listed(warmstart)) == ["a", "c"]


def test_a_namespace_over_its_limit_loses_its_own_oldest_entry_and_pins_stop_its_publishes(warmstart, filled, tmp_path):
    most = listed(warmstart)["a"]["stored"] + 50
    (tmp_path / "policy").write_text(f"retention: {{maxBytesPerNamespace: {most}}}")
    warmstart("gc", "--policy", "policy")
    assert sorted(each["workload"] * bool(each["stored"]) for each in json.loads(warmstart("ls", "--json").stdout)) == [
        *("", "Deployment/embed", "StatefulSet/chat")
    ]
    warmstart("pin", "--model", "org/small")
    filled.configure(retention=Retention(max_bytes_per_namespace=100))
    assert [filled.pod(namespace=name).publish() for name in ("team", "other")] == ["blocked", "published"]
