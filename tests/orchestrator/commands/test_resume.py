"""Runs that are cut short, and what `resume` makes of them."""

import json
import os
import signal
import uuid

import pytest

from tests.command import finish, run_ksect, start_ksect, wait_until
from tests.projects import culprits, finished, has, journal, list_project, processes_with


def stalling_project(folder, marker):
    """From the fifth on, trials hang in a `setsid` grandchild for as long as `stall` exists."""
    (folder / "stall").touch()
    command = (
        f"if ((${{KSECT_TRIAL##*-}} > 4)) && test -e {folder}/stall; then "
        f"setsid bash -c 'sleep 600; :' {marker} & wait; fi; ! {has('p21')}"
    )
    return list_project(folder, command, size=64)


def start_and_stall(folder, env):
    marker = uuid.uuid4().hex
    config = stalling_project(folder, marker)
    options = ["--json", "--out", folder / "run", "--work-dir", folder / "work"]
    process = start_ksect("bisect", config, *options, env=env, start_new_session=True)
    wait_until(lambda: process.poll() is not None or processes_with(marker))
    return process, marker


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_resume_repeats_no_finished_trial(tmp_path, shared_ray, without_ray, ksect_cli, ending):
    # Ctrl-C goes to a private Ray's processes too, and after SIGKILL only Ray ends the actors.
    env = {signal.SIGINT: {}, signal.SIGTERM: without_ray, signal.SIGKILL: shared_ray}[ending]
    process, marker = start_and_stall(tmp_path, env)
    busy = ksect_cli("resume", tmp_path / "run")
    assert (busy.returncode, "another ksect" in busy.stderr) == (2, True)
    os.killpg(process.pid, ending)
    run = finish(process)
    if ending == signal.SIGKILL:
        wait_until(lambda: not processes_with(marker))
        with (tmp_path / "run" / "journal.jsonl").open("a") as torn:
            torn.write('{"trial": 5, "state": "fini')
    else:
        assert run.returncode == 128 + ending
        assert not processes_with(marker)
        assert not list((tmp_path / "work").iterdir())
        assert (run.json["status"], run.json["complete"]) == ("inconclusive", False)
        assert "p21" in run.json["suspects"]
        assert f"ksect resume {tmp_path / 'run'}" in run.stderr

    before = finished(tmp_path / "run")
    (tmp_path / "stall").unlink()
    options = ["--json", "--workers", 3, "--work-dir", tmp_path / "work"]
    assert culprits(ksect_cli("resume", tmp_path / "run", *options).json) == [["p21"]]
    after = finished(tmp_path / "run")
    assert after[: len(before)] == before
    old_probes = {record["subset"] for record in before}
    assert not old_probes & {r["subset"] for r in after[len(before) :] if r["purpose"] == "probe"}
    assert not list((tmp_path / "work").iterdir())


@pytest.fixture(scope="module")
def halted(tmp_path_factory, ksect_cli):
    folder = tmp_path_factory.mktemp("halted")
    config = list_project(folder, f"! {has('p5')}", search={"max_trials": 2})
    ksect_cli("bisect", config, "--out", folder / "run")
    return folder


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("src/model.py", "1", "2", "source file model.py has changed"),
        ("patches.txt", "p3", "q3", "patch list"),
        ("bisect.yaml", "p5", "p6", "test.command has changed in bisect.yaml"),
    ],
)
def test_resume_refuses_a_change_and_names_it(halted, name, old, new, message):
    text, records = (halted / name).read_text(), journal(halted / "run")
    (halted / name).write_text(text.replace(old, new))
    run = run_ksect("resume", halted / "run")
    (halted / name).write_text(text)
    assert run.returncode == 2
    assert message in run.stderr
    assert journal(halted / "run") == records


def test_resume_changes_only_the_search(halted):
    run = run_ksect("resume", halted / "run", "--set", "test.command=true")
    assert (run.returncode, "only `search` and `workers`" in run.stderr) == (2, True)


def test_a_run_is_never_overwritten(halted):
    run = run_ksect("bisect", halted / "bisect.yaml", "--out", halted / "run")
    assert (run.returncode, "already holds a run" in run.stderr) == (2, True)


def test_a_later_format_is_named(tmp_path):
    (tmp_path / "ksect-run.json").write_text(json.dumps({"format": 99}))
    run = run_ksect("report", tmp_path)
    assert (run.returncode, "format 99" in run.stderr) == (2, True)
