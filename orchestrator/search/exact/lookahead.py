"""Work for the workers that the present step can spare. It saves rounds and proves nothing."""

from collections.abc import Iterator
from itertools import combinations

from ksect.jobs.subsets import Subset
from ksect.orchestrator.search.exact.evidence import Reach
from ksect.orchestrator.search.exact.interval import Stretch
from ksect.orchestrator.search.exact.locate import follow
from ksect.orchestrator.search.exact.planner import Wishes
from ksect.orchestrator.search.exact.state import Case

_MOST_FINALISTS = 16
_MOST_CULPRITS_PUT_BACK_IN_PAIRS = 6


def look_ahead(
    case: Case, rest: Subset, removed: list[Subset], reach: Reach, present: Stretch | None
) -> Subset:
    """Search the stretches of `rest` beyond the `present` one, and return their patches."""
    agenda = case.agenda
    if present and 1 < present.size <= _MOST_FINALISTS:
        for patch in present.positions:
            agenda.finale.add(_anticipate(case, agenda.finale, patch, rest), "remove")
    if case.problem.find == "first" or not case.evidence.of(case.whole):
        return 0

    stretches = [present] if present else []
    beyond = case.without(present.patches, rest) if present else rest
    while stretch := _next_lead(case, beyond, reach):
        if stretch.size > 1:
            agenda.bisect(stretch, beyond)
        stretches.append(stretch)
        beyond = case.without(stretch.patches, beyond)
    likely_more = (beyond & ~case.evidence.cleared).bit_count() > case.problem.size // 8

    if any(stretch.size > 1 for stretch in stretches):
        if likely_more and not case.evidence.of(beyond):
            agenda.scout = beyond
    else:
        for patch in sorted(stretch.first for stretch in stretches):
            after = _anticipate(case, agenda.patient, patch, rest)
            removed, rest = [*removed, rest ^ after], after
            agenda.patient.add(rest, "remove")
        if not (likely_more or case.evidence.of(rest)):
            for back in to_put_back(removed):
                agenda.patient.add(rest | back, "confirm")
    return sum(stretch.patches for stretch in stretches)


def to_put_back(removed: list[Subset]) -> Iterator[Subset]:
    """Each culprit, and each two: a repair may itself fail without the patch that it undoes."""
    yield from removed
    if len(removed) <= _MOST_CULPRITS_PUT_BACK_IN_PAIRS:
        yield from (first | second for first, second in combinations(removed, 2))


def _next_lead(case: Case, patches: Subset, reach: Reach) -> Stretch | None:
    stretches = [
        follow(case, lead)
        for lead in case.evidence.leads
        if lead.reach >= reach and lead.subset & patches == lead.subset
    ]
    return min(filter(None, stretches), key=lambda stretch: stretch.size, default=None)


def _anticipate(case: Case, wishes: Wishes, patch: int, patches: Subset) -> Subset:
    """Wish for the trials that would prove `patch` a culprit, and return the list without it."""
    line = case.line(patches)
    bad = line.at(patch + 1)
    wishes.add(line.at(patch), "probe")
    wishes.add(bad, "probe")
    if case.problem.find == "all":
        bad = case.with_needs(1 << patch, patches)
    wishes.add(bad, "confirm", case.problem.confirmations)
    wishes.add(bad & ~(1 << patch), "confirm", case.problem.confirmations)
    return case.without(1 << patch, patches)
