"""What `--dry-run` shows."""

from collections.abc import Iterator
from pathlib import Path

from ksect.orchestrator.report.document import Block, Cell, Table, Verbatim
from ksect.orchestrator.results import PlanResult
from ksect.orchestrator.titles import job_title


def blocks(result: PlanResult, folder: Path | None) -> Iterator[Block]:
    rows: list[list[Cell]] = [
        [Verbatim(job_title(job.name, job.params)), job.kind, job.detail] for job in result.jobs
    ]
    yield Table("Plan", ["Job", "Kind", "Work"], rows, whole=True)
