"""Under `warmstart run` a command gets what it would get under `env`."""

import os
import pty
import signal
import subprocess
import sys

import pytest

from tests.support.runs import PROGRAM, stages
from tests.support.tools import missing

pytestmark = pytest.mark.slow
READS_THEN_CRASHES = stages({"before": "say('read ' + sys.stdin.read())", "during": "start.restored and os._exit(9)"})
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


def test_a_retry_reads_a_file_from_its_start_again(site, tmp_path):
    site.program()
    (tmp_path / "input").write_text("prompts")
    with (tmp_path / "input").open() as file:
        run = site.start(PROGRAM, READS_THEN_CRASHES, stdin=file)
    assert (run.wait(), run.outcomes, run.log.count("read prompts")) == (0, RETRIED, 2)


@pytest.mark.parametrize(
    ("data", "flags", "why"), [(b"prompts", [], "read its input"), (b"", ["--no-retry"], "--no-retry")]
)
def test_without_a_retry_the_next_run_is_the_cold_one(site, data, flags, why):
    site.program()
    with pipe_with(data) as pipe:
        run = site.start(PROGRAM, READS_THEN_CRASHES, flags=flags, stdin=pipe)
    assert (run.wait(), run.outcomes, why in run.log) == (9, RETRIED[:1], True)
    assert site.program(**READS_THEN_CRASHES).outcomes == RETRIED[1:]
    assert "quarantined" in site.evidence()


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
