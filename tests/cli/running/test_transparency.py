"""Under `warmstart run` a command gets what it would get under `env`."""

import os
import pty
import shlex
import signal
import subprocess
import sys

import pytest

from harness.runs import PROGRAM, shell, stages
from harness.tools import missing
from warmstart_hook.adapter import is_engines_server

pytestmark = pytest.mark.slow
CRASHES = stages({"during": "start.restored and os._exit(9)"})
RETRIED = ["failed warm-crash", "miss cold-retry"]


def pipe_with(data):
    reading, writing = os.pipe()
    os.write(writing, data)
    os.close(writing)
    return open(reading, "rb")


def test_a_command_that_succeeds_is_never_run_twice(site):
    site.program()
    for early_exit in ({"before": "say('work'); sys.exit()"}, {"during": "say('work'); sys.exit(0)"}):
        run = site.program(**early_exit)
        assert (run.wait(), run.log.count("work\n"), run.outcomes) == (0, 1, ["skipped interrupted"])


def test_by_default_a_script_is_not_run_again_and_its_next_run_is_the_cold_one(site):
    site.program()
    run = site.start(shell('echo first step && "$@"'), CRASHES, retry=False)
    assert (run.wait(), run.outcomes, run.log.count("first step"), "--retry" in run.log) == (9, RETRIED[:1], 1, True)
    assert site.program(**CRASHES).outcomes == RETRIED[1:]
    assert "quarantined" in site.evidence()


@pytest.mark.parametrize(("flags", "outcomes"), [([], RETRIED), (["--no-retry"], RETRIED[:1])])
def test_the_engines_own_server_is(site, tmp_path, flags, outcomes):
    (program := tmp_path / "vllm").write_text(f"#!/bin/sh\nexec {shlex.join(PROGRAM)}")
    program.chmod(0o755)
    site.program()
    run = site.start([program, "serve", "model"], CRASHES, flags=flags, retry=False)
    run.wait()
    assert run.outcomes == outcomes


@pytest.mark.parametrize(
    ("line", "is_server"),
    [
        ("/opt/bin/vllm serve m", True),
        ("python3.12 -u -m vllm.entrypoints.openai.api_server --model m", True),
        ("python /opt/bin/vllm serve", True),
        ("python -m vllm.entrypoints.cli.main serve m", True),
        ("vllm run-batch -i prompts", False),
        ("python train.py vllm serve", False),
        ("sh -c 'vllm serve m'", False),
        ("vllm server.py", False),
    ],
)
def test_which_commands_are_that(line, is_server):
    assert is_engines_server(shlex.split(line)) == is_server


def test_nothing_of_a_failed_run_lives_on_into_its_retry(site):
    site.program()
    leaves_a_child = "if start.restored:\n if not os.fork(): os.setsid(); say(f'child {os.getpid()}'); time.sleep(60)\n"
    run = site.program(during=leaves_a_child + " time.sleep(0.3); os._exit(9)")
    assert run.outcomes == RETRIED
    assert not os.path.exists("/proc/" + run.log.partition("child ")[2].split()[0])


def test_inherited_descriptors_stay_open(site):
    with pipe_with(b"the settings") as pipe:
        run = site.start(["cat", f"/dev/fd/{pipe.fileno()}"], {}, pass_fds=[pipe.fileno()])
    assert (run.wait(), "the settings" in run.log) == (0, True)


def test_the_command_keeps_the_terminal_and_gets_one_signal_for_one_ctrl_c(site):
    counts = """import signal, time; seen = []; signal.signal(2, lambda *_: seen.append(2))
open("/dev/tty").close(); print("up", flush=True)
while not seen: time.sleep(0.01)
time.sleep(0.5); print("signals", seen)"""
    master, slave = pty.openpty()
    run = site.start([sys.executable, "-c", counts], {}, outer=["setsid", "--ctty", "--wait"], stdin=slave)
    run.says("up\n")
    os.write(master, b"\x03")
    assert (run.wait(), "signals [2]\n" in run.log) == (0, True)
    os.close(master), os.close(slave)


def test_under_nohup_a_hang_up_ends_nothing(site):
    run = site.start(["sh", "-c", "echo up; sleep 1; echo done"], {}, outer=["nohup"])
    run.says("up\n")
    os.killpg(run.process.pid, signal.SIGHUP)
    assert (run.wait(), "done" in run.log) == (0, True)


def test_a_full_log_does_not_keep_the_cold_retry_from_running(site):
    site.program()
    with open("/dev/full", "w") as full:
        run = site.start(PROGRAM, stages({"answer": "answer -= 5 * start.restored"}), stderr=full)
    assert (run.wait(), run.outcomes) == (0, ["failed wrong-answer", "miss cold-retry"])


def assert_plain(run, why):
    (line,) = [line for line in run.log.splitlines() if line.startswith("warmstart:")]
    assert ("runs without a shared cache" in line, why in line, "served" in run.log) == (True, True, True)


def test_with_a_home_that_cannot_be_written_the_start_is_plain(site):
    run = site.program(WARMSTART_SIGNING_KEY="", HOME="/dev/null", XDG_CONFIG_HOME="")
    assert_plain(run, "/dev/null")


def test_with_an_empty_key_the_start_is_plain_and_any_python_still_imports_the_api(site):
    (site.folder / "key.pem").write_bytes(b"")
    assert_plain(site.program([sys.executable, "-S", PROGRAM[1]]), "is empty")


@pytest.mark.parametrize(("fetch", "why"), [("false", "cannot be used"), ("sleep 20", "did not come in time")])
def test_with_credentials_that_fail_or_are_slow_the_start_is_plain(site, tmp_path, fetch, why):
    (tmp_path / "aws").write_text(f"[default]\nregion = us-east-1\ncredential_process = {fetch}\n")
    site.location = "s3://caches"
    assert_plain(site.program(AWS_CONFIG_FILE=tmp_path / "aws", AWS_ENDPOINT_URL="http://127.0.0.1:1"), why)


def test_a_script_with_no_first_line_runs_as_in_a_shell_and_a_new_volume_is_an_empty_work_folder(site, tmp_path):
    (site.workdir / "lost+found").mkdir(parents=True)
    (script := tmp_path / "script").write_text('echo "ran in $WARMSTART_DIR"')
    script.chmod(0o755)
    run = site.start([script], {})
    assert (run.wait(), f"ran in {site.workdir}" in run.log) == (0, True)


def test_with_a_work_folder_in_use_the_start_is_plain(site):
    site.start_toy().report()
    assert_plain(site.program(), "another `warmstart run` uses")


def with_own_var_tmp(options):
    outer = ["unshare", "-rm", "sh", "-c", f'mount -t tmpfs -o {options} none /var/tmp && exec "$@"', "sh"]
    if subprocess.run([*outer, "true"], check=False).returncode:
        missing("user namespaces")
    return outer


def test_where_var_tmp_is_noexec_the_start_is_plain(site):
    site.workdir = None
    run = site.start(PROGRAM, {}, outer=with_own_var_tmp("noexec"))
    assert run.wait() == 0
    assert_plain(run, "noexec")


def test_a_second_copy_on_one_machine_hits_and_leaves_the_first_one_s_files_alone(site):
    site.workdir = None
    script = """"$@" && "$@" || exit
        STAGE_AFTER='open("up", "w")
while not os.path.exists("done"): time.sleep(0.02)
say(kernel.read_text())' "$@" &
        until [ -e up ]; do sleep 0.05; done
        STAGE_AFTER='kernel.write_text("spoilt")' "$@"; touch done; wait $!"""
    run = site.start(PROGRAM, {}, outer=[*with_own_var_tmp("exec"), "sh", "-c", script, "sh"])
    assert (run.wait(), run.outcomes[2:]) == (0, ["hit validated"] * 2)
    assert "good\n" in run.log
