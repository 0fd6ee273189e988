"""The files that show a result: the reports in its run folder, and a check's plot."""

from collections.abc import Collection
from pathlib import Path

from ksect.jobs.model import Result
from ksect.jobs.parity.check import Check
from ksect.orchestrator.report.describe import describe
from ksect.orchestrator.report.html import as_html
from ksect.orchestrator.report.junit import as_junit
from ksect.orchestrator.report.markdown import as_markdown
from ksect.orchestrator.store.folder import HTML, JUNIT, MARKDOWN, write_text
from ksect.orchestrator.store.results import save_result


def save_with_reports(result: Result, folder: Path, secrets: Collection[str]) -> Result:
    """Returns the result as it was saved, without secrets."""
    result = save_result(result, folder, secrets)
    write_reports(result, folder, secrets)
    return result


def write_reports(result: Result, folder: Path, secrets: Collection[str] = ()) -> None:
    reports = {
        HTML: as_html(describe(result, folder, secrets, evidence=True)),
        JUNIT: as_junit(result, folder, secrets),
        MARKDOWN: as_markdown(describe(result, folder, secrets)),
    }
    for name, text in reports.items():
        write_text(folder / name, text)


def draw_plot(check: Check, result: Result) -> None:
    if check.plot_file:
        from ksect.orchestrator.report.plot import save_plot

        save_plot(result, check.plot_file)
