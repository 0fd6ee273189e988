"""`reference: baseline`, and the early stops that it allows."""

import pytest

from ksect.jobs.errors import TrialFault
from ksect.orchestrator.search.protocol import Problem
from tests.orchestrator.scheduling.scenes import (
    CRASH,
    GOOD,
    MISMATCH,
    broken_by,
    cluster,
    named,
    trials,
)
from tests.simulated_cluster import TRIAL_SECONDS

PROBLEM = Problem(40, baseline_trials=2)
STOPPED = MISMATCH.model_copy(update={"stopped_early": True})


@pytest.mark.parametrize("workers", [1, 2, 8])
def test_the_first_trial_is_the_only_reference_and_is_seen_twice(workers):
    nodes = cluster()
    job = nodes.add(PROBLEM, broken_by(17))
    nodes.run(workers)
    assert named(job) == [["p17"]]
    assert [trial.trial for trial in trials(job) if trial.purpose == "reference"] == [1]
    assert [trial.subset for trial in trials(job, "finished")].count("") == 2


def test_other_trials_run_beside_a_slow_baseline_and_wait_to_be_judged():
    nodes, test = cluster(), broken_by(17)
    job = nodes.add(PROBLEM, lambda a: (GOOD, 3 * TRIAL_SECONDS) if a.number == 1 else test(a))
    nodes.run(8)
    assert named(job) == [["p17"]]
    assert {(t.started, t.seconds) for t in trials(job)[:8]} == {(nodes.clock.began, 30)}
    assert any([w.phase for w in shown.workers].count("waiting") == 7 for shown in nodes.shown)


def test_a_waiting_trial_gives_its_worker_to_a_baseline_that_lost_its_own():
    nodes, test = cluster(cpus=1), broken_by(17)
    job = nodes.add(PROBLEM, lambda a: (GOOD, 3 * TRIAL_SECONDS) if a.number == 1 else test(a))
    nodes.clock.after(2 * TRIAL_SECONDS, lambda: nodes.kill(trials(job)[0].node))
    nodes.run(2)
    assert named(job) == [["p17"]]
    first, waiting, again = trials(job)[:3]
    assert (first.state, waiting.state) == ("fault", "cancelled")
    assert (again.state, again.purpose) == ("finished", "reference")


@pytest.mark.parametrize("workers", [1, 2, 8])
def test_a_baseline_that_fails_leaves_no_trial_waiting(workers):
    nodes = cluster()
    job = nodes.add(PROBLEM, broken_by(17, lambda attempt: not attempt.subset and CRASH))
    nodes.run(workers)
    assert job.result.status == "baseline_fails"
    assert not trials(job, "started")


def test_a_budget_that_ends_without_a_reference_leaves_no_trial_waiting():
    nodes = cluster()
    job = nodes.add(PROBLEM, broken_by(17, lambda a: a.number == 1 and TrialFault()), max_trials=4)
    nodes.run(4)
    assert [trial.state for trial in trials(job)] == ["fault", *["cancelled"] * 3]
    assert job.result.resume == "ksect resume --set search.max_trials=8"


@pytest.mark.parametrize(("baseline", "status"), [(None, "fail"), (CRASH, "error")])
def test_a_single_test_runs_beside_its_baseline(baseline, status):
    nodes = cluster()
    job = nodes.add(PROBLEM, broken_by(1, lambda a: not a.subset and baseline), only=0b11)
    assert nodes.run(2) <= TRIAL_SECONDS
    assert (job.result.status, len(trials(job))) == (status, 2)


def diverges_then_crashes(diverging, crashing):
    def test(attempt):
        diverges = attempt.subset >> diverging & 1
        if diverges and attempt.stops_early:
            return STOPPED, TRIAL_SECONDS / 10
        if crashing is not None and attempt.subset >> crashing & 1:
            return CRASH.model_copy(update={"diverged_first": bool(diverges)}), TRIAL_SECONDS / 2
        return MISMATCH if diverges else GOOD, TRIAL_SECONDS

    return test


@pytest.mark.parametrize("workers", [1, 3, 8])
def test_a_crash_behind_an_early_stop_is_found(workers):
    nodes = cluster()
    job = nodes.add(PROBLEM, diverges_then_crashes(3, 29))
    nodes.run(workers)
    found = [(culprit.patches, culprit.failure) for culprit in job.result.culprits]
    assert (found, job.result.complete) == ([(["p3"], "mismatch"), (["p29"], "exit")], True)


def test_without_a_crash_every_diverging_trial_stops_early():
    nodes = cluster()
    job = nodes.add(PROBLEM, diverges_then_crashes(3, None))
    nodes.run(4)
    bad = [trial for trial in trials(job, "finished") if trial.report.verdict == "bad"]
    assert named(job) == [["p3"]]
    assert bad and all(trial.report.stopped_early for trial in bad)


@pytest.mark.parametrize("workers", [6, 8])
def test_pools_that_would_fill_every_worker_leave_one_for_the_baseline(workers):
    nodes = cluster()
    job = nodes.add(Problem(256, "pooled", baseline_trials=2), broken_by(17))
    nodes.run(workers)
    assert named(job) == [["p17"]]
    assert trials(job)[0].purpose == "reference"
