"""One build and one test."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ksect.jobs.trial.report import Coverage, Tally
from ksect.jobs.wording import duration, percent
from ksect.orchestrator.report import evidence
from ksect.orchestrator.report.document import (
    Block,
    Cell,
    Command,
    Contrast,
    Facts,
    File,
    Heading,
    HtmlOnly,
    Status,
    Verbatim,
    listing,
)
from ksect.orchestrator.results import TestResult
from ksect.orchestrator.store.folder import NOT_HIT


def blocks(result: TestResult, folder: Path | None) -> Iterator[Block]:
    yield Facts(list(_facts(result)))
    if result.expected is not None or result.actual is not None:
        yield Contrast(result.expected, result.actual)
    if folder:
        yield from evidence.log_end("The end of the build's log", folder, result.build_log)
        test_log = partial(evidence.log_end, "The end of the test's log", folder, result.test_log)
        if result.verdict == "good":
            yield HtmlOnly(test_log)
        else:
            yield from test_log()
    if result.reproduce:
        yield Command("Run it again", result.reproduce)
    if folder:
        yield HtmlOnly(partial(evidence.check_results, folder, result.trial))
    yield from coverage_blocks(result.coverage, folder)


def _facts(result: TestResult) -> Iterator[tuple[str, Cell]]:
    yield "Verdict", Status(result.verdict)
    if result.failure:
        yield "Failure", result.failure
    yield "Patches", f"{result.patches_applied:,} of {result.patch_count:,}"
    yield "Time", duration(result.seconds)
    if result.node:
        yield "Node", Verbatim(result.node)
    if result.build_log:
        yield "Build log", File(result.build_log)
    if result.test_log:
        yield "Test log", File(result.test_log)
    if result.workspace:
        yield "Workspace", Verbatim(result.workspace)


def coverage_blocks(coverage: Coverage | None, folder: Path | None) -> Iterator[Block]:
    if coverage is None:
        return
    facts: list[tuple[str, Cell]] = [
        ("Targets called", _share(coverage.targets)),
        ("Patches called", _share(coverage.patches)),
    ]
    if folder and (folder / NOT_HIT).exists():
        facts.append(("The others", File(NOT_HIT)))
    yield Heading("Coverage")
    yield Facts(facts)
    uncalled = [(target, patch) for target, entry in coverage.not_hit.items() for patch in entry]
    rows = ([Verbatim(t), Verbatim(str(patch.get("patch_name", "")))] for t, patch in uncalled)
    yield from listing("Patches that were not called", ["Target", "Patch"], rows, uncalled)


def _share(tally: Tally) -> str:
    share = f" ({percent(tally.hit / tally.total)})" if tally.total else ""
    return f"{tally.hit:,} of {tally.total:,}{share}"
