"""What `--dry-run` shows."""

from collections.abc import Iterator
from pathlib import Path

from ksect.orchestrator.config.job import job_title
from ksect.orchestrator.report import document as doc
from ksect.orchestrator.results import PlanResult


def blocks(result: PlanResult, folder: Path | None) -> Iterator[doc.Block]:
    rows: list[doc.Row] = [
        [doc.Verbatim(job_title(job.name, job.params)), job.kind, job.detail] for job in result.jobs
    ]
    yield doc.Table("Plan", ["Job", "Kind", "Work"], rows, whole=True)
