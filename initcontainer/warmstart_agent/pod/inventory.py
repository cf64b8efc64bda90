"""Which files a generation has, so that new ones are known without comparing any two machines' clocks."""

from collections.abc import Collection
from pathlib import Path

import msgspec

from warmstart.archive.manifest import Manifest
from warmstart.archive.scanning import ScannedFile
from warmstart_hook.cache.families import KERNEL_SUFFIXES, family_of
from warmstart_hook.shared_dir import new_id

# Some file systems keep whole seconds only.
_NS = 10**9


class Inventory:
    """One list for each generation that was restored or published, kept on disk since it can be long."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(exist_ok=True)

    def save(self, generation: str, manifest: Manifest) -> None:
        draft = self._folder / new_id()
        draft.write_bytes(msgspec.msgpack.encode({file.path: (file.size, file.mtime_ns) for file in manifest.files}))
        draft.replace(self._folder / generation)

    def keep_only(self, generations: Collection[str | None]) -> None:
        for path in self._folder.iterdir():
            if path.name not in generations:
                path.unlink(missing_ok=True)

    def changed(self, generation: str, files: list[ScannedFile]) -> list[ScannedFile]:
        """The files that the generation lacks, or that were written again."""
        known = self._load(generation)
        return [found for found in files if not _is_same(found, known.get(found.path))]

    def compiled_since(self, generation: str, files: list[ScannedFile]) -> list[ScannedFile]:
        """Those of the changed files that a compiler wrote."""
        known = self._load(generation)
        return [found for found in files if _was_compiled(found, known.get(found.path))]

    def kernels(self, generation: str) -> int:
        return sum(path.endswith(KERNEL_SUFFIXES) for path in self._load(generation))

    def _load(self, generation: str) -> dict[str, tuple[int, int]]:
        return msgspec.msgpack.decode((self._folder / generation).read_bytes(), type=dict[str, tuple[int, int]])


def _is_same(found: ScannedFile, before: tuple[int, int] | None) -> bool:
    return before is not None and before[0] == found.size and found.mtime_ns in (before[1], before[1] // _NS * _NS)


def _was_compiled(found: ScannedFile, before: tuple[int, int] | None) -> bool:
    is_kernel, family = found.path.endswith(KERNEL_SUFFIXES), family_of(found.path)
    # torch unpacks files as it loads a graph, and its compiles are counted by the hook.
    if family and family.torch_compile and not is_kernel:
        return False
    if before is None or before[0] != found.size:
        return True
    # Libraries rewrite their indexes and generated sources unchanged, so a new mtime counts only for a kernel.
    return is_kernel and not _is_same(found, before)
