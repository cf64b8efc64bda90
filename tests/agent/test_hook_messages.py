"""The engine's user writes the mailbox, so the agent must come through whatever is in it."""

import json
import os
import random
import time

import msgspec
import pytest

from warmstart.model.messages import Report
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
        "identity": {"launched_at": now, "deadline": now + 12, "factors": {"a": "b"}, "gpus": 1, "skip": None},
        "joined-0": {"differs": []},
        "applied": {"at": now, "restored": False, "problem": ""},
        "warm-0": {"at": now, "waited": 0, "compiling": 1, "loaded": 0, "compiled": 1, "weights": "w"},
        "probe-0": {"at": now, "result": "answered", "answers": [[{"token": "t", "top": {"t": -1.0}}]]},
        "error-0": {"at": now, "trace": "Error", "in_compiler": False},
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
    assert (bench.agent.state.plan.start, bench.agent.state.concluded) == (start, True)


def assert_unharmed(bench, starts, caplog):
    bench.agent.close(60)
    assert [report.start for report in bench.reports] == starts
    assert [record.message for record in caplog.records if record.exc_info] == []
    for report in bench.reports:  # The gateway would take it.
        msgspec.json.decode(msgspec.json.encode(report), type=Report)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 8))])
def test_each_start_gets_one_valid_report_whatever_its_messages_hold(bench, caplog, seed):
    chance, starts = random.Random(seed), []
    for _ in range(60):
        messages = honest()
        if chance.random() < 0.7:
            del messages["error-0"]
        for name in chance.sample(list(messages), chance.randint(1, 2)):
            messages[name] = mutated(messages[name], chance)
        starts.append(bench.begin({name: encoded(message, chance) for name, message in messages.items()})[0])
        conclude(bench, starts[-1])
    assert_unharmed(bench, starts, caplog)
    assert {"miss", "failed", "skipped"} == {report.outcome for report in bench.reports}


@pytest.mark.parametrize("name", [*honest(), "fault-0", "hang-0", layout.ALIVE, layout.DECISION, layout.VERDICT])
def test_a_link_a_pipe_or_a_folder_in_a_message_s_place_is_not_read(bench, caplog, name):
    secret = bench.workspace.private / "token"
    secret.write_text(json.dumps({"at": 0, "trace": "the agent's token", "in_compiler": False}))
    starts = []
    for make in (lambda path: os.symlink(secret, path), os.mkfifo, os.mkdir):
        start, _ = bench.begin({each: json.dumps(body).encode() for each, body in honest().items() if each != name})
        make(bench.workspace.path / layout.STARTS / start / name)
        conclude(bench, start)
        starts.append(start)
    assert_unharmed(bench, starts, caplog)
    assert "the agent's token" not in repr(bench.reports)
    assert "the agent's token" in secret.read_text()
