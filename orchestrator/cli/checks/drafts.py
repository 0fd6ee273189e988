"""`ksect compare drafts`."""

from typing import Annotated

from typer import Option

from ksect.orchestrator.cli.checks import A, B, run
from ksect.orchestrator.cli.options import SharedOptions


def command(
    shared: SharedOptions,
    a: A,
    b: B,
    min_agreement: Annotated[
        float | None, Option(metavar="X", help="The share of equal blocks to pass. Default: 1.")
    ] = None,
) -> None:
    """Compare the drafts of two arms of a speculative decoder."""
    run("drafts", **locals())
