"""A worker slot, driven as its actor would be."""

import os

from ksect.jobs.node.service import NodeSettings, WorkerService
from ksect.jobs.trial.spec import TrialSpec
from tests.command import wait_until
from tests.jobs.trial.rig import Rig, is_gone


def test_a_trial_that_the_driver_gave_up_on_ends_before_the_next_starts(tmp_path):
    rig, pid_file = Rig(tmp_path), tmp_path / "pid"
    recipe = rig.recipe(f'[ "$KSECT_TRIAL" = next ] || {{ echo $$ >{pid_file}; exec sleep 600; }}')
    # The rig has shipped the bundles to `store` in the site's folder.
    station = WorkerService(
        NodeSettings(tmp_path.parent, tmp_path.name, None), {"PATH": os.environ["PATH"]}
    )
    try:
        station.start(TrialSpec("abandoned", 0), recipe)
        pid = wait_until(lambda: pid_file.exists() and pid_file.read_text().strip())
        station.start(TrialSpec("next", 0), None)
        assert is_gone(pid)
        assert wait_until(lambda: station.poll(1).ending).verdict == "good"
    finally:
        station.close(last=False)
