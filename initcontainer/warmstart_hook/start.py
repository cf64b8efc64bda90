"""The engine's side of a start, whichever engine it is. A start lasts for as long as any of its workers lives."""

from __future__ import annotations

import faulthandler
import hashlib
import os
import threading
import time
from contextlib import ExitStack

from warmstart_hook import adapter, launching, layout, messages
from warmstart_hook.adapter import EngineWorker, SkipError
from warmstart_hook.cache import compiling, environment
from warmstart_hook.check import exits, verdicts, worker_errors
from warmstart_hook.check.hang_watch import HangWatch
from warmstart_hook.identify import code, machine, prehash
from warmstart_hook.identify.digests import Digests
from warmstart_hook.identify.flattening import matcher
from warmstart_hook.identify.inspection import Inspector
from warmstart_hook.launching import SecondEngineError, warn_on_error
from warmstart_hook.messages import Applied, Decision, Inspect, Joined, StartRequest, WarmedUp
from warmstart_hook.overlap import launch
from warmstart_hook.process import warn
from warmstart_hook.publish import preparation
from warmstart_hook.restore import ownership, swap, unfinished
from warmstart_hook.shared_dir import SharedDir, new_id

# Processes, by id since a forked child inherits this.
_workers: set[int] = set()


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
        self._baseline: code.Baseline | None = None
        self.has_raised = False
        request, rank = self._request()
        self._id, self.folder = self._join(request)
        first = messages.START_REQUEST.receive(self.folder)
        differs = _differences(first, request)
        self._send(messages.JOINED, Joined(data_parallel_rank=rank, server=request["server"], differs=differs[:8]))
        self._inspector = None if differs or first["skip"] else Inspector(root, self._id, self.folder)
        self.decision = self._await_decision(first)
        self.restored = self._apply(first) and not differs
        self._spans_pods = first["factors"].get("place.spans_pods") == "true"
        self.skipped = self.decision["skip"]
        if self.skipped:
            environment.restore()
        else:
            environment.redirect(root, layout.OTHER_KEYS if differs else layout.CACHE)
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

    @property
    def _is_cold(self) -> bool:
        return not (self.skipped or (self.restored and not self.decision["is_borrowed"]))

    def begin_loading(self) -> None:
        """Tells the agent that the weights are loaded, and that the engine may load cached code from now on."""
        self.folder.write(layout.LOADING + self._tag, b"")

    def weights_loaded(self, digest: str) -> None:
        """Notes the weights' digest. Call it before `begin_compiling`, which may drop a Candidate for it."""
        self.folder.write(layout.WEIGHTS + self._tag, messages.short_weights(digest).encode())

    def begin_compiling(self) -> None:
        """Notes a step of the warm-up. From the first on, a warm start is watched for a hang."""
        if self._compile_began is None:
            self._compile_began = time.monotonic()
            self.restored = self.restored and self._keeps_cache()
            if not (self.restored or self.skipped):
                prehash.begin(self.root)
        messages.WORKER_ERROR.withdraw(self.folder, self._tag)
        self.folder.write(layout.WARMING + self._tag, b"", replace=False)
        if self.restored:
            self._hang_watch.begin()

    def pause_compiling(self) -> None:
        """Notes a wait for weights within the warm-up, which is no hang. `begin_compiling` ends it."""
        self._hang_watch.end()

    def warmed_up(self) -> None:
        if isinstance(self._engine, SkipError):
            return
        self._hang_watch.end()
        messages.WORKER_ERROR.withdraw(self.folder, self._tag)
        if not launching.will_answer():
            unfinished.end(self.root)
        at, now, elsewhere = time.time(), time.monotonic(), []
        (loaded, compiled), (found, lowered) = self._engine.graph_counts(), compiling.graphs()
        if self._watch:
            try:
                elsewhere = self._watch.end()
            except OSError:
                elsewhere = ["an unknown number of kernels outside the shared cache"]
        if self._is_cold:
            with warn_on_error("save the launch's plan"):
                launch.save_plan(has_all_weights=not self._spans_pods)
        if self._inspector and not self.skipped:
            with warn_on_error("inspect the start"):
                self._inspect(self._inspector)
        message = WarmedUp(
            at=at,
            wait_seconds=self._waited,
            asked_at=self._asked_at,
            weights_seconds=(self._compile_began or now) - self._decided,
            compile_seconds=now - (self._compile_began or now),
            graphs_seconds=self._engine.graphs_seconds() or compiling.seconds(),
            loaded=loaded,
            found=found,
            compiled=compiled + max(lowered - self._engine.uncacheable_graphs(), 0),
            compiled_elsewhere=[each.encode(errors="replace").decode()[:300] for each in elsewhere[:8]],
            weights=messages.short_weights(self._engine.weights_digest()),
            reached=self._engine.reached(),
        )
        self._send(messages.WARMED_UP, message)

    def failed(self, error: BaseException, *, is_fatal: bool = True) -> None:
        """A worker that has raised is never ended, since the program around it may carry on."""
        self._hang_watch.end()
        self.has_raised = True
        self._send(messages.WORKER_ERROR, worker_errors.describe(error, is_fatal=is_fatal))

    def leave(self) -> None:
        """Tells the agent that the program has chosen to exit, with success, before it was ready."""
        self._hang_watch.end()
        exits.leave(self.folder, self._tag)

    def _send(self, file: messages.MessageFile[messages.T], message: messages.T) -> None:
        file.send(self.folder, message, self._tag)
        self._shared.wake(layout.WAKE_PIPE)

    def _inspect(self, inspector: Inspector) -> None:
        """Tells the agent what code is loaded. A server is asked later instead, so that its hit does not wait."""
        preparation.list_shared_packages(self.root, inspector)
        if self.restored and launching.server():
            inspector.note_native_code()
        else:
            has_entry = self.restored and not self.decision["is_borrowed"]
            self._send(
                messages.LAST_INSPECTION,
                inspector.inspect(Inspect(task="check" if has_entry else "conclude", inputs=self.decision["inputs"])),
            )

    def _keeps_cache(self) -> bool:
        """Removes a Candidate that these weights cannot test, before it is loaded. One worker decides for all."""
        known = self.decision["known_weights"]
        if known is None:
            return True
        with self._shared.exclusively(layout.MUTEX):
            if not self.folder.has(layout.WEIGHTS_CHECKED):
                digests = [(self.folder.read(name) or b"").decode() for name in self.folder.names(layout.WEIGHTS)]
                is_unknown = not set(digests) <= {"", *known}
                if is_unknown:
                    swap.replace(self.root, None, within_start=True)
                    self._shared.folder(layout.CACHE).write(layout.OWNER, self._id.encode())
                self.folder.write(layout.WEIGHTS_CHECKED, layout.DROPPED * is_unknown)
        return not self.folder.read(layout.WEIGHTS_CHECKED)

    def _factors(self, engine: EngineWorker) -> dict[str, str]:
        digests = Digests(prehash.folder(self.root), self._wait_seconds)
        self._baseline = code.baseline(self.root, launching.launched_at(), engine.copied_packages)
        factors = engine.key_factors(self.root)
        try:
            variables = code.plugin_variables(self._baseline, digests, [each.package for each in adapter.engines()])
            more = machine.more_variables(variables, factors.get(layout.ENGINE_FACTOR, ""))
            return {**more, **code.loaded_factors(self._baseline, digests), **factors}
        except TimeoutError:
            raise SkipError("slow-disk", f"it took over {self._wait_seconds:g} s") from None

    def _request(self) -> tuple[StartRequest, int]:
        """What this worker asks for if it is the first, and its data-parallel rank."""
        engine, deadline = self._engine, time.time() + self._wait_seconds
        try:
            if isinstance(engine, SkipError):
                raise engine
            if ownership.skip:
                raise ownership.skip
            factors, info, rank, skip = self._factors(engine), engine.info(), engine.data_parallel_rank(), None
        except SkipError as error:
            factors, info, rank, skip = {}, messages.unpatched_engine(), 0, error
        overlap = None
        with warn_on_error("end the overlap"):
            overlap = launch.worker_began()
        request = StartRequest(
            launched_at=launching.launched_at(),
            deadline=deadline,
            factors=factors,
            gpus=machine.gpus(factors),
            engine=info,
            server=launching.server(),
            will_answer=launching.will_answer(),
            overlap=overlap,
            skip=skip.reason if skip else None,
            skip_detail=str(skip)[:300] if skip else "",
        )
        return request, rank

    def _join(self, request: StartRequest) -> tuple[str, SharedDir]:
        with self._shared.exclusively(layout.MUTEX):
            folder = launching.current(self._shared)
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
                folder.send(layout.BASELINE, self._baseline)
                messages.START_REQUEST.send(folder, request)
                self._shared.remove(layout.IMPORTING)
                self._shared.write(layout.CURRENT, start.encode())
            _workers.add(os.getpid())
            self._shared.wake(layout.WAKE_PIPE)
            return (self._shared.read(layout.CURRENT) or b"").decode(), folder

    def _await_decision(self, request: StartRequest) -> Decision:
        """Waits for the agent's decision, or decides on a cold start. One file holds that, so all workers act alike."""
        cold = Decision(
            staged=None,
            ignored_factors=[],
            skip=request["skip"] is not None,
            inputs=[],
            is_trial=False,
            is_borrowed=False,
            known_weights=None,
            ask_widely=True,
        )
        if cold["skip"]:
            messages.DECISION.send(self.folder, cold)
        began = time.monotonic()
        limit = min(request["deadline"] - time.time(), self._wait_seconds)
        while not messages.DECISION.is_in(self.folder):
            if self._inspector:
                self._inspector.answer_requests()
            waited = time.monotonic() - began
            if waited > limit and messages.DECISION.send(self.folder, cold):
                warn(f"no answer from the agent in {self._wait_seconds:g} s, so this start is cold")
            time.sleep(0.002 if waited < 1 else 0.02)
        return messages.DECISION.receive(self.folder)

    def _apply(self, request: StartRequest) -> bool:
        """Puts the decision into effect, if no other worker has. Returns whether a cache was restored."""
        with self._shared.exclusively(layout.MUTEX):
            if not messages.APPLIED.is_in(self.folder):
                staged, problem = self.decision["staged"], ""
                used = self._shared.folder(layout.CACHE).has(layout.OWNER)
                early = [] if used else swap.note_others_files(self.root)
                try:
                    if staged or used:
                        swap.replace(self.root, staged)
                except OSError as error:
                    swap.replace(self.root, None)
                    staged, problem = None, error.strerror or type(error).__name__
                self._shared.folder(layout.CACHE).write(layout.OWNER, self._id.encode())
                if not (staged or self.decision["skip"]):
                    ignored = matcher(self.decision["ignored_factors"])
                    factors = {name: value for name, value in request["factors"].items() if not ignored.match(name)}
                    self.folder.send(layout.KERNELS_SINCE, unfinished.begin(self.root, factors, request["launched_at"]))
                applied = Applied(at=time.time(), restored=bool(staged), problem=problem, compiled_early=early)
                self._send(messages.APPLIED, applied)
        return messages.APPLIED.receive(self.folder)["restored"]

    def _listen(self) -> None:
        """Does what the agent asks, for as long as this process lives."""
        with warn_on_error("listen to the agent"):
            while not verdicts.has_come(self.folder):
                if self._compile_began is None and self._is_cold:
                    launch.note_weights()
                self._serve_agent(0.1)
            self.until_verdict.close()
            while self._inspector and not self.skipped:
                self._serve_agent(0.5)

    def _serve_agent(self, pause: float) -> None:
        if self.folder.has(layout.MAKE_READABLE):
            preparation.make_readable(self.root)
            self.folder.remove(layout.MAKE_READABLE)
        if self._inspector:
            self._inspector.answer_requests()
        time.sleep(pause)


def _differences(first: StartRequest, request: StartRequest) -> list[str]:
    """The factors in which a worker differs from the first. Those of one server need not have the same imports."""
    theirs, ours = first["factors"], request["factors"]
    names = {*theirs, *ours}
    if _is_same_server(first, request):
        names -= {name for name in theirs.keys() ^ ours.keys() if name.startswith("code.")}
    return sorted({name.partition("[")[0] for name in names if theirs.get(name) != ours.get(name)})


def _is_same_server(first: StartRequest, request: StartRequest) -> bool:
    return bool(request["server"]) and request["server"] == first["server"]


def _is_another_engine(first: StartRequest, request: StartRequest) -> bool:
    """Engines with one key share a start. A worker with another key joins only the start of its own server."""
    return bool(_differences(first, request)) and not _is_same_server(first, request)
