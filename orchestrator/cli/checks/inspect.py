"""`ksect inspect`."""

from typing import Annotated

from typer import Argument, Option

from ksect.orchestrator.cli.checks import run
from ksect.orchestrator.cli.options import SharedOptions


def command(
    shared: SharedOptions,
    path: Annotated[str, Argument(metavar="CHECKPOINT")],
    detailed: Annotated[bool, Option("--detailed", help="List every tensor.")] = False,
) -> None:
    """Say what a checkpoint holds, from its headers."""
    run("inspect", **locals())
