"""The options that several commands share."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import wraps
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from ksect.jobs import limits

Json = Annotated[bool, Option("--json", help="Print the result as one JSON document.")]
_DryRun = Annotated[bool, Option("--dry-run", help="Check the input and print the plan.")]


@dataclass(frozen=True)
class SharedOptions:
    json: Json = False
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="The run folder. Default: a new one in ksect-runs/."),
    ] = None
    work_dir: Annotated[
        Path | None,
        Option(
            metavar="DIR", help="Where each node keeps workspaces. Default: its temporary folder."
        ),
    ] = None
    workers: Annotated[
        int | None, Option(metavar="K", min=1, max=limits.WORKERS, help="Trials or tasks at once.")
    ] = None
    address: Annotated[
        str | None, Option(metavar="ADDR", help="Join the Ray cluster at HOST:PORT, or `auto`.")
    ] = None
    wait_for_nodes: Annotated[
        int | None, Option(metavar="N", min=1, help="Start only when the cluster has N nodes.")
    ] = None
    overrides: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Override a key by its dotted path, in YAML."),
    ] = None
    dry_run: _DryRun = False

    def assignments(self) -> list[str]:
        """Those of `--set`, and `--workers` as one more."""
        return [*(self.overrides or []), *([f"workers={self.workers}"] if self.workers else [])]


def with_shared(command: Callable[..., None], but: Collection[str] = ()) -> Callable[..., None]:
    """typer reads options from a signature, so the shared ones replace the first parameter."""
    _, *own = signature(command).parameters.values()
    shared = [each for name, each in signature(SharedOptions).parameters.items() if name not in but]

    @wraps(command)
    def expanded(**given: Any) -> None:
        command(SharedOptions(**{each.name: given.pop(each.name) for each in shared}), **given)

    expanded.__signature__ = Signature([*own, *shared])  # type: ignore[attr-defined]
    return expanded
