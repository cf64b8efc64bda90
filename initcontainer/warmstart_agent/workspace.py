"""The agent's folder. Its subfolder `shared` is all that the engine can reach."""

import os
import select
import shutil
from contextlib import suppress
from pathlib import Path

import warmstart_hook
from warmstart_agent.inventory import Inventory
from warmstart_hook import places
from warmstart_hook.mailbox import Mailbox, new_id

SHARED = "shared"


class Workspace:
    def __init__(self, root: Path) -> None:
        self.path = root / SHARED
        self.private = root / "private"
        self.private.mkdir(mode=0o700, exist_ok=True)
        self.inventory = Inventory(self.private / "inventory")
        self.shared = Mailbox(str(root.resolve())).folder(SHARED)
        for name in (places.MODELINFOS, places.STAGED, places.TRASH, places.STARTS):
            self.shared.folder(name)
        self._install_hook()
        self.shared.remove(places.BELL)
        # Made in private, where no link can be put in its place, and then moved.
        bell = self.private / new_id()
        os.mkfifo(bell)
        bell.chmod(0o666)
        self._bell = os.open(bell, os.O_RDWR | os.O_NONBLOCK)
        self.hand_over(bell, self.shared, places.BELL)

    def wait(self, seconds: float) -> None:
        """Sleeps until the bell rings, or for that long."""
        if select.select([self._bell], [], [], seconds)[0]:
            with suppress(BlockingIOError):
                os.read(self._bell, 4096)

    def wake(self) -> None:
        with suppress(BlockingIOError):
            os.write(self._bell, b".")

    def hand_over(self, source: Path, folder: Mailbox, name: str) -> None:
        os.rename(source, name, dst_dir_fd=folder.fd)

    def clear(self, name: str, keep: str = "") -> None:
        """Empties a shared folder, as far as this user may."""
        folder = self.shared.folder(name)
        for entry in set(folder.names()) - {keep}:
            try:
                folder.remove(entry)
            except OSError:
                shutil.rmtree(entry, ignore_errors=True, dir_fd=folder.fd)

    def _install_hook(self) -> None:
        if self.shared.has(places.HOOK):
            return
        draft = self.private / new_id()
        package = draft / "warmstart_hook"
        package.mkdir(parents=True)
        for source in Path(warmstart_hook.__file__).parent.glob("*.py"):
            shutil.copyfile(source, (draft if source.stem == "sitecustomize" else package) / source.name)
        for path in (draft, *draft.rglob("*")):
            path.chmod(0o777 if path.is_dir() else 0o644)  # The engine's Python adds bytecode.
        self.hand_over(draft, self.shared, places.HOOK)
