"""An export's way through an OCI registry, with the real `oras` and distribution on loopback."""

import json
import os
import subprocess

import pytest

from harness.engines import is_open
from harness.tools import DEV, eventually, free_port, missing

pytestmark = pytest.mark.tools


def test_an_export_travels_through_an_oci_registry(warmstart, world, tmp_path):
    oras, registry = DEV / "oci/bin/oras", DEV / "oci/usr/bin/docker-registry"
    if not (oras.exists() and registry.exists()):
        missing("oras and distribution")
    world.validated()
    warmstart("export", "-o", "caches.warmstart")
    port, environment = free_port(), os.environ | {"HOME": str(tmp_path), "DOCKER_CONFIG": str(tmp_path)}
    storage = {"filesystem": {"rootdirectory": str(tmp_path / "registry")}}
    (tmp_path / "config").write_text(
        json.dumps({"version": 0.1, "storage": storage, "http": {"addr": f"127.0.0.1:{port}"}})
    )
    with subprocess.Popen(
        [registry, "serve", "config"], stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL
    ) as server:
        try:
            eventually(lambda: is_open("127.0.0.1", port))
            name = f"127.0.0.1:{port}/caches:1"
            push = ["push", name, "--artifact-type", "application/vnd.warmstart.export", "caches.warmstart"]
            for command in (push, ["pull", name, "-o", "pulled"]):
                subprocess.run([oras, *command, "--plain-http"], env=environment, check=True, capture_output=True)
        finally:
            server.kill()
    assert "Validated" in warmstart("import", "pulled/caches.warmstart", "--store", "new").stdout
