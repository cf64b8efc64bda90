import json
import logging
import os
import shutil
import socket
import sys
import time
from pathlib import Path

import click
import msgspec
from msgspec.structs import replace

from warmstart.errors import WarmstartError
from warmstart.model import keys
from warmstart.model.messages import Caller, Receipt, Report
from warmstart.policy import Validation
from warmstart.registry.paths import LOCAL_SCOPE, Scope
from warmstart.registry.session import Session
from warmstart_agent.agent import Agent
from warmstart_agent.workspace import Workspace
from warmstart_cli.output import json_option, note
from warmstart_cli.running import workdirs
from warmstart_cli.running.supervisor import Supervisor
from warmstart_cli.targets import local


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
@json_option
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run(
    store: str | None,
    policy: str | None,
    report: Path | None,
    role: str,
    workdir: Path | None,
    as_json: bool,
    command: tuple[str, ...],
) -> None:
    """Run COMMAND with a shared compile cache.

    Signals and the exit code pass through. If a warm start fails, the command is started again, cold.
    Outcomes go to standard error.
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
    registry = local.registry_at(store, policy)
    registry.policy = replace(registry.policy, validation=Validation.CANARY)  # There are no Jobs here.
    workload = "run/" + keys.key_of({"command": json.dumps(command), "role": role})[: keys.SHORT]
    caller = Caller(LOCAL_SCOPE, f"{socket.gethostname()}-{os.getpid()}", workload)

    def show_outcome(start: Report, receipt: Receipt) -> None:
        line = _line(caller, start, receipt)
        if as_json:
            click.echo(line, err=True)
        else:
            note(f"{start.outcome} ({start.reason}): {receipt.message}")
        if report:
            try:
                with report.open("ab") as file:
                    file.write(line + b"\n")
            except OSError as error:
                note(f"{report} was not written: {error.strerror}")

    with workdirs.claim(workdir) as folder:
        if kind := workdirs.network_file_system(folder, Path("/proc/mounts").read_text(errors="replace")):
            note(f"{folder} is on {kind}, where compiling may fail; give --workdir a folder on a local disk")
        workspace = Workspace(folder)
        agent = Agent(workspace, Session(registry, Scope(LOCAL_SCOPE), caller), role, show_outcome)
        code = Supervisor(command, workspace, agent, registry.policy.limits.wait_seconds).run()
    sys.stdout.flush()
    os._exit(code)  # A transfer that hangs must not hold up the end.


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
        }
    )
