"""The commands that run trials: bisect, test, sweep and resume."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

from ksect.jobs.errors import KsectError
from ksect.orchestrator.cli.options import (
    Address,
    DryRun,
    Json,
    Out,
    Set,
    WaitForNodes,
    WorkDir,
    Workers,
    with_workers,
)
from ksect.orchestrator.config.options import RunOptions

if TYPE_CHECKING:
    from ksect.jobs.model import Result
    from ksect.orchestrator.config.job import Request
    from ksect.orchestrator.report.progress import Watcher


def bisect(
    context: Context,
    config: Annotated[Path | None, Argument(metavar="[CONFIG.yaml] [-- COMMAND...]")] = None,
    source: Annotated[
        list[Path] | None, Option(metavar="DIR", help="The code without the patches.")
    ] = None,
    patches: Annotated[
        str | None, Option(metavar="PATH", help="Diffs, a series, a manifest or a text list.")
    ] = None,
    git: Annotated[
        str | None, Option(metavar="GOOD..BAD", help="Bisect these first-parent commits.")
    ] = None,
    overlay: Annotated[
        list[str] | None, Option(metavar="PATH", help="Copy this over every trial.")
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
    """Name the patches that make a test fail."""

    def request() -> "Request":
        from ksect.orchestrator.config.load import load_request
        from ksect.orchestrator.config.raw_config import RawConfig

        keys = _keys_from_flags(source, patches, git, overlay, context.obj)
        if config and keys:
            raise KsectError(
                "give a config file, or --source, --patches, --git and `-- COMMAND`, not both; "
                "--set overrides a key of the file"
            )
        if not config and not {"patches", "test"} <= keys.keys():
            raise KsectError(
                "give a config file, or --patches PATH or --git GOOD..BAD and then `-- COMMAND`"
            )
        flags = RawConfig({"source": "."} | keys, "the command line", Path.cwd())
        return load_request("bisect", config or flags, with_workers(overrides, workers))

    _run("bisect", request, RunOptions(out, work_dir, address, wait_for_nodes), json, dry_run)


def _keys_from_flags(
    source: list[Path] | None,
    patches: str | None,
    git: str | None,
    overlay: list[str] | None,
    command: list[str],
) -> dict[str, Any]:
    if patches and git:
        raise KsectError("give --patches or --git, not both")
    keys = {
        "source": source[0] if source and len(source) == 1 else source,
        "patches": {"git": git} if git else patches,
        "overlay": overlay,
        "test": command and {"command": command},
    }
    return {key: value for key, value in keys.items() if value}


def test(
    config: Annotated[Path, Argument(metavar="CONFIG.yaml")],
    only: Annotated[list[str] | None, Option(metavar="ID", help="Apply this patch.")] = None,
    through: Annotated[
        str | None, Option(metavar="ID", help="Apply the list up to and with this patch.")
    ] = None,
    positions: Annotated[
        str | None, Option(metavar="1-97,99", help="Apply the patches at these places.")
    ] = None,
    without: Annotated[list[str] | None, Option(metavar="ID", help="Leave this patch out.")] = None,
    keep: Annotated[bool, Option("--keep", help="Keep the workspace.")] = False,
    json: Json = False,
    out: Out = None,
    work_dir: WorkDir = None,
    workers: Workers = None,
    address: Address = None,
    wait_for_nodes: WaitForNodes = None,
    overrides: Set = None,
    dry_run: DryRun = False,
) -> None:
    """Build and test once, with all patches or some."""

    def request() -> "Request":
        from ksect.orchestrator.config.load import load_request, select

        loaded = load_request("test", config, with_workers(overrides, workers))
        return select(loaded, only=only, through=through, positions=positions, without=without)

    _run("test", request, RunOptions(out, work_dir, address, wait_for_nodes, keep), json, dry_run)


def sweep(
    file: Annotated[Path, Argument(metavar="SWEEP.yaml")],
    json: Json = False,
    out: Out = None,
    work_dir: WorkDir = None,
    workers: Workers = None,
    address: Address = None,
    wait_for_nodes: WaitForNodes = None,
    overrides: Set = None,
    dry_run: DryRun = False,
) -> None:
    """Run many bisections, tests and checks on one cluster."""

    def request() -> "Request":
        from ksect.orchestrator.config.load import load_request

        return load_request("sweep", file, with_workers(overrides, workers))

    _run("sweep", request, RunOptions(out, work_dir, address, wait_for_nodes), json, dry_run)


def _run(
    kind: str, load: Callable[[], "Request"], options: RunOptions, json: bool, dry_run: bool
) -> None:
    from ksect.orchestrator.cli.outcome import Invocation
    from ksect.orchestrator.store.secrets import secrets_of

    command = Invocation(kind, json)

    def work(watcher: "Watcher") -> "Result":
        request = load()
        command.hide(secrets_of(request.jobs))
        if dry_run:
            from ksect.orchestrator.commands.plan import plan

            return plan(request, options)
        from ksect.orchestrator.commands.run import start_run

        return start_run(request, options, watcher)

    command.run(work)


def resume(
    folder: Annotated[Path, Argument(metavar="RUN_DIR")],
    json: Json = False,
    work_dir: WorkDir = None,
    workers: Workers = None,
    address: Address = None,
    wait_for_nodes: WaitForNodes = None,
    overrides: Set = None,
) -> None:
    """Carry on with a run that was cut short. No finished trial runs again."""
    from ksect.orchestrator.cli.outcome import Invocation

    command = Invocation("resume", json)

    def work(watcher: "Watcher") -> "Result":
        from ksect.orchestrator.commands.resume import resume_run
        from ksect.orchestrator.store.request import read_request
        from ksect.orchestrator.store.secrets import secrets_of

        request = read_request(folder)
        command.kind = request.kind
        command.hide(secrets_of(request.jobs, folder))
        options = RunOptions(None, work_dir, address, wait_for_nodes)
        return resume_run(folder, with_workers(overrides, workers), options, watcher)

    command.run(work)
