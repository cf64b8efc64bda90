"""Words the probe's requests for vLLM's OpenAI-compatible routes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from warmstart_hook.check.dialect import Dialect, Token, is_pooling, with_peers
from warmstart_hook.shared_dir import new_id


class VllmDialect(Dialect):
    """For a server with that `ParallelConfig`, or with None if it does not show one."""

    text_route = "/v1/completions"
    # A model that scores or classifies has only the second.
    pooling_routes = ("/v1/embeddings", "/pooling")

    def __init__(self, parallel: Any) -> None:
        self._parallel = parallel if parallel and parallel.data_parallel_size > 1 else None

    def ranks(self, own: list[int]) -> list[int]:
        if self._parallel and self._parallel.data_parallel_external_lb:
            return [self._parallel.data_parallel_rank]
        if self._parallel is None or self._parallel.data_parallel_hybrid_lb:
            return own
        return with_peers(own, self._parallel.data_parallel_size)

    def request(self, question: dict[str, Any], model: str, rank: int) -> tuple[dict[str, Any], dict[str, str]]:
        body = {**({"model": model} if model else {}), **question, "cache_salt": new_id()}
        if is_pooling(question):
            body["input"] = body.pop("prompt")
        elif "logprobs" in body:
            body["return_tokens_as_token_ids"] = True
        if self._parallel is None or self._parallel.data_parallel_external_lb:
            return body, {}
        first = self._parallel.data_parallel_rank if self._parallel.data_parallel_hybrid_lb else 0
        return body, {"x-data-parallel-rank": str(rank - first)}

    def tokens(self, reply: Any) -> Iterable[Token]:
        found = reply["choices"][0]["logprobs"]
        return map(Token, found["tokens"], found["token_logprobs"], (top or {} for top in found["top_logprobs"]))

    def vector(self, reply: Any) -> Any:
        first = reply["data"][0]
        return first.get("embedding") or first["data"]
