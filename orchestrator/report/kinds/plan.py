"""What `--dry-run` shows."""

from collections.abc import Iterator
from pathlib import Path

from ksect.orchestrator.config.titles import job_title
from ksect.orchestrator.report.document import Block, Cell, Table, Verbatim
from ksect.orchestrator.results import PlanResult


def blocks(result: PlanResult, folder: Path | None) -> Iterator[Block]:
    rows: list[list[Cell]] = [
        [Verbatim(job_title(job.name, job.params)), job.kind, job.detail] for job in result.jobs
    ]
    yield Table("Plan", ["Job", "Kind", "Work"], rows, whole=True)
