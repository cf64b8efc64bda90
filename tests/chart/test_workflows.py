import os
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml

from harness.tools import ROOT, program
from tests.support.helm import BUCKET, pod_specs, render

pytestmark = pytest.mark.tools

WORKFLOWS = ROOT / ".github/workflows"
VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
IMAGE = "localhost:5000/team/warmstart"


def actionlint(*paths):
    return subprocess.run([program("actionlint"), *paths], capture_output=True, text=True)


def step(name, folder, **settings):
    """Runs a step of the release's build as GitHub would."""
    steps = yaml.safe_load((WORKFLOWS / "release.yaml").read_text())["jobs"]["build"]["steps"]
    script = next(each["run"] for each in steps if each.get("id") == name)
    environment = {
        "PATH": f"{Path(program('helm')).parent}{os.pathsep}{os.environ['PATH']}",
        "HOME": str(folder),
        "REGISTRY": "localhost:5000",
        "REGISTRY_PATH": "team",
        "IMAGE": IMAGE,
        "VERSION": VERSION,
        "GITHUB_REF_NAME": f"v{VERSION}",
        "GITHUB_OUTPUT": str(folder / "output"),
    }
    return subprocess.run(
        ["bash", "-ec", script], cwd=folder, env=environment | settings, capture_output=True, text=True
    )


@pytest.fixture
def checkout(tmp_path):
    for folder in ("charts", "deploy"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    return tmp_path


def test_actionlint_passes_the_workflows_and_would_catch_a_slip(tmp_path):
    linted = actionlint(*WORKFLOWS.iterdir())
    assert linted.returncode == 0, linted.stdout + linted.stderr
    slipped = tmp_path / "release.yaml"
    slipped.write_text((WORKFLOWS / "release.yaml").read_text().replace("needs.build.", "needs.built."))
    assert '"built"' in actionlint(slipped).stdout


def test_the_wheel_and_the_chart_have_one_version(checkout):
    assert step("version", checkout).stderr == ""
    assert (checkout / "output").read_text() == f"version={VERSION}\n"


@pytest.mark.parametrize(
    ("settings", "remedy"), [({"GITHUB_REF_NAME": "v99.0.0"}, "must say"), ({"REGISTRY": ""}, "repository variable")]
)
def test_a_wrong_tag_or_a_missing_registry_stops_the_release(checkout, settings, remedy):
    stopped = step("version", checkout, **settings)
    assert stopped.returncode
    assert remedy in stopped.stderr


def test_the_released_chart_and_manifests_name_the_published_image(checkout):
    packaged = step("package", checkout)
    assert packaged.returncode == 0, packaged.stderr
    chart = render(BUCKET, chart=checkout / f"dist/warmstart-{VERSION}.tgz")
    for objects in (chart, list(yaml.safe_load_all((checkout / "dist/warmstart.yaml").read_text()))):
        containers = [spec["containers"][0] for spec in pod_specs(objects)]
        agents = [each["value"] for one in containers for each in one["env"] if each["name"] == "WARMSTART_AGENT_IMAGE"]
        assert {*agents, *(container["image"] for container in containers)} == {f"{IMAGE}:{VERSION}"}
