"""One process's part in overlapping a server's start. Only an engine's own server, and the children that it spawns."""

from __future__ import annotations

import atexit
import multiprocessing
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from multiprocessing import process, util
from typing import Any

from warmstart_hook import adapter, layout
from warmstart_hook.adapter import Engine
from warmstart_hook.cache import environment
from warmstart_hook.identify import imports, prehash
from warmstart_hook.launching import warn_on_error
from warmstart_hook.messages import Overlap
from warmstart_hook.overlap import collector, installed, plans, read_ahead, variables
from warmstart_hook.overlap.recording import Recorder
from warmstart_hook.overlap.spares import DoubtError, Spare, soft_limits
from warmstart_hook.process import command_line, warn
from warmstart_hook.shared_dir import SharedDir

# For a child: its place in the plan, and why it or a process before it was started in the engine's own way.
_PLACE = "WARMSTART_PLACE"
_DOUBT = "WARMSTART_DOUBT"
_POLL_SECONDS = 0.02
# A process that has imported nothing for this long has done its imports.
_IDLE_SECONDS = 2.0
# Once a worker has begun, a process that has started no child for this long needs no more spares.
_LAST_CHILD_SECONDS = 10.0

_process: _Process | None = None


def begin(root: str, engine: Engine) -> None:
    """Call it as the engine is imported."""
    global _process
    place = os.environ.pop(_PLACE, None) if prehash.is_spawned() else None
    is_on = os.environ.get(layout.OVERLAP_VARIABLE) != "off" and environment.is_redirected(root)
    if is_on and _process is None and (place or adapter.is_engines_server(command_line())):
        _process = _Process(root, engine, place or plans.FIRST)


def worker_began() -> Overlap | None:
    """Call it when a worker asks for its cache."""
    return _process.worker_began() if _process else None


def note_weights() -> None:
    """Call it often while the worker of a cold start loads its weights."""
    if _process:
        _process.weights.update(dict.fromkeys(read_ahead.weight_files()))


def save_plan(*, has_all_weights: bool) -> None:
    """Puts the plan into the cache. Call it when a worker of a cold start has warmed up."""
    if _process:
        _process.save_plan(has_all_weights=has_all_weights)


class _Process:
    """It is also an import finder that finds nothing, so that the main thread can start spares between two imports."""

    def __init__(self, root: str, engine: Engine, place: str) -> None:
        self.weights: dict[str, None] = {}
        self._root, self._engine, self._place = root, engine, place
        self._path = prehash.folder(root)
        shared, self._name = SharedDir(root), os.path.basename(self._path)
        self._folder = shared.folder(layout.DIGESTS).folder(self._name)
        # What this process began with, from which its children's variables and paths differ.
        self._environment, self._search_path = variables.current(), sys.path.copy()
        self._limits = soft_limits()
        self._lock = threading.Lock()
        # By place. A text says why that child has none.
        self._spares: dict[str, Spare | str] = {}
        self._awaits_plan = True
        self._children = 0
        self._imported_at = self._polled_at = self._spawned_at = time.monotonic()
        self._spawn = util.spawnv_passfds
        util.spawnv_passfds = self._on_spawn  # type: ignore[assignment]
        sys.meta_path.insert(0, self)
        collector.pause()
        atexit.register(self._discard)
        os.register_at_fork(after_in_child=self._on_fork)
        _in_background(self._resume_collector)
        installed.answer_first_call(os.path.join(self._path, layout.INSTALLED))
        if place == plans.FIRST:
            _reap(installed.begin(os.path.join(self._path, layout.INSTALLED)))
            command = plans.command_id(engine, (shared.read(layout.BUILD_ID) or b"").decode())
            shared.write(layout.LAUNCH, f"{self._name} {command}".encode())
            shared.wake(layout.WAKE_PIPE)
        else:
            self._recorder = Recorder(engine.package)
            imports.before(process.BaseProcess, "_bootstrap", self._on_work)
            self._look_for_plan()

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        self._imported_at = now = time.monotonic()
        is_due = self._awaits_plan and now > self._polled_at + _POLL_SECONDS
        if is_due and threading.current_thread() is threading.main_thread():
            self._polled_at = now
            self._look_for_plan()

    def worker_began(self) -> Overlap:
        collector.resume(has_time=False)
        self._folder.write(layout.WORKER_BEGAN, b"")
        self._discard()
        return Overlap(launch=self._name, was_early=Spare.is_this_process(), doubt=os.environ.get(_DOUBT, ""))

    def save_plan(self, *, has_all_weights: bool) -> None:
        shared = SharedDir(self._root)
        with shared.exclusively(layout.MUTEX):
            data = plans.record(self._folder, self._place, {"files": list(self.weights) if has_all_weights else []})
            shared.folder(layout.CACHE).folder(layout.PLAN_FOLDER).write(layout.PLAN_FILE, data)

    def _on_work(self, *_: Any, **__: Any) -> None:
        if _process is self:
            name = multiprocessing.current_process().name
            plans.record(self._folder, self._place, {"modules": self._recorder.close(), "name": name})

    def _look_for_plan(self) -> None:
        if not self._folder.has(layout.GIVEN_PLAN):
            return
        self._awaits_plan = False
        with warn_on_error("start the engine's processes early"), self._lock:
            plan: plans.Plan = self._folder.receive(layout.GIVEN_PLAN)
            for place in plans.children(plan, self._place):
                self._spares[place] = self._spare_for(place, plan[place])
            if self._spares:
                _in_background(self._end_unused_spares)
            if plan and self._place == plans.FIRST:
                _reap(read_ahead.begin(os.path.join(self._path, layout.GIVEN_PLAN)))

    def _spare_for(self, place: str, child: plans.Process) -> Spare | str:
        try:
            if child["doubt"] or not child.get("modules"):
                return child["doubt"]
            changed = variables.predictable(self._engine, self._environment, child["variables"])
            expected = variables.applied(self._environment, {**changed, _PLACE: place})
            return Spare(self._engine, expected, plans.with_folders(self._search_path, child["folders"]), child)
        except Exception as error:
            return f"the hook raised {type(error).__name__}"

    def _on_spawn(self, path: Any, line: Sequence[Any], descriptors: Sequence[int]) -> int:
        """Stands in for the function with which `multiprocessing` runs an interpreter."""
        if _process is not self or line[-1] != "--multiprocessing-fork":
            return self._spawn(path, line, descriptors)
        with self._lock:
            place, self._children, self._awaits_plan = f"{self._place}.{self._children}", self._children + 1, False
            spare, self._spawned_at = self._spares.pop(place, ""), time.monotonic()
            with warn_on_error("record the start of a process"):
                self._record_child(place, path)
            with _variable(_PLACE, place):
                if isinstance(spare, Spare):
                    try:
                        return spare.hand_over(line, descriptors)
                    except Exception as error:
                        spare.discard()
                        spare = (
                            str(error) if isinstance(error, DoubtError) else f"the hook raised {type(error).__name__}"
                        )
                        warn(f"a process of the engine starts in the usual way, since {spare}")
                with _variable(_DOUBT, spare or os.environ.get(_DOUBT, "")):
                    return self._spawn(path, line, descriptors)

    def _record_child(self, place: str, path: Any) -> None:
        if self._place == plans.FIRST and self._children == 1:
            plans.record(self._folder, self._place, {"files": read_ahead.module_files()})
        changed = variables.changes(self._environment, variables.current())
        kept = variables.predictable(self._engine, self._environment, changed)
        unknown = [name for name in changed if name not in kept and not variables.may_change(self._engine, name)]
        doubt = f"the value of its {', '.join(unknown[:3])} is not stored"[:200] if unknown else ""
        doubt = doubt if os.fsdecode(path) == sys.executable else "the engine runs it through another program"
        folders, limits = plans.added_folders(self._search_path), sorted(soft_limits() - self._limits)
        plans.record(self._folder, place, {"variables": kept, "folders": folders, "limits": limits, "doubt": doubt})

    def _resume_collector(self) -> None:
        while time.monotonic() < self._imported_at + _IDLE_SECONDS and not self._children:
            time.sleep(0.1)
        collector.resume(has_time=True)

    def _end_unused_spares(self) -> None:
        while self._spares:
            time.sleep(0.25)
            if self._folder.has(layout.WORKER_BEGAN) and time.monotonic() > self._spawned_at + _LAST_CHILD_SECONDS:
                self._discard()

    def _discard(self) -> None:
        with self._lock:
            self._awaits_plan = False
            while self._spares:
                if isinstance(spare := self._spares.popitem()[1], Spare):
                    spare.discard()

    def _on_fork(self) -> None:
        global _process
        _process, self._lock, self._awaits_plan = None, threading.Lock(), False
        collector.resume(has_time=False)
        while self._spares:
            if isinstance(spare := self._spares.popitem()[1], Spare):
                spare.channel.close()


def _in_background(work: Callable[[], object]) -> None:
    threading.Thread(target=work, name="warmstart-overlap", daemon=True).start()


def _reap(helper: subprocess.Popen[bytes]) -> None:
    _in_background(helper.wait)


@contextmanager
def _variable(name: str, value: str) -> Iterator[None]:
    """Sets a variable for the child that is started meanwhile."""
    os.putenv(name, value)
    try:
        yield
    finally:
        os.putenv(name, os.environ[name]) if name in os.environ else os.unsetenv(name)
