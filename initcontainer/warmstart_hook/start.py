"""The engine's side of a start, whichever engine it is. A start lasts for as long as any of its workers lives."""

from __future__ import annotations

import faulthandler
import hashlib
import math
import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from warmstart_hook import exits, free_text, layout, messages, redaction, worker_errors
from warmstart_hook.adapter import EngineWorker, SkipError
from warmstart_hook.cache import compiling, environment, own, swap
from warmstart_hook.factors import builds, machine
from warmstart_hook.hang_watch import HangWatch
from warmstart_hook.messages import Applied, Decision, Joined, ProbeResult, StartRequest, WarmedUp
from warmstart_hook.process import STARTED_AT, warn
from warmstart_hook.shared_dir import SharedDir, new_id

ENDED_BY_HOOK = 70
_LAUNCHED_VARIABLE = "WARMSTART_LAUNCHED_AT"
_SERVER_VARIABLE = "WARMSTART_SERVER"
# Processes, by id since a forked child inherits these.
_launched: set[int] = set()
_frontends: set[int] = set()
_workers: set[int] = set()


class SecondEngineError(Exception):
    """Another engine that still runs has the one cache folder, so this one runs as it would without warmstart."""


@contextmanager
def warn_on_error(what: str) -> Iterator[None]:
    """The hook never raises into the engine."""
    try:
        yield
    except Exception as error:
        warn(free_text.scrub(f"could not {what}: {error!r}"))


@contextmanager
def skip_on_error() -> Iterator[None]:
    """If the shared folder cannot be used, as on a full disk, the engine gets its own cache folders back."""
    with warn_on_error("set up the shared cache, so the engine starts without it"):
        try:
            yield
        except SecondEngineError:
            environment.restore()
        except Exception:
            environment.restore()
            raise


def launch(root: str) -> None:
    """Called as the engine is imported. If no other process uses the cache, an earlier run's files are removed."""
    if os.getpid() in _launched:  # A process cannot see its own lock, so a second call would wipe its cache.
        return
    _launched.add(os.getpid())
    os.environ.setdefault(_LAUNCHED_VARIABLE, str(STARTED_AT))
    announce_builds(root)
    shared = SharedDir(root)
    with shared.exclusively(layout.MUTEX):
        if not shared.is_held(layout.USERS):
            swap.replace(root, None)
        shared.hold(layout.USERS)


def announce_builds(root: str) -> None:
    """Lets the agent fetch what depends on the builds alone. The engine does not wait for it."""
    shared = SharedDir(root)
    if shared.write(layout.BUILD_ID, builds.quick_id().encode(), replace=False):
        shared.wake(layout.WAKE_PIPE)


def announce_frontend(root: str) -> None:
    """Tells the agent that this process will probe the engine. A server with several frontends counts as one launch."""
    if os.getpid() in _frontends:
        return
    _frontends.add(os.getpid())
    shared = SharedDir(root)
    with shared.exclusively(layout.MUTEX):
        if not shared.is_held(layout.FRONTEND):
            with open(shared.open(layout.LAUNCHES), "ab") as launches:
                launches.write(b".")
        shared.hold(layout.FRONTEND)


def announce_server(root: str) -> None:
    """As `announce_frontend`, and gives the server an id that its workers and other frontends inherit."""
    os.environ.setdefault(_SERVER_VARIABLE, new_id())
    announce_frontend(root)


def is_second_server(shared: SharedDir) -> bool:
    """Whether this server's workers found the cache taken. The latest start is then not this server's to probe."""
    server = os.environ.get(_SERVER_VARIABLE)
    return bool(server and shared.names(layout.SECOND_ENGINE + server))


def current(shared: SharedDir) -> SharedDir | None:
    """The folder of the latest start."""
    start = shared.read(layout.CURRENT)
    return SharedDir(start.decode(), shared.folder(layout.STARTS)) if start else None


def send_probe(root: str, folder: SharedDir, result: ProbeResult) -> None:
    messages.PROBE_RESULT.send(folder, result, new_id())
    SharedDir(root).wake(layout.WAKE_PIPE)


def await_verdict(folder: SharedDir, seconds: float = math.inf) -> bool:
    """Returns whether it came in time. Ends this process if it says so, since many pods have no liveness probe."""
    deadline = time.monotonic() + seconds
    while not messages.VERDICT.is_in(folder):
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.01)
    verdict = messages.VERDICT.receive(folder)
    if verdict["end_engine"]:
        end_engine(verdict["why"])
    return True


def end_engine(why: str) -> None:
    warn(f"ending the engine: {why}")
    os._exit(ENDED_BY_HOOK)


class Worker:
    """Joins the pod's start or begins one, and returns once the cache is in place or the start is known to be cold.

    `engine` is a SkipError if the adapter cannot even follow the engine's workers. Raises SecondEngineError.
    """

    def __init__(self, root: str, engine: EngineWorker | SkipError) -> None:
        began, self._asked_at = time.monotonic(), time.time()
        self.root = root
        # Callbacks that run when the verdict arrives.
        self.until_verdict = ExitStack()
        self._engine = engine
        self._shared = SharedDir(root)
        self._tag = new_id()
        self._compile_began: float | None = None
        self._wait_seconds = machine.wait_seconds()
        request, rank = self._request()
        self._id, self.folder = self._join(request)
        first = messages.START_REQUEST.receive(self.folder)
        differs = _differences(first, request)
        self._send(messages.JOINED, Joined(data_parallel_rank=rank, server=request["server"], differs=differs[:8]))
        self.decision = self._await_decision(first)
        self.restored = self._apply() and not differs
        self.has_own_graphs = messages.APPLIED.receive(self.folder)["has_own_graphs"] and not differs
        self.skipped = self.decision["skip"]
        if self.skipped:
            environment.restore()
        else:
            environment.redirect(os.path.join(root, layout.OTHER_KEYS if differs else layout.CACHE))
        self._decided = time.monotonic()
        self._waited = self._decided - began
        cache = os.path.join(root, layout.CACHE)
        self._watch = compiling.UnsharedKernelWatch(cache, first["launched_at"]) if self.restored else None
        # It is never disabled again, since the engine may have enabled it too by then.
        if self.restored and not faulthandler.is_enabled():
            faulthandler.enable(self.folder.open(layout.FAULT + self._tag), all_threads=False)
        self._hang_watch = HangWatch(self.folder)
        if not self.skipped:
            exits.report(self.folder, self._tag)
        threading.Thread(target=self._listen, name="warmstart", daemon=True).start()

    def begin_loading(self) -> None:
        """Call it once the engine may load cached code. A failure before that is not the cache's."""
        self.folder.write(layout.LOADING + self._tag, b"")

    def begin_compiling(self) -> None:
        """Call it at each step of the warm-up, once the weights are loaded. It is watched for a hang until its end."""
        self._compile_began = self._compile_began or time.monotonic()
        messages.WORKER_ERROR.withdraw(self.folder, self._tag)
        self.folder.write(layout.WARMING + self._tag, b"", replace=False)
        if self.restored:
            self._hang_watch.begin()

    def warmed_up(self) -> None:
        if isinstance(self._engine, SkipError):
            return
        self._hang_watch.end()
        messages.WORKER_ERROR.withdraw(self.folder, self._tag)
        at, now, elsewhere = time.time(), time.monotonic(), []
        (loaded, compiled), (found, lowered) = self._engine.graph_counts(), compiling.graphs()
        if self._watch:
            try:
                elsewhere = self._watch.end()
            except OSError as error:
                elsewhere = [f"an unknown number of kernels outside the shared cache ({error})"]
        message = WarmedUp(
            at=at,
            wait_seconds=self._waited,
            asked_at=self._asked_at,
            weights_seconds=(self._compile_began or now) - self._decided,
            compile_seconds=now - (self._compile_began or now),
            graphs_seconds=self._engine.graphs_seconds() or compiling.seconds(),
            loaded=loaded,
            found=found,
            compiled=compiled + lowered,
            compiled_elsewhere=[redaction.printable(each)[:300] for each in elsewhere[:8]],
            weights=self._engine.weights_digest(),
            reached=self._engine.reached(),
        )
        self._send(messages.WARMED_UP, message)

    def failed(self, error: BaseException, *, is_fatal: bool = True) -> None:
        """A worker that has raised is never ended, since the program around it may carry on."""
        self._hang_watch.end()
        self._send(messages.WORKER_ERROR, worker_errors.describe(error, is_fatal=is_fatal))

    def leave(self) -> None:
        """The program has chosen to exit, with success, before it was ready."""
        self._hang_watch.end()
        exits.leave(self.folder, self._tag)

    def _send(self, file: messages.MessageFile[messages.T], message: messages.T) -> None:
        file.send(self.folder, message, self._tag)
        self._shared.wake(layout.WAKE_PIPE)

    def _request(self) -> tuple[StartRequest, int]:
        """What this worker asks for if it is the first, and its data-parallel rank."""
        engine, deadline = self._engine, time.time() + self._wait_seconds
        try:
            if isinstance(engine, SkipError):
                raise engine
            factors, info, rank, skip = engine.key_factors(self.root), engine.info(), engine.data_parallel_rank(), None
        except SkipError as error:
            factors, info, rank, skip = {}, messages.unpatched_engine(), 0, error
        request = StartRequest(
            launched_at=float(os.environ.get(_LAUNCHED_VARIABLE, STARTED_AT)),
            deadline=deadline,
            factors=factors,
            gpus=machine.gpus(factors),
            engine=info,
            server=os.environ.get(_SERVER_VARIABLE, ""),
            will_answer=os.getpid() in _frontends or _SERVER_VARIABLE in os.environ,
            skip=skip.reason if skip else None,
            skip_detail=free_text.scrub(str(skip))[:300] if skip else "",
        )
        return request, rank

    def _join(self, request: StartRequest) -> tuple[str, SharedDir]:
        with self._shared.exclusively(layout.MUTEX):
            folder = current(self._shared)
            # This process is asked about first, since to look at a lock of its own would drop that.
            if folder is not None and (os.getpid() in _workers or folder.is_held(layout.ALIVE)):
                if os.getpid() in _workers or _is_another_engine(messages.START_REQUEST.receive(folder), request):
                    name = hashlib.sha256(repr(sorted(request["factors"].items())).encode()).hexdigest()[:16]
                    self._shared.send(layout.SECOND_ENGINE + request["server"] + name, request)
                    self._shared.wake(layout.WAKE_PIPE)
                    raise SecondEngineError
                folder.hold(layout.ALIVE)
            else:
                start = new_id()
                folder = self._shared.folder(layout.STARTS).folder(start)
                folder.hold(layout.ALIVE)
                messages.START_REQUEST.send(folder, request)
                self._shared.write(layout.CURRENT, start.encode())
            _workers.add(os.getpid())
            self._shared.wake(layout.WAKE_PIPE)
            return (self._shared.read(layout.CURRENT) or b"").decode(), folder

    def _await_decision(self, request: StartRequest) -> Decision:
        """The decision is one file that is never replaced, so all workers act alike whoever writes it."""
        cold = Decision(staged=None, may_use_own=True, ignored_factors=[], skip=request["skip"] is not None)
        if cold["skip"]:
            messages.DECISION.send(self.folder, cold)
        began = time.monotonic()
        limit = min(request["deadline"] - time.time(), self._wait_seconds)
        while not messages.DECISION.is_in(self.folder):
            waited = time.monotonic() - began
            if waited > limit and messages.DECISION.send(self.folder, cold):
                warn(f"no answer from the agent in {self._wait_seconds:g} s, so this start is cold")
            time.sleep(0.002 if waited < 1 else 0.02)
        return messages.DECISION.receive(self.folder)

    def _apply(self) -> bool:
        """The first worker to get here puts the decision into effect for all. Returns whether a cache was restored."""
        with self._shared.exclusively(layout.MUTEX):
            if not messages.APPLIED.is_in(self.folder):
                staged, problem = self.decision["staged"], ""
                used = self._shared.folder(layout.CACHE).has(layout.OWNER)
                early = swap.families_with_kernels(self.root) if staged and not used else []
                try:
                    if staged or used:
                        swap.replace(self.root, staged, keep_folders=not used)
                except OSError as error:
                    swap.replace(self.root, None)
                    staged, problem = None, redaction.printable(str(error))
                self._shared.folder(layout.CACHE).write(layout.OWNER, self._id.encode())
                may_use_own = self.decision["may_use_own"] and not self.decision["skip"]
                linked = may_use_own and own.link(os.path.join(self.root, layout.CACHE))
                applied = Applied(
                    at=time.time(), restored=bool(staged), problem=problem, compiled_early=early, has_own_graphs=linked
                )
                self._send(messages.APPLIED, applied)
        return messages.APPLIED.receive(self.folder)["restored"]

    def _listen(self) -> None:
        """Runs until the verdict. If the agent is another user it runs on, to make files readable when asked."""
        with warn_on_error("listen to the agent"):
            while not await_verdict(self.folder, 0):
                self._make_readable_if_asked()
                time.sleep(0.1)
            self.until_verdict.close()
            while os.stat(os.path.join(self.root, layout.WAKE_PIPE)).st_uid not in (0, os.getuid()):
                self._make_readable_if_asked()
                time.sleep(1)

    def _make_readable_if_asked(self) -> None:
        if self.folder.has(layout.MAKE_READABLE):
            swap.make_readable(self.root)
            self.folder.remove(layout.MAKE_READABLE)


def _differences(first: StartRequest, request: StartRequest) -> list[str]:
    theirs, ours = first["factors"], request["factors"]
    return sorted(name for name in {*theirs, *ours} if theirs.get(name) != ours.get(name))


def _is_another_engine(first: StartRequest, request: StartRequest) -> bool:
    """Engines with one key share a start. A worker with another key joins only the start of its own server."""
    return bool(_differences(first, request)) and not (request["server"] and request["server"] == first["server"])
