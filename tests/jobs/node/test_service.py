"""A worker, driven as its actor would be."""

import os
from pathlib import Path

import pytest

from ksect.jobs.node.service import NodeSettings, WorkerService
from ksect.jobs.trial.control import Cancelled
from ksect.jobs.trial.runner import STEPS, TrialRunner
from ksect.jobs.trial.spec import TrialSpec
from tests.command import wait_until
from tests.jobs.trial.rig import Rig, is_gone


@pytest.fixture
def service(tmp_path):
    """A rig in `tmp_path` ships its bundles to this worker's store."""
    settings = NodeSettings(tmp_path.parent, tmp_path.name, None)
    service = WorkerService(settings, {"PATH": os.environ["PATH"]})
    yield service
    service.close(last=False)


def run(service, *steps):
    """How the last of them ends."""
    for step in steps:
        service.start(step)
        while (update := service.poll(1)).running:
            pass
    return update.ending


def test_the_steps_run_apart_and_share_a_port_and_folders(tmp_path, service):
    build = {"command": 'echo $KSECT_PORT | tee built >"$TMPDIR/port"'}
    job = Rig(tmp_path).job('touch tested; grep -x $KSECT_PORT "$TMPDIR/port"', build=build)
    service.begin(TrialSpec("one", 0), job)
    made = []
    for step in STEPS[:3]:
        assert run(service, step) is None
        made.append(sorted(os.listdir(service.workspace())))
    assert made == [[], ["built"], ["built", "tested"]]
    assert run(service, TrialRunner.judge).verdict == "good"


def test_a_worker_may_test_what_it_did_not_build(tmp_path, service):
    job = Rig(tmp_path).job("test -e built", build={"command": "false"})
    service.begin(TrialSpec("one", 0), job)
    assert run(service, TrialRunner.prepare, TrialRunner.build).failure == "build"
    service.begin(TrialSpec("two", 0), None)
    run(service, TrialRunner.prepare)
    (service.workspace() / "built").touch()
    assert run(service, TrialRunner.test, TrialRunner.judge).verdict == "good"


def test_a_trial_that_is_cancelled_between_steps_runs_nothing_more(tmp_path, service):
    job = Rig(tmp_path).job("touch tested", build={"command": 'realpath "$TMPDIR" >built'})
    service.begin(TrialSpec("one", 0), job)
    run(service, TrialRunner.prepare, TrialRunner.build)
    temporary = Path((service.workspace() / "built").read_text().strip())
    assert temporary.exists()
    service.cancel("one")
    assert isinstance(run(service, TrialRunner.test), Cancelled)
    assert (os.listdir(service.workspace()), temporary.exists()) == (["built"], False)


def test_a_trial_that_the_driver_gave_up_on_ends_before_the_next_starts(tmp_path, service):
    rig, pid_file = Rig(tmp_path), tmp_path / "pid"
    job = rig.job(f'[ "$KSECT_TRIAL" = next ] || {{ echo $$ >{pid_file}; exec sleep 600; }}')
    service.begin(TrialSpec("abandoned", 0), job)
    run(service, TrialRunner.prepare)
    service.start(TrialRunner.test)
    pid = wait_until(lambda: pid_file.exists() and pid_file.read_text().strip())
    service.begin(TrialSpec("next", 0), None)
    assert is_gone(pid)
    assert run(service, *STEPS).verdict == "good"
