"""How installed files become factors."""

import sys

import pytest

from warmstart_hook.factors import builds


def test_a_reinstall_or_a_patch_of_the_same_version_is_another_build(tmp_path, monkeypatch):
    record = tmp_path / "flashinfer_python-0.6.12.dist-info/RECORD"
    source = tmp_path / "flashinfer/__init__.py"
    for path in (record, source):
        path.parent.mkdir()
        path.write_text("flashinfer/core.so,sha256=one,1\n")
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])

    def changed(path, text):
        before = builds.measure()
        path.parent.mkdir(exist_ok=True)
        with path.open("a") as file:
            file.write(text)
        return [name for name, value in builds.measure().items() if before[name] != value]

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
    assert ("build.humming_kernels" in builds.measure()) is counts
