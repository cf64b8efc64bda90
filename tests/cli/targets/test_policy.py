import pytest

from warmstart.policy import Limits, Mode, Policy
from warmstart_cli.targets.policy_file import read_policy

TEXT = "# for the lab\nmode: Off\nlimits:\n  waitSeconds: 20\n"


@pytest.mark.parametrize(
    "saved",
    [
        TEXT,
        "\ufeff" + TEXT.replace("\n", "\r\n"),
        f"---\n{TEXT}---\n",
        '{"mode": "Off", "limits": {"waitSeconds": 20}}',
        TEXT + "retention:\n  # maxAgeDays: 365\nignoreFactors:\n",
    ],
    ids=["plain", "BOM and CRLF", "document marks", "JSON", "empty sections"],
)
def test_a_policy_is_read_however_it_was_saved(tmp_path, saved):
    (tmp_path / "policy").write_bytes(saved.encode())
    assert read_policy(str(tmp_path / "policy")) == Policy(mode=Mode.OFF, limits=Limits(wait_seconds=20))


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("mode: readonly", "write one of ReadWrite, ReadOnly, Observe, Off"),
        ("validation: jobs", "write one of Auto, Canary, Job"),
        ("limits: {waitSeconds: 0}", "$.limits.waitSeconds"),
        ("limits: {wait: 3}", "`wait` is none of maxBytes"),
        (
            "retention: {maxAgeDays: 365}\nmode: Off\nretention: {maxBytes: 5}",
            "`retention` is at line 1 and again at line 3",
        ),
        ("limits:\n  maxFiles: 1\n  'maxFiles': 2", "`maxFiles` is at line 2 and again at line 3"),
        ('{\n\t"limits": {},\n\t"limits": {}\n}', "`limits` is at line 2 and again at line 3"),
        ("retention:\n  maxAgeDays:", "$.retention.maxAgeDays"),
        ("retention:\nmaxAgeDays: 365", "`maxAgeDays` is none of mode"),
        ("mode: Observe\n---\nmode: ReadOnly", "holds 2 documents"),
    ],
)
def test_a_wrong_policy_is_refused_with_its_field(warmstart, tmp_path, text, told):
    (tmp_path / "policy").write_text(text)
    assert told in warmstart("ls", "--policy", "policy", code=3).output
