"""Choose the search that fits a problem."""

from ksect.orchestrator.search.exact import ExactSearch
from ksect.orchestrator.search.protocol import Problem, Search


def start_search(problem: Problem) -> Search:
    if problem.flaky:
        from ksect.orchestrator.search.flaky.search import FlakySearch  # loads numpy

        return FlakySearch(problem)
    return ExactSearch(problem)
