"""Asks a server the probe's questions, and turns its replies into the agent's message."""

from __future__ import annotations

import asyncio
import hashlib
import itertools
import json
import os
import random
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from warmstart_hook import messages
from warmstart_hook.check import questions
from warmstart_hook.check.asgi_client import Client, Response
from warmstart_hook.check.dialect import Dialect
from warmstart_hook.check.questions import Questions
from warmstart_hook.identify import digests
from warmstart_hook.messages import ProbeOptions, ProbeResult, Reply, Step, Wave
from warmstart_hook.shared_dir import finite

_BUSY = (408, 429)
_VECTOR_LENGTH = 32
_MALFORMED = (LookupError, TypeError, ValueError)


class Probe:
    """One probe of one server, and of those of its data-parallel ranks."""

    def __init__(
        self, client: Client, dialect: Dialect, ranks: list[int], options: ProbeOptions, on_progress: Callable[[], None]
    ) -> None:
        self._client = client
        self._dialect = dialect
        self._ranks = ranks
        self._options: ProbeOptions = {**options, "max_tokens": min(options["max_tokens"], dialect.most_tokens)}
        self._on_progress = on_progress
        self._route = ""
        self._model = ""
        self._adapters: dict[str, str] = {}
        self._tokens = questions.stand_in_tokens(options)
        self._waves: list[Wave] = []

    async def ask_one_question(self) -> ProbeResult:
        with suppress(*_MALFORMED):
            listed = json.loads((await self._client.call("/v1/models")).text)["data"]
            self._model = listed[0]["id"]
            self._adapters = {each["id"]: str(each.get("root")) for each in listed if each.get("parent")}
        if self._dialect.has_tokenizer:
            with suppress(*_MALFORMED):
                passage = {"prompt": questions.PASSAGE, **({"model": self._model} if self._model else {})}
                tokens = json.loads((await self._client.call("/tokenize", passage)).text)["tokens"]
                self._tokens = tokens if len(tokens) > 1 else self._tokens
        for route in self._dialect.pooling_routes if self._options["pooling"] else [self._dialect.text_route]:
            self._route = route
            if (result := await self._ask_first())["result"] != "unsupported":
                break
        return result

    async def ask_widely(self, *, twice: bool) -> ProbeResult:
        """Follows `ask_one_question`, and ends with that again. A cold start is asked twice, to see what repeats."""
        compared = questions.compared(self._tokens, self._options)
        adapters = list(self._adapters)[:1]
        for name in adapters:  # Its answer can be compared only if its weights are known.
            if os.path.isdir(self._adapters[name]):
                weights = await asyncio.to_thread(digests.of_files, self._adapters[name])
                compared.append(questions.of_adapter(self._tokens, self._options, name, weights))
        waves = [*compared, *questions.sampled(self._tokens, self._options, adapters), *compared * twice]
        if not self._dialect.repeats_answers:
            waves = [
                questions.first(self._tokens, self._options),
                *(each._replace(are_compared=False) for each in waves),
            ]
        for wave in waves:
            await self._ask(wave)
        return await self._ask_first(is_compared=self._dialect.repeats_answers)

    async def load_usual_kernels(self) -> ProbeResult:
        """Follows `ask_one_question`, for a validated cache."""
        for wave in questions.usual(self._tokens, self._options):
            await self._ask(wave)
        return messages.answered(self._waves, _digest(self._tokens))

    async def _ask_first(self, *, is_compared: bool = True) -> ProbeResult:
        earlier = list(self._waves)
        for response in await self._ask(
            questions.first(self._tokens, self._options)._replace(are_compared=is_compared)
        ):
            if (status := response.status) != 200:
                self._waves, why = earlier, f"{self._route} answered HTTP {status}"
                if _is_error(response):
                    return messages.unanswered("failed", why)
                is_refusal = status in (*range(400, 500), 501) and status not in _BUSY
                return messages.unanswered("unsupported" if is_refusal else "inconclusive", why)
        return messages.answered(self._waves, _digest(self._tokens))

    async def _ask(self, wave: Questions) -> list[Response]:
        async def ask_rank(rank: int) -> list[Response]:
            responses = await asyncio.gather(*(self._post(each, rank) for each in wave.requests))
            for at, request in enumerate(wave.requests):  # A server may limit its queue.
                if responses[at].status in (*_BUSY, 503) and len(responses) > 1:
                    responses[at] = await self._post(request, rank)
            self._waves.append(Wave(name=wave.name, replies=self._replies(wave, responses)))
            return responses

        by_rank = await asyncio.gather(*map(ask_rank, self._ranks))
        self._on_progress()
        return [response for responses in by_rank for response in responses]

    def _replies(self, wave: Questions, responses: list[Response]) -> list[Reply]:
        if not wave.are_compared:
            steps = [] if any(map(_is_error, responses)) else [Step(token="", top={"": 0.0}, vector=[])]
            return [Reply(question=messages.NO_ERROR, steps=steps)]
        return [
            Reply(question=_digest([*request["prompt"], *filter(None, [wave.weights])]), steps=self._steps(response))
            for request, response in zip(wave.requests, responses)
        ]

    async def _post(self, question: dict[str, Any], rank: int) -> Response:
        return await self._client.call(self._route, *self._dialect.request(question, self._model, rank))

    def _steps(self, response: Response) -> list[Step]:
        """Reads the tokens of a reply. Returns none if the server gave none that can be read."""
        try:
            found = json.loads(response.text)
            if self._options["pooling"]:
                return [Step(token="", top={}, vector=_folded(self._dialect.vector(found)))]
            return [
                Step(token=token, top={name: _rounded(value) for name, value in {**top, token: own}.items()}, vector=[])
                for token, own, top in itertools.islice(self._dialect.tokens(found), questions.STEPS)
            ]
        except _MALFORMED:
            return []


def _is_error(response: Response) -> bool:
    """Whether the server failed. A NaN in the answer fails its JSON encoder, with no status of its own."""
    return response.status == 500 or (response.status != 200 and "Out of range float" in response.text)


def _folded(vector: Any) -> list[float | None]:
    """Adds the numbers up in a few sums with fixed random signs, which keeps the distance between two vectors."""
    while isinstance(vector, list) and isinstance(vector[-1], list):  # One vector for each token.
        vector = vector[-1]
    sums, signs = [0.0] * _VECTOR_LENGTH, random.Random(0)
    for at, value in enumerate(vector if isinstance(vector, list) else [vector]):
        sums[at % _VECTOR_LENGTH] += (float("nan") if value is None else value) * (1 if signs.random() < 0.5 else -1)
    return list(map(_rounded, sums))


def _rounded(value: float | None) -> float | None:
    value = finite(value)
    return value and round(value, 4)


def _digest(tokens: Sequence[object]) -> str:
    return hashlib.sha256(repr(tokens).encode()).hexdigest()[:12]
