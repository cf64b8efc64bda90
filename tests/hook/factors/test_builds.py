"""How installed files become factors."""

import fcntl
import os
import sys

import pytest

from warmstart_hook.adapter import SkipError
from warmstart_hook.factors import builds


@pytest.fixture(autouse=True)
def no_earlier_result(monkeypatch):
    monkeypatch.setenv("WARMSTART_BUILDS", "")


def measure(folder, seconds=60):
    builds.measure_in_background(str(folder / "results"), again=True)
    return builds.measure(str(folder / "results"), seconds)


def test_a_reinstall_or_a_patch_of_the_same_version_is_another_build(tmp_path, monkeypatch):
    record = tmp_path / "flashinfer_python-0.6.12.dist-info/RECORD"
    source = tmp_path / "flashinfer/__init__.py"
    for path in (record, source):
        path.parent.mkdir()
        path.write_text("flashinfer/core.so,sha256=one,1\n")
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])

    def changed(path, text):
        before = measure(tmp_path)
        path.parent.mkdir(exist_ok=True)
        with path.open("a") as file:
            file.write(text)
        return [name for name, value in measure(tmp_path).items() if before[name] != value]

    assert changed(record, "../../bin/flashinfer,sha256=shebang,1\n") == []
    assert changed(source.parent / "__pycache__/x.pyc", "bytecode") == []
    assert changed(record, "flashinfer/more.so,sha256=two,1\n") == ["build.flashinfer_python"]
    assert changed(source, "# patched") == ["build.flashinfer.files"]


@pytest.mark.parametrize(("version", "counts"), [("0.1.10", False), ("0.1.11", True)])
def test_humming_counts_unless_it_is_the_version_that_vllm_requires(tmp_path, monkeypatch, version, counts):
    for name in ("vllm-0.26.0", f"humming_kernels-{version}"):
        (tmp_path / f"{name}.dist-info").mkdir()
    (tmp_path / "vllm-0.26.0.dist-info/METADATA").write_text(
        "Name: vllm\nRequires-Dist: humming-kernels[cu13]==0.1.10\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert ("build.humming_kernels" in measure(tmp_path)) is counts


def test_builds_that_are_not_read_within_the_wait_are_not_waited_for(tmp_path):
    measure(tmp_path)
    with open(os.environ["WARMSTART_BUILDS"]) as result:
        fcntl.flock(result, fcntl.LOCK_EX)  # As the helper holds it while it reads.
        with pytest.raises(SkipError) as caught:
            builds.measure(str(tmp_path), 0.1)
    assert caught.value.reason == "slow-disk"
