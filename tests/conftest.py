"""One Ray for all tests, and the `ksect` command as a user runs it."""

import json
import os
import subprocess
import sys
from functools import partial

import pytest

from tests.command import QUIET, run_ksect

os.environ.update(QUIET)


@pytest.fixture(scope="session")
def shared_ray():
    """The environment in which ksect joins it."""
    head = subprocess.Popen(
        [sys.executable, "-m", "tests.ray_head"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd=os.path.dirname(os.path.dirname(__file__)),
    )
    joining = head.stdout.readline()
    assert joining, "the shared Ray did not start; its messages are in the captured output"
    yield json.loads(joining)
    head.communicate(timeout=60)


@pytest.fixture(scope="session")
def ksect_cli(shared_ray, tmp_path_factory):
    """Runs on the shared Ray. For a private one, or none, use `run_ksect`."""

    def run(*arguments, env=None, **options):
        return run_ksect(*arguments, env=shared_ray | (env or {}), **options)

    return partial(run, cwd=tmp_path_factory.mktemp("cwd"))
