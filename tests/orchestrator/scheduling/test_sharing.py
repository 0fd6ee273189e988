"""How jobs share the workers, and how many trials they start."""

import pytest

from ksect.orchestrator.search.protocol import Problem
from tests.orchestrator.scheduling.scenes import broken_by, cluster, most_at_once, named, trials
from tests.simulated_cluster import TRIAL_SECONDS
from tests.simulation import Simulation


def test_jobs_get_equal_shares_and_the_last_gets_all():
    nodes = cluster()
    short, long = nodes.add(Problem(4), broken_by(1)), nodes.add(Problem(10**5), broken_by(77))
    nodes.run(8)
    assert (named(short), named(long)) == ([["p1"]], [["p77"]])
    first_round = [sum(t.started == nodes.clock.began for t in trials(j)) for j in (short, long)]
    assert first_round == [4, 4]
    assert most_at_once(trials(long)) == most_at_once(trials(short) + trials(long)) == 8


def test_a_job_keeps_to_its_own_workers_and_leaves_the_rest():
    nodes = cluster()
    modest = nodes.add(Problem(1000), broken_by(5), workers=2)
    other = nodes.add(Problem(1000), broken_by(5))
    nodes.run(8)
    assert (most_at_once(trials(modest)), most_at_once(trials(other))) == (2, 6)


def test_jobs_with_different_resources_take_turns_on_a_node():
    nodes = Simulation({"node": {"CPU": 2, "GPU": 2}})
    jobs = [nodes.add(Problem(50), broken_by(7), resources={"gpu": gpus}) for gpus in (1, 2)]
    nodes.run(8)
    assert list(map(named, jobs)) == [[["p7"]]] * 2
    assert most_at_once(trials(jobs[0]) + 2 * trials(jobs[1])) == 2


def test_eight_bisections_on_eight_workers_waste_no_round():
    nodes = cluster()
    jobs = [nodes.add(Problem(256), broken_by(31 * number + 9)) for number in range(8)]
    assert nodes.run(8) <= 14 * TRIAL_SECONDS
    assert list(map(named, jobs)) == [[[f"p{31 * number + 9}"]] for number in range(8)]


@pytest.mark.parametrize("budget", [1, 5, 11])
def test_max_trials_is_spent_and_never_passed(budget):
    nodes = cluster()
    job = nodes.add(Problem(1000), broken_by(500), max_trials=budget)
    nodes.run(4)
    assert (len(trials(job)), job.result.complete) == (budget, False)
    assert "p500" in job.result.suspects


def test_a_trial_that_no_longer_matters_is_cancelled():
    nodes, test = cluster(), broken_by(3)
    job = nodes.add(Problem(100), lambda a: (test(a)[0], 3600 if a.number == 7 else 10))
    assert nodes.run(8) <= 5 * TRIAL_SECONDS
    assert (named(job), trials(job)[6].state) == ([["p3"]], "cancelled")


def test_progress_narrows_the_doubt_and_ends_with_the_answer():
    nodes = cluster()
    nodes.add(Problem(1000), broken_by(500))
    nodes.run(4)
    *running, last = [shown.jobs[0] for shown in nodes.shown]
    doubts = [job.in_doubt.bit_count() for job in running]
    assert doubts == sorted(doubts, reverse=True) and doubts[0] > 100 > doubts[-1]
    assert (last.status, last.detail) == ("found", "The culprit is p500.")
