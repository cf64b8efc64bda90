"""How one engine's server is asked the probe's questions."""

from __future__ import annotations

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

# The answers of all ranks must fit one message.
_MOST_RANKS_OF_PEERS = 8


class Token(NamedTuple):
    """One token of an answer, with its log-probability and those of the likeliest tokens."""

    name: str
    logprob: float | None
    top: Mapping[str, float | None]


class Dialect(ABC):
    """A question has the fields of an OpenAI completion. Its `prompt` is token ids, and `model` names an adapter."""

    text_route: str
    # Tried in turn, for a model that gives embeddings or scores.
    pooling_routes: tuple[str, ...]
    # False if only the first question that a server gets has an answer that another start would repeat.
    repeats_answers = True
    has_tokenizer = True
    # The most tokens that one request may take, if the running server shows a lower limit than its settings did.
    most_tokens = sys.maxsize

    @abstractmethod
    def ranks(self, own: list[int]) -> list[int]:
        """The data-parallel ranks to ask, given those that the pod's workers have named."""

    @abstractmethod
    def request(self, question: dict[str, Any], model: str, rank: int) -> tuple[dict[str, Any], dict[str, str]]:
        """The body and headers that ask one rank, past its prefix cache. `model` is the server's name, if known."""

    @abstractmethod
    def tokens(self, reply: Any) -> Iterable[Token]:
        """Reads an answer from `text_route`. It may raise LookupError, TypeError or ValueError, as may `vector`."""

    @abstractmethod
    def vector(self, reply: Any) -> Any:
        """Reads an embedding or a score, or a list of those with one for each token."""


def is_pooling(question: dict[str, Any]) -> bool:
    return "temperature" not in question


def with_peers(own: Iterable[int], size: int) -> list[int]:
    """The pod's ranks, and some of the server's others, evenly spread."""
    own = list(own)
    others = [rank for rank in range(size) if rank not in own]
    return [*own, *others[:: math.ceil(len(others) / _MOST_RANKS_OF_PEERS) or 1]]
