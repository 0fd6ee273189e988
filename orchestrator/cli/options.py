"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

from ksect.jobs import limits

Json = Annotated[bool, Option("--json", help="Print the result as one JSON document.")]
Out = Annotated[
    Path | None, Option(metavar="DIR", help="The run folder. Default: a new one in ksect-runs/.")
]
WorkDir = Annotated[
    Path | None,
    Option(metavar="DIR", help="Where each node keeps workspaces. Default: its temporary folder."),
]
Workers = Annotated[
    int | None, Option(metavar="K", min=1, max=limits.WORKERS, help="Trials or tasks at once.")
]
Address = Annotated[
    str | None, Option(metavar="ADDR", help="Join the Ray cluster at HOST:PORT, or `auto`.")
]
WaitForNodes = Annotated[
    int | None, Option(metavar="N", min=1, help="Start only when the cluster has N nodes.")
]
Set = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Override a key by its dotted path, in YAML."),
]
DryRun = Annotated[bool, Option("--dry-run", help="Check the input and print the plan.")]
Rtol = Annotated[float | None, Option(metavar="X", help="Relative tolerance, against A.")]
Atol = Annotated[float | None, Option(metavar="X", help="Absolute tolerance.")]
Plot = Annotated[Path | None, Option(metavar="FILE.png", help="Also draw a plot.")]


def with_workers(overrides: list[str] | None, workers: int | None) -> list[str]:
    return [*(overrides or []), *([f"workers={workers}"] if workers else [])]
