"""One module for each parity check, whose `blocks(result)` says what to show of its result.

A module may also have `in_trial(result, trial)`, if a trial's report should show something else.
"""

from collections.abc import Iterator
from importlib import import_module
from types import ModuleType

from ksect.jobs.model import Result
from ksect.orchestrator.report import document as doc


def blocks(result: Result) -> Iterator[doc.Block]:
    yield from _display(result.kind).blocks(result)


def in_trial(result: Result, trial: int) -> Iterator[doc.Block]:
    """What to show of a check that `expect` ran."""
    if own := getattr(_display(result.kind), "in_trial", None):
        yield from own(result, trial)
    elif result.status == "fail":
        yield doc.Heading(f"Trial {trial} against the reference: {result.kind}")
        yield doc.Paragraph(result.detail)
        yield from blocks(result)


def _display(kind: str) -> ModuleType:
    return import_module(f"{__name__}.{kind}")
