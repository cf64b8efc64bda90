"""Keeps an idle agent small. It lives as long as its pod, and glibc would keep the memory of its last transfer."""

import ctypes
import time

_M_ARENA_MAX = -8
_TRIM_SECONDS = 1.0


class Heap:
    """Returns freed memory to the kernel. It does nothing with a C library other than glibc."""

    def __init__(self) -> None:
        libc = ctypes.CDLL(None)
        self._trim = getattr(libc, "malloc_trim", None)
        self._due = 0.0
        if self._trim:
            libc.mallopt(_M_ARENA_MAX, 1)  # Only the main arena is trimmed whole.

    def trim(self) -> None:
        if self._trim and time.monotonic() > self._due:
            self._trim(0)
            self._due = time.monotonic() + _TRIM_SECONDS
