"""A job's journal: one line for the start of each trial and one for its end."""

import json
import os
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from ksect.jobs.errors import KsectError
from ksect.jobs.model import Record
from ksect.jobs.trial.report import TrialReport

JOURNAL = "journal.jsonl"


class TrialRecord(Record):
    trial: int
    state: Literal["started", "finished", "cancelled", "fault"]
    subset: str  # see subsets.encode
    purpose: str
    node: str
    worker: int
    started: float  # seconds since 1970
    seconds: float = 0.0
    report: TrialReport | None = None  # when finished
    fault: str | None = None


def trial_folder(run_folder: Path, trial: int) -> Path:
    return run_folder / "trials" / f"{trial:04d}"


def read_trials(run_folder: Path) -> list[TrialRecord]:
    """The last word on each trial, in the order in which those were written."""
    path = run_folder / JOURNAL
    trials: dict[int, TrialRecord] = {}
    for number, line in enumerate(_whole_lines(path).splitlines(), 1):
        try:
            record = TrialRecord.model_validate(json.loads(line))
        except (ValueError, ValidationError):
            raise KsectError(f"{path}:{number}: the line is damaged") from None
        trials.pop(record.trial, None)
        trials[record.trial] = record
    return list(trials.values())


def _whole_lines(path: Path) -> bytes:
    """The journal without a last line that a crash tore."""
    data = path.read_bytes() if path.exists() else b""
    return data[: data.rfind(b"\n") + 1]


class Journal:
    def __init__(self, run_folder: Path) -> None:
        self._path = run_folder / JOURNAL
        with self._path.open("ab") as file:
            file.truncate(len(_whole_lines(self._path)))

    def append(self, record: TrialRecord) -> None:
        """Return only once an outcome is on disk."""
        line = json.dumps(record.model_dump(mode="json", exclude_none=True))
        with self._path.open("ab") as file:
            file.write(line.encode() + b"\n")
            if record.state == "finished":
                file.flush()
                os.fsync(file.fileno())
