"""An engine whose graph is the text of all that it loads and compiles from, as a traced graph is. So a stale one shows.

Its argument is the folder of its image, which `test_code.py` lays out. It prints `graph: JSON` at its end.
"""

import ctypes
import importlib.util
import json
import os
import runpy
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from warmstart_hook import api

IMAGE = Path(sys.argv[1])
PARTS = ["the script's own"]

early = importlib.import_module("early")
PARTS += [early.TEXT, *(point.load()() for point in metadata.entry_points(group="vllm.general_plugins"))]
start = api.begin(json.loads((IMAGE / "settings.json").read_text()), device="cpu")


def trace():
    """Only a cold start gets here."""
    lazy = importlib.import_module("lazy")
    yield from (path.read_text() for path in sorted(Path(lazy.__file__).parent.rglob("gemm.*")))
    yield importlib.import_module("optional").TEXT if importlib.util.find_spec("optional") else ""
    yield from (point.load()() for point in metadata.entry_points(group="compiler.backends"))
    yield importlib.import_module("space.member").TEXT
    spec = importlib.util.spec_from_file_location("patch", IMAGE / "mounted/patch.py")
    spec.loader.exec_module(patch := importlib.util.module_from_spec(spec))
    yield patch.TEXT
    yield runpy.run_path(str(IMAGE / "mounted/script.py"))["TEXT"]
    yield from (runpy.run_path(str(path))["TEXT"] for path in sorted(IMAGE.glob("plugins.d/*.py")))
    sys.path.insert(0, str(IMAGE / "vendored"))
    yield from (importlib.import_module(name).TEXT for name in ("vendor", "overlaid"))
    yield importlib.import_module("fast").TEXT if importlib.util.find_spec("fast") else ""
    importlib.util.find_spec("wandb")
    yield subprocess.check_output(f"cd {IMAGE} && env gcc -E -P -Icutlass site/lazy/op.c", shell=True, text=True)
    yield subprocess.check_output([sys.executable, "-c", "import helper; print(helper.TEXT)"], text=True)
    yield subprocess.check_output(["gcc", "-E", "-P", f"-I{IMAGE}/include", IMAGE / "csrc/direct.c"], text=True)
    build = Path(os.environ.get("TORCH_EXTENSIONS_DIR", "extensions"), "op")
    build.mkdir(parents=True, exist_ok=True)
    rule = f"command = gcc -E -P -MMD -MF $out.d -MT $out -I{IMAGE}/include $in -o $out\n depfile = $out.d\n deps = gcc"
    (build / "build.ninja").write_text(f"rule cc\n {rule}\nbuild op.i: cc {IMAGE}/csrc/op.c\n")
    subprocess.run(["ninja", "-C", build], check=True, capture_output=True)
    yield (build / "op.i").read_text()
    yield str(ctypes.CDLL(str(IMAGE / "mounted/libop.so")).op())
    yield from (repr(json.loads((IMAGE / "settings.json").read_text())), os.environ.get("TRITON_F32_DEFAULT", ""))


graph = Path(os.environ.get("TORCHINDUCTOR_CACHE_DIR", "graphs"), "fxgraph/graph")
with start.warm_up():
    if not (loaded := graph.exists()):
        graph.parent.mkdir(parents=True, exist_ok=True)
        graph.write_text(json.dumps([*PARTS, *trace()]))
start.ready([-1.0], weights="w", loaded=int(loaded), compiled=int(not loaded))  # The probe never notices a change.
print("graph:", graph.read_text())
