"""Sweeps through the command."""

import json

import yaml

from tests.command import run_ksect
from tests.projects import culprits, finished, has, list_project


def write_sweep(folder, *jobs):
    list_project(folder, f"! {has('$BAD')}", size=16, workers=None)
    (folder / "a.log").write_text("1 3.0\n2 2.0\n")
    (folder / "b.log").write_text("1 3.0\n2 2.5\n")
    sweep = {"name": "nightly", "workers": 3, "jobs": list(jobs)}
    (folder / "sweep.yaml").write_text(yaml.safe_dump(sweep, sort_keys=False))
    return folder / "sweep.yaml"


def bisections(*bad, **keys):
    return {"kind": "bisect", "config": "bisect.yaml", "matrix": {"test.env.BAD": list(bad)}} | keys


def curves(*b):
    return {"name": "curves", "kind": "metrics", "a": "a.log", "matrix": {"b": list(b)}}


def test_jobs_share_the_workers_and_an_error_stops_no_other(tmp_path, ksect_cli):
    sweep = write_sweep(
        tmp_path,
        bisections("p3", "p12", "none"),
        bisections("p3", name="lost", patches="gone.txt"),
        bisections("p3", name="greedy", resources={"gpu": 64}),
        {"kind": "test", "config": "bisect.yaml", "test.env.BAD": "p3", "without": ["p3"]},
        curves("a.log", "b.log", "gone.log"),
    )
    run = ksect_cli("sweep", sweep, "--json", "--out", tmp_path / "run")
    rows = run.json["jobs"]
    assert [row["status"] for row in rows] == [
        *("found", "found", "no_failure", "error", "error", "pass"),
        *("pass", "fail", "error"),
    ]
    assert (run.returncode, run.json["status"]) == (3, "fail")
    assert [culprits(row["result"]) for row in rows[:2]] == [[["p3"]], [["p12"]]]
    assert rows[1]["params"] == {"test.env.BAD": "p12"}
    assert "gone.txt" in rows[3]["result"]["message"]
    assert "no node has" in rows[4]["result"]["message"]
    assert rows[7]["result"]["first_divergence"]["step"] == 2
    trials = [trial for row in rows for trial in finished(tmp_path / "run" / row["folder"])]
    assert len({trial["worker"] for trial in trials}) == 3

    for report in (tmp_path / "run").rglob("report.html"):
        report.unlink()
    again = run_ksect("report", tmp_path / "run", "--json")
    assert (again.returncode, again.json) == (0, run.json)
    assert len(list((tmp_path / "run").rglob("report.html"))) == len(rows) + 1

    moved = (tmp_path / "run").rename(tmp_path / "sent")
    first = run_ksect("report", moved, "--json").json["jobs"][0]
    assert first["result"]["run_folder"] == str(moved / first["folder"])
    assert f"{moved / first['folder']}/config.yaml" in first["result"]["culprits"][0]["reproduce"]


def test_a_sweep_resumes(tmp_path, ksect_cli):
    sweep = write_sweep(
        tmp_path, bisections("p3", "p12", search={"max_trials": 3}), curves("a.log")
    )
    first = ksect_cli("sweep", sweep, "--json", "--out", tmp_path / "run")
    assert (first.returncode, bool(first.json["resume"])) == (3, True)
    (tmp_path / "a.log").unlink()  # a finished check does not run again
    run = ksect_cli("resume", tmp_path / "run", "--set", "search.max_trials=99", "--json")
    assert [row["status"] for row in run.json["jobs"]] == ["found", "found", "pass"]
    assert run.returncode == 1
    again = run_ksect("resume", tmp_path / "run", "--json").json
    assert again["jobs"][0]["result"]["seconds"] >= run.json["jobs"][0]["result"]["seconds"] > 0


def test_dry_run_lists_the_jobs_and_starts_nothing(tmp_path):
    sweep = write_sweep(tmp_path, bisections("p3", "p12"), curves("gone.log"))
    run = run_ksect("sweep", sweep, "--dry-run", "--json", cwd=tmp_path)
    assert [job["runnable"] for job in run.json["jobs"]] == [True, True, False]
    assert not (tmp_path / "ksect-runs").exists()


def test_secrets_stay_out_of_results_and_reports(tmp_path, ksect_cli):
    secret = "hunter2-hunter2"
    test = {"command": "echo token is $MY_PASSWORD; false"}
    job = {"kind": "test", "config": "bisect.yaml", "test": test}
    sweep = write_sweep(tmp_path, job | {"matrix": {"test.env.MY_PASSWORD": [secret]}})
    run = ksect_cli("sweep", sweep, "--out", tmp_path / "run")
    assert json.loads((tmp_path / "run/result.json").read_text())["jobs"][0]["status"] == "fail"
    names = ("result.json", "report.html", "junit.xml", "summary.md")
    texts = [path.read_text() for name in names for path in (tmp_path / "run").rglob(name)]
    assert len(texts) == 8
    assert not [text for text in (*texts, run.stdout, run.stderr) if secret in text]


def test_a_broken_file_whose_name_is_not_utf8_keeps_its_message(tmp_path, ksect_on_ray):
    (tmp_path / "caf\udce9.safetensors").touch()
    job = {"kind": "inspect", "matrix": {"path": [{"glob": "caf*"}, "x" * 300]}}
    rows = ksect_on_ray("sweep", write_sweep(tmp_path, job), "--json").json["jobs"]
    assert "caf\\udce9.safetensors: the file is empty" in rows[0]["result"]["message"]
    assert "too long" in rows[1]["result"]["message"]
