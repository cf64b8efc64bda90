"""The agent's folder. Its subfolder `shared` is all that the engine can reach."""

import os
import select
import shutil
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

import warmstart_hook
from warmstart_agent.pod import hook_messages
from warmstart_agent.pod.inventory import Inventory
from warmstart_hook import adapter, layout
from warmstart_hook.cache import families
from warmstart_hook.shared_dir import SharedDir, new_id


class Workspace:
    """The shared folder with the hook in it, and the agent's private folder."""

    def __init__(self, root: Path) -> None:
        self.path = root / layout.SHARED
        self.private = root / layout.PRIVATE
        self.private.mkdir(mode=0o700, exist_ok=True)
        self.inventory = Inventory(self.private / "inventory")
        self.shared = SharedDir(str(root.resolve())).folder(layout.SHARED)
        for name in (*families.EARLY, layout.BYTECODE, layout.DIGESTS, layout.STAGED, layout.TRASH, layout.STARTS):
            self.shared.folder(name)
        self._install_hook()
        self.shared.remove(layout.WAKE_PIPE)
        # It is made in the private folder and then moved, so that the engine cannot swap in a symlink.
        pipe = self.private / new_id()
        os.mkfifo(pipe)
        pipe.chmod(0o666)
        self._pipe = os.open(pipe, os.O_RDWR | os.O_NONBLOCK)
        self.hand_over(pipe, self.shared, layout.WAKE_PIPE)

    def wait(self, seconds: float) -> None:
        """Sleeps until it is woken, or for that long."""
        if select.select([self._pipe], [], [], seconds)[0]:
            with suppress(BlockingIOError):
                os.read(self._pipe, 4096)

    def wake(self) -> None:
        with suppress(BlockingIOError):
            os.write(self._pipe, b".")

    def start_folder(self, start: str) -> SharedDir:
        return SharedDir(start, self.shared.folder(layout.STARTS))

    def tree_of(self, start: str) -> Path:
        """Where a start's cache lies. The hook moves it aside when the next start begins."""
        return self.path / (layout.KEPT + start if self.shared.has(layout.KEPT + start) else layout.CACHE)

    def release(self, start: str) -> None:
        """Says that a start's cache need not be kept once the engine is done with it."""
        with suppress(OSError):
            self.start_folder(start).write(layout.RELEASED, b"")
        shutil.rmtree(layout.KEPT + start, ignore_errors=True, dir_fd=self.shared.fd)

    def expect_caches(self, loads: bool) -> None:
        """Tells the hook whether to take over the cache folders of an engine that is launched from now on."""
        self.shared.remove(layout.LOADS_NOTHING) if loads else self.shared.write(layout.LOADS_NOTHING, b"")

    def server_launches(self) -> int:
        """How many times a server has been launched in this pod, whether or not it got as far as a start."""
        return len(hook_messages.content(self.shared, layout.LAUNCHES))

    def require_room(self, size: int) -> None:
        """Raises OSError if a cache would take over half of the free disk, and so could fail the cold start too."""
        free = shutil.disk_usage(self.private).free
        if size > free // 2:
            raise OSError(f"the cache takes {size} bytes, more than half of the {free} that are free")

    def add_early_files(self, sources: Mapping[str, Path]) -> None:
        """Copies each early family's files from a private folder to where the engine reads them."""
        for name, source in sources.items():
            target = self.shared.folder(name)
            for path in source.glob("*" + families.EARLY[name].early_suffix):
                target.write(path.name, path.read_bytes(), replace=False)

    def hand_over(self, source: Path, folder: SharedDir, name: str) -> None:
        """Moves a private file or tree into a shared folder, in one step."""
        os.rename(source, name, dst_dir_fd=folder.fd)

    def clear(self, name: str, keep: Collection[str] = ()) -> None:
        """Empties a shared folder, except for what this user may not delete."""
        folder = self.shared.folder(name)
        for entry in set(folder.names()) - set(keep):
            try:
                folder.remove(entry)
            except OSError:
                shutil.rmtree(entry, ignore_errors=True, dir_fd=folder.fd)

    def _install_hook(self) -> None:
        if self.shared.has(layout.HOOK):
            return
        draft = self.private / new_id()
        package = draft / "warmstart_hook"
        without_bytecode = shutil.ignore_patterns("__pycache__")
        shutil.copytree(Path(warmstart_hook.__file__).parent, package, ignore=without_bytecode)
        package.chmod(0o777)
        for engine in adapter.engines():
            shutil.copy(package / "sitecustomize.py", draft / f"{engine.package}.py")
        (package / "sitecustomize.py").rename(draft / "sitecustomize.py")
        for path in (draft, *draft.rglob("*")):
            path.chmod(0o777 if path.is_dir() else 0o644)  # The engine's Python adds bytecode.
        self.hand_over(draft, self.shared, layout.HOOK)
