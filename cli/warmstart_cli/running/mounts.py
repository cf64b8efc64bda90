"""A bind mount that only this process and its children see."""

import ctypes
import os
from pathlib import Path

_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_BIND, _MS_REC, _MS_SLAVE = 0x1000, 0x4000, 0x80000


def bind_privately(source: Path, target: Path) -> bool:
    """Mounts `source` on `target`, and returns whether this machine allows that. Call it before any thread."""
    # `unshare` cannot be undone, so test it in a child first.
    if (pid := os.fork()) == 0:
        try:
            _bind(source, target)
            os._exit(0)
        finally:
            os._exit(1)
    if os.waitpid(pid, 0)[1]:
        return False
    _bind(source, target)
    return True


def _bind(source: Path, target: Path) -> None:
    libc, uid, gid = ctypes.CDLL(None, use_errno=True), os.geteuid(), os.getegid()

    def check(result: int) -> None:
        if result:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    # In a user namespace root would lose its rights over other users' files, and any other user has none to lose.
    check(libc.unshare(_CLONE_NEWNS | (_CLONE_NEWUSER if uid else 0)))
    if uid:
        for name, text in (("setgroups", "deny"), ("uid_map", f"{uid} {uid} 1"), ("gid_map", f"{gid} {gid} 1")):
            Path("/proc/self", name).write_text(text)
    check(libc.mount(None, b"/", None, ctypes.c_ulong(_MS_REC | _MS_SLAVE), None))
    check(libc.mount(bytes(source), bytes(target), None, ctypes.c_ulong(_MS_BIND), None))
