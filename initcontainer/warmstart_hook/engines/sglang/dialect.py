"""Words the probe's requests for SGLang's native routes, which take and give token ids."""

from __future__ import annotations

import math
import os
import secrets
import sysconfig
from collections.abc import Iterable
from typing import Any

from warmstart_hook.check.dialect import Dialect, Token, is_pooling, with_peers
from warmstart_hook.identify import machine
from warmstart_hook.shared_dir import new_id

_RENAMED = {"max_tokens": "max_new_tokens", "min_tokens": "min_new_tokens", "seed": "sampling_seed"}
_NOT_SAMPLING = ("prompt", "model", "logprobs", "prompt_logprobs")
# With each of these settings, SGLang refuses that field of a question, or its scheduler crashes on it.
_NOT_ASKED = {
    "enable_deterministic_inference": "min_p",
    "enable_decoder_swa_bounded_replay": "prompt_logprobs",
    "skip_tokenizer_init": "min_tokens",
}
# Even an eager server runs these through Inductor, and crashes if that cannot build.
_COMPILED = ("seed", "repetition_penalty")


class SglangDialect(Dialect):
    """For a server with those resolved settings, that many data-parallel ranks, and a KV cache of that many tokens.

    With the address `no_peer`, a prefill or decode server transfers nothing, as in SGLang's own warm-up.
    """

    text_route = "/generate"
    pooling_routes = ("/encode",)

    def __init__(self, settings: dict[str, Any], ranks: int, no_peer: str, kv_tokens: int) -> None:
        # It accepts a request that nearly fills the KV cache, but never schedules it, nor any that comes after.
        self.most_tokens = kv_tokens // 2
        self._settings, self._ranks, self._no_peer = settings, ranks, no_peer
        # A decode server with no peer reads what is left in its KV cache, which is empty only at first. It makes up the
        # first token, from the request's id.
        self._decodes_only = settings["disaggregation_mode"] == "decode"
        self.repeats_answers = not self._decodes_only
        self.has_tokenizer = not settings["skip_tokenizer_init"]
        self._not_asked = {field for setting, field in _NOT_ASKED.items() if settings.get(setting)}
        if settings.get("device") == "cpu" and not _can_build_kernels():
            self._not_asked.update(_COMPILED)
        # The server fills a request up with these, and could then refuse it. Null stands for SGLang's own default.
        self._defaults = {name: 1 if name == "n" else None for name in settings.get("preferred_sampling_params") or ()}
        self._first: dict[str, Any] = {}

    def ranks(self, own: list[int]) -> list[int]:
        return with_peers(range(math.ceil(self._ranks / self._settings["nnodes"])), self._ranks)

    def request(self, question: dict[str, Any], model: str, rank: int) -> tuple[dict[str, Any], dict[str, str]]:
        question = {name: value for name, value in question.items() if name not in self._not_asked}
        body = {"input_ids": question["prompt"], **({"lora_path": question["model"]} if "model" in question else {})}
        if is_pooling(question):
            return body, {}
        sampling = {_RENAMED.get(name, name): value for name, value in question.items() if name not in _NOT_SAMPLING}
        body |= {"sampling_params": self._defaults | sampling, "extra_key": new_id()}
        if "logprobs" in question:
            body |= {"return_logprob": True, "top_logprobs_num": question["logprobs"]}
        if "prompt_logprobs" in question:
            body |= {"return_logprob": True, "logprob_start_len": 0}
        if self._ranks > 1:
            body["routed_dp_rank"] = rank
        if self._settings["disaggregation_mode"] != "null":
            body |= {"bootstrap_host": self._no_peer, "bootstrap_room": secrets.randbits(32) * self._ranks + rank}
        self._first = self._first or question
        if self._decodes_only and question == self._first:
            body["rid"] = f"warmstart-{rank}"
        return body, {}

    def tokens(self, reply: Any) -> Iterable[Token]:
        found = reply["meta_info"]
        steps = list(zip(found["output_token_logprobs"], found["output_top_logprobs"]))[self._decodes_only :]
        return (Token(str(own[1]), own[0], {str(each[1]): each[0] for each in top or ()}) for own, top in steps)

    def vector(self, reply: Any) -> Any:
        return reply["embedding"]


def _can_build_kernels() -> bool:
    return "cxx" in machine.compilers() and os.path.exists(os.path.join(sysconfig.get_path("include"), "Python.h"))
