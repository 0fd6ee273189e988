"""The real scheduler on a simulated cluster, against a hidden truth. Nothing touches the disk."""

import queue
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from ksect.jobs.patches.base import PatchList
from ksect.jobs.trial.report import TrialReport
from ksect.orchestrator.cluster import pool
from ksect.orchestrator.cluster import trial as assignment
from ksect.orchestrator.cluster.trial import Kit
from ksect.orchestrator.config.job import Job
from ksect.orchestrator.config.trial_config import TrialConfig
from ksect.orchestrator.scheduling import jobs, placement, scheduler, trial_job
from ksect.orchestrator.search.protocol import Answer, Outcome
from ksect.orchestrator.staging.inputs import Inputs
from ksect.orchestrator.store import history
from tests.simulated_cluster import SimulatedCluster, SimulatedWorker

TRIAL_SECONDS = 10.0  # one trial time


class _Patches(PatchList):
    kind = "list"

    def __init__(self, problem):
        super().__init__("patches", [f"p{position}" for position in range(problem.size)])
        self.requires = lambda: problem.requires


class _Nowhere(type(Path())):
    def mkdir(self, **_):
        pass


class Simulation(SimulatedCluster):
    """Add jobs, set what happens when with `clock.after`, and `run`."""

    def __init__(self, nodes, **options):
        super().__init__(nodes, **options)
        self._jobs = []
        self._patches = ExitStack()
        clock = self.clock
        time = SimpleNamespace(monotonic=clock.now, time=clock.now)

        class Events(queue.Queue):
            def get(self, block=True, timeout=None):
                return super().get(block) if timeout is None else clock.wait(self, timeout)

        changes = [
            (m, "time", time) for m in (assignment, scheduler, pool, placement, jobs, trial_job)
        ]
        changes += [
            (scheduler, "queue", SimpleNamespace(SimpleQueue=Events, Empty=queue.Empty)),
            (scheduler, "_TICK_SECONDS", TRIAL_SECONDS / 2),
            (pool, "Worker", lambda *spec: SimulatedWorker(self, *spec[:3])),
            (history, "Journal", lambda folder: SimpleNamespace(append=lambda record: None)),
            (jobs, "save_result", lambda result, *_: result),
        ]
        for change in changes:
            self._patches.enter_context(patch.object(*change))

    def add(self, problem, test, *, only=None, max_trials=None, **keys):
        """`test` takes an Attempt, and gives a TrialReport or a fault, and its seconds."""
        search = {"strategy", "find", "confirmations", "flaky", "confidence"}
        keys["search"] = {key: getattr(problem, key) for key in search} | {"max_trials": max_trials}
        if problem.baseline_trials > 1:
            keys["expect"] = {"metrics": {"reference": "baseline"}}
        config = TrialConfig(source=".", patches="patches", test={"command": "test"}, **keys)
        inputs = Inputs(config, SimpleNamespace(patches=_Patches(problem)), only)
        kit = Kit(SimpleNamespace(expect=config.expect), [], config.resources, 0)
        folder = _Nowhere(f"/nonexistent/{len(self._jobs)}")
        self.tests[folder] = test
        context = jobs.RunContext(self, (), False, "ksect resume")
        job = Job("bisect" if only is None else "test", config)
        self._jobs.append(trial_job.TrialJob(job, folder, context, inputs, kit))
        job = self._jobs[-1]
        job.search, job.journal, job.records = job._search, job._history, []
        job.journal._journal.append = job.records.append
        return job

    def run(self, workers):
        """Returns the seconds that passed."""
        with self._patches:
            scheduler.Scheduler(self._jobs, self, workers, len(self._jobs) > 1).run()
        return round(self.clock.now() - self.clock.began, 3)

    def limit_workers(self, count):
        self.the_pool.limit = count


def report_of(outcome):
    return TrialReport(
        verdict=outcome.verdict, failure=outcome.failure, signature=outcome.signature
    )


def timed(truth, length=lambda outcome: 1.0):
    """A test for `Simulation.add`. `length` is in trial times."""

    def test(attempt):
        outcome = truth(attempt.subset)
        return report_of(outcome), length(outcome) * TRIAL_SECONDS

    return test


@dataclass(frozen=True)
class Run:
    answer: Answer
    elapsed: float  # in trial times
    trials: int  # started, whether or not they were cancelled
    outcomes: list[Outcome]


def simulate(problem, truth, workers, length=lambda outcome: 1.0, *, max_trials=None, **options):
    """One bisection on one node. `workers` is a number, or gives a new one twice a trial time."""
    simulation = Simulation({"node": {"CPU": 4096}}, **options)
    job = simulation.add(problem, timed(truth, length), max_trials=max_trials)

    def vary():
        simulation.limit_workers(workers())
        simulation.clock.after(TRIAL_SECONDS / 2, vary)

    if callable(workers):
        simulation.clock.after(0, vary)
    seconds = simulation.run(workers() if callable(workers) else workers)
    assert not job.error, job.error
    outcomes = [
        Outcome(trial.subset, trial.report.verdict, trial.report.failure, trial.report.signature)
        for trial in job.journal.finished
    ]
    return Run(job.search.answer(), seconds / TRIAL_SECONDS, job.journal.started, outcomes)
