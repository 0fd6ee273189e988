"""`ksect compare tokenizers`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from ksect.orchestrator.cli.checks import A, B, Plot, run
from ksect.orchestrator.cli.options import SharedOptions


def command(
    shared: SharedOptions,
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
) -> None:
    """Compare two tokenizers, each a hub name or a folder, on your texts."""
    arguments = dict(locals())
    if not (shared.address or trust_remote_code or shared.overrides):
        from ksect.jobs.parity.tokenizers.encoder import block_torch_import

        block_torch_import()
    run("tokenizers", **arguments)
