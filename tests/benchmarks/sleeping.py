"""Bisections whose trials sleep, as a job on an accelerator does from the CPU's side."""

import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path

from ksect.orchestrator.store.folder import JOURNAL
from ksect.orchestrator.store.journal import TrialRecord, read_trials
from tests.benchmarks.measure import Timed, ksect
from tests.workspaces import run_git, write

_STARTING = threading.Lock()


def patch_list(folder, size, faults, seconds, **settings):
    """A list of flags whose test fails if all flags of any one fault are in. Returns its config."""
    fails = " || ".join(
        "{ " + " && ".join(f'grep -qx {flag(patch)} "$1"' for patch in fault) + "; }"
        for fault in faults
    )
    test = f"echo >>{folder}/started\nsleep {seconds}\n! {{ {fails}; }}\n"
    config = {"source": "source", "patches": "flags.txt", **settings}
    config["test"] = {"command": 'bash test.sh "$KSECT_SUBSET"'}
    flags = "".join(f"{flag(patch)}\n" for patch in range(size))
    write(folder, {"source/test.sh": test, "flags.txt": flags, "bisect.yaml": json.dumps(config)})
    return folder / "bisect.yaml"


def flag(patch):
    return f"flag-{patch}"


def flags_of(faults):
    return sorted(sorted(map(flag, fault)) for fault in faults)


def history(folder, size, culprit, seconds, false_failures=0):
    """A repository with the branches `good` and `bad`. Returns the culprit's id."""
    test = (
        f"sleep {seconds}\n((RANDOM % 100 < {false_failures})) && exit 1\n"
        f"(($(<version) <= {culprit}))\n"
    )
    stream = ""
    for number in range(size + 1):
        stream += f"commit refs/heads/bad\ncommitter t <t@invalid> {10**9 + number} +0000\ndata 0\n"
        for name, text in {"test.sh": test, "version": f"{number}\n"}.items():
            stream += f"M 644 inline {name}\ndata {len(text)}\n{text}\n"
    folder.mkdir(parents=True)
    run_git(folder, "init", "-qb", "bad")
    subprocess.run(["git", "fast-import", "--quiet"], input=stream.encode(), cwd=folder, check=True)
    run_git(folder, "reset", "--hard")
    run_git(folder, "branch", "good", f"bad~{size}")
    return run_git(folder, "rev-parse", f"bad~{size - 1 - culprit}")


@dataclass(frozen=True)
class Bisection:
    process: Timed
    trials: list[TrialRecord]

    @property
    def from_first_trial(self):
        """Seconds from the first trial's start to the process's end."""
        return self.process.ended - min(trial.started for trial in self.trials)

    def rounds(self, seconds):
        """The longest chain of trials, each of which started a trial time after the one before."""
        count, free_at = 0, 0.0
        for started in sorted(trial.started for trial in self.trials if trial.report):
            if started >= free_at:
                count, free_at = count + 1, started + seconds
        return count


def culprits_in(result):
    assert result["status"] == "found", result
    return sorted(sorted(culprit["patches"]) for culprit in result["culprits"])


def run_sleeping(command, out: Path, *arguments, status=0):
    """Runs may overlap while they sleep, but each has the CPU to itself to start its Ray."""
    with ThreadPoolExecutor(1) as thread, _STARTING:
        run = thread.submit(ksect, command, "--out", out, *arguments, cwd=out.parent, status=status)
        while not run.done() and not any(path.stat().st_size for path in out.rglob(JOURNAL)):
            wait([run], timeout=0.5)
        wait([run], timeout=1)  # the first trials are being set up
    trials = [trial for path in out.rglob(JOURNAL) for trial in read_trials(path.parent)]
    return Bisection(run.result(), trials)
