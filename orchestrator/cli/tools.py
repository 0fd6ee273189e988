"""The commands around a run: init, schema, doctor and report."""

import json as json_format
import sys
from enum import Enum
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from ksect.orchestrator.cli.options import Json, SharedOptions

if TYPE_CHECKING:
    from ksect.jobs.model import Result
    from ksect.orchestrator.report.progress import Watcher


class SchemaName(str, Enum):
    config = "config"
    sweep = "sweep"
    result = "result"


def init(path: Annotated[Path, Argument(metavar="[FILE]")] = Path("ksect.yaml")) -> None:
    """Write a commented starter config, to ksect.yaml by default."""
    from ksect.orchestrator.cli.invocation import BAD_INPUT
    from ksect.orchestrator.report.printable import printable

    starter = files("ksect.orchestrator.config") / "templates" / "starter.yaml"
    name = printable(str(path))
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(starter.read_text(encoding="utf-8"))
    except OSError as error:
        exists = isinstance(error, FileExistsError)
        cause = "exists already, and is never overwritten" if exists else error.strerror
        print(f"ksect: {name}: {cause}", file=sys.stderr)
        sys.exit(BAD_INPUT)
    print(f"Wrote {name}. Edit it, then check it with: ksect bisect {name} --dry-run")


def schema(name: SchemaName) -> None:
    """Print a JSON Schema, for completion in editors."""
    from ksect.orchestrator.config import schemas

    print(json_format.dumps(schemas.schema(name.value), indent=2))


def doctor(
    shared: SharedOptions, config: Annotated[Path | None, Argument(metavar="[CONFIG.yaml]")] = None
) -> None:
    """List the cluster's nodes, and check that a trial could start on each."""
    from ksect.orchestrator.cli.invocation import Invocation, run_options
    from ksect.orchestrator.commands.doctor import examine

    work = partial(examine, config, shared.assignments(), run_options(shared))
    Invocation("doctor", shared.json).run(work)


def report(folder: Annotated[Path, Argument(metavar="RUN_DIR")], json: Json = False) -> None:
    """Make a run's HTML, JUnit and Markdown reports again, and show its answer."""
    from ksect.orchestrator.cli.invocation import PASSED, Invocation

    command = Invocation("report", json)

    def work(watcher: "Watcher") -> "Result":
        from ksect.orchestrator.commands.resume import report_again

        result, secrets = report_again(folder)
        command.hide(secrets)
        return result

    command.run(work, status=lambda _: PASSED)
