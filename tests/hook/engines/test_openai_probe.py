"""The probe, against an application that answers as told. tests/vllm has it against vLLM's own."""

import asyncio
import json
import threading

import pytest

from warmstart_hook import redaction
from warmstart_hook.engines import openai_probe

LOGPROBS = {"tokens": ["a"], "token_logprobs": [-1.0], "top_logprobs": [{"b": float("nan")}]}


class Application:
    """Like Starlette's, it puts its routes behind its middleware, which here refuses everyone."""

    def __init__(self, reply):
        self.user_middleware, self.reply, self.asked = ["authentication"], reply, []

    def build_middleware_stack(self):
        async def routes(scope, receive, send):
            status, body = (401, b"") if self.user_middleware else (200, b'{"data": [{"id": "served-name"}]}')
            if status == 200 and scope["method"] == "POST":
                self.asked.append((dict(scope["headers"]), json.loads((await receive())["body"])))
                status, body = self.reply or await receive()
            await send({"type": "http.response.start", "status": status})
            await send({"type": "http.response.body", "body": body})

        return routes


def ask(reply, ranks=(None,)):
    app = Application(reply)

    async def scenario():
        client = openai_probe.Client(app, asyncio.get_running_loop())
        return await asyncio.to_thread(openai_probe.probe, client, ranks, {"logprobs": 5, "tokenizer": True})

    message = asyncio.run(scenario())
    assert app.user_middleware == ["authentication"]
    return message, app.asked


def test_each_data_parallel_rank_is_asked_below_the_middleware_by_the_server_s_own_name():
    completion = {"choices": [{"logprobs": LOGPROBS, "prompt_token_ids": [7, 8]}]}
    message, asked = ask((200, json.dumps(completion).encode()), ranks=[4, 5])
    answers = 2 * [[{"token": "a", "top": {"a": -1.0, "b": None}}]]
    assert (message["result"], message["answers"], message["prompt_tokens"]) == ("answered", answers, [7, 8])
    assert [(headers[b"x-data-parallel-rank"], body["model"], body["temperature"]) for headers, body in asked] == [
        (rank, "served-name", 0) for rank in (b"4", b"5")
    ]


@pytest.mark.parametrize(
    ("reply", "result"),
    [
        ((500, b"EngineDeadError"), "failed"),
        ((400, b"Out of range float values are not JSON compliant: nan"), "failed"),
        ((401, b"sesame-key is wrong"), "unsupported"),
        ((404, b"Not Found"), "unsupported"),
        ((429, b"busy"), "inconclusive"),
        ((503, b"scaling"), "inconclusive"),
        ((200, b"<html>"), "inconclusive"),
        ((200, b'{"choices": []}'), "inconclusive"),
        (None, "inconclusive"),
    ],
)
def test_a_failure_is_a_verdict_a_refusal_leaves_it_to_the_warm_up_and_silence_is_none(reply, result, monkeypatch):
    monkeypatch.setattr(redaction, "_known", {"sesame-key"})
    monkeypatch.setattr(openai_probe, "_TIMEOUT_SECONDS", 60 if reply else 0.5)
    message, _ = ask(reply)
    assert message["result"] == result
    assert "sesame-key" not in message["detail"]


@pytest.mark.parametrize("verdict_comes", [True, False])
def test_clients_wait_for_the_verdict_but_not_for_ever(monkeypatch, verdict_comes):
    monkeypatch.setattr(openai_probe, "_HOLD_SECONDS", 600 if verdict_comes else 0.3)
    judged, served = threading.Event(), []

    async def app(scope, receive, send):
        served.append(scope["type"])

    async def scenario():
        gated = openai_probe.hold_requests(app, judged)
        client = asyncio.create_task(gated({"type": "http"}, None, None))
        await asyncio.sleep(0)
        await gated({"type": "lifespan"}, None, None)
        if verdict_comes:
            judged.set()
        await asyncio.wait_for(client, 30)

    asyncio.run(scenario())
    assert served == ["lifespan", "http"]
