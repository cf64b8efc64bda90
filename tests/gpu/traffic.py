"""Clients' traffic, with other prompts, batch sizes and sampling settings than the probe's."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

# How many requests a wave has, their longest prompt in words, and the settings that they take turns with.
WAVES = {
    "8 sampled": (8, 40, [{"temperature": 0.7, "top_k": 50, "top_p": 0.95}]),
    "1 sampled": (1, 9, [{"temperature": 1.0, "top_p": 0.8}]),
    "5 with top-k": (5, 200, [{"temperature": 0.6, "top_k": 7}]),
    "21 with penalties": (21, 120, [{"frequency_penalty": 0.2, "top_p": 0.85}, {"repetition_penalty": 1.3}, {}]),
    "13 with log-probabilities": (13, 60, [{"logprobs": 10, "temperature": 0}, {"logprobs": 2, "top_k": 100}]),
    "2 long": (2, 1500, [{"temperature": 0}]),
    "90 mixed": (90, 30, [{"temperature": 0}, {"top_k": 40, "top_p": 0.99}, {"seed": 7}, {"n": 2, "min_p": 0.1}]),
}


def send(served, wave, models, words):
    """Returns the seconds that the wave took. Its shape is fixed, and its text is new, so no prefix is cached."""
    size, longest, settings = WAVES[wave]
    shape = random.Random(wave)
    requests = [
        {
            "prompt": " ".join(
                f"w{words.randrange(100, 100_000)}" for _ in range(shape.randint(longest // 2, longest))
            ),
            "max_tokens": shape.randint(4, 24),
            "ignore_eos": True,
            **settings[at % len(settings)],
            **models[at % len(models)],
        }
        for at in range(size)
    ]
    began = time.perf_counter()
    with ThreadPoolExecutor(size) as pool:
        list(pool.map(lambda request: served.post("/v1/completions", json=request), requests))
    return round(time.perf_counter() - began, 3)


def first_and_repeat(served, *, has_adapter):
    """The seconds of each wave the first time that the server meets it, and the second."""
    models, words = [{"model": "tuned"}, {}] if has_adapter else [{}], random.Random(0)
    return {wave: [send(served, wave, models, words) for _ in range(2)] for wave in WAVES}
