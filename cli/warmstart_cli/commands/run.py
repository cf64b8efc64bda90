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

import warmstart_hook
from warmstart.errors import UsageError, WarmstartError
from warmstart.model import keys
from warmstart.model.messages import Caller
from warmstart.model.reports import Receipt, Report, Served, StartSummary
from warmstart.policy import Mode, Policy, Validation
from warmstart.registry.paths import LOCAL_SCOPE, Scope
from warmstart.registry.registry import Registry
from warmstart.registry.session import Session
from warmstart.stores.base import Store
from warmstart_agent.agent import Agent
from warmstart_agent.background import in_background
from warmstart_agent.pod.journal import Journal
from warmstart_agent.pod.state import AgentState
from warmstart_agent.pod.workspace import Workspace
from warmstart_cli.output import json_option, note, to_stderr
from warmstart_cli.running import workdirs
from warmstart_cli.running.processes import Signals, runnable
from warmstart_cli.running.supervisor import Supervisor
from warmstart_cli.targets import local
from warmstart_cli.targets.policy_file import read_policy
from warmstart_hook import layout
from warmstart_hook.adapter import is_engines_server

_LEAST_OPEN_SECONDS = 5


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
    help="Whether to run COMMAND again, cold, if a warm start fails. [default: only the engine's own server]",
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
    rules = replace(Policy() if policy is None else read_policy(policy), validation=Validation.CANARY)  # No Jobs.
    workload = "run/" + keys.key_of({"command": json.dumps(command), "role": role})[: keys.SHORT]
    caller = Caller(LOCAL_SCOPE, f"{socket.gethostname()}-{os.getpid()}", workload, is_replaced=True)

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
            registry = Registry(_open(store, rules.limits.wait_seconds / 2), local.keyring(), rules)
            workspace, session = Workspace(folder), Session(registry, Scope(LOCAL_SCOPE), caller)
            workspace.expect_caches(rules.mode in (Mode.READ_WRITE, Mode.READ_ONLY))
            agent = Agent(workspace, session, role, show_outcome, _journal(folder, registry))
        except UsageError:
            raise
        except (OSError, RuntimeError, WarmstartError) as error:  # RuntimeError: the user has no home folder.
            note(f"the command runs without a shared cache: {' '.join(str(error).split())}")
            stack.close()
            _exec(command, signals)
        if kind := workdirs.network_file_system(folder, Path("/proc/mounts").read_text(errors="replace")):
            note(f"{folder} is on {kind}, where compiling may fail; give --workdir a folder on a local disk")
        supervisor = Supervisor(command, workspace, agent, signals, rules.limits.wait_seconds)
        code = supervisor.run(retry=is_engines_server(command) if retry is None else retry)
    os._exit(code)  # A transfer that hangs must not hold up the end.


def _open(store: str | None, seconds: float) -> Store:
    """Opens the store. For a bucket that fetches its credentials, which can hang."""
    try:
        return in_background(lambda: local.store_at(store)).result(max(seconds, _LEAST_OPEN_SECONDS))
    except TimeoutError:
        raise WarmstartError("the store's credentials did not come in time; raise `limits.waitSeconds`") from None


def _journal(folder: Path, registry: Registry) -> Journal:
    """Each run begins as a new pod, but with the last one's marks. A read-only store cannot quarantine a cache."""
    journal = Journal(folder / f"journal-{keys.key_of({'store': str(registry.store)})[: keys.SHORT]}.json")

    def carried_over(last: AgentState) -> AgentState:
        failed_probe = last.failed_probe if last.outbox else ""  # Otherwise the store knows of it.
        kept = AgentState(marks=last.marks, failed_probe=failed_probe)
        return kept if registry.writes else replace(kept, avoid=last.avoid, withheld=last.withheld)

    journal.update(carried_over)
    return journal


def _exec(command: tuple[str, ...], signals: Signals) -> NoReturn:
    """Becomes the command. A program can still import the hook's API, whose calls then do nothing."""
    search = [os.environ.get("PYTHONPATH"), str(Path(warmstart_hook.__file__).with_name("standalone"))]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, search))
    os.environ.pop(layout.ROOT_VARIABLE, None)
    signals.release()
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the command would inherit that.
        signal.signal(number, signal.SIG_DFL)
    line = runnable(command)
    os.execvp(line[0], line)


def _line(caller: Caller, start: Report, receipt: Receipt) -> bytes:
    summary = StartSummary.of(start, receipt, caller.pod, time.time())
    saved, proof = (start.saved_seconds, start.proof) if isinstance(start, Served) else (0.0, "")
    more = {name: getattr(start, name) for name in ("generation", "timings", "restored_bytes", "reached", "lender")}
    more |= {"error": summary.trace, "saved_seconds": round(saved, 3), "proof": proof}
    return msgspec.json.encode(msgspec.structs.asdict(summary) | more)
