"""One process's part in overlapping a server's start. Only an engine's own server, and the children that it spawns."""

from __future__ import annotations

import atexit
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from multiprocessing import util
from typing import Any

from warmstart_hook import adapter, layout
from warmstart_hook.adapter import Engine
from warmstart_hook.cache import environment
from warmstart_hook.identify import code, prehash
from warmstart_hook.launching import warn_on_error
from warmstart_hook.messages import Overlap
from warmstart_hook.overlap import collector, installed, plans, read_ahead, variables
from warmstart_hook.overlap.recording import Recorder
from warmstart_hook.overlap.spares import DoubtError, Spare
from warmstart_hook.process import warn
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
# Whether this process was started early, and the packages that only its imports ahead of time have brought in.
_was_spare = False
_ahead: list[str] = []


def begin(root: str, engine: Engine) -> None:
    """Call it as the engine is imported."""
    global _process
    place = os.environ.pop(_PLACE, None) if prehash.is_spawned() else None
    is_on = os.environ.get(layout.OVERLAP_VARIABLE) != "off" and environment.is_redirected(root)
    if is_on and _process is None and (place or adapter.is_engines_server(plans.command_line())):
        _process = _Process(root, engine, place or plans.FIRST)


@contextmanager
def importing_ahead() -> Iterator[None]:
    """For a spare's imports of what its child needs only after it has asked for a cache."""
    with _process.importing_ahead() if _process else nullcontext():
        yield


def became_child() -> None:
    global _was_spare
    _was_spare = True


def not_yet_imported() -> list[str]:
    """The packages that a worker would not have by now, had it not been a spare. Its key must not depend on that."""
    return _ahead


def worker_began(packages: list[str]) -> Overlap | None:
    """Call it when a worker asks for its cache, with the paths of its key's packages."""
    return _process.worker_began(packages) if _process else None


def note_weights() -> None:
    """Call it often while the worker of a cold start loads its weights."""
    if _process:
        _process.files.update(dict.fromkeys(read_ahead.weight_files()))


def worker_warmed_up(*, is_cold: bool, has_all_weights: bool) -> None:
    if _process:
        _process.worker_warmed_up(is_cold=is_cold, has_all_weights=has_all_weights)


class _Process:
    def __init__(self, root: str, engine: Engine, place: str) -> None:
        self.files: dict[str, None] = {}
        self._root, self._engine, self._place = root, engine, place
        self._path = prehash.folder(root)
        shared = SharedDir(root)
        self._folder = shared.folder(layout.DIGESTS).folder(os.path.basename(self._path))
        self._environment = variables.current()
        self._lock = threading.Lock()
        self._spares: dict[str, Spare] = {}
        self._helpers: list[subprocess.Popen[bytes]] = []
        self._plan: plans.Plan | None = None
        self._children = 0
        self._imported_at = self._polled_at = self._spawned_at = time.monotonic()
        self._early: list[str] | None = None
        self._later: list[str] = []
        self._recorder = Recorder(engine, self._on_import)
        self._spawn = util.spawnv_passfds
        util.spawnv_passfds = self._on_spawn  # type: ignore[assignment]
        collector.pause()
        atexit.register(self._discard)
        os.register_at_fork(after_in_child=self._on_fork)
        threading.Thread(target=self._watch, name="warmstart-overlap", daemon=True).start()
        installed.answer_first_call(os.path.join(self._path, layout.INSTALLED))
        if place == plans.FIRST:
            self._helpers.append(installed.begin(os.path.join(self._path, layout.INSTALLED)))
            command = plans.command_id(engine, (shared.read(layout.BUILD_ID) or b"").decode())
            shared.write(layout.LAUNCH, f"{os.path.basename(self._path)} {command}".encode())
            shared.wake(layout.WAKE_PIPE)
        else:
            self._look_for_plan()

    @contextmanager
    def importing_ahead(self) -> Iterator[None]:
        count, before = len(self._recorder.modules()), code.baseline(self._root, 0.0)["paths"]
        yield
        self._later = self._recorder.modules()[count:]
        known = (self._plan or {}).get(self._place, {}).get("packages", [])
        added = set(code.baseline(self._root, 0.0)["paths"]).difference(before)
        _ahead[:] = [path for path in added if _name(path) not in known]

    def worker_began(self, packages: list[str]) -> Overlap:
        collector.resume(has_time=False)
        self._end_early_imports(plans.Process(packages=list(map(_name, packages))))
        self._folder.write(layout.WORKER_BEGAN, b"")
        self._discard()
        return Overlap(launch=_name(self._path), was_early=_was_spare, doubt=os.environ.get(_DOUBT, ""))

    def worker_warmed_up(self, *, is_cold: bool, has_all_weights: bool) -> None:
        """Puts the plan into a cold start's cache, unless a plan may be why the start before has failed."""
        self._recorder.close()
        if is_cold and not (self._folder.receive(layout.GIVEN_PLAN) or {}).get("is_suspected"):
            later = [name for name in self._recorder.modules() if name not in (self._early or ())]
            process = plans.Process(
                later_modules=[name for name in later if name.startswith(self._engine.later_modules)],
                files=list(self.files) if has_all_weights else [],
            )
            shared = SharedDir(self._root)
            with shared.exclusively(layout.MUTEX):
                data = plans.record(self._folder, self._place, process)
                shared.folder(layout.CACHE).folder(layout.PLAN_FOLDER).write(layout.PLAN_FILE, data)

    def _on_import(self) -> None:
        self._imported_at = now = time.monotonic()
        if self._plan is None and not self._children and now > self._polled_at + _POLL_SECONDS:
            self._polled_at = now
            self._look_for_plan()

    def _look_for_plan(self) -> None:
        if not self._folder.has(layout.GIVEN_PLAN):
            return
        self._plan = {}
        with warn_on_error("start the engine's processes early"), self._lock:
            self._plan = plan = self._folder.receive(layout.GIVEN_PLAN)["plan"]
            for place in plans.children(plan, self._place):
                if "variables" in plan[place] and plan[place].get("modules"):
                    changed = variables.predictable(self._engine, self._environment, plan[place]["variables"])
                    expected = variables.applied(self._environment, {**changed, _PLACE: place})
                    self._spares[place] = Spare(self._engine, expected, plan[place])
            if plan and self._place == plans.FIRST:
                self._helpers.append(read_ahead.begin(os.path.join(self._path, layout.GIVEN_PLAN)))

    def _on_spawn(self, path: Any, line: Sequence[Any], descriptors: Sequence[int]) -> int:
        """Stands in for the function with which `multiprocessing` runs an interpreter."""
        if _process is not self or line[-1] != "--multiprocessing-fork":
            return self._spawn(path, line, descriptors)
        with self._lock:
            place, self._children = f"{self._place}.{self._children}", self._children + 1
            spare, self._spawned_at = self._spares.pop(place, None), time.monotonic()
            with warn_on_error("record the start of a process"):
                self._record_child(place, path)
            with _variable(_PLACE, place):
                try:
                    if spare:
                        return spare.hand_over(line, descriptors)
                    doubt = os.environ.get(_DOUBT, "")
                except Exception as error:
                    doubt = str(error) if isinstance(error, DoubtError) else f"the hook raised {type(error).__name__}"
                    warn(f"a process of the engine starts in the usual way, since {doubt}")
                    if spare:
                        spare.discard()
                with _variable(_DOUBT, doubt):
                    return self._spawn(path, line, descriptors)

    def _record_child(self, place: str, path: Any) -> None:
        self._end_early_imports(plans.Process(files=read_ahead.module_files() if self._place == plans.FIRST else []))
        self._recorder.close()
        changed = variables.changes(self._environment, variables.current())
        kept = variables.predictable(self._engine, self._environment, changed)
        if os.fsdecode(path) == sys.executable:
            plans.record(self._folder, place, plans.Process(variables=kept))

    def _end_early_imports(self, process: plans.Process) -> None:
        if self._early is None:
            self._early = process["modules"] = [name for name in self._recorder.modules() if name not in self._later]
            plans.record(self._folder, self._place, process)

    def _watch(self) -> None:
        """Ends the collector's pause after the imports, and later whatever was started in vain."""
        with warn_on_error("end the overlap"):
            while time.monotonic() < self._imported_at + _IDLE_SECONDS and not self._children:
                time.sleep(0.1)
            collector.resume(has_time=True)
            while not self._folder.has(layout.WORKER_BEGAN) and (self._spares or not self._children):
                time.sleep(0.25)
            while self._spares and time.monotonic() < self._spawned_at + _LAST_CHILD_SECONDS:
                time.sleep(0.25)
            self._discard()
            for helper in self._helpers:
                helper.wait()

    def _discard(self) -> None:
        with self._lock:
            self._plan = self._plan or {}
            while self._spares:
                self._spares.popitem()[1].discard()

    def _on_fork(self) -> None:
        global _process
        _process, self._lock = None, threading.Lock()
        self._recorder.close()
        collector.resume(has_time=False)
        while self._spares:
            self._spares.popitem()[1].channel.close()


@contextmanager
def _variable(name: str, value: str) -> Iterator[None]:
    """Sets a variable for the child that is started meanwhile."""
    os.putenv(name, value)
    try:
        yield
    finally:
        os.putenv(name, os.environ[name]) if name in os.environ else os.unsetenv(name)


def _name(path: str) -> str:
    return os.path.basename(path)
