"""The commands that read and change a store, on entries that the toy engine made."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness.tools import ROOT

ODD_MODEL = "[bold]m[/x] \x1b[31m"
ODD_DIGEST = "sha256:ef4097c971c06d84a92d1dff99ce2870"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("entries")
    options = ["--store", folder / "store", "--workdir", folder / "work", "--report", folder / "report"]
    (folder / "policy").write_text("shareBytecode: false")
    options += ["--policy", folder / "policy"]
    for model in ("small", "small", "small", ODD_MODEL):
        command = [sys.executable, "-m", "warmstart_cli", "run", *options, "--", sys.executable, "toy_engine.py"]
        environment = {**os.environ, "TOY_MODEL": model, "TOY_EXIT": "0"}
        subprocess.run(command, env=environment, cwd=ROOT / "harness/programs", check=True, capture_output=True)
    return folder


@pytest.fixture
def starts(made, warmstart):
    shutil.copytree(made / "store", "store")
    return [json.loads(line) for line in (made / "report").read_text().splitlines()]


def states(warmstart):
    return {entry["key"]: entry["state"] for entry in json.loads(warmstart("ls", "--json").stdout)}


def test_ls_and_show_tell_an_entrys_life_and_an_odd_name_is_a_digest(warmstart, starts):
    heading, odd, small = warmstart("ls").stdout.splitlines()[:3]
    assert heading.split()[:4] == ["KEY", "NAMESPACE", "STATE", "MODEL"]
    assert small.split()[:4] == [starts[0]["key"][:12], "_local", "Validated", "small"]
    assert ODD_DIGEST in odd
    shown = warmstart("show", starts[0]["key"][:6].upper()).stdout
    assert f"published by {starts[0]['pod']}" in shown
    assert f"validated by {starts[1]['pod']}" in shown
    assert shown.partition("PHASE")[0].strip().splitlines()[-1].split()[2:] == [starts[2]["pod"], "hit", "validated"]


def test_explain_names_the_factor_for_a_pod_a_key_and_two_keys(warmstart, starts):
    small, odd = starts[0]["key"], starts[3]["key"]
    expected = [{"factor": "config.model", "theirs": "small", "ours": ODD_DIGEST}]
    for subject in ([starts[3]["pod"]], [odd[:8]], [odd, small]):
        assert json.loads(warmstart("explain", *subject, "--json").stdout)["differences"] == expected
    assert "neither a pod" in warmstart("explain", "nobody", code=3).stderr


def test_quarantine_release_and_discard(warmstart, starts):
    key = starts[0]["key"]
    warmstart("quarantine", key[:8])
    assert states(warmstart)[key] == "Quarantined"
    warmstart("release", key[:8])
    assert states(warmstart)[key] == "Validated"
    warmstart("release", key[:8], "--discard")
    assert states(warmstart)[key] == "Empty"
    for wrong in ("", "zz"):
        assert "`warmstart ls` lists them" in warmstart("quarantine", wrong, code=3).stderr


def test_verify_finds_a_changed_byte_and_only_there(warmstart, starts):
    assert warmstart("verify").stdout.count("intact") == 2
    next(path for path in Path("store/v1/_local/data", starts[0]["key"]).rglob("*") if path.is_file()).write_text("x")
    assert "FAIL" in warmstart("verify", code=1).stdout
    warmstart("verify", starts[3]["key"])


def test_a_dry_run_names_what_gc_then_does(warmstart, starts):
    Path("policy.yaml").write_text("retention: {maxBytes: 1}")
    before = states(warmstart)
    planned = warmstart("gc", "--policy", "policy.yaml", "--dry-run", "--json").stdout
    assert states(warmstart) == before
    assert warmstart("gc", "--policy", "policy.yaml", "--json").stdout == planned
    assert set(states(warmstart).values()) == {"Empty"}


def test_another_user_sees_entries_as_untrusted_until_given_the_public_key(warmstart, starts, monkeypatch):
    public = warmstart("key").stdout.strip()
    monkeypatch.setenv("XDG_CONFIG_HOME", os.path.abspath("other"))
    assert set(states(warmstart).values()) == {"Untrusted"}
    monkeypatch.setenv("WARMSTART_TRUSTED_KEYS", public)
    assert set(states(warmstart).values()) == {"Validated", "Candidate"}
    assert Path("other/warmstart/signing-key.pem").stat().st_mode & 0o777 == 0o600


def test_a_users_mistakes_get_a_sentence(warmstart):
    Path("mine").mkdir()
    Path("mine/shared").write_text("keep")
    assert "is not a program" in warmstart("run", "--", "no-such-program", code=3).stderr
    assert "holds other files" in warmstart("run", "--workdir", "mine", "--", "true", code=3).stderr
    assert signal.SIGTERM not in signal.pthread_sigmask(signal.SIG_BLOCK, [])
    assert "s3://BUCKET/PREFIX" in warmstart("ls", "--store", "gs://bucket", code=3).stderr
    assert "set KUBECONFIG" in warmstart("doctor", code=3).stderr
    assert Path("mine/shared").read_text() == "keep"


def test_the_shell_completes_commands(warmstart):
    script = warmstart("completion", "bash").stdout
    program = Path(sys.executable).with_name("warmstart")
    line = (
        f'{script}\nCOMP_WORDS=(warmstart qu); COMP_CWORD=1; _warmstart_completion {program}; echo "${{COMPREPLY[@]}}"'
    )
    assert subprocess.run(["bash", "-c", line], capture_output=True, text=True).stdout == "quarantine\n"


def test_show_and_explain_give_a_starts_phases_beside_the_cold_starts(warmstart, starts):
    hit = starts[2]
    for *arguments, heading in (("show", hit["key"], [hit["pod"]]), ("explain", hit["pod"], ["THIS", "START"])):
        table = warmstart(*arguments).stdout.partition("PHASE")[2].splitlines()
        assert table[0].split() == [*heading, "COLD", "START"]
        assert [line.split()[0] for line in table[1:8]] == [
            *["imports", "wait", "weights", "compile", "warm-up", "probe", "Ready"]
        ]
        ready = [f"{start['timings']['ready_seconds']:.1f}" for start in (hit, starts[0])]
        assert table[7].split()[1::2] == ready


def test_an_entry_is_pinned_and_is_deleted_only_once_it_is_not(warmstart, starts):
    key = starts[0]["key"]
    warmstart("pin", key[:8])
    assert "Pinned:    yes" in warmstart("show", key).stdout
    assert "unpin" in warmstart("delete", key, code=3).stderr
    warmstart("unpin", key)
    assert json.loads(warmstart("delete", key, "--json").stdout).items() >= {"key": key, "action": "deleted"}.items()
    assert list(states(warmstart)) == [starts[-1]["key"]]
