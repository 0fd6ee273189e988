"""Put together the search that fits a problem."""

from functools import partial

from ksect.jobs.subsets import prefix
from ksect.orchestrator.search.early_stops import EarlyStops
from ksect.orchestrator.search.exact.search import ExactSearch
from ksect.orchestrator.search.missing_command import MissingCommand
from ksect.orchestrator.search.protocol import Problem, Search
from ksect.orchestrator.search.single import SingleTrial


def start_search(problem: Problem) -> Search:
    if problem.only is not None:
        single = SingleTrial(problem.only, needs_baseline=problem.baseline_trials > 1)
        return MissingCommand(single, problem.only, not problem.keeps_workspace)
    whole = prefix(problem.size)
    return MissingCommand(EarlyStops(partial(_bisection, problem), whole), whole, False)


def _bisection(problem: Problem) -> Search:
    if problem.flaky:
        from ksect.orchestrator.search.noisy.search import NoisySearch  # loads numpy

        return NoisySearch(problem)
    return ExactSearch(problem)
