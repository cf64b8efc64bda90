"""Lists a tree that another process can write to, without following symlinks."""

import itertools
import os
import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from msgspec import Struct

from warmstart.archive.manifest import MAX_DEPTH, MAX_PATH_BYTES, check_size, is_safe_path
from warmstart.errors import FileChangedError, LimitError
from warmstart.policy import Limits

OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class ScannedFile(Struct, frozen=True, gc=False):
    """A regular file as it was when listed, at `path` below `root`."""

    root: str
    path: str
    size: int
    mode: int
    mtime_ns: int
    inode: int
    device: int

    def open(self) -> int:
        """Opens the file, and checks that it is the one listed. A folder above it may have become a symlink since."""
        try:
            fd = os.open(f"{self.root}/{self.path}", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        except PermissionError:
            raise
        except OSError as error:
            raise FileChangedError(f"{self.path} changed while it was read: {error.strerror}") from error
        try:
            self.check(fd)
        except FileChangedError:
            os.close(fd)
            raise
        return fd

    def check(self, fd: int) -> None:
        now = os.fstat(fd)
        listed = (self.inode, self.device, self.size, self.mtime_ns)
        if (now.st_ino, now.st_dev, now.st_size, now.st_mtime_ns) != listed:
            raise FileChangedError(f"{self.path} changed while it was read")


@dataclass
class Listing:
    """What a scan found in a tree."""

    files: list[ScannedFile] = field(default_factory=list)
    empty_folders: list[str] = field(default_factory=list)
    irregular: list[str] = field(default_factory=list)
    size: int = 0


def scan(root: str, limits: Limits, wanted: Callable[[str, bool], bool] = lambda path, is_folder: True) -> Listing:
    listing, folders = Listing(), itertools.count(1)

    def visit(fd: int, prefix: str) -> None:
        with os.scandir(fd) as entries:
            first = next(entries, None)
            if first is not None:
                take(itertools.chain([first], entries), fd, prefix)
            elif prefix:
                listing.empty_folders.append(prefix[:-1])

    def take(entries: Iterator[os.DirEntry[str]], fd: int, prefix: str) -> None:
        for entry in entries:
            path = prefix + entry.name
            is_folder = entry.is_dir(follow_symlinks=False)
            if not wanted(path, is_folder):
                continue
            if not is_safe_path(path):
                raise LimitError(
                    f"the path {path[:100]!r} is not UTF-8, or is over {MAX_PATH_BYTES} bytes or {MAX_DEPTH} levels"
                )
            try:
                if is_folder:
                    check_size(next(folders), 0, limits)
                    descend(os.open(entry.name, OPEN_FOLDER, dir_fd=fd), path + "/")
                else:
                    add(path, entry.stat(follow_symlinks=False))
            except FileNotFoundError:
                continue
            except NotADirectoryError as error:
                raise FileChangedError(f"{path} changed while it was listed") from error
            check_size(len(listing.files) + len(listing.empty_folders), listing.size, limits)

    def descend(fd: int, prefix: str) -> None:
        try:
            visit(fd, prefix)
        finally:
            os.close(fd)

    def add(path: str, info: os.stat_result) -> None:
        if not stat.S_ISREG(info.st_mode):
            listing.irregular.append(path)
            return
        mode = info.st_mode & 0o777
        listing.files.append(ScannedFile(root, path, info.st_size, mode, info.st_mtime_ns, info.st_ino, info.st_dev))
        listing.size += info.st_size

    descend(os.open(root, OPEN_FOLDER), "")
    return listing
