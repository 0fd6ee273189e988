"""One Ray for all tests, and the `ksect` command as a user runs it."""

import json
import os
import subprocess
import sys
from functools import partial

import pytest

from tests.command import QUIET, run_ksect

os.environ.update(QUIET)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """In a parallel run, one process has the shared Ray and the other makes the hosts."""
    for item in items:
        if "shared_ray" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("ray"))
        elif item.path.parent.name in ("cluster", "deploy"):
            item.add_marker(pytest.mark.xdist_group("hosts"))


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
