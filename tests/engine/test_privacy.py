"""What a pod knows in plain words stays in the pod."""

import stat

import pytest

from harness.runs import PROGRAM, stages

pytestmark = pytest.mark.slow
SECRET = "correct-horse-battery"


@pytest.mark.parametrize(
    "failure",
    [
        "raise KeyError(open('password').read())",
        "import subprocess; subprocess.run(['false', open('password').read()], check=True)",
        "import app; app.load()",
    ],
)
@pytest.mark.thorough
def test_an_error_is_stored_as_its_class_and_frames_and_its_message_stays_in_the_log(site, failure):
    (site.folder / "password").write_text(SECRET)
    (site.folder / "app.py").write_text(f"def load():\n    int({SECRET!r})")
    site.program(PYTHONPATH=site.folder)
    run = site.program(during=f"if loaded: {failure}", PYTHONPATH=site.folder)
    assert run.outcomes == ["failed warm-crash", "miss cold-retry"]
    assert SECRET in run.log
    assert SECRET.encode() not in site.stored_text() + repr(run.reports).encode()
    assert "in stage" in site.command("show", site.entries()[0].key).stdout


def test_no_setting_variable_or_name_of_weights_is_stored(site):
    settings = {"MODEL": f"s3:{SECRET}@models", "TRITON_PLUGIN": SECRET, "WEIGHTS": SECRET, "CFLAGS": f"-D{SECRET}"}
    site.validate_program(before="model = 'm'; kernel = kernel.parent.parent / 'k.cubin'", **settings)
    assert b"env.CFLAGS" in site.stored_text()
    assert SECRET.encode() not in site.stored_text()


def test_no_other_user_can_enter_a_work_folder(site):
    site.workdir.mkdir(mode=0o777)
    assert site.program().outcomes == ["miss no-entry"]
    assert stat.S_IMODE(site.workdir.stat().st_mode) == 0o700


def test_a_work_folder_that_others_could_replace_is_not_used(site):
    (site.folder / "open").mkdir()
    (site.folder / "open").chmod(0o777)
    site.workdir = site.folder / "open/work"
    run = site.start(PROGRAM, stages({"PYTHONPATH": site.folder, "first": "assert 'WARMSTART_DIR' not in os.environ"}))
    assert (run.wait(), run.outcomes) == (0, [])
    assert "other users can write to" in run.log
