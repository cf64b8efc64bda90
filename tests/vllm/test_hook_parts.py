"""Parts of the hook that need real torch or vLLM, but no server."""

import subprocess

import pytest

from harness.tools import NEWEST, ROOT, vllm
from warmstart_agent.pod.workspace import Workspace

pytestmark = pytest.mark.vllm

WEIGHTS = """
import torch
from warmstart_hook.check.weights import digest

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Embedding(999, 333), torch.nn.Linear(333, 501), torch.nn.BatchNorm1d(3)).bfloat16()
model.register_buffer("transposed", torch.randn(300, 200).to(torch.float8_e4m3fn).t())
model.register_buffer("unaligned", torch.randint(9, (70001,), dtype=torch.uint8)[1:])
model.register_buffer("column", torch.randn(7, 5)[:, :1])
seen = [digest(model)]
assert seen == [digest(model)] != [""]
for tensor in model.state_dict().values():
    for at in {0, tensor.numel() // 2, tensor.numel() - 1}:
        at = torch.unravel_index(torch.tensor(at), tensor.shape) if tensor.dim() else ()
        tensor[tuple(map(int, at))] = (tensor[tuple(map(int, at))].float() + 8).to(tensor.dtype)
        seen.append(digest(model))
rows = model[0].weight.data
for swapped in ([400, 404], [400, 900]):
    rows[swapped] = rows[swapped[::-1]]
    seen.append(digest(model))
assert len(set(seen)) == len(seen), seen
model[1].weight.untyped_storage().resize_(0)
print(len(seen), repr(digest(model)))
"""

RAY = """
import os
from vllm.ray.ray_env import get_env_vars_to_copy
from vllm.v1.executor.ray_env_utils import get_driver_env_vars

assert os.environ["VLLM_CACHE_ROOT"].startswith(os.environ["WARMSTART_DIR"])
copied = {**get_driver_env_vars(set()), **{name: os.getenv(name, "") for name in get_env_vars_to_copy()}}
print(copied["VLLM_MINE"], [name for name, value in copied.items() if os.environ["WARMSTART_DIR"] in value])
"""


def last_line(code, **settings):
    done = subprocess.run([vllm(NEWEST) / "bin/python", "-c", code], env=settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout.splitlines()[-1]


def test_the_digest_changes_with_any_one_weight_and_reads_no_freed_storage():
    assert last_line(WEIGHTS, PYTHONPATH=str(ROOT / "initcontainer")) == "34 ''"


@pytest.mark.thorough
def test_ray_workers_are_not_pointed_at_a_folder_that_their_pod_may_lack(tmp_path):
    shared = Workspace(tmp_path).path
    settings = {"PYTHONPATH": str(shared / "hook"), "WARMSTART_DIR": str(shared), "HOME": str(tmp_path)}
    assert last_line(RAY, VLLM_MINE="kept", VLLM_NO_USAGE_STATS="1", **settings) == "kept ['PYTHONPATH']"
