"""Runs a search against a hidden truth, as the scheduler would, on a clock of its own."""

from collections.abc import Callable
from dataclasses import dataclass

from ksect.jobs.subsets import Subset
from ksect.orchestrator.search.pacing import linger
from ksect.orchestrator.search.protocol import Answer, Outcome, Search

TRIAL_SECONDS = 10.0  # pacing thinks in seconds; everything here is in trial times
INSTANT = 1e-9


@dataclass(frozen=True)
class Run:
    answer: Answer
    elapsed: float  # in trial times
    trials: int  # started, whether or not they were cancelled
    outcomes: list[Outcome]


@dataclass(frozen=True)
class _Trial:
    outcome: Outcome
    start: float
    end: float


def simulate(
    search: Search,
    truth: Callable[[Subset], Outcome],
    workers: int | Callable[[], int],
    length: Callable[[Outcome], float] = lambda outcome: 1.0,
    *,
    max_trials: int | None = None,
    barrier: bool = False,
) -> Run:
    """With `barrier`, the search hears nothing until every trial of a round has ended."""
    now = 0.0
    started = 0
    held_since = None
    running: list[_Trial] = []
    outcomes: list[Outcome] = []
    durations: list[float] = []
    while True:
        slots = workers() if callable(workers) else workers
        plan = search.plan([trial.outcome.subset for trial in running], slots)
        if plan.done:
            break
        running = [trial for index, trial in enumerate(running) if index not in plan.cancel]

        wait = 0.0
        if held_since is not None:
            ages = [(now - trial.start) * TRIAL_SECONDS for trial in running]
            wait = linger(ages, durations, (now - held_since) * TRIAL_SECONDS) / TRIAL_SECONDS
        if wait <= INSTANT:
            held_since = None
            assert len(plan.start) <= max(0, slots - len(running)), "more trials than workers"
            assert running or plan.start, "the search is neither done nor busy"
            for probe in plan.start[: None if max_trials is None else max_trials - started]:
                outcome = truth(probe.subset)
                running.append(_Trial(outcome, now, now + length(outcome)))
                started += 1
            if not running:
                break

        ends = [trial.end for trial in running]
        next_end = max(ends) if barrier else min(ends)
        now = min(next_end, now + wait) if wait > INSTANT else next_end
        for trial in sorted(running, key=lambda trial: trial.end):
            if trial.end <= now + INSTANT:
                search.record(trial.outcome)
                outcomes.append(trial.outcome)
                durations.append((trial.end - trial.start) * TRIAL_SECONDS)
                held_since = now if held_since is None else held_since
        running = [trial for trial in running if trial.end > now + INSTANT]
    return Run(search.answer(), now, started, outcomes)
