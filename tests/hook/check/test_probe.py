"""The probe, against an application that answers as told. tests/real has it against the engines' own."""

import asyncio
import json
from types import SimpleNamespace

import pytest

from warmstart_hook.check.asgi_client import Client
from warmstart_hook.check.probe import Probe
from warmstart_hook.engines.sglang.dialect import SglangDialect
from warmstart_hook.engines.vllm.dialect import VllmDialect

COMPLETION = {
    "choices": [{"logprobs": {"tokens": ["a"], "token_logprobs": [-1.0], "top_logprobs": [{"b": float("nan")}]}}]
}
OPTIONS = {
    "pooling": False,
    "max_logprobs": 12,
    "max_tokens": 1000,
    "max_batch": 256,
    "vocabulary": 50_000,
    "top_k": True,
}
MODELS = {"data": [{"id": "served-name"}, {"id": "tuned", "parent": "served-name"}]}


class Application:
    """Like Starlette's, it puts its routes behind its middleware, which here refuses everyone."""

    def __init__(self, reply):
        self.user_middleware, self.reply, self.asked = ["authentication"], reply, []

    def build_middleware_stack(self):
        async def routes(scope, receive, send):
            status, body = (401, b"") if self.user_middleware else (200, json.dumps(MODELS).encode())
            if status == 200 and scope["path"] == "/tokenize":
                body = json.dumps({"tokens": list(range(1, 90))}).encode()
            elif status == 200 and scope["method"] == "POST":
                self.asked.append((dict(scope["headers"]), json.loads((await receive())["body"])))
                status, body = self.reply(scope["path"]) if callable(self.reply) else self.reply
            await send({"type": "http.response.start", "status": status})
            await send({"type": "http.response.body", "body": body})

        return routes


def ask(reply, dialect=None, ranks=(0,), widely=False, twice=False, **options):
    app = Application(reply)

    async def scenario():
        probe = Probe(Client(app), dialect or VllmDialect(None), list(ranks), {**OPTIONS, **options}, lambda: None)
        result = await probe.ask_one_question()
        return await probe.ask_widely(twice=twice) if widely else result

    message = asyncio.run(scenario())
    assert app.user_middleware == ["authentication"]
    return message, app.asked


def ok(body):
    return 200, json.dumps(body).encode()


def test_each_data_parallel_rank_is_asked_once_below_the_middleware_by_the_server_s_own_name():
    parallel = SimpleNamespace(data_parallel_size=8, data_parallel_external_lb=False, data_parallel_hybrid_lb=False)
    message, asked = ask(ok(COMPLETION), VllmDialect(parallel), ranks=[4, 5])
    steps = [reply["steps"] for wave in message["waves"] for reply in wave["replies"]]
    assert (message["result"], steps) == (
        "answered",
        2 * [[{"token": "a", "top": {"a": -1.0, "b": None}, "vector": []}]],
    )
    assert [(headers[b"x-data-parallel-rank"], body["model"], body["temperature"]) for headers, body in asked] == [
        (rank, "served-name", 0) for rank in (b"4", b"5")
    ]


@pytest.mark.parametrize("limit", [24, 1000, 131072])
def test_the_wide_questions_fit_the_model_and_escape_its_prefix_cache(limit):
    message, asked = ask(ok(COMPLETION), widely=True, max_tokens=limit)
    bodies = [body for _, body in asked]
    assert min(limit, 4096) - 16 <= max(len(body["prompt"]) for body in bodies) <= 4096
    assert max(len(body["prompt"]) + body["max_tokens"] for body in bodies) <= limit
    assert len({body["cache_salt"] for body in bodies}) == len(bodies)
    assert {"top_k", "top_p", "presence_penalty", "logprobs", "seed"} <= {name for body in bodies for name in body}
    assert {body.get("logprobs") for body in bodies} == {None, 0, 1, 2, 5, 10, 12}
    assert {body["model"] for body in bodies} == {"served-name", "tuned"}
    assert {len(wave["replies"]) for wave in message["waves"]} == {1, 8, 64}


def replies(message, name):
    return [reply for wave in message["waves"] if wave["name"] == name for reply in wave["replies"]]


def test_a_request_that_a_full_queue_refuses_is_asked_again():
    statuses = iter([200, 200, 200, *4 * [200, 503]])
    message, _ = ask(lambda _: ok(COMPLETION) if next(statuses, 200) == 200 else (503, b""), widely=True)
    assert [bool(reply["steps"]) for reply in replies(message, "a batch of 8")] == 8 * [True]


@pytest.mark.parametrize(("status", "has_step"), [(200, True), (400, True), (500, False)])
def test_sampled_requests_must_only_come_without_an_error(status, has_step):
    statuses = iter([*75 * [200], status])
    message, _ = ask(lambda _: (next(statuses, 200), json.dumps(COMPLETION).encode()), widely=True)
    assert all(reply["steps"] for reply in replies(message, "sampled requests")) is has_step


def test_an_adapter_s_answer_is_filed_under_its_weights(tmp_path, monkeypatch):
    monkeypatch.setitem(MODELS["data"][1], "root", str(tmp_path))
    questions = []
    for weights in ("a", "a", "b"):
        (tmp_path / "adapter_model.safetensors").write_text(weights)
        [reply] = replies(ask(ok(COMPLETION), widely=True)[0], "a LoRA adapter")
        questions.append(reply["question"])
    assert questions[0] == questions[1] != questions[2]


def test_a_model_that_only_scores_is_asked_at_its_own_route():
    message, asked = ask(
        lambda path: ok({"data": [{"data": [0.25]}]}) if path == "/pooling" else (404, b""), pooling=True
    )
    [[step]] = [reply["steps"] for wave in message["waves"] for reply in wave["replies"]]
    assert (abs(step["vector"][0]), any(step["vector"][1:]), "input" in asked[-1][1]) == (0.25, False, True)


@pytest.mark.parametrize(
    ("reply", "result"),
    [
        ((500, b"EngineDeadError: sesame"), "failed"),
        ((400, b"Out of range float values are not JSON compliant: sesame"), "failed"),
        ((401, b"sesame is wrong"), "unsupported"),
        ((404, b"Not Found"), "unsupported"),
        ((429, b"busy"), "inconclusive"),
        ((503, b"scaling"), "inconclusive"),
        ((200, b"<html>sesame"), "answered"),
        ((200, b'{"choices": [{"logprobs": null}]}'), "answered"),
    ],
)
def test_a_reply_with_no_tokens_is_classed_by_its_status_and_never_quoted(reply, result):
    message, _ = ask(reply)
    assert message["result"] == result
    assert not [reply for wave in message["waves"] for reply in wave["replies"] if reply["steps"]]
    assert "sesame" not in json.dumps(message)


GENERATED = {
    "meta_info": {
        "output_token_logprobs": [[0.0, 9, None], [-1.0, 3, None]],
        "output_top_logprobs": [[], [[-1.0, 3, None], [-2.0, 4, None]]],
    }
}


def sglang(ranks=1, **settings):
    usual = {"disaggregation_mode": "null", "skip_tokenizer_init": False, "nnodes": 1}
    return SglangDialect({**usual, **settings}, ranks, "nowhere", 1 << 16)


def test_sglang_is_asked_in_its_own_words_on_each_rank_and_past_its_prefix_cache():
    _, asked = ask(ok(GENERATED), sglang(2), ranks=[0, 1], widely=True)
    bodies = [body for _, body in asked]
    assert len({body["extra_key"] for body in bodies}) == len(bodies)
    assert {(body["routed_dp_rank"], body.get("lora_path")) for body in bodies} == {
        (rank, adapter) for rank in (0, 1) for adapter in (None, "tuned")
    }
    assert {name for body in bodies for name in body["sampling_params"]} == {
        *("max_new_tokens", "min_new_tokens", "ignore_eos", "temperature", "top_k", "top_p", "min_p", "sampling_seed"),
        *("presence_penalty", "frequency_penalty", "repetition_penalty", "logit_bias"),
    }
    assert sglang(32, nnodes=4).ranks([0]) == [*range(8), *range(8, 32, 3)]


@pytest.mark.parametrize(
    ("setting", "field"),
    [
        ("enable_deterministic_inference", "min_p"),
        ("enable_decoder_swa_bounded_replay", "logprob_start_len"),
        ("skip_tokenizer_init", "min_new_tokens"),
    ],
)
def test_sglang_is_not_asked_what_a_setting_rules_out(setting, field):
    def is_asked(value):
        _, asked = ask(ok(GENERATED), sglang(**{setting: value}), widely=True)
        return any(field in {**body, **body["sampling_params"]} for _, body in asked)

    assert (is_asked(False), is_asked(True)) == (True, False)


def test_sglang_gets_its_own_default_for_each_sampling_parameter_that_it_prefers_otherwise():
    _, asked = ask(ok(GENERATED), sglang(preferred_sampling_params={"min_new_tokens": 8, "n": 2, "temperature": 1}))
    [(_, body)] = asked
    assert body["sampling_params"].items() >= {"min_new_tokens": None, "n": 1, "temperature": 0}.items()


@pytest.mark.parametrize(
    ("device", "compiler", "header", "is_asked"),
    [
        ("cpu", "sh", "Python.h", True),
        ("cpu", "absent", "Python.h", False),
        ("cpu", "sh", "other.h", False),
        ("cuda", "absent", "other.h", True),
    ],
)
def test_sglang_is_asked_to_compile_its_sampler_only_where_it_can(
    monkeypatch, tmp_path, device, compiler, header, is_asked
):
    (tmp_path / header).touch()
    monkeypatch.setattr("sysconfig.get_path", {"include": str(tmp_path)}.get)
    monkeypatch.setenv("CXX", compiler)
    _, asked = ask(ok(GENERATED), sglang(device=device), widely=True)
    fields = {name for _, body in asked for name in body["sampling_params"]}
    assert ["sampling_seed" in fields, "repetition_penalty" in fields] == [is_asked] * 2


@pytest.mark.parametrize("is_cold", [True, False])
def test_of_a_decode_server_only_the_first_answers_count_and_not_their_made_up_token(is_cold):
    message, asked = ask(ok(GENERATED), sglang(disaggregation_mode="decode"), widely=True, twice=is_cold)
    given = [reply for wave in message["waves"] for reply in wave["replies"]]
    assert [reply["steps"] for reply in given[:2]] == 2 * [
        [{"token": "3", "top": {"3": -1.0, "4": -2.0}, "vector": []}]
    ]
    assert {reply["question"] for reply in given[2:]} == {"sampled"}
    assert asked[0][1]["rid"] == asked[1][1]["rid"]
    assert {body["bootstrap_host"] for _, body in asked} == {"nowhere"}
    assert len({body["bootstrap_room"] for _, body in asked}) == len(asked)
