"""With Dynamo's `suppress_errors`, a graph whose cached files do not load runs uncompiled, and nothing says so.

Its answers are right, so a damaged cache would pass its trial and slow every pod. A cold start therefore notes in the
cache which functions fail to compile anyway. Until a warm start's verdict, any other failure is raised.
"""

from __future__ import annotations

import functools
import hashlib
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

# The functions whose graphs Inductor began to compile, and could not.
failed_in_inductor: list[str] = []


def watch(*, is_restored: bool) -> Callable[[], None]:
    """Call it before anything is compiled. Returns the function to call at the verdict."""
    folder = os.environ["TORCHINDUCTOR_CACHE_DIR"]
    is_strict = is_restored and os.path.isdir(folder) and bool(os.listdir(folder))

    def relax() -> None:
        nonlocal is_strict
        is_strict = False

    if "torch._dynamo.convert_frame" not in sys.modules:
        return relax
    dynamo: Any = sys.modules["torch._dynamo"]
    converter = sys.modules["torch._dynamo.convert_frame"].ConvertFrameAssert
    convert, backend_error = converter.__call__, dynamo.exc.ShortenTraceback

    def note(code: Any) -> None:
        name = hashlib.sha256(f"{os.path.basename(code.co_filename)}:{code.co_name}".encode()).hexdigest()[:16]
        path = os.path.join(folder, f"{name}.uncompiled")
        if not os.path.exists(path):
            if is_strict:
                dynamo.config.suppress_errors = False
            else:
                with suppress(OSError):
                    open(path, "x").close()

    @functools.wraps(convert)
    def convert_and_note(self: Any, frame: Any, *arguments: Any, **options: Any) -> Any:
        try:
            return convert(self, frame, *arguments, **options)
        except backend_error as error:
            if type(error).__name__ == "InductorError":
                failed_in_inductor.append(frame.f_code.co_name)
            if dynamo.config.suppress_errors:
                note(frame.f_code)
            raise

    converter.__call__ = convert_and_note
    return relax
