"""A job's trials so far: on disk first, and then in memory."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from ksect.jobs import subsets
from ksect.jobs.errors import KsectError
from ksect.jobs.files import writing
from ksect.jobs.subsets import Subset
from ksect.jobs.trial.report import TrialReport
from ksect.orchestrator.store.journal import JOURNAL, Journal, TrialRecord, read_trials


@dataclass(frozen=True)
class Finished:
    subset: Subset
    record: TrialRecord
    report: TrialReport


class History:
    def __init__(self, folder: Path, size: int) -> None:
        self._folder = folder
        self.finished: list[Finished] = []
        self.faults: list[TrialRecord] = []
        self.started = 0
        self._by_subset: defaultdict[Subset, list[Finished]] = defaultdict(list)
        for record in read_trials(folder):
            try:
                self._remember(record, subsets.decode(record.subset, size))
            except ValueError as error:
                raise KsectError(f"{folder / JOURNAL}: trial {record.trial}: {error}") from None
        with writing(folder / JOURNAL):
            self._journal = Journal(folder)

    def add(self, record: TrialRecord, subset: Subset) -> None:
        with writing(self._folder / JOURNAL):
            self._journal.append(record)
        self._remember(record, subset)

    def _remember(self, record: TrialRecord, subset: Subset) -> None:
        self.started = max(self.started, record.trial)
        if record.report:
            self.finished.append(trial := Finished(subset, record, record.report))
            self._by_subset[subset].append(trial)
        elif record.fault:
            self.faults.append(record)

    def of(self, subset: Subset) -> list[Finished]:
        return self._by_subset.get(subset, [])

    def repeated(self) -> list[list[Finished]]:
        return [trials for trials in self._by_subset.values() if len(trials) > 1]

    def reference(self) -> Finished | None:
        """The baseline trial whose outputs the others are compared with."""
        good = (trial for trial in self.of(0) if trial.report.verdict == "good")
        return next((trial for trial in good if trial.record.purpose == "reference"), None)

    def durations(self) -> list[float]:
        return [trial.record.seconds for trial in self.finished[-256:]]
