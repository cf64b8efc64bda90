"""A server's children do their imports early, as spares. The engine here is a stand-in that spawns as vLLM does."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest

from harness.runs import completion, toy_settings
from harness.tools import DEV, ROOT, eventually, free_port, missing

pytestmark = pytest.mark.slow
SERVER = [sys.executable, "-m", "vllm.entrypoints.spawning_server"]
PATH = [str(ROOT / "harness/programs/toy_server"), str(ROOT / "harness/programs")]
IN_SERIES = "its processes began in series, since "


def settings_of(port, path=(), **settings):
    return toy_settings({"port": port, "PYTHONPATH": os.pathsep.join([*PATH, *map(str, path)]), **settings})


def start(site, flags=(), command=SERVER, **settings):
    port = free_port()
    run = site.start(command, settings_of(port, **settings), flags=flags, retry=False)
    run.port = port
    return run


def serve(site, starts=1, **settings):
    run = start(site, **settings)
    run.until(lambda: completion(run.port))
    run.report(starts), run.stop()
    return run


def said(run, what):
    return [json.loads(line.split(" ", 2)[2]) for line in run.log.splitlines() if line.startswith(f"toy: {what} {{")]


def were_early(run):
    """Whether each child of the last launch had done its imports before its parent had."""
    return [child["was early"] for child in said(run, "child")]


def processes_of(site):
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        try:
            found += [path.parent.name] * (f"WARMSTART_DIR={site.workdir}".encode() in path.read_bytes())
        except OSError:
            continue
    return found


@pytest.mark.parametrize("processes", [1, 2])
@pytest.mark.thorough
def test_a_spare_gets_all_that_the_spawned_child_would_have(site, processes):
    given = {"processes": processes, "in_parent": "import resource; resource.setrlimit(7, (900, 900))"}
    runs = [serve(site, **given), serve(site, **given), serve(site, **given, WARMSTART_OVERLAP="off")]
    assert [run.outcomes for run in runs] == [["miss no-entry"], ["trial trial-passed"], ["hit validated"]]
    assert [were_early(run) for run in runs] == [[each] * processes for each in (False, True, False)]
    assert IN_SERIES not in runs[1].reports[0]["message"]

    def comparable(child):
        assert child["variables"].pop("VLLM_TOY_SHM_BUFFER_NAME").startswith("buffer-")
        return {**child, "was early": None, "variables": {**child["variables"], "TOY_PORT": ""}}

    assert list(map(comparable, said(runs[1], "child"))) == list(map(comparable, said(runs[2], "child")))
    assert len({said(run, "worker")[0]["collects after"] for run in runs}) == 1
    eventually(lambda: not processes_of(site), 5)


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ({"in_parent": "os.environ['OMP_NUM_THREADS'] = '7'"}, "another OMP_NUM_THREADS"),
        ({"in_parent": "import ctypes; ctypes.CDLL(None).setenv(b'FROM_C', b'1', 1)"}, "another FROM_C"),
        ({"in_parent": "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"}, "its CPU binding"),
        ({"in_parent": "signal.signal(signal.SIGUSR1, signal.SIG_IGN)"}, "its handling of signals"),
        ({"in_parent": "os.chdir('/')"}, "its working directory"),
        ({"in_parent": "os.dup2(os.open(os.devnull, os.O_RDONLY), 0); os.dup2(2, 0)"}, "its standard streams"),
        (
            {"in_parent": "import sys; multiprocessing.set_executable('/.' + sys.executable)"},
            "another program",
        ),
        ({"in_import": "assert 'await_work' not in sys.orig_argv[-2]"}, "raised AssertionError"),
        ({"in_import": "'await_work' in sys.orig_argv[-2] and os.abort()"}, "has ended"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
@pytest.mark.thorough
def test_in_doubt_the_engine_starts_its_own_way_and_the_start_says_why(site, change, why):
    serve(site)
    run = serve(site, **change)
    assert (run.outcomes, were_early(run)) == (["trial trial-passed"], [False])
    assert why in run.reports[0]["message"].partition(IN_SERIES)[2]
    eventually(lambda: not processes_of(site), 5)


def test_a_server_that_a_script_starts_in_the_background_has_spares_that_hear_its_signals(site):
    handling = "[signal.signal(number, print) for number in (signal.SIGINT, signal.SIGQUIT)]"
    telling = "import signal; say(f'has {list(map(signal.getsignal, (1, 2, 3)))}')"
    ignoring = ["sh", "-c", 'trap "" HUP INT QUIT; exec "$@"', "-", *SERVER]
    runs = [serve(site, command=ignoring, in_parent=handling, in_child=telling) for _ in range(2)]
    assert [were_early(run) for run in runs] == [[False], [True]]
    for run in runs:
        assert f"has {[signal.SIG_IGN, signal.default_int_handler, signal.SIG_DFL]}" in run.log


def test_the_hook_works_under_python_3_14(site):
    python = DEV / "python-3.14/bin/python"
    command = [python if python.exists() else missing("Python 3.14"), *SERVER[1:]]
    runs = [serve(site, command=command, processes=2) for _ in range(3)]
    assert [run.outcomes for run in runs] == [["miss no-entry"], ["trial trial-passed"], ["hit validated"]]
    assert were_early(runs[2]) == [True, True]
    healed = serve(site, starts=2, command=command, processes=2, fault="wrong")
    assert healed.outcomes == ["failed wrong-answer", "miss cold-retry"]
    assert [line for run in runs for line in run.log.splitlines() if "could not" in line or "Warning" in line] == []


@pytest.mark.thorough
def test_a_spare_that_hangs_costs_no_more_than_the_wait(site):
    site.set_policy(limits={"waitSeconds": 2})
    serve(site)
    run = serve(site, in_import="'await_work' in sys.orig_argv[-2] and time.sleep(600)")
    assert "took too long" in run.reports[0]["message"]


def test_a_module_that_reads_what_the_child_has_set_is_not_imported_before_that(site):
    runs = [serve(site, in_child="os.environ['TOY_SETTING'] = 'set'") for _ in range(2)]
    assert (were_early(runs[1]), said(runs[1], "worker")[0]["setting"]) == ([True], "set")


def test_nothing_is_imported_ahead_of_a_plugin_that_may_patch_it(site, tmp_path):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "patcher.py").write_text("def register():\n    from vllm import envs\n    envs.patched = 'patched'")
    load = "from importlib.metadata import EntryPoint; EntryPoint('a', 'patcher:register', 'vllm.general').load()()"
    runs = [serve(site, path=[folder], in_child=load) for _ in range(2)]
    assert (were_early(runs[1]), said(runs[1], "worker")[0]["setting"]) == ([True], "patched")


def test_a_spare_takes_its_modules_from_the_folders_that_its_parent_will_add(site, tmp_path):
    for name in ("site-packages", "vendored"):
        (tmp_path / name).mkdir(), (tmp_path / name / "shadowed.py").write_text(f"WHICH = {name!r}")
    given = {"path": [tmp_path / "site-packages"], "in_import": "import shadowed; say('took ' + shadowed.WHICH)"}
    adding = f"import sys; sys.path.insert(0, {str(tmp_path / 'vendored')!r})"
    serve(site, **given)
    unforeseen = serve(site, in_parent=adding, **given)
    assert "Python's path has changed" in unforeseen.log
    foreseen = serve(site, in_parent=adding, **given)
    assert (were_early(foreseen), "took site-packages" in foreseen.log) == ([True], False)


def test_a_folder_for_metrics_that_each_launch_makes_anew_reaches_the_spares(site):
    making = "import tempfile; os.environ.setdefault('PROMETHEUS_MULTIPROC_DIR', tempfile.mkdtemp(dir='.'))"
    runs = [serve(site, in_parent=making, processes=2) for _ in range(2)]
    assert were_early(runs[1]) == [True, True]
    for child in said(runs[1], "child"):
        assert child["at import"][1]
        assert (site.folder / child["variables"]["PROMETHEUS_MULTIPROC_DIR"]).is_dir()


def test_what_a_discarded_spare_has_started_ends_with_it(site):
    helper = "import subprocess; 'await_work' in sys.orig_argv[-2] and subprocess.Popen(['sleep', '600'])"
    serve(site), serve(site, in_import=helper, in_parent="os.chdir('/')")
    eventually(lambda: not processes_of(site), 5)


def test_a_secret_that_the_server_sets_for_its_child_is_not_stored(site):
    secret = "os.environ['TORCHINDUCTOR_REDIS_URL'] = 'hunter' + '2'"
    runs = [serve(site, in_parent=secret) for _ in range(2)]
    assert b"hunter2" not in site.stored_text()
    assert said(runs[1], "child")[0]["variables"]["TORCHINDUCTOR_REDIS_URL"] == "hunter2"
    assert "the value of its TORCHINDUCTOR_REDIS_URL is not stored" in runs[1].reports[0]["message"]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_no_spare_outlives_a_server_that_ends_during_its_imports(site, number):
    serve(site, processes=2)
    run = start(site, ["--no-retry"], processes=2, import_seconds=60)
    run.until(lambda: len(processes_of(site)) == 3 and run.log.count("toy: imported") == 2)
    [server] = Path(f"/proc/{run.process.pid}/task/{run.process.pid}/children").read_text().split()
    os.kill(int(server), number)
    run.wait()
    eventually(lambda: not processes_of(site), 5)
    assert "Traceback" not in run.log


def test_a_spare_that_the_engine_does_not_need_is_ended(site):
    serve(site, processes=2)
    run = start(site, processes=2, is_worker=1)
    run.until(lambda: completion(run.port))
    run.until(lambda: len(processes_of(site)) == 3)  # The server, its worker, and multiprocessing's tracker.


@pytest.mark.parametrize("mode", ["ReadWrite", "ReadOnly"])
@pytest.mark.thorough
def test_a_server_that_fails_only_with_spares_is_run_again_and_then_goes_without(site, mode):
    fails = {"in_child": "assert 'await_work' not in sys.orig_argv[-2]"}
    serve(site), serve(site), site.set_policy(mode=mode)
    assert serve(site, starts=2, **fails).outcomes == ["failed cold-failure", "hit validated"]
    run = serve(site, **fails)
    assert run.outcomes == ["hit validated"]
    assert "a recent start failed with its plan" in run.reports[0]["message"]


def test_a_server_that_is_stopped_during_its_imports_keeps_its_plan(site):
    serve(site)
    run = start(site, import_seconds=60)
    run.says("toy: imported"), run.stop()
    assert were_early(serve(site)) == [True]


@pytest.mark.thorough
def test_in_a_pod_a_server_that_kills_its_engine_as_it_stops_restarts_with_a_hit_and_a_spare(fleet):
    def serve_in(pod, number):
        engine = pod.start(SERVER, settings_of(port := free_port()))
        pod.until(lambda: completion(port)), pod.outcome(number)
        return engine

    with fleet.pod() as pod:
        serve_in(pod, 1), pod.until(lambda: "published" in pod.log)
    with fleet.pod() as pod:
        (first := serve_in(pod, 1)).stop()
        assert were_early(first) + were_early(serve_in(pod, 2)) == [True, True]
        assert pod.outcomes == ["trial trial-passed", "hit validated"]
