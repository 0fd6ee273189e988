"""What every step of the search reads, and the agenda to which it adds the trials it lacks."""

from ksect.jobs.subsets import Subset, prefix
from ksect.orchestrator.search.dependencies import Dependencies
from ksect.orchestrator.search.exact.evidence import Evidence, Seen
from ksect.orchestrator.search.exact.interval import Line
from ksect.orchestrator.search.exact.planner import Agenda
from ksect.orchestrator.search.protocol import Problem, Purpose


class Case:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.whole = prefix(problem.size)
        self.evidence = Evidence()
        self.dependencies = Dependencies(problem.requires)
        self.agenda = Agenda(self.evidence)
        self._lines: dict[tuple[Subset, Subset], Line] = {}

    def line(self, members: Subset, base: Subset = 0) -> Line:
        line = self._lines.get((members, base))
        if line is None:
            line = self._lines[members, base] = Line(members, base)
        line.catch_up(self.evidence)
        return line

    def look(self, subset: Subset, purpose: Purpose = "probe") -> Seen | None:
        """What `subset` gave, or None, and then a trial of it is asked for."""
        self.agenda.urgent.add(subset, purpose)
        return self.evidence.of(subset)

    def confirm(self, *subsets: Subset) -> bool:
        """Whether all were seen often enough; the trials that are lacking are asked for."""
        times = self.problem.confirmations
        enough = [self.agenda.urgent.add(subset, "confirm", times) for subset in subsets]
        return all(enough)

    def with_needs(self, patches: Subset, within: Subset) -> Subset:
        return self.dependencies.with_needs(patches) & within

    def without(self, patches: Subset, within: Subset) -> Subset:
        """`within`, less `patches` and the diffs that cannot apply without them."""
        return within & ~self.dependencies.with_dependents(patches)
