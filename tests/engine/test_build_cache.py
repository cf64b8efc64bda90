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
sys.path.append(os.environ["PACKAGES"])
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
    return folder


def start(site, packages, model):
    run = site.program(before=IMPORTS, MODEL=model, PACKAGES=packages, PYTHONDONTWRITEBYTECODE=1)
    assert run.outcomes == ["miss no-entry"]
    return [line for line in run.log.splitlines() if line.startswith(("compiles heavy", "value", "inspects"))]


COLD = ["compiles heavy.py", "value 1", "inspects the model"]


def test_a_new_workload_gets_both_and_nothing_is_written_beside_the_sources(site, packages):
    assert start(site, packages, "a") == COLD
    assert start(site, packages, "b") == ["value 1"]
    assert [path.name for path in packages.iterdir()] == ["heavy.py"]


def test_a_changed_source_is_compiled_again(site, packages):
    start(site, packages, "a")
    (packages / "heavy.py").write_text("VALUE = 2")
    assert start(site, packages, "b") == ["compiles heavy.py", "value 2"]
    assert start(site, packages, "c") == ["value 2"]


def test_a_users_own_module_never_reaches_the_store(site, tmp_path):
    (tmp_path / "heavy.py").write_text("VALUE = 1")
    start(site, tmp_path, "a")
    assert start(site, tmp_path, "b") == ["compiles heavy.py", "value 1"]


def test_an_image_with_bytecode_adds_none(site, packages):
    compileall.compile_dir(packages, quiet=1)
    assert start(site, packages, "a") == COLD[1:]
    (packages / "__pycache__").rename(packages / "aside")
    assert start(site, packages, "b") == ["compiles heavy.py", "value 1"]


def test_it_can_be_turned_off(site, packages):
    site.set_policy(shareBytecode=False)
    assert start(site, packages, "a") == start(site, packages, "b") == COLD
