"""The options by which a command chooses its target."""

import functools
from collections.abc import Callable
from typing import Any

import click

from warmstart_cli.targets import local
from warmstart_cli.targets.base import StoreTarget

namespace_option = click.option("-n", "--namespace", help="The namespace. Without --store, use the cluster.")
context_option = click.option("--context", help="The kubeconfig context to use.")


def with_target(*, cluster_by_default: bool = False) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Adds the options that choose a target, and passes it as the command's first argument."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @local.store_option
        @local.policy_option
        @namespace_option
        @click.option("-A", "--all-namespaces", "everywhere", is_flag=True, help="Use the cluster, in all namespaces.")
        @context_option
        @click.option("--cache", help="Use the cluster, and this CompileCache only.")
        @functools.wraps(command)
        def wrapper(
            store: str | None,
            policy: str | None,
            namespace: str | None,
            everywhere: bool,
            context: str | None,
            cache: str | None,
            **rest: Any,
        ) -> None:
            as_plugin = (click.get_current_context().obj or {}).get("cluster")
            if store is not None or not (
                cluster_by_default or as_plugin or namespace or everywhere or context or cache
            ):
                if context or cache:
                    raise click.UsageError("--context and --cache are for a cluster, so leave out --store")
                return command(StoreTarget(local.registry_at(store, policy), namespace), **rest)
            if policy:
                raise click.UsageError("--policy goes with --store; in a cluster the CompileCache is the policy")
            from warmstart_cli.targets.cluster import ClusterTarget

            return command(ClusterTarget(context, namespace, everywhere, cache), **rest)

        return wrapper

    return decorate
