"""The parity checks: inspect and compare."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from ksect.orchestrator.cli.options import (
    Address,
    Atol,
    DryRun,
    Json,
    Out,
    Plot,
    Rtol,
    Set,
    WaitForNodes,
    WorkDir,
    Workers,
)
from ksect.orchestrator.config.options import RunOptions

if TYPE_CHECKING:
    from ksect.jobs.model import Result
    from ksect.orchestrator.report.progress import Watcher

A = Annotated[str, Argument(metavar="A", help="The reference.")]
B = Annotated[str, Argument(metavar="B")]


def inspect(
    path: Annotated[str, Argument(metavar="CHECKPOINT")],
    detailed: Annotated[bool, Option("--detailed", help="List every tensor.")] = False,
    json: Json = False,
    out: Out = None,
    work_dir: WorkDir = None,
    workers: Workers = None,
    address: Address = None,
    wait_for_nodes: WaitForNodes = None,
    overrides: Set = None,
    dry_run: DryRun = False,
) -> None:
    """Say what a checkpoint holds, from its headers."""
    _run("inspect", **locals())


def checkpoints(
    a: A,
    b: B,
    rtol: Rtol = None,
    atol: Atol = None,
    keys_only: Annotated[bool, Option("--keys-only", help="Read no values.")] = False,
    json: Json = False,
    out: Out = None,
    work_dir: WorkDir = None,
    workers: Workers = None,
    address: Address = None,
    wait_for_nodes: WaitForNodes = None,
    overrides: Set = None,
    dry_run: DryRun = False,
) -> None:
    """Compare two checkpoints: names, shapes, dtypes and values."""
    _run("checkpoints", **locals())


def drafts(
    a: A,
    b: B,
    min_agreement: Annotated[
        float | None, Option(metavar="X", help="The share of equal blocks to pass. Default: 1.")
    ] = None,
    json: Json = False,
    out: Out = None,
    work_dir: WorkDir = None,
    workers: Workers = None,
    address: Address = None,
    wait_for_nodes: WaitForNodes = None,
    overrides: Set = None,
    dry_run: DryRun = False,
) -> None:
    """Compare the drafts of two arms of a speculative decoder."""
    _run("drafts", **locals())


def tokenizers(
    a: A,
    b: B,
    data: Annotated[Path, Option(metavar="FILE", help="The texts, as JSON Lines.")],
    field: Annotated[str | None, Option(metavar="NAME", help="The key of the text.")] = None,
    sample: Annotated[int | None, Option(metavar="N", help="Use N random records.")] = None,
    seed: Annotated[int | None, Option(metavar="S", help="Chooses the sample.")] = None,
    plot: Plot = None,
    trust_remote_code: Annotated[
        bool, Option("--trust-remote-code", help="Let a tokenizer run its own code.")
    ] = False,
    json: Json = False,
    out: Out = None,
    work_dir: WorkDir = None,
    workers: Workers = None,
    address: Address = None,
    wait_for_nodes: WaitForNodes = None,
    overrides: Set = None,
    dry_run: DryRun = False,
) -> None:
    """Compare two tokenizers, each a hub name or a folder, on your texts."""
    arguments = dict(locals())
    if not (address or trust_remote_code or overrides):
        from ksect.jobs.parity.tokenizers.encoder import forgo_torch

        forgo_torch()
    _run("tokenizers", **arguments)


def metrics(
    a: A,
    b: B,
    names: Annotated[
        list[str] | None, Option("--metric", metavar="NAME", help="Compare this metric.")
    ] = None,
    pattern: Annotated[
        str | None, Option(metavar="REGEX", help="Reads a log line: a named group a metric.")
    ] = None,
    rtol: Rtol = None,
    atol: Atol = None,
    plot: Plot = None,
    json: Json = False,
    out: Out = None,
    work_dir: WorkDir = None,
    workers: Workers = None,
    address: Address = None,
    wait_for_nodes: WaitForNodes = None,
    overrides: Set = None,
    dry_run: DryRun = False,
) -> None:
    """Find the first step and metric at which two runs part."""
    _run("metrics", **locals())


def _run(
    kind: str,
    json: bool,
    out: Path | None,
    work_dir: Path | None,
    workers: int | None,
    address: str | None,
    wait_for_nodes: int | None,
    overrides: list[str] | None,
    dry_run: bool,
    **arguments: Any,
) -> None:
    from ksect.orchestrator.cli.outcome import Invocation
    from ksect.orchestrator.commands.check import run_check
    from ksect.orchestrator.config.load import check_request

    def work(watcher: "Watcher") -> "Result":
        request = replace(check_request(kind, arguments, overrides or ()), workers=workers)
        options = RunOptions(out, work_dir, address, wait_for_nodes)
        if dry_run:
            from ksect.orchestrator.commands.plan import plan

            return plan(request, options)
        return run_check(request, options, watcher, save=True)

    Invocation(kind, json).run(work)
