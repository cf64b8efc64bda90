import json
import logging
import os
import shutil
import signal
import socket
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NoReturn

import click
import msgspec
from msgspec.structs import replace

from warmstart.errors import WarmstartError
from warmstart.model import keys
from warmstart.model.messages import Caller, Receipt, Report
from warmstart.policy import Policy, Validation
from warmstart.registry.paths import LOCAL_SCOPE, Scope
from warmstart.registry.registry import Registry
from warmstart.registry.session import Session
from warmstart.rules.pod_groups import ANY_RUN
from warmstart_agent.agent import Agent
from warmstart_agent.workspace import Workspace
from warmstart_cli.output import json_option, note, to_stderr
from warmstart_cli.running import workdirs
from warmstart_cli.running.processes import Signals
from warmstart_cli.running.supervisor import Supervisor
from warmstart_cli.running.workdirs import SetUpError
from warmstart_cli.targets import local
from warmstart_cli.targets.policy_file import read_policy


@click.command(context_settings={"allow_interspersed_args": False})
@local.store_option
@local.policy_option
@click.option("--report", type=click.Path(dir_okay=False, path_type=Path), help="Append one JSON line per start here.")
@click.option("--role", default="", help="The engine's role, such as prefill or decode. It is part of the key.")
@click.option(
    "--workdir",
    type=click.Path(file_okay=False, path_type=Path),
    help="A folder on a local disk for the cache. Its path is part of the key. [default: /var/tmp/warmstart-UID/N]",
)
@click.option(
    "--retry/--no-retry",
    default=None,
    help="Whether to run COMMAND again, cold, if a warm start fails. [default: only where that loses nothing]",
)
@json_option
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run(
    store: str | None,
    policy: str | None,
    report: Path | None,
    role: str,
    workdir: Path | None,
    retry: bool | None,
    as_json: bool,
    command: tuple[str, ...],
) -> None:
    """Run COMMAND with a shared compile cache.

    It keeps its terminal, descriptors and signals, and its exit code passes through. If a warm start fails, the next
    one is cold. Outcomes go to standard error.
    """
    if not shutil.which(command[0]):
        raise WarmstartError(f"{command[0]} is not a program; give its path, or activate its environment")
    if len(role) > 63:
        raise WarmstartError("--role is too long; use at most 63 characters")
    if report:
        report.open("a").close()
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("warmstart: %(message)s"))
    logging.getLogger("warmstart").addHandler(handler)
    logging.getLogger("warmstart").setLevel(logging.INFO)
    rules = replace(read_policy(policy) if policy else Policy(), validation=Validation.CANARY)  # It has no Jobs.
    workload = "run/" + keys.key_of({"command": json.dumps(command), "role": role})[: keys.SHORT]
    caller = Caller(LOCAL_SCOPE, f"{socket.gethostname()}-{os.getpid()}", workload, group=ANY_RUN)

    def show_outcome(start: Report, receipt: Receipt) -> None:
        line = _line(caller, start, receipt)
        if as_json:
            to_stderr(line)
        else:
            note(f"{start.outcome} ({start.reason}): {receipt.message}")
        if report:
            try:
                with report.open("ab") as file:
                    file.write(line + b"\n")
            except OSError as error:
                note(f"{report} was not written: {error.strerror}")

    signals = Signals()
    with ExitStack() as stack:
        stack.callback(signals.unblock)
        try:
            folder = stack.enter_context(workdirs.claim(workdir))
            registry = Registry(local.store_at(store), local.keyring(), rules)
            workspace = Workspace(folder)
            session = Session(registry, Scope(LOCAL_SCOPE), caller)
            agent = Agent(workspace, session, role, show_outcome, is_supervised=True)
        except (OSError, RuntimeError, SetUpError) as error:  # RuntimeError: the user has no home folder.
            note(f"the command runs without a shared cache: {error}")
            stack.close()
            _become(command, signals)
        if kind := workdirs.network_file_system(folder, Path("/proc/mounts").read_text(errors="replace")):
            note(f"{folder} is on {kind}, where compiling may fail; give --workdir a folder on a local disk")
        code = Supervisor(command, workspace, agent, signals, rules.limits.wait_seconds).run(retry=retry)
    os._exit(code)  # A transfer that hangs must not hold up the end.


def _become(command: tuple[str, ...], signals: Signals) -> NoReturn:
    signals.release()
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the command would inherit that.
        signal.signal(number, signal.SIG_DFL)
    os.execvp(command[0], command)


def _line(caller: Caller, start: Report, receipt: Receipt) -> bytes:
    return msgspec.json.encode(
        {
            "outcome": start.outcome,
            "reason": start.reason,
            "key": start.key,
            "pod": caller.pod,
            "at": round(time.time(), 3),
            "message": receipt.message,
            "error": start.error,
            "generation": start.generation,
            "timings": start.timings,
            "saved_seconds": round(start.saved_seconds, 3),
            "restored_bytes": start.restored_bytes,
            "differences": receipt.differences,
            "proof": start.proof,
            "reached": start.reached,
            "lender": start.lender,
        }
    )
