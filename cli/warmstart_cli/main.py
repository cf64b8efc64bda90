"""The entry points. Commands are imported on demand, so that `run` loads no Kubernetes client."""

import importlib
from typing import Any

import click

from warmstart.errors import WarmstartError
from warmstart_cli.output import EXIT_ERROR, plain

# Each command, and the module that holds it.
COMMANDS = {
    "run": "run",
    "ls": "ls",
    "show": "show",
    "explain": "explain",
    **dict.fromkeys(("quarantine", "release", "pin", "unpin", "delete"), "changes"),
    "export": "export",
    "import": "export",
    "verify": "verify",
    "gc": "gc",
    "doctor": "doctor",
    "resume": "resume",
    "prewarm": "prewarm",
    "inject": "inject",
    "pack": "pack",
    "unpack": "pack",
    "key": "key",
    "completion": "completion",
}


class _Failure(click.ClickException):
    exit_code = EXIT_ERROR


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        found = vars(importlib.import_module(f"warmstart_cli.commands.{COMMANDS[cmd_name]}")).values()
        return next(each for each in found if isinstance(each, click.Command) and each.name == cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except WarmstartError as error:
            raise _Failure(plain(str(error))) from error
        except BrokenPipeError:
            raise
        except OSError as error:
            raise _Failure(f"{error.filename}: {error.strerror}" if error.filename else str(error)) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="vllm-warmstart")
def warmstart() -> None:
    """Shares the proven compile caches of vLLM and SGLang.

    Commands work on a store (--store, by default a folder in your home), or on the cluster of your kubeconfig
    when they are given -n, -A or --context, or are called as `kubectl warmstart`.

    Exit codes: 0 done, 1 a check found a fault, 2 wrong usage, 3 the command could not be carried out.
    `run` ends with its command's exit code.
    """


def main() -> None:
    warmstart(prog_name="warmstart", obj={"cluster": False})


def kubectl_main() -> None:
    warmstart(prog_name="kubectl warmstart", obj={"cluster": True})
