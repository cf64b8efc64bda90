"""The boundary around the engines: nothing outside it knows one, and a new one is a new folder."""

import ast
import os
import shutil
import sys
from pathlib import Path

import pytest

import warmstart
import warmstart_agent
import warmstart_hook
from harness.runs import SCOPE, Site
from warmstart.archive import manifest
from warmstart.policy import Limits
from warmstart_hook import adapter

HOOK, AGENT, CORE = (Path(package.__file__).parent for package in (warmstart_hook, warmstart_agent, warmstart))

TINY_ENGINE = """
import os, pathlib

class Runner:
    def warm_up(self):
        kernel = pathlib.Path(os.environ["TINY_CACHE"], "kernel.so")
        self.loaded = kernel.exists()
        if not self.loaded:
            kernel.write_text("code")
            kernel.with_name("password.txt").write_text("private")
"""
TINY_ADAPTER = """
from warmstart_hook.adapter import Engine
from warmstart_hook.cache.family import Family

class Tiny(Engine):
    package, name = "tiny", "Tiny"
    patch_points = {"Runner": ("core",)}
    families = (Family("Tiny", ("tiny",), {"TINY_CACHE": "tiny"}),)
    private_names = ("password.txt",)

    def patch(self, root, module):
        from warmstart_hook.engines.tiny import worker
        worker.patch(root, module)

ENGINE = Tiny()
"""
TINY_WORKER = """
from warmstart_hook import messages, start
from warmstart_hook.adapter import EngineWorker
from warmstart_hook.identify import machine

class TinyWorker(EngineWorker):
    def __init__(self, runner): self.runner = runner
    def key_factors(self, root): return machine.measure(root, "cpu")
    def info(self): return messages.unpatched_engine("Tiny 1.0")
    def graph_counts(self): return int(self.runner.loaded), int(not self.runner.loaded)
    def weights_digest(self): return "weights"

def patch(root, module):
    original = module.Runner.warm_up
    def warm_up(runner):
        worker = start.Worker(root, TinyWorker(runner))
        worker.begin_compiling()
        original(runner)
        worker.warmed_up()
    module.Runner.warm_up = warm_up
"""


def code_of(source):
    """Its names, imports and strings, without comments and docstrings."""
    tree = ast.parse(source.read_text())
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = ""
    return ast.unparse(tree).lower().replace("vllm/deep_gemm", "")  # Where stored caches have that library's kernels.


@pytest.mark.parametrize("engine", adapter.engines(), ids=lambda engine: engine.package)
def test_no_code_outside_an_engine_s_folder_names_it_or_its_patch_points_or_its_caches(engine):
    folder = Path(sys.modules[type(engine).__module__].__file__).parent
    caches = [path.split("/")[1] for family in engine.families if family.early_suffix for path in family.folders]
    words = [word.lower() for word in (engine.package, *engine.patch_points, *engine.private_names, *caches)]
    # The core's table of known errors cites where each was reported, and its settings name `modelinfos` for users.
    core = [path for path in CORE.rglob("*.py") if path.name not in ("diagnoses.py", "policy.py")]
    # Two engines may call something alike.
    others = [path for path in (HOOK / "engines").rglob("*.py") if folder not in path.parents]
    assert not [path for path in others if engine.package in code_of(path)]
    sources = {*HOOK.rglob("*.py"), *AGENT.rglob("*.py"), *core}.difference(others)
    found = {(source, word) for source in sources for code in [code_of(source)] for word in words if word in code}
    assert {(source, word) for source, word in found if folder not in source.parents} == set()
    assert {word for _, word in found} == set(words)


@pytest.mark.slow
def test_a_second_engine_needs_only_its_own_folder(tmp_path):
    shutil.copytree(HOOK, tmp_path / "source/warmstart_hook")
    files = {
        "source/warmstart_hook/engines/tiny/adapter.py": TINY_ADAPTER,
        "source/warmstart_hook/engines/tiny/worker.py": TINY_WORKER,
        "image/tiny/__init__.py": "",
        "image/tiny/core/runner.py": TINY_ENGINE,
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    command = [sys.executable, "-c", "from tiny.core.runner import Runner; Runner().warm_up()"]
    settings = {"PYTHONPATH": os.pathsep.join(str(tmp_path / name) for name in ("source", "image"))}
    with Site(tmp_path) as site:
        for expected in ("miss no-entry", "trial trial-passed", "hit validated"):
            run = site.start(command, settings)
            assert (run.wait(), run.outcomes) == (0, [expected]), run.log
        entry = site.entry()
        generation = entry.record.validated
        blobs = site.registry.blobs(SCOPE, entry.key, generation.id)
        stored = manifest.load(blobs, generation.build.manifest, Limits())
    assert [file.path for file in stored.files] == ["tiny/kernel.so"]
    assert "code.tiny" in entry.record.factors
