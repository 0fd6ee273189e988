"""Run folders that a release wrote, which every later one must open. Never rewrite them."""

import json
import re
import shutil
from collections import Counter
from pathlib import Path

import pytest

from tests.command import run_ksect
from tests.projects import culprits, finished

STORED = Path(__file__).parents[2] / "stored_runs"
WRITTEN_IN = "/tmp/example"
REPORTS = ("report.html", "junit.xml", "summary.md")


@pytest.fixture(params=sorted(path.name for path in STORED.iterdir()))
def project(request, tmp_path):
    """A stored project with its runs, as if they had been made here."""
    folder = shutil.copytree(STORED / request.param, tmp_path / "project")
    for path in folder.rglob("*"):
        path.chmod(0o755 if path.is_dir() else 0o644)  # a checkout's modes follow the umask
        if path.name in ("ksect-run.json", "config.yaml", "result.json"):
            path.write_text(path.read_text().replace(WRITTEN_IN, str(folder)))
    return folder


def holds(now, stored):
    """Later releases may add keys, but lose none."""
    if isinstance(stored, dict):
        return all(key in now and holds(now[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(now) == len(stored) and all(map(holds, now, stored))
    return now == stored


def words_of(report):
    """Its words and numbers, with how often each stands, but no markup, style or cut title."""
    text = re.sub(r"(?s)<(style|title).*?</\1>|</?\w+|\w+=\"", " ", report)
    return Counter(re.findall(r"\w+", text))


@pytest.mark.parametrize("name", ["found", "halted", "sweep"])
def test_reports_are_made_again_without_the_source(project, name):
    stored = json.loads((project / name / "result.json").read_text())
    reports = [path for report in REPORTS for path in (project / name).rglob(report)]
    written = {path: path.read_text() for path in reports}
    for path in reports:
        path.unlink()
    shutil.rmtree(project / "src")
    assert holds(run_ksect("report", project / name, "--json").json, stored)
    assert reports
    for path, old in written.items():
        lost = words_of(old.replace(WRITTEN_IN, str(project))) - words_of(path.read_text())
        assert not lost, path


def test_a_finished_run_gives_its_answer_with_no_new_trial(project):
    before = finished(project / "found")
    assert culprits(run_ksect("resume", project / "found", "--json").json) == [["fused"]]
    assert finished(project / "found") == before


def test_a_halted_run_goes_on_against_its_stored_baseline(project, ksect_cli):
    run = ksect_cli("resume", project / "halted", "--set", "search.max_trials=99", "--json")
    assert culprits(run.json) == [["fused"]]
    purposes = [trial["purpose"] for trial in finished(project / "halted")]
    assert purposes.count("reference") == 1
