"""One module for each parity check, whose `command` declares its flags and passes them to `run`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ksect.orchestrator.cli.options import SharedOptions

A = Annotated[str, Argument(metavar="A", help="The reference.")]
B = Annotated[str, Argument(metavar="B")]
Rtol = Annotated[float | None, Option(metavar="X", help="Relative tolerance, against A.")]
Atol = Annotated[float | None, Option(metavar="X", help="Absolute tolerance.")]
Plot = Annotated[Path | None, Option(metavar="FILE.png", help="Also draw a plot.")]


def run(kind: str, shared: SharedOptions, **arguments: Any) -> None:
    """`arguments` are keys of the check's job. One that is None takes its default."""
    from ksect.orchestrator.cli.invocation import run_request
    from ksect.orchestrator.config.load import check_request

    overrides = shared.overrides or ()
    run_request(kind, shared, lambda: check_request(kind, arguments, overrides, shared.workers))
