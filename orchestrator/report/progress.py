"""What the scheduler tells whoever watches a run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from ksect.jobs.subsets import Subset


@dataclass(frozen=True)
class WorkerProgress:
    worker: int
    node: str
    phase: str  # such as starting, idle, shipping, preparing, building, testing, waiting
    trial: int | None = None
    patches: str = ""  # in words, such as "first 98"
    seconds: float = 0.0


@dataclass(frozen=True)
class JobProgress:
    name: str  # with its matrix values
    status: str  # waiting, running, or that of its result
    detail: str = ""
    patch_count: int = 0
    in_doubt: Subset = 0
    trials: int = 0
    running: int = 0
    seconds_left: float | None = None


@dataclass(frozen=True)
class Progress:
    seconds: float
    jobs: Sequence[JobProgress]
    workers: Sequence[WorkerProgress]
    sweep: bool = False


class Watcher(Protocol):
    def show(self, progress: Progress) -> None:
        """Called a few times a second."""

    def tell(self, line: str) -> None:
        """Something happened, such as the end of a trial."""

    def warn(self, line: str) -> None: ...


class Unwatched:
    def show(self, progress: Progress) -> None:
        pass

    def tell(self, line: str) -> None:
        pass

    def warn(self, line: str) -> None:
        pass
