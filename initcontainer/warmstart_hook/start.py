"""One worker's part in a start. A start lasts for as long as any of its workers lives."""

from __future__ import annotations

import faulthandler
import functools
import os
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from warmstart_hook import layout, redaction
from warmstart_hook.cache import compiling, environment, swap
from warmstart_hook.process import STARTED_AT, warn
from warmstart_hook.shared_dir import SharedDir, new_id

ENDED_BY_HOOK = 70
_LAUNCHED_VARIABLE = "WARMSTART_LAUNCHED_AT"
_COMPILERS = (
    "/torch/_dynamo/",
    "/torch/_inductor/",
    "/triton/",
    "/vllm/compilation/",
    "/flashinfer/jit/",
    "/aiter/jit/",
)
_TRACEBACK_CHARACTERS = 3000
_launched: set[int] = set()


@contextmanager
def harmless(what: str) -> Iterator[None]:
    """The hook never raises into the engine."""
    try:
        yield
    except Exception as error:
        warn(redaction.scrub(f"could not {what}: {error!r}"))


@contextmanager
def or_stand_aside() -> Iterator[None]:
    """If the shared folder cannot be used, as on a full disk, the engine gets its own cache folders back."""
    with harmless("take part in this start"):
        try:
            yield
        except Exception:
            environment.restore()
            raise


def launch(root: str) -> None:
    """Called as the engine's code is imported. With no other user, the files of an earlier run go."""
    if os.getpid() in _launched:  # A process does not see its own lock, and would take itself for the first again.
        return
    _launched.add(os.getpid())
    os.environ.setdefault(_LAUNCHED_VARIABLE, str(STARTED_AT))
    shared = SharedDir(root)
    with shared.exclusively(layout.MUTEX):
        if not shared.is_held(layout.USERS):
            swap.replace(root, None)
        shared.hold(layout.USERS)


@functools.cache
def announce_frontend(root: str) -> None:
    """Tells the agent that this process will probe the engine. The first of a server's frontends counts a launch."""
    shared = SharedDir(root)
    with shared.exclusively(layout.MUTEX):
        if not shared.is_held(layout.FRONTEND):
            with open(shared.open(layout.LAUNCHES), "ab") as launches:
                launches.write(b".")
        shared.hold(layout.FRONTEND)


def current(shared: SharedDir) -> SharedDir | None:
    start = shared.read(layout.CURRENT)
    return SharedDir(start.decode(), shared.folder(layout.STARTS)) if start else None


def obey_verdict(folder: SharedDir) -> bool:
    """Ends this process if the agent says so, since many pods have no probe that would. Else: is there a verdict?"""
    verdict = folder.receive(layout.VERDICT)
    if verdict and verdict["end"]:
        warn(f"ending the engine: {verdict['why']}")
        os._exit(ENDED_BY_HOOK)
    return verdict is not None


class Worker:
    """Joins the pod's start or begins one, and returns once the cache is in place or there is none."""

    def __init__(self, root: str, identity: dict[str, Any], began: float, data_parallel_rank: int = 0) -> None:
        self._root = root
        self._shared = SharedDir(root)
        self._tag = new_id()
        self.until_verdict = ExitStack()
        self._compile_began: float | None = None
        self._patience = float(os.environ.get(layout.WAIT_VARIABLE, layout.DEFAULT_WAIT_SECONDS))
        self._id, self.folder = self._join(identity)
        first = self.folder.receive(layout.IDENTITY)
        theirs, ours = first.get("factors", {}), identity.get("factors", {})
        differs = sorted(name for name in {*theirs, *ours} if theirs.get(name) != ours.get(name))
        self.tell(layout.JOINED + self._tag, {"rank": data_parallel_rank, "differs": differs[:8]})
        self.decision = self._await_decision(first)
        self.restored = self._apply() and not differs
        self.takes_part = not self.decision.get("stand_aside")
        if not self.takes_part:
            environment.restore()
        else:
            environment.redirect(os.path.join(root, layout.ASIDE if differs else layout.CACHE))
        self._waited = time.time() - began
        self._watch = compiling.Watch(os.path.join(root, layout.CACHE), first["launched_at"]) if self.restored else None
        # It stays on: by the verdict the engine may have enabled it too, which cannot be told.
        if self.restored and not faulthandler.is_enabled():
            faulthandler.enable(self.folder.open(layout.FAULT + self._tag), all_threads=False)
        threading.Thread(target=self._listen, name="warmstart", daemon=True).start()

    def tell(self, name: str, message: object) -> None:
        self.folder.send(name, message)
        self._shared.wake(layout.WAKE_PIPE)

    def begin_compiling(self) -> None:
        """The weights are loaded. The watchdog is faulthandler's, since that works while a hang holds the GIL."""
        if self._compile_began is None:
            self._compile_began = time.time()
            if self.restored:
                trace = self.folder.open(layout.HANG + self._tag)
                faulthandler.dump_traceback_later(self.decision["hang_seconds"], file=trace, exit=True)

    def end_compiling(self) -> None:
        if self.restored:
            faulthandler.cancel_dump_traceback_later()

    def warmed_up(self, *, loaded: int, compiled: int, weights: str, reached: list[str] | None = None) -> None:
        """`loaded` and `compiled` are the graphs that torch's own counters do not show."""
        now, (found, lowered), elsewhere = time.time(), compiling.graphs(), []
        if self._watch:
            try:
                elsewhere = self._watch.end()
            except OSError as error:
                elsewhere = [f"an unknown number of kernels outside the shared cache ({error})"]
        self.tell(
            layout.WARM + self._tag,
            {
                "at": now,
                "waited": self._waited,
                "compiling": now - (self._compile_began or now),
                "loaded": loaded,
                "found": found,
                "compiled": compiled + lowered,
                "elsewhere": [redaction.printable(each)[:300] for each in elsewhere[:8]],
                "weights": weights,
                "reached": reached or [],
            },
        )

    def failed(self, error: BaseException) -> None:
        self.end_compiling()
        chain = [error]
        while True:
            cause = chain[-1].__cause__ or (None if chain[-1].__suppress_context__ else chain[-1].__context__)
            if cause is None or cause in chain:
                break
            chain.append(cause)
        trace = redaction.scrub("".join(traceback.format_exception(type(error), error, error.__traceback__)))
        summary = redaction.scrub(f"{type(chain[-1]).__name__}: {' '.join(str(chain[-1]).split())}")[:400]
        in_compiler = any(place in trace for place in _COMPILERS)
        trace = f"{summary}\n{trace[-_TRACEBACK_CHARACTERS:]}".encode(errors="replace").decode()
        self.tell(layout.ERROR + self._tag, {"at": time.time(), "trace": trace, "in_compiler": in_compiler})

    def _join(self, identity: dict[str, Any]) -> tuple[str, SharedDir]:
        with self._shared.exclusively(layout.MUTEX):
            folder = current(self._shared)
            if folder is not None and folder.is_held(layout.ALIVE):
                folder.hold(layout.ALIVE)
            else:
                start, now = new_id(), time.time()
                folder = self._shared.folder(layout.STARTS).folder(start)
                folder.hold(layout.ALIVE)
                launched = float(os.environ.get(_LAUNCHED_VARIABLE, STARTED_AT))
                folder.send(layout.IDENTITY, {**identity, "launched_at": launched, "deadline": now + self._patience})
                self._shared.write(layout.CURRENT, start.encode())
            return (self._shared.read(layout.CURRENT) or b"").decode(), folder

    def _await_decision(self, identity: dict[str, Any]) -> dict[str, Any]:
        if identity.get("skip"):
            self.folder.send(layout.DECISION, {"stand_aside": True})
        began = time.monotonic()
        patience = min(identity["deadline"] - time.time(), self._patience)
        while not self.folder.has(layout.DECISION):
            waited = time.monotonic() - began
            if waited > patience and self.folder.send(layout.DECISION, {}):
                warn(f"no answer from the agent in {self._patience:g} s, so this start is cold")
            time.sleep(0.002 if waited < 1 else 0.02)
        return dict(self.folder.receive(layout.DECISION))

    def _apply(self) -> bool:
        """The first worker to get here puts the decision into effect for all."""
        with self._shared.exclusively(layout.MUTEX):
            if not self.folder.has(layout.APPLIED):
                staged, problem = self.decision.get("staged"), ""
                used = self._shared.folder(layout.CACHE).has(layout.OWNER)
                early = swap.families_with_kernels(self._root) if staged and not used else []
                try:
                    if staged or used:
                        swap.replace(self._root, staged, keep_folders=not used)
                except OSError as error:
                    swap.replace(self._root, None)
                    staged, problem = None, str(error)
                self._shared.folder(layout.CACHE).write(layout.OWNER, self._id.encode())
                applied = {"at": time.time(), "restored": bool(staged), "problem": problem, "early": early}
                self.tell(layout.APPLIED, applied)
        return bool(self.folder.receive(layout.APPLIED)["restored"])

    def _listen(self) -> None:
        """Runs until the verdict. It stays only where the agent is another user, who may need files made readable."""
        with harmless("listen to the agent"):
            while not obey_verdict(self.folder):
                self._share_if_asked()
                time.sleep(0.1)
            self.until_verdict.close()
            while os.stat(os.path.join(self._root, layout.WAKE_PIPE)).st_uid not in (0, os.getuid()):
                self._share_if_asked()
                time.sleep(1)

    def _share_if_asked(self) -> None:
        if self.folder.has(layout.SHARE):
            swap.share(self._root)
            self.folder.remove(layout.SHARE)
