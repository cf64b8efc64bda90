"""The distribution as users get it, in an environment of its own, outside the checkout."""

import json
import shutil
import subprocess
import sys

import pytest

from harness.tools import DEV, ROOT, eventually, free_port, vllm

pytestmark = [pytest.mark.vllm, pytest.mark.thorough, pytest.mark.xdist_group("install")]

UV = DEV / "uv/bin/uv"


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def install(folder, source):
    call(UV, "venv", "--python", sys.executable, folder)
    call(UV, "pip", "install", "--python", folder / "bin/python", "-c", ROOT / "requirements/runtime.txt", source)
    return folder / "bin/warmstart"


def test_the_wheel_and_a_git_install_share_a_cache_of_vllm_in_a_third_environment(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    for step in (["init"], ["add", "."], ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "Copy"]):
        call("git", *step, cwd=source)
    call(UV, "build", "--wheel", "--out-dir", tmp_path / "dist", source)
    programs = [
        install(tmp_path / "from-wheel", next((tmp_path / "dist").glob("*.whl"))),
        install(tmp_path / "from-git", f"git+file://{source}"),
    ]
    shutil.rmtree(source)

    outcomes = []
    for number, program in enumerate(programs):
        report = tmp_path / f"report-{number}"
        options = ["--store", "store", "--workdir", "work", "--report", report]
        engine = [vllm() / "serve", "--port", str(free_port())]
        with subprocess.Popen([program, "run", *options, "--", *engine], cwd=tmp_path) as process:
            try:
                line = eventually(lambda report=report: report.exists() and report.read_text(), 600, "vLLM starts")
            finally:
                process.terminate()
        outcomes.append(json.loads(line)["reason"])
    assert outcomes == ["no-entry", "trial-passed"]
