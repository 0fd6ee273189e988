"""What the steps of the analysis share: the evidence to read, and the planner to ask for more."""

from ksect.jobs.subsets import Subset, prefix
from ksect.orchestrator.search.dependencies import Dependencies
from ksect.orchestrator.search.exact.evidence import ExactEvidence, ExactObservation
from ksect.orchestrator.search.exact.planner import Planner
from ksect.orchestrator.search.protocol import Problem, Purpose


class SearchState:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.whole = prefix(problem.size)
        self.evidence = ExactEvidence()
        self.dependencies = Dependencies(problem.requires)
        self.planner = Planner(self.evidence)

    def get_or_request(self, subset: Subset, purpose: Purpose = "probe") -> ExactObservation | None:
        """What `subset` gave. If it was never tried, request a trial and return None."""
        self.planner.required.add(subset, purpose)
        return self.evidence.of(subset)

    def confirm(self, *subsets: Subset) -> bool:
        """Whether all were tried often enough. The trials that are lacking are requested."""
        times = self.problem.confirmations
        enough = [self.planner.required.add(subset, "confirm", times) for subset in subsets]
        return all(enough)

    def with_prerequisites(self, patches: Subset, within: Subset) -> Subset:
        return self.dependencies.with_prerequisites(patches) & within

    def without(self, patches: Subset, within: Subset) -> Subset:
        """`within`, less `patches` and the diffs that cannot apply without them."""
        return within & ~self.dependencies.with_dependents(patches)
