"""What is done alike in the worker processes of all engines."""

from __future__ import annotations

import functools
import os
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from warmstart_hook import launching, layout
from warmstart_hook.adapter import EngineWorker, SkipError
from warmstart_hook.check import weights
from warmstart_hook.identify import machine, remote_code
from warmstart_hook.launching import warn_on_error
from warmstart_hook.messages import EngineInfo
from warmstart_hook.patching import patches
from warmstart_hook.process import warn
from warmstart_hook.start import Worker

W = TypeVar("W", bound="PatchedWorker")
# By process id, since a forked child inherits this.
_joined: dict[int, PatchedWorker] = {}


class PatchedWorker(EngineWorker):
    """One worker of a patched engine. Making this object joins the start."""

    # As in its `Engine`.
    package: str
    copied_packages = (remote_code.PACKAGE,)

    def __init__(self, root: str) -> None:
        self.passed: list[str] = []
        self._digests: list[str] = []
        self.start = Worker(root, self)

    @classmethod
    def join(cls: type[W], *arguments: Any) -> W | None:
        """Makes this process's worker. Returns None if the engine has to run without the shared cache."""
        _joined.pop(os.getpid(), None)
        with launching.skip_on_error():
            _joined[os.getpid()] = cls(*arguments)
        return cls.of_this_process()

    @classmethod
    def of_this_process(cls: type[W]) -> W | None:
        worker = _joined.get(os.getpid())
        return worker if isinstance(worker, cls) else None

    @abstractmethod
    def device_type(self) -> str:
        """As torch names it."""

    @abstractmethod
    def own_factors(self, gpus: int) -> dict[str, str]:
        """The factors of its settings, its variables, its role and its place in a server. May raise SkipError."""

    @abstractmethod
    def describe(self) -> EngineInfo:
        """What `info` returns."""

    def key_factors(self, root: str) -> dict[str, str]:
        with self._skip_if_unrecognised():
            factors = machine.measure(root, self.device_type())
            return {**factors, layout.ENGINE_FACTOR: self.package, **self.own_factors(machine.gpus(factors))}

    def info(self) -> EngineInfo:
        with self._skip_if_unrecognised():
            return self.describe()

    def weights_digest(self) -> str:
        return weights.combined(self._digests)

    def reached(self) -> list[str]:
        return list(dict.fromkeys(self.passed))

    def note_weights(self, model: Any) -> None:
        """Call it for the model and for any draft model, if possible before kernels repack their weights."""
        self.start.begin_loading()
        self._digests.append("")  # It stays empty if the digest fails, and then no answer is compared.
        self._digests[-1] = weights.digest(model)

    def reporting(self, step: Callable[..., Any]) -> Callable[..., Any]:
        """Returns the step, which now reports an exception. That ends the engine, yet its server may exit with 0."""

        @functools.wraps(step)
        def run(*arguments: Any, **options: Any) -> Any:
            try:
                return step(*arguments, **options)
            except Exception as error:
                self.report(error)
                raise

        return run

    def report(self, error: Exception) -> None:
        with warn_on_error("report the failure"):
            self.start.failed(error)

    @contextmanager
    def _skip_if_unrecognised(self) -> Iterator[None]:
        """Turns an error in reading the engine's objects, which this release must have changed, into a skip."""
        try:
            yield
        except SkipError:
            raise
        except Exception as error:
            warn(f"could not read the engine's settings: {error!r}")
            detail = f"{patches.release(self.package)}: {type(error).__name__}, as its log shows"
            raise SkipError("unknown-engine", detail) from error
