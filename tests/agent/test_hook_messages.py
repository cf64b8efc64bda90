"""The engine's user can write to a start's folder, so the agent must survive whatever is in it."""

import json
import os
import random
import time

import msgspec
import pytest

from tests.agent import samples
from warmstart.model.reports import Report
from warmstart_agent.pod.state import Phase
from warmstart_hook import layout

ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1e308,
    1e11,
    2**64,
    "",
    "x" * 9000,
    "\ud800",
    "../..",
    "validated",
    [],
    [[]],
    {},
    {"": 0},
]


def honest():
    now = time.time()
    return {
        "identity": samples.request(),
        "joined-0": samples.joined(),
        "applied": samples.applied(at=now),
        "warm-0": samples.warmed_up(at=now),
        "inspected-0": samples.inspection(at=now),
        "probe-0": samples.probe(at=now),
        "error-0": samples.error(at=now),
    }


def mutated(value, chance):
    if isinstance(value, (dict, list)) and value and chance.random() < 0.9:
        key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[key] = mutated(value[key], chance)
        return value
    return chance.choice(ODD_VALUES)


def encoded(message, chance):
    data = json.dumps(message).encode()
    at = chance.randrange(len(data))
    damaged = [data[:at], data[:at] + chance.randbytes(2) + data[at:], b"[" * 100_000, b"NaN"]
    return chance.choice(damaged) if chance.random() < 0.05 else data


def conclude(bench, start):
    bench.agent.step()
    bench.agent.step()
    assert (bench.agent.start_id, bench.agent.phase) == (start, Phase.ENDED)


def assert_unharmed(bench, starts, caplog):
    bench.agent.close(60)
    assert [report.start for report in bench.reports] == starts
    assert [record.message for record in caplog.records if record.exc_info] == []
    for report in bench.reports:  # The gateway would take it.
        msgspec.json.decode(msgspec.json.encode(report), type=Report)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 8))])
def test_each_start_gets_one_valid_report_whatever_its_messages_hold(bench, caplog, seed):
    chance, starts = random.Random(seed), []
    for _ in range(75):
        messages = honest()
        if chance.random() < 0.7:
            del messages["error-0"]
        for name in chance.sample(list(messages), chance.choice((0, 1, 1, 2, 2))):
            messages[name] = mutated(messages[name], chance)
        starts.append(bench.begin({name: encoded(message, chance) for name, message in messages.items()})[0])
        conclude(bench, starts[-1])
    assert_unharmed(bench, starts, caplog)
    assert {"miss", "failed", "skipped"} == {report.outcome for report in bench.reports}


@pytest.mark.parametrize(
    ("name", "change", "reason", "kind", "named"),
    [
        ("identity", {"gpus": 1025}, "unknown-engine", "StartRequest", "`$.gpus`"),
        ("identity", {"factors": {"a": "x" * 301}}, "unknown-engine", "StartRequest", "length <= 300"),
        ("joined-0", {"differs": "a"}, "agent-error", "Joined", "`$.differs`"),
        ("applied", {"restored": None}, "agent-error", "Applied", "`$.restored`"),
        ("warm-0", {"compile_seconds": -1}, "cold-failure", "WarmedUp", "`$.compile_seconds`"),
        ("probe-0", {"waves": [{"name": "t"}]}, "agent-error", "ProbeResult", "missing required field `replies`"),
        ("error-0", {"kind": "x" * 8001}, "cold-failure", "WorkerError", "`$.kind`"),
    ],
)
def test_a_message_that_does_not_fit_its_type_is_named_in_the_report(bench, name, change, reason, kind, named):
    """No worker is alive here, so a start that is not known to have warmed up has failed."""
    sent = {each: body for each, body in honest().items() if each in (name, *set(honest()) - {"error-0"})}
    sent[name].update(change)
    conclude(bench, bench.begin({each: json.dumps(body).encode() for each, body in sent.items()})[0])
    bench.agent.close(60)
    [report] = bench.reports
    assert (report.reason, getattr(report, "proven", False)) == (reason, False)
    assert f"the hook's {kind} message is invalid" in report.message()
    assert named in report.message()


@pytest.mark.parametrize("name", [*honest(), "fault-0", "hang-0", layout.ALIVE, "decision", "verdict"])
def test_a_link_a_pipe_or_a_folder_in_a_message_s_place_is_not_read(bench, caplog, name):
    secret = bench.workspace.private / "token"
    secret.write_text(json.dumps(samples.error(kind="the agent's token")))
    starts = []
    for make in (lambda path: os.symlink(secret, path), os.mkfifo, os.mkdir):
        start, _ = bench.begin({each: json.dumps(body).encode() for each, body in honest().items() if each != name})
        make(bench.workspace.path / layout.STARTS / start / name)
        conclude(bench, start)
        starts.append(start)
    assert_unharmed(bench, starts, caplog)
    assert "the agent's token" not in repr(bench.reports)
    assert "the agent's token" in secret.read_text()
