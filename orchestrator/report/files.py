"""Write a run's reports into its folder."""

from collections.abc import Collection
from pathlib import Path

from ksect.jobs.files import writing
from ksect.jobs.model import Result
from ksect.orchestrator.report.describe import describe
from ksect.orchestrator.report.html import as_html
from ksect.orchestrator.report.junit import as_junit
from ksect.orchestrator.report.markdown import as_markdown


def write_reports(result: Result, folder: Path, secrets: Collection[str] = ()) -> None:
    reports = {
        "report.html": as_html(describe(result, folder, secrets, evidence=True)),
        "junit.xml": as_junit(result, folder, secrets),
        "summary.md": as_markdown(describe(result, folder, secrets)),
    }
    for name, text in reports.items():
        path = folder / name
        with writing(path):
            path.unlink(missing_ok=True)  # never write through a link
            path.write_text(text, encoding="utf-8")
