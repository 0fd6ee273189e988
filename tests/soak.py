"""Many bisections on three hosts, each with one random kill: python -m tests.soak [RUNS [SEED]]"""

import random
import sys
import time
from collections import Counter

import psutil

from ksect.jobs import subsets
from tests.command import finish, wait_until
from tests.hosts import Network, inside, why_not_allowed
from tests.orchestrator.cluster.bisection import Bisection, assert_nothing_left

PATCHES = 64
TRIAL = "sleep 0.$((RANDOM % 4 + 3))"
KILL_WITHIN_STARTS = 8  # no search of these patches ends sooner


class Soak:
    def __init__(self, network, seed):
        self.network, self.random = network, random.Random(seed)
        self.head = network.add("head").start_node("--cpus", 0)
        self.workers = [self._new_worker(), self._new_worker()]
        self.figures = Counter()

    def _new_worker(self):
        return self.network.add(f"worker{len(self.network.hosts)}").start_node("--cpus", 2)

    def wait_for_nodes(self):
        for host in (self.head, *self.workers):
            host.wait_for_node()

    def run_once(self):
        culprit = self.random.randrange(PATCHES)
        victim = self.random.choice(["actor", "node", "driver"])
        starts = self.random.randint(1, KILL_WITHIN_STARTS)
        job = Bisection(self.network, PATCHES, culprit, TRIAL, workers=3)
        running = job.start(self.head)
        wait_until(lambda: len(job.started()) >= starts)
        time.sleep(self.random.uniform(0, 0.3))
        assert not (job.out / "result.json").exists(), "the kill comes too late"
        getattr(self, f"_kill_{victim}")(running)
        run = finish(running)
        told = {int(line.split()[1]) for line in run.stderr.splitlines() if " after " in line}
        before = job.trials("finished")
        if victim == "driver":
            run = self.head.ksect("resume", job.out)
        self.figures[f"kills of {'an' if victim == 'actor' else 'a'} {victim}"] += 1
        self._judge(job, run, culprit, told, before)
        return victim

    def _kill_actor(self, _):
        actors = [actor for host in self.workers for actor in host.processes("ray::TrialActor")]
        self.random.choice(actors).kill()

    def _kill_node(self, _):
        self.workers.pop(self.random.randrange(2)).leave()
        self.workers.append(self._new_worker())

    def _kill_driver(self, running):
        inside(running).kill()

    def _judge(self, job, run, culprit, told, before):
        job.assert_found(run)
        finished = job.trials("finished")
        for trial in finished:
            has_culprit = subsets.decode(trial.subset, PATCHES) >> culprit & 1
            assert trial.report.verdict == ("bad" if has_culprit else "good"), "a false verdict"
        assert told <= {trial.trial for trial in finished}, "an outcome that was shown is lost"
        assert finished[: len(before)] == before, "an outcome is lost"
        repeats = Counter(trial.subset for trial in finished)
        assert max(repeats.values()) <= 2, "a finished trial ran again, beyond its confirmation"
        assert_nothing_left(self.head, *self.workers)
        self.figures.update(
            {"right answers": 1, "outcomes": len(finished), "faults": len(job.trials("fault"))}
        )


def main(runs=50, seed=0):
    if reason := why_not_allowed():
        sys.exit(reason)
    began, failures = time.monotonic(), 0
    with Network() as network:
        soak = Soak(network, seed)
        for number in range(1, runs + 1):
            soak.wait_for_nodes()
            try:
                print(f"run {number}: killed the {soak.run_once()}", flush=True)
            except (AssertionError, psutil.Error) as error:
                failures += 1
                soak.head.stop_runs()
                print(f"run {number} FAILED: {error!r}", flush=True)
    for name, count in sorted(soak.figures.items()):
        print(f"{count:6} {name}")
    print(f"{failures:6} failures in {runs} runs and {time.monotonic() - began:.0f} s")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
