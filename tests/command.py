"""The `ksect` command in a process of its own."""

import compileall
import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import ksect

BIN = Path(sys.executable).parent
QUIET = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
    "PATH": f"{BIN}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
}


def compile_ksect():
    """Under PYTHONDONTWRITEBYTECODE, each of the many processes would compile it anew."""
    package = Path(ksect.__file__).parent
    for folder in (package, package / "jobs", package / "orchestrator"):  # no link is followed
        compileall.compile_dir(folder, quiet=1)


@dataclass
class Run:
    returncode: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.stdout, self.stderr
        return json.loads(self.stdout)


def start_ksect(*arguments, cwd=None, env=None, **options):
    inherited = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
    return subprocess.Popen(
        ["ksect", *map(str, arguments)],
        cwd=cwd,
        env=inherited | QUIET | (env or {}),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def finish(process, timeout=300):
    try:
        stdout, stderr = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        process.kill()
        raise AssertionError(f"ksect hangs: {process.communicate()[1][-3000:]}") from None
    return Run(process.returncode, stdout, stderr)


def run_ksect(*arguments, timeout=300, **options):
    return finish(start_ksect(*arguments, **options), timeout)


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return value
