"""The code of the first release, taken from git's history and run with this checkout's interpreter and libraries."""

import atexit
import functools
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.tools import ROOT, missing, program

COMMIT = "92e15e2"
_PACKAGE_FOLDERS = ("core", "initcontainer", "operator", "cli")


@functools.cache
def source():
    archive = subprocess.run([program("git"), "-C", ROOT, "archive", COMMIT], capture_output=True)
    if archive.returncode:
        missing(f"the commit {COMMIT} in git's history")
    folder = Path(tempfile.mkdtemp(prefix="warmstart-first-release-"))
    atexit.register(shutil.rmtree, folder)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    where = "import json, warmstart_cli as a, warmstart_agent as b, warmstart_operator as c, warmstart as d;"
    imported = _output(_python(folder, "-c", where + "print(json.dumps([m.__file__ for m in (a, b, c, d)]))"))
    assert all(Path(each).is_relative_to(folder) for each in imported), imported
    return folder


def python(*arguments):
    """The command line of a Python that imports the first release's packages."""
    return _python(source(), *arguments)


def evaluate(program_text, value=None):
    """Runs a program with the value as JSON on its input, and returns the JSON that it prints."""
    return _output(python("-c", program_text), json.dumps(value))


def _python(folder, *arguments):
    path = ":".join(str(folder / name) for name in _PACKAGE_FOLDERS)
    return ["env", f"PYTHONPATH={path}", sys.executable, *arguments]


def _output(command, stdin=""):
    done = subprocess.run(command, input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
