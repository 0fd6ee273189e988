"""`ksect compare checkpoints`."""

from typing import Annotated

from typer import Option

from ksect.orchestrator.cli.checks import A, Atol, B, Rtol, run
from ksect.orchestrator.cli.options import SharedOptions


def command(
    shared: SharedOptions,
    a: A,
    b: B,
    rtol: Rtol = None,
    atol: Atol = None,
    keys_only: Annotated[bool, Option("--keys-only", help="Read no values.")] = False,
) -> None:
    """Compare two checkpoints: names, shapes, dtypes and values."""
    run("checkpoints", **locals())
