"""A vLLM plugin that adds a line to the file KERNEL_TIMES, if that is set, with the seconds of each Triton compile."""

import os
import time


def _note(seconds):
    with open(os.environ["KERNEL_TIMES"], "a") as file:
        print("Triton", seconds, file=file)


def register():
    if "KERNEL_TIMES" not in os.environ:
        return
    from triton import knobs
    from triton.runtime import build

    def compiled(times, cache_hit, **_):
        if not cache_hit:
            _note(times.total / 1e6)

    def build_launcher(*arguments, original=build._build, **options):
        began = time.perf_counter()
        library = original(*arguments, **options)
        _note(time.perf_counter() - began)
        return library

    knobs.compilation.listener, build._build = compiled, build_launcher
