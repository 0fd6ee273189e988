"""One job of a run, from its start to its saved result."""

import time
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from ksect.jobs.errors import KsectError
from ksect.jobs.model import Result
from ksect.jobs.redaction import redact
from ksect.orchestrator.config.job import Job
from ksect.orchestrator.report.progress import JobProgress, Watcher
from ksect.orchestrator.results import ErrorResult
from ksect.orchestrator.store.results import save_result, seconds_so_far


@dataclass(frozen=True)
class RunContext:
    """What the jobs of a run have in common."""

    watcher: Watcher
    secrets: Collection[str]
    sweep: bool
    resume_command: str
    keep: bool = False


class JobRun:
    def __init__(self, job: Job, folder: Path, context: RunContext) -> None:
        self.job, self.folder, self.context = job, folder, context
        self.title = redact(job.title, context.secrets)
        self.result: Result | None = None
        self.error: Exception | None = None  # why it could not run
        self.unfinished = False  # `resume` would take it further
        self.seconds = 0.0
        self._began: float | None = None
        self._earlier_seconds = seconds_so_far(folder)

    def begin(self) -> None:
        self._began = self._began or time.monotonic()

    def elapsed(self) -> float:
        return self._earlier_seconds + (time.monotonic() - self._began if self._began else 0.0)

    def finish(self, result: Result) -> None:
        self.seconds = self.elapsed()
        self.result = save_result(result, self.folder, self.context.secrets)
        if self.context.sweep:
            self.tell(f"{self.result.status}: {self.result.detail}")

    def fail(self, error: Exception) -> None:
        """End as an `error` row, which stops no other job."""
        self.error = error
        known = isinstance(error, KsectError)
        self._finish_with_message(str(error) if known else f"a fault in ksect: {error!r}")

    def cut_short(self, why: str) -> None:
        """End with what is known so far."""
        self.unfinished = True
        self._finish_with_message(f"{why} To carry on: {self.context.resume_command}")

    def _finish_with_message(self, message: str) -> None:
        self.finish(ErrorResult(kind=self.job.kind, message=message, detail=message))

    def tell(self, line: str) -> None:
        self.context.watcher.tell(self._titled(line))

    def warn(self, line: str) -> None:
        self.context.watcher.warn(self._titled(line))

    def _titled(self, line: str) -> str:
        return redact(f"{self.title}: {line}" if self.context.sweep else line, self.context.secrets)

    def progress(self) -> JobProgress:
        if self.result:
            return JobProgress(self.title, self.result.status, self.result.detail)
        return JobProgress(self.title, "running" if self._began else "waiting")
