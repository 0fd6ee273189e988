"""A hidden truth seen through a test that lies."""

import random

from ksect.orchestrator.search.protocol import Outcome, Problem
from tests.orchestrator.search.world import SYMPTOMS
from tests.simulation import simulate

MAX_TRIALS = 500


def noisy(world, rng, false_failure, false_pass, noise="mismatch"):
    """A good set fails `false_failure` of the time, and one with one culprit passes `false_pass`.

    Each fault takes its own chance, so the rates of several culprits stack.
    """
    fault_hides = false_pass / (1 - false_failure)

    def truth(subset):
        for fault in world.faults:
            if fault.shows_in(subset) and (_is_certain(fault) or rng.random() > fault_hides):
                return Outcome(subset, *SYMPTOMS[fault.symptom])
        if rng.random() < false_failure:
            return Outcome(subset, *SYMPTOMS[noise])
        return Outcome(subset, "good")

    return truth


def _is_certain(fault):
    lacks_a_prerequisite = fault.unless is not None and fault.unless < max(fault.patches)
    return lacks_a_prerequisite or SYMPTOMS[fault.symptom][0] == "skip"


def search(
    world,
    false_failure=0.1,
    false_pass=0.0,
    *,
    seed=0,
    noise="mismatch",
    workers=8,
    length=lambda outcome: 1.0,
    max_trials=MAX_TRIALS,
    **settings,
):
    truth = noisy(world, random.Random(seed), false_failure, false_pass, noise)
    problem = Problem(world.size, flaky=True, **settings)
    return simulate(problem, truth, workers, length, max_trials=max_trials)
