"""The key covers all the code that an engine loads or compiles from, and no other."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.runs import Site
from harness.tools import ROOT, program

pytestmark = [pytest.mark.slow, pytest.mark.tools, pytest.mark.xdist_group("code")]

PLUGIN = "import os\ndef register():\n    return 'plugin' + os.environ.get('ACME_MODE', '')\n"
OPTIONAL = """
import importlib.util, os, pathlib
from warmstart_hook import api
start = api.begin({"model": "m"}, device="cpu")
with start.warm_up():
    if not start.restored:
        importlib.util.find_spec("optional")
        pass
        os.makedirs(kernel := pathlib.Path(os.environ["TRITON_CACHE_DIR"], "A"))
        (kernel / "k.cubin").write_text("kernel")
start.ready([-1.0])
"""
FILES = {
    "serve.py": Path(__file__).with_name("code_engine.py").read_text(),
    "settings.json": json.dumps({"model": "m", "extra": {"scale": 1}}),
    "site/early/__init__.py": "TEXT = 'early'",
    "site/lazy/__init__.py": "",
    "site/lazy/include/gemm.h": "gemm",
    "site/space/member.py": "TEXT = 'member'",
    "site/helper.py": "TEXT = 'helper'",
    "site/acme.py": PLUGIN,
    "site/acme-1.0.dist-info/RECORD": "acme.py,,\n",
    "site/acme-1.0.dist-info/entry_points.txt": "[vllm.general_plugins]\nacme = acme:register\n",
    "site/backend.py": "def name():\n    return 'backend'",
    "vendored/vendor/__init__.py": "TEXT = 'vendor'",
    "site/overlaid.py": "TEXT = 'overlaid'",
    "site/lazy/op.c": '#include "tile.h"',
    "cutlass/tile.h": "tile",
    "plugins.d/a.py": "TEXT = 'a'",
    "mounted/patch.py": "TEXT = 'patch'",
    "mounted/script.py": "TEXT = 'script'",
    "csrc/direct.c": '#include "direct.inl"\ndirect',
    "csrc/op.c": '#include "op.hpp"\nop',
    "include/direct.inl": "inline",
    "include/op.hpp": "header",
}


class Image:
    """A folder that stands for a container's files and variables."""

    def __init__(self, folder):
        self.folder, self.variables = folder, {}
        shutil.rmtree(folder, ignore_errors=True)
        for name, text in FILES.items():
            self.write(name, text)
        self.library(1)

    def write(self, name, text):
        """With an old time, as an image's files have: ninja would not build it again."""
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)
        os.utime(self.folder / name, (1e9, 1e9))

    def edit(self, name, word):
        text = FILES[name]
        self.write(
            name,
            text.replace("own", word)
            if name == "serve.py"
            else text.replace("'", f"'{word}", 1)
            if "'" in text
            else text + word,
        )

    def library(self, number):
        command = [program("gcc"), "-shared", "-xc", "-", "-o", self.folder / "mounted/libop.so"]
        subprocess.run(command, input=f"int op(void) {{ return {number}; }}", text=True, check=True)

    def run(self, site):
        run = site.start(self._command(), {"PYTHONPATH": str(self.folder / "site"), **self.variables})
        assert run.wait() == 0, run.log
        return run

    def plain(self):
        with tempfile.TemporaryDirectory() as empty:
            path = os.pathsep.join(map(str, [self.folder / "site", ROOT / "initcontainer"]))
            variables = {**os.environ, "PYTHONPATH": path, **self.variables}
            return graph(subprocess.check_output(self._command(), env=variables, cwd=empty, text=True))

    def _command(self):
        return [sys.executable, "-B", self.folder / "serve.py", self.folder]


def graph(log):
    [line] = [line for line in log.splitlines() if line.startswith("graph: ")]
    return line


def add_backend(image, word):
    image.write(f"site/b{word}-1.dist-info/entry_points.txt", "[compiler.backends]\nb = backend:name\n")


def adding(name):
    return lambda image, word: image.write(name, f"TEXT = {word!r}")


def editing(name):
    return lambda image, word: image.edit(name, word)


# Each change of the engine, and the factor that must name it.
CHANGES = {
    "the main script": (editing("serve.py"), "code.__main__"),
    "an early import": (editing("site/early/__init__.py"), "code.early"),
    "a header of a lazy import": (editing("site/lazy/include/gemm.h"), "lazy_code.lazy"),
    "a new file of a lazy import": (lambda image, word: image.write(f"site/lazy/gemm.{word}", word), "lazy_code.lazy"),
    "a package that was looked for": (adding("site/optional.py"), "lazy_code.optional"),
    "a namespace package": (editing("site/space/member.py"), "lazy_code.space"),
    "a child process's import": (editing("site/helper.py"), "lazy_code.helper"),
    "a package on a path that is added later": (editing("vendored/vendor/__init__.py"), "lazy_code.vendor"),
    "a patch on such a path": (adding("vendored/overlaid.py"), "lazy_code.overlaid"),
    "a package that was looked for there": (adding("vendored/fast/__init__.py"), "lazy_code.fast"),
    "a new module in a folder of plugins": (adding("plugins.d/b.py"), "/plugins.d/"),
    "an outside header of a package's source": (editing("cutlass/tile.h"), "/cutlass/"),
    "a module loaded by its path": (editing("mounted/patch.py"), "/mounted/"),
    "a script run by its path": (editing("mounted/script.py"), "/mounted/"),
    "a library loaded by its path": (lambda image, word: image.library(1 + len(word)), "/mounted/"),
    "a source of a compiler": (editing("csrc/direct.c"), "/csrc/"),
    "a header of a compiler": (editing("include/direct.inl"), "/include/"),
    "a source of ninja": (editing("csrc/op.c"), "/csrc/"),
    "a header of ninja": (editing("include/op.hpp"), "/include/"),
    "a plugin edited": (editing("site/acme.py"), "code.acme"),
    "a plugin removed": (lambda image, _: shutil.rmtree(image.folder / "site/acme-1.0.dist-info"), "code.acme"),
    "a plugin's variable": (lambda image, word: image.variables.update(ACME_MODE=word), "env.ACME_MODE"),
    "an entry point added": (add_backend, "lazy_code.entry-points:compiler.backends"),
    "a compiler's variable": (
        lambda image, word: image.variables.update(TRITON_F32_DEFAULT=word),
        "env.TRITON_F32_DEFAULT",
    ),
    "a setting": (
        lambda image, word: image.write("settings.json", json.dumps({"model": "m", "extra": {word: 1}})),
        "config.extra",
    ),
}
HARMLESS = {
    "rebuilt": lambda image, _: None,
    "a package that is never imported": lambda image, word: [
        image.write("site/unused/__init__.py", word),
        image.write("site/unused-1.dist-info/RECORD", "unused/__init__.py,,\n"),
        image.write("site/unused-1.dist-info/entry_points.txt", "[pytest11]\nunused = unused\n"),
    ],
    "a tool's output in a folder of its name": lambda image, word: image.write("wandb/run.log", word),
    "a file beside a mounted one": lambda image, word: image.write("mounted/notes.txt", word),
    "another variable": lambda image, word: image.variables.update(POD_NAME=word, LOG_FORMAT=word),
}


@pytest.fixture(scope="module")
def validated(tmp_path_factory):
    program("ninja")
    with Site(tmp_path_factory.mktemp("code")) as site:
        image = Image(site.folder / "image")
        assert [image.run(site).outcomes for _ in range(2)] == [["miss no-entry"], ["trial trial-passed"]]
        site.set_policy(mode="ReadOnly")
        yield site


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.thorough
def test_a_change_is_a_miss_that_names_it(validated, change):
    image, (make, factor) = Image(validated.folder / "image"), CHANGES[change]
    make(image, "x")
    [report] = image.run(validated).reports
    assert report["reason"] == "no-entry"
    assert [each for each in report["differences"] if each["factor"].endswith(factor)], report["message"]


@pytest.mark.parametrize("change", HARMLESS)
def test_the_same_code_hits(validated, change):
    image = Image(validated.folder / "image")
    HARMLESS[change](image, "x")
    assert image.run(validated).outcomes == ["hit validated"]


@settings(max_examples=15)
@given(
    st.sampled_from([*(make for make, _ in CHANGES.values()), *HARMLESS.values()]),
    st.text("abcxyz", min_size=1, max_size=6),
)
def test_after_any_one_change_a_start_misses_or_gives_the_plain_start_s_answer(validated, make, word):
    image = Image(validated.folder / "image")
    make(image, word)
    run = image.run(validated)
    assert run.outcomes == ["miss no-entry"] or graph(run.log) == image.plain()


@pytest.mark.thorough
def test_two_images_keep_their_own_caches_and_an_upgrade_is_named_by_its_versions(site):
    def upgraded():
        image = Image(site.folder / "image")
        (image.folder / "site/acme-1.0.dist-info").rename(image.folder / "site/acme-1.1.dist-info")
        image.edit("site/lazy/include/gemm.h", "new")
        return image

    runs = [make().run(site) for _ in range(3) for make in (lambda: Image(site.folder / "image"), upgraded)]
    assert [run.reports[0]["outcome"] for run in runs] == ["miss", "miss", "trial", "trial", "hit", "hit"]
    assert graph(runs[0].log) == graph(runs[4].log) != graph(runs[5].log) == graph(runs[1].log)
    explained = json.loads(site.command("explain", runs[1].reports[0]["key"]).stdout)["differences"]
    assert (explained[0]["factor"], explained[0]["theirs"][:3], explained[0]["ours"][:3]) == (
        "code.acme",
        "1.0",
        "1.1",
    )


def test_code_that_changes_while_a_cold_start_runs_is_never_taken_for_the_version_before(site, tmp_path):
    (tmp_path / "packages").mkdir()
    patch, path = tmp_path / "packages/patch.py", {"PYTHONPATH": tmp_path / "packages"}
    patch.write_text("# old")
    assert site.program(during=f"import patch; Path({str(patch)!r}).write_text('# new')", **path).outcomes == [
        "miss no-entry"
    ]
    assert site.program(during="import patch", **path).outcomes == ["miss no-entry"]


def test_a_temporary_module_with_a_random_name_does_not_keep_the_key_from_repeating(site):
    generate = "import runpy, tempfile; made = tempfile.NamedTemporaryFile(suffix='.py'); runpy.run_path(made.name)"
    site.validate_program(first=generate + "; first = made", during=generate)


def test_a_header_that_inductor_left_among_the_temporary_files_does_not_count(site, tmp_path):
    header = tmp_path / "torchinductor_user/precompiled_headers/a.h"
    header.parent.mkdir(parents=True), header.touch()
    compiling = f"import subprocess; subprocess.run([{str(program('gcc'))!r}, '-E', '{header}'])"
    site.program(during=compiling, TMPDIR=tmp_path)
    assert not [name for name in site.record().factors if "torchinductor" in name]


def test_code_that_takes_too_long_to_hash_costs_only_the_wait(site, tmp_path):
    (tmp_path / "slow").mkdir()
    (tmp_path / "slow/__init__.py").touch()
    for number in range(4000):
        with (tmp_path / f"slow/{number}.bin").open("wb") as sparse:
            sparse.truncate(200 << 20)
    site.set_policy(limits={"waitSeconds": 1})
    assert site.program(first="import slow", PYTHONPATH=tmp_path).outcomes == ["skipped slow-disk"]


def test_a_lost_list_of_inputs_is_a_miss_that_restores_it(site):
    program = [sys.executable, "-B", "-c", OPTIONAL]

    def start():
        run = site.start(program, {"PYTHONPATH": str(site.folder)})
        assert run.wait() == 0, run.log
        return run.outcomes

    assert [start(), start()] == [["miss no-entry"], ["trial trial-passed"]]
    shutil.rmtree(Path(site.location, "v1/_local/inputs"))
    assert [start(), start()] == [["miss damaged-object"], ["hit validated"]]


def test_a_program_that_reads_all_entry_points_misses_when_one_is_added(site):
    reading = "from importlib import metadata; [each.entry_points for each in metadata.distributions()]"
    program = [sys.executable, "-B", "-c", OPTIONAL.replace("pass", reading)]
    outcomes = []
    for group in ("console_scripts", "gui_scripts", "acme.passes"):
        (site.folder / "p-1.dist-info").mkdir(exist_ok=True)
        (site.folder / "p-1.dist-info/entry_points.txt").write_text(f"[{group}]\np = p:f\n")
        run = site.start(program, {"PYTHONPATH": str(site.folder)})
        run.wait()
        outcomes += run.outcomes
    assert outcomes == ["miss no-entry", "trial trial-passed", "miss no-entry"]
