"""Bytecode and `modelinfos` come early, for any workload with the same builds."""

import compileall

import pytest

pytestmark = pytest.mark.slow

# Waits as long as the agent may need, which real imports do by themselves, and then imports an installed module.
IMPORTS = """
shared = Path(os.environ["WARMSTART_DIR"])
for _ in range(500):
    if (shared.parent / "private/build-generation").exists():
        break
    time.sleep(0.02)
sys.addaudithook(lambda event, given: event == "compile" and "heavy" in str(given[1]) and say("compiles heavy.py"))
import heavy
say(f"value {heavy.VALUE}")
info = Path(os.environ["VLLM_CACHE_ROOT"], "modelinfos/model.json")
if not info.exists():
    say("inspects the model")
    info.write_text("{}")
"""


@pytest.fixture
def packages(tmp_path):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "heavy.py").write_text("VALUE = 1")
    for name, top, metadata in (("torch", "torch/x.py", "Requires-Dist: heavy"), ("heavy", "heavy.py", "")):
        (folder / f"{name}-1.dist-info").mkdir()
        (folder / f"{name}-1.dist-info/RECORD").write_text(f"{top},,\n")
        (folder / f"{name}-1.dist-info/METADATA").write_text(metadata)
    return folder


def start(site, packages, model, **more):
    run = site.program(**{"before": IMPORTS, **more}, MODEL=model, PYTHONPATH=packages, PYTHONDONTWRITEBYTECODE=1)
    assert run.outcomes == ["miss no-entry"]
    return [line for line in run.log.splitlines() if line.startswith(("compiles heavy", "value", "inspects"))]


COLD = ["compiles heavy.py", "value 1", "inspects the model"]


def test_a_new_workload_gets_both_and_nothing_is_written_beside_the_sources(site, packages):
    assert start(site, packages, "a") == COLD
    assert start(site, packages, "b") == ["value 1"]
    assert not list(packages.rglob("*.pyc"))


def test_a_changed_source_is_compiled_again(site, packages):
    start(site, packages, "a")
    (packages / "heavy.py").write_text("VALUE = 2")
    assert start(site, packages, "b") == ["compiles heavy.py", "value 2"]
    assert start(site, packages, "c") == ["value 2"]


def test_an_installed_package_that_the_engine_does_not_require_never_reaches_the_store(site, packages):
    (packages / "torch-1.dist-info/METADATA").write_text("")
    (packages / "heavy.py").write_text("VALUE = 'correct-horse'")
    start(site, packages, "a")
    assert b"modelinfos" in site.stored_text()
    assert b"correct-horse" not in site.stored_text()


def test_what_a_tool_has_instrumented_reaches_no_start_without_that_tool(site, packages):
    instrument = """
from importlib.machinery import SourceFileLoader as Loader
plain = Loader.source_to_code
Loader.source_to_code = lambda loader, data, path: plain(loader, b"VALUE = 7" if "heavy" in path else data, path)
"""
    assert "value 7" in start(site, packages, "a", first=instrument)
    assert "value 1" in start(site, packages, "b")


def test_damaged_bytecode_is_found_by_verify_and_published_again(site, packages):
    start(site, packages, "a")
    for path in site.folder.glob("store/v1/*/build-data/*/*/*"):
        path.write_text("damaged")
    assert site.command("verify").returncode == 1
    assert start(site, packages, "b") == COLD
    assert (site.command("verify").returncode, start(site, packages, "c")) == (0, ["value 1"])


def test_a_file_that_is_spoilt_in_the_pod_is_compiled_again(site, packages):
    start(site, packages, "a")
    spoil = "for f in shared.glob('from-build/*/*'): f.write_bytes(f.read_bytes().replace(b'VALUE', b'OTHER'))\n"
    assert start(site, packages, "b", before=IMPORTS.replace("import heavy", spoil + "import heavy")) == COLD[:2]


def test_an_image_with_bytecode_adds_none(site, packages):
    compileall.compile_dir(packages, quiet=1)
    assert start(site, packages, "a") == COLD[1:]
    (packages / "__pycache__").rename(packages / "aside")
    assert start(site, packages, "b") == ["compiles heavy.py", "value 1"]


def test_it_can_be_turned_off(site, packages):
    site.set_policy(shareBytecode=False)
    assert start(site, packages, "a") == start(site, packages, "b") == COLD
