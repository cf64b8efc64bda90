"""Parts of the hook that need SGLang's real torch, but no server."""

import subprocess

import pytest

from harness.tools import ROOT, sglang

pytestmark = [pytest.mark.sglang, pytest.mark.thorough]
FAILING_BACKEND = """
import sys, torch, torch._dynamo
from warmstart_hook.check import suppressed_errors
torch._dynamo.config.suppress_errors = True
suppressed_errors.watch(is_restored=sys.argv[1] == "warm")
def usual(x): return x + 1
def damaged(x): return x + 2
for name in sys.argv[2:]:
    torch.compile(globals()[name], backend=lambda *_: 1 / 0)(torch.ones(1))
    print(name)
"""


def test_a_warm_start_raises_only_a_suppressed_error_that_its_cold_start_did_not_have(tmp_path):
    def start(*arguments):
        settings = {"PYTHONPATH": str(ROOT / "initcontainer"), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
        command = [sglang() / "bin/python", "-B", "-c", FAILING_BACKEND, *arguments]
        done = subprocess.run(command, env=settings, capture_output=True, text=True)
        return done.returncode, done.stdout.split()

    assert start("cold", "usual") == (0, ["usual"])
    assert start("warm", "usual", "damaged") == (1, ["usual"])
