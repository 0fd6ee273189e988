"""How an expectation fails to hold."""

from dataclasses import dataclass

MISSING = "missing output"  # the one signature that a mismatch may have


@dataclass(frozen=True)
class Mismatch:
    detail: str
    signature: str = ""
    expected: str | None = None
    actual: str | None = None
    # The test never got as far as the value, so it may have failed whatever its exit status.
    unfinished: bool = False


def missing_output(detail: str) -> Mismatch:
    return Mismatch(detail, MISSING, unfinished=True)
