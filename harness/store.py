"""The built-in store's real server, on loopback."""

import re
import secrets
import socket
import subprocess
import sys
from pathlib import Path

from harness.tools import eventually, free_port, missing
from warmstart.stores.served import ServedStore

COMMAND = [sys.executable, "-m", "warmstart_operator.store"]


def on_small_disk(folder, size, script='exec "$@"'):
    """What runs a command with a real tmpfs on the folder, in a mount namespace of its own."""
    unshare = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*unshare, "true"], check=False).returncode:
        missing("user namespaces, to mount a small disk")
    return [*unshare, "sh", "-c", f'mount -t tmpfs -o size={size} tmpfs "$0" || exit; {script}', str(folder)]


def in_a_container(spare):
    """What runs a command with /etc/hostname mounted from that new folder, as a container's runtime mounts it."""
    spare.mkdir()
    return on_small_disk(spare, "1m", 'touch "$0/name" && mount --bind "$0/name" /etc/hostname && exec "$@"')


class Server:
    """`disk` is the size of a file system to serve from. Without it, that is the folder's own."""

    def __init__(self, folder, size=1 << 34, disk=None):
        self.volume, self.key_file, self.log = folder / "volume", folder / "key", folder / "log"
        self.volume.mkdir(parents=True, exist_ok=True)
        self.key, self.port = secrets.token_hex(32).encode(), free_port()
        self.key_file.write_bytes(self.key)
        self.url = f"http://127.0.0.1:{self.port}"
        options = [f"--size={size}", f"--key-file={self.key_file}", "--address=127.0.0.1", f"--port={self.port}"]
        self._command = [*(on_small_disk(self.volume, disk) if disk else ()), *COMMAND, "serve", self.volume, *options]

    def __enter__(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self._command, stderr=log)
        eventually(self._listens, 60, "the store listens", pause=0.02)
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def store(self, prefix=""):
        return ServedStore(self.url, self.key, prefix)

    @property
    def mounted(self):
        """The volume as the server sees it."""
        return Path(f"/proc/{self.process.pid}/root{self.volume}")

    def peak_mebibytes(self):
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1]) / 1024

    def cpu_seconds(self):
        tasks = Path(f"/proc/{self.process.pid}/task").iterdir()
        return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9

    def _listens(self):
        assert self.process.poll() is None, self.log.read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
