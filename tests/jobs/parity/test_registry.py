"""A new check is its own files and one line in the registry."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import ksect
from tests.command import run_ksect
from tests.workspaces import write

REGISTRY_LINE = '    "words": "words.model:WordsCheck",\n'
FILES = {
    "jobs/parity/words/__init__.py": "",
    "jobs/parity/words/model.py": """
from typing import Literal
from ksect.jobs.model import Result, Settings, UserPath
from ksect.jobs.parity.check import Expected, TwoFiles

class WordOptions(Settings):
    ignore: UserPath | None = None

class WordsResult(Result):
    kind: Literal["words"] = "words"
    only_in_one: list[str]

class ExpectedWords(Expected, WordOptions):
    description = "A text has the words of the reference."

class WordsCheck(TwoFiles, WordOptions):
    result, expected = WordsResult, ExpectedWords
""",
    "jobs/parity/words/compare.py": """
from ksect.jobs.parity.words.model import WordsResult
from ksect.jobs.text import read_text

def compare(a, b, options, mapper=None):
    ignored = words(options.ignore) if options.ignore else set()
    odd = sorted((words(a) ^ words(b)) - ignored)
    return WordsResult(status="fail" if odd else "pass", detail="Counted.", only_in_one=odd)

def validate(path, options):
    words(path)

def words(path):
    return set(read_text(path).split())
""",
    "orchestrator/cli/checks/words.py": """
from pathlib import Path
from ksect.orchestrator.cli.checks import A, B, run

def command(shared, a: A, b: B, ignore: Path | None = None):
    "Compare the words of two texts."
    run("words", **locals())
""",
    "orchestrator/report/checks/words.py": """
from ksect.orchestrator.report.document import names

def blocks(result):
    return names("Words in only one", result.only_in_one)
""",
}
# Runs a trial as a node does, then writes the report of a test that consists of it.
TRIAL = """
import json, shutil, sys
from pathlib import Path
from ksect.orchestrator.report.files import write_reports
from ksect.orchestrator.results import TestResult
from tests.jobs.trial.rig import Rig

rig = Rig(Path.cwd())
report = rig.trial("echo red green loud > out", expect={"words": json.loads(sys.argv[1])})
shutil.copytree(rig.folder, "run/trials/0001")
write_reports(TestResult(status="fail", verdict=report.verdict, trial=1), Path("run"))
print(report.verdict, report.detail)
"""


@pytest.fixture(scope="module")
def env(tmp_path_factory, request):
    """Variables under which `ksect` is a copy that has the new check."""
    top = tmp_path_factory.mktemp("package")
    package = shutil.copytree(Path(ksect.__file__).parent, top / "ksect")
    write(package, FILES)
    registry = package / "jobs/parity/registry.py"
    before, end, after = registry.read_text().partition("\n}\n")
    registry.write_text(f"{before}\n{REGISTRY_LINE}{end[1:]}{after}")
    return {"PYTHONPATH": f"{top}{os.pathsep}{request.config.rootpath}"}


@pytest.fixture
def texts(tmp_path):
    return write(tmp_path / "texts", {"a": "red blue", "b": "red green loud", "skip": "loud"})


def test_it_is_a_command_with_reports(env, texts):
    run = run_ksect("compare", "words", "a", "b", "--ignore=skip", "--out=run", cwd=texts, env=env)
    assert run.returncode == 1, run.stderr
    assert "Words in only one (2)\n  blue\n  green\n" in run.stdout
    (texts / "run/report.html").unlink()
    assert run_ksect("report", "run", cwd=texts, env=env).stdout == run.stdout
    assert "Words in only one (2)" in (texts / "run/report.html").read_text()


def test_it_is_a_job_of_a_sweep_whose_paths_start_at_its_base_config(env, texts, tmp_path):
    (texts / "base.yaml").write_text("a: a\nb: b\n")
    (tmp_path / "sweep.yaml").write_text("jobs: [{kind: words, config: texts/base.yaml}]")
    [job] = run_ksect("sweep", tmp_path / "sweep.yaml", "--dry-run", "--json", env=env).json["jobs"]
    assert (job["kind"], job["detail"]) == ("words", f"reads {texts / 'a'}, {texts / 'b'}")


def test_it_is_a_key_of_expect_whose_reference_is_checked(env, texts, tmp_path):
    config = {
        "source": ".",
        "patches": {"list": "a"},
        "test": {"command": "true"},
        "expect": {"words": {"path": "out", "reference": "a"}},
    }
    (texts / "base.yaml").write_text(yaml.safe_dump(config))
    job = {"kind": "bisect", "config": "texts/base.yaml"}
    broken = job | {"expect.words.reference": "gone"}
    (tmp_path / "sweep.yaml").write_text(yaml.safe_dump({"jobs": [job, broken]}))
    plan = run_ksect("sweep", tmp_path / "sweep.yaml", "--dry-run", "--json", env=env).json
    assert [job["runnable"] for job in plan["jobs"]] == [True, False]
    assert f"expect.words.reference: {tmp_path / 'gone'}: no such" in plan["jobs"][1]["detail"]


def test_it_judges_a_trial_with_shipped_files_and_shows_in_its_report(env, texts, tmp_path):
    expected = {"path": "out", "reference": str(texts / "a"), "ignore": str(texts / "skip")}
    command = [sys.executable, "-c", TRIAL, json.dumps(expected)]
    said = subprocess.check_output(command, cwd=tmp_path, env=os.environ | env, text=True)
    assert said == "bad out: Counted.\n"
    page = (tmp_path / "run/report.html").read_text()
    assert "Trial 1 against the reference: words" in page
    assert "Words in only one (2)" in page


@pytest.mark.parametrize(
    ("schema", "definition"),
    [("config", "ExpectedWords"), ("sweep", "ExpectedWords"), ("result", "WordsResult")],
)
def test_the_schemas_have_it(env, schema, definition):
    assert definition in run_ksect("schema", schema, env=env).json["$defs"]
