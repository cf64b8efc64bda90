"""What the probe asks. Wide questions both check a cache, and make the engine compile what its clients will need."""

from __future__ import annotations

import functools
import itertools
from typing import Any, NamedTuple

from warmstart_hook.messages import ProbeOptions

PASSAGE = (
    "The capital of France is Paris, which lies on the Seine. Water boils at one hundred degrees and freezes at zero. "
    "A week has seven days, and the first month of the year is January. Bees make honey from the nectar of flowers. "
    "The Moon goes round the Earth, and the Earth goes round the Sun. Two and two make four, and red with blue makes "
    "purple. Most of the planet is covered by the sea."
)
# The tokens of an answer that are compared.
STEPS = 3
_SHORT, _MEDIUM, _LONG = 5, 300, 4096
_BATCH, _LARGE_BATCH = 8, 64
# Engines choose and specialize their sampling kernels by which of these a batch has.
_FILTERS: tuple[dict[str, Any], ...] = (
    {"top_k": -1, "top_p": 1},
    {"top_k": 20, "top_p": 1},
    {"top_k": -1, "top_p": 0.9},
    {"top_k": 20, "top_p": 0.9},
)
_EXTRAS: tuple[dict[str, Any], ...] = (
    {"temperature": 0},
    {"top_k": 20, "top_p": 0.9, "presence_penalty": 0.5, "frequency_penalty": 0.5, "repetition_penalty": 1.1},
    {"seed": 1},
    {"seed": 1, "top_k": 20, "top_p": 0.9},
    {"min_p": 0.05},
    {"logit_bias": {"11": 1}, "min_tokens": 1},
)
# Each stands for a range of counts that share a kernel.
_LOGPROBS = (0, 1, 2, 5, 10, 15, 20)


class Questions(NamedTuple):
    """Requests that are sent at once."""

    name: str
    requests: list[dict[str, Any]]
    # Sampled answers are not. They must only come without an error.
    are_compared: bool = True
    # A digest of the adapter that answers them, if one does.
    weights: str = ""


def stand_in_tokens(options: ProbeOptions) -> list[int]:
    """Makes up a prompt for a server with no tokenizer. It avoids the lowest ids, which are often special."""
    low, high = (300, 1000) if options["vocabulary"] >= 1000 else (0, options["vocabulary"] or 64)
    return [low + (11 + 37 * at * (at + 3)) % (high - low) for at in range(80)]


def first(tokens: list[int], options: ProbeOptions) -> Questions:
    return Questions("a short prompt", [_greedy(tokens, options, _SHORT)])


def compared(tokens: list[int], options: ProbeOptions) -> list[Questions]:
    """The batches repeat a few prompts, so that a reference stays small."""

    def batch(size: int) -> Questions:
        requests = [_greedy(tokens, options, _SHORT + 7 * (at % _BATCH), 3 * (at % _BATCH)) for at in range(size)]
        return Questions(f"a batch of {size}", _staggered(requests, options))

    long = {len(each["prompt"]): each for each in (_greedy(tokens, options, length) for length in (_MEDIUM, _LONG))}
    return [*(Questions(f"a prompt of {n} tokens", [each]) for n, each in long.items()), *map(batch, _sizes(options))]


def of_adapter(tokens: list[int], options: ProbeOptions, name: str, weights: str) -> Questions:
    return Questions("a LoRA adapter", [{**_greedy(tokens, options, 40), "model": name}], weights=weights)


def sampled(tokens: list[int], options: ProbeOptions, adapters: list[str]) -> list[Questions]:
    if options["pooling"]:
        return []
    wave, sizes = functools.partial(_sampled_wave, tokens, options), _sizes(options)
    plain: dict[str, Any] = {}
    return [
        *(wave(sizes[-1], each) for each in _FILTERS),
        # A single request has graphs of its own, and a batch shrinks to one only after its prefill.
        *(wave(size, each) for each in _EXTRAS for size in (1, sizes[0])),
        *(wave(2, {"logprobs": min(count, options["max_logprobs"])}) for count in _LOGPROBS),
        wave(sizes[-1], *_FILTERS, *_EXTRAS, {"logprobs": 1}),
        wave(1, {"prompt_logprobs": 1}),
        *(wave(sizes[-1], {"model": name}, *others) for name in adapters for others in ([], [plain])),
    ]


def usual(tokens: list[int], options: ProbeOptions) -> list[Questions]:
    """The sampling that most clients ask for. Even a cached kernel is loaded only at its first use."""
    return [] if options["pooling"] else [_sampled_wave(tokens, options, _sizes(options)[0], _FILTERS[-1])]


def _sampled_wave(tokens: list[int], options: ProbeOptions, size: int, *settings: dict[str, Any]) -> Questions:
    settings = settings if options["top_k"] else tuple({**each, "top_k": -1} for each in settings)
    requests = [
        {**_prompt(tokens, options, _SHORT + 3 * (at % 16)), "temperature": 0.8, "ignore_eos": True, **each}
        for at, each in zip(range(size), itertools.cycle(settings))
    ]
    requests = _staggered(requests, options) if size > 1 else [{**requests[0], "max_tokens": STEPS}]
    return Questions("sampled requests", requests, are_compared=False)


def _sizes(options: ProbeOptions) -> list[int]:
    return sorted({max(min(size, options["max_batch"]), 2) for size in (_BATCH, _LARGE_BATCH)})


def _staggered(requests: list[dict[str, Any]], options: ProbeOptions) -> list[dict[str, Any]]:
    """Answers of many lengths, so that the batch shrinks through the sizes for which kernels are specialized."""
    if options["pooling"]:
        return requests
    return [{**each, "max_tokens": _length_of_answer(at)} for at, each in enumerate(requests)]


def _length_of_answer(at: int) -> int:
    """Returns how many tokens the request at that place in a batch asks for.

    The batch keeps its first 64, 48, 32, 24, 17, 16, 9, 8, 4, 3, 2 and 1 requests for a step each.
    """
    return STEPS + sum(at < size for size in (1, 2, 3, 4, 8, 9, 16, 17, 24, 32, 48))


def _greedy(tokens: list[int], options: ProbeOptions, length: int, begin: int = 0) -> dict[str, Any]:
    request = _prompt(tokens, options, length, begin)
    if options["pooling"]:
        return request
    return {
        **request,
        "max_tokens": STEPS,
        "temperature": 0,
        "repetition_penalty": 1,
        "ignore_eos": True,
        "logprobs": min(options["max_logprobs"], 5),
    }


def _prompt(tokens: list[int], options: ProbeOptions, length: int, begin: int = 0) -> dict[str, Any]:
    """Makes a prompt of that length.

    It keeps the passage's first token, which many models need. The rest goes on from `begin`, round and round.
    """
    length = max(min(length, options["max_tokens"] - _length_of_answer(0) - 2), 2)
    return {"prompt": [tokens[0], *itertools.islice(itertools.cycle(tokens[1:]), begin, begin + length - 1)]}
