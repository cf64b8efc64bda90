"""Answers the agent's questions about a start. From its own container it cannot see the engine's code."""

from __future__ import annotations

import glob
import os
import time
from contextlib import suppress

from warmstart_hook import layout, messages
from warmstart_hook.identify import code, imports, machine, native_code, prehash
from warmstart_hook.identify.digests import Digests
from warmstart_hook.messages import Inspect, Inspection
from warmstart_hook.process import warn
from warmstart_hook.shared_dir import SharedDir


class Inspector:
    """One worker's view of its start. Making it begins the log of what this process and its children load."""

    def __init__(self, root: str, start: str, folder: SharedDir) -> None:
        self._root = root
        self._folder = folder
        self.baseline: code.Baseline = folder.receive(layout.BASELINE)
        self._log = os.path.join(root, layout.STARTS, start, layout.INPUTS)
        os.close(folder.open(layout.INPUTS))
        imports.log_to(self._log)

    def answer_requests(self) -> None:
        for name in self._folder.names(messages.INSPECT.name):
            tag = name[len(messages.INSPECT.name) :]
            request = self._folder.receive(name)
            if request and not self._folder.has(messages.INSPECTION.name + tag):
                messages.INSPECTION.send(self._folder, self.inspect(request), tag)

    def inspect(self, request: Inspect) -> Inspection:
        found = Inspection(at=time.time(), factors=None, inputs=[], has_more_code=True, open_files=[])
        try:
            self._inspect(request, found)
        except (OSError, ValueError) as error:  # That includes TimeoutError.
            warn(f"could not measure the code that the engine has loaded: {error!r}")
        return found

    def note_native_code(self) -> None:
        native_code.note_libraries(self.baseline["search_path"])
        native_code.note_sources(code.Resolver(self._root, self.baseline).is_counted)

    def _inspect(self, request: Inspect, found: Inspection) -> None:
        task, baseline, digests = request["task"], self.baseline, self.digests()
        inputs = set(request["inputs"])

        def paths_of(items: set[str]) -> list[str]:
            return code.Resolver(self._root, baseline, items).paths(items)

        if task != "measure":
            found["open_files"] = _open_for_writing(os.path.join(self._root, layout.CACHE))
        if task == "check":
            found["has_more_code"] = paths_of({*inputs, *self._loaded(digests)}) != paths_of(inputs)
            return
        if task == "conclude":  # No list is empty, so the agent can tell one that was lost.
            inputs.update(self._loaded(digests) or ["sys"])
        paths = paths_of(inputs)
        factors = code.lazy_factors(paths, inputs, baseline, digests)
        if task == "conclude":
            factors.update(code.rewritten(paths, baseline, digests, self._folder.receive(layout.KERNELS_SINCE)))
        found["factors"], found["inputs"], found["has_more_code"] = factors, sorted(inputs), False

    def _loaded(self, digests: Digests) -> list[str]:
        self.note_native_code()
        with open(self._log, "rb") as file:
            log = file.read()
        if len(log) >= imports.MAX_LOG_BYTES:
            raise ValueError("the log of its imports is full")
        return code.lazy_inputs(self._root, self.baseline, log, digests)

    def digests(self) -> Digests:
        return Digests(prehash.folder(self._root), machine.wait_seconds())


def _open_for_writing(cache: str) -> list[str]:
    """Looks at every process that this one may look at, since a compiler is a process of its own."""
    found, within = set(), os.path.realpath(cache) + "/"
    for link in glob.iglob("/proc/[0-9]*/fd/*"):
        with suppress(OSError):
            if (path := os.readlink(link)).startswith(within):
                with open(link.replace("/fd/", "/fdinfo/")) as info:
                    flags = next(int(line.split()[1], 8) for line in info if line.startswith("flags:"))
                if flags & (os.O_WRONLY | os.O_RDWR):
                    found.add(path[len(within) :])
    return sorted(found)
