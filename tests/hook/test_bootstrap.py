"""The hook in an interpreter that is not ours."""

import ast
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import warmstart_hook
from harness.runs import TOY, Site
from warmstart_agent.pod.workspace import Workspace
from warmstart_hook.cache.families import VARIABLES

SOURCES = sorted(Path(warmstart_hook.__file__).parent.rglob("*.py"))


def other_pythons():
    found = {}
    for minor in range(9, 15):
        pyenv = sorted(Path.home().glob(f".pyenv/versions/3.{minor}.*/bin/python"))
        path = pyenv[-1] if pyenv else shutil.which(f"python3.{minor}", path=os.defpath)
        if path:
            found[f"3.{minor}"] = str(path)
    return found or {"this": sys.executable}


@pytest.fixture
def shared(tmp_path):
    return Workspace(tmp_path).path


def python(shared, code, *, behind=(), **environment):
    path = os.pathsep.join(map(str, [shared / "hook", *behind]))
    settings = {"PYTHONPATH": path, "WARMSTART_DIR": str(shared), **environment}
    command = [sys.executable, "-c", f"import json, os, sys\n{code}"]
    done = subprocess.run(command, env=settings, capture_output=True, text=True, check=True)
    return json.loads(done.stdout), done.stderr


def test_the_hook_imports_the_standard_library_alone():
    imported = set()
    for node in (
        node for source in SOURCES for node in ast.walk(ast.parse(source.read_text(), feature_version=(3, 9)))
    ):
        if isinstance(node, ast.Import):
            imported |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            imported.add(node.module.partition(".")[0])
    assert imported - sys.stdlib_module_names == {"warmstart_hook"}


@pytest.mark.slow
@pytest.mark.parametrize("interpreter", other_pythons().values(), ids=other_pythons())
def test_the_hook_works_on_each_python_that_is_here(tmp_path, interpreter):
    paths = [source.relative_to(SOURCES[0].parents[1]).with_suffix("") for source in SOURCES]
    modules = ", ".join(
        ".".join(path.parts) for path in paths if path.name not in ("sitecustomize", "__init__", "warmstart_hook")
    )
    command = [
        interpreter,
        "-W",
        "error",
        "-c",
        f"import runpy, {modules}; runpy.run_path({TOY[1]!r}, None, '__main__')",
    ]
    with Site(tmp_path) as site:
        for expected in ("miss no-entry", "trial trial-passed"):
            run = site.start(command, {"TOY_EXIT": "0"})
            assert (run.wait(), run.outcomes) == (0, [expected]), run.log


def test_every_cache_points_into_the_shared_folder_and_home_is_left_alone(shared):
    found, _ = python(
        shared,
        "import warmstart_hook.api; print(json.dumps(dict(os.environ)))",
        HOME="/nowhere",
        TRITON_CACHE_DIR="/mine",
    )
    assert {found[name] for name in VARIABLES} == {f"{shared}/cache/{folder}" for folder in VARIABLES.values()}
    assert found["HOME"] == "/nowhere"
    assert [name for name in found if name.startswith("VLLM_")] == ["VLLM_CACHE_ROOT"]


def test_an_exec_probe_loads_little_and_leaves_the_live_cache_alone(shared):
    (shared / "cache").mkdir()
    (shared / "cache/kernel.so").touch()
    modules, _ = python(shared, "print(json.dumps([name for name in sys.modules if name.startswith('warmstart')]))")
    light = ["bootstrap", "restore", "restore.bytecode", "identify", "identify.imports", "process", "layout"]
    light += ["cache", "cache.family"]
    light += [
        "adapter",
        "engines",
        *(f"engines.sglang{each}" for each in ("", ".adapter", ".caches", ".patch_points")),
        "engines.vllm",
        "engines.vllm.adapter",
        "engines.vllm.patch_points",
        "engines.vllm.switches",
    ]
    assert set(modules) == {"warmstart_hook", *(f"warmstart_hook.{name}" for name in light)}
    assert os.listdir(shared / "cache") == ["kernel.so"]


def test_the_hook_s_start_imports_none_of_the_slow_standard_modules(shared):
    """Without `site`, whose .pth files may import anything."""
    code = "import os, sys; import sitecustomize; print(*sys.modules)"
    settings = {"PYTHONPATH": str(shared / "hook"), "WARMSTART_DIR": str(shared)}
    done = subprocess.run([sys.executable, "-S", "-c", code], env=settings, capture_output=True, text=True, check=True)
    assert "warmstart_hook.engines.vllm.adapter" in done.stdout.split()
    assert not {"typing", "re", "json", "enum", "dataclasses", "subprocess"} & set(done.stdout.split())


def test_the_image_s_own_pythonpath_and_sitecustomize_still_apply_also_in_children(shared, tmp_path):
    image, pod = tmp_path / "image", tmp_path / "pod"
    image.mkdir()
    (image / "sitecustomize.py").write_text("OWNER = 'image'")
    (shared / "pythonpath").write_text(str(image))
    show = "import json, os, sitecustomize; print(json.dumps([sitecustomize.OWNER, os.environ['PYTHONPATH']]))"
    expected = ["image", f"{shared}/hook:{image}:{pod}"]
    assert python(shared, show, behind=[pod]) == (expected, "")
    assert python(shared, f"os.execv(sys.executable, [sys.executable, '-c', {show!r}])", behind=[pod]) == (expected, "")


def test_without_its_folder_the_hook_changes_nothing(shared):
    found, _ = python(shared, "print(json.dumps(list(os.environ)))", WARMSTART_DIR=str(shared / "gone"))
    assert not set(found) & set(VARIABLES)


def test_an_engine_that_is_not_recognised_runs_untouched_with_that_as_the_reason(tmp_path):
    module = tmp_path / "future/vllm/v1/worker/worker_base.py"
    module.parent.mkdir(parents=True)
    (tmp_path / "future/vllm/__init__.py").touch()
    module.write_text("class WorkerWrapperBase:\n    def init_device(self): return 'its own answer'")
    code = "import os, vllm.v1.worker.worker_base as m\n"
    code += "print(m.WorkerWrapperBase().init_device(), os.getenv('VLLM_CACHE_ROOT'))"
    with Site(tmp_path) as site:
        run = site.start(
            [sys.executable, "-c", code], {"PYTHONPATH": str(tmp_path / "future"), "VLLM_CACHE_ROOT": "/own"}
        )
        assert (run.wait(), run.outcomes) == (0, ["skipped unknown-engine"])
        assert "its own answer /own" in run.log


@pytest.mark.parametrize(
    ("worker", "lacking"),
    [("class Renamed: ...", "WorkerWrapperBase"), ("class WorkerWrapperBase: ...", "init_device")],
)
def test_a_release_whose_workers_the_hook_cannot_enter_says_so_and_runs_untouched(tmp_path, worker, lacking):
    files = {"__init__": "__version__ = '9.9'", "engine/moved": "class EngineArgs: ...", "v1/worker/moved": worker}
    for name, source in files.items():
        (tmp_path / "future/vllm" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / f"future/vllm/{name}.py").write_text(source)
    code = "import os, vllm.engine.moved, vllm.v1.worker.moved; print('root', os.getenv('VLLM_CACHE_ROOT'))"
    with Site(tmp_path) as site:
        settings = {"PYTHONPATH": str(tmp_path / "future"), "VLLM_CACHE_ROOT": "/own"}
        run = site.start([sys.executable, "-c", code], settings)
        assert (run.wait(), run.outcomes) == (0, ["skipped unknown-engine"])
    assert "vLLM 9.9 has no" in run.reports[0]["message"]
    assert lacking in run.reports[0]["message"]
    assert "root /own" in run.log


@pytest.mark.parametrize(("given", "seen"), [({}, "1"), ({"FLASH_ATTENTION_CUTE_DSL_CACHE_ENABLED": "0"}, "0")])
def test_flash_attention_keeps_a_cache_unless_told_not_to_and_only_the_user_s_word_enters_the_key(shared, given, seen):
    name = "FLASH_ATTENTION_CUTE_DSL_CACHE_ENABLED"
    code = "import warmstart_hook.api; from warmstart_hook.identify.machine import measure\n"
    code += f"print(json.dumps([os.environ[{name!r}], [name for name in measure('/', 'cpu') if name[:4] == 'env.']]))"
    assert python(shared, code, **given)[0] == [seen, [f"env.{name}" for name in given]]
