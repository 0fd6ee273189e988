"""How an expectation fails to hold."""

from dataclasses import dataclass

from ksect.jobs.verdict import UNFINISHED


@dataclass(frozen=True)
class FailedCheck:
    detail: str
    signature: str = ""
    expected: str | None = None
    actual: str | None = None
    # The test never got as far as the value, so it may have failed whatever its exit status.
    unfinished: bool = False


def missing_output(detail: str) -> FailedCheck:
    return FailedCheck(detail, UNFINISHED, unfinished=True)
