"""The pooled opening: subset `j` holds the patches whose position has bit `j` set.

With one culprit and independent patches, the verdicts spell its position.
"""

from functools import lru_cache
from itertools import pairwise
from math import ceil

from ksect.jobs.subsets import Subset, positions_view, prefix, span
from ksect.orchestrator.search.exact.evidence import Reach
from ksect.orchestrator.search.exact.locate import Open, Turn
from ksect.orchestrator.search.exact.state import Case

_RUNS = 8


@lru_cache(maxsize=8)
def pools(size: int) -> tuple[Subset, ...]:
    built = []
    for bit in range((size - 1).bit_length()):
        pool, period = span(1 << bit, 2 << bit), 2 << bit
        while period < size:
            pool, period = pool | pool << period, 2 * period
        built.append(pool & prefix(size))
    return tuple(built)


def read_pools(case: Case) -> Turn | Open | None:
    """The step that the pooled trials allow, or None when it is the turn of the prefixes."""
    return _one_culprit(case) or _several_culprits(case)


def _one_culprit(case: Case) -> Turn | Open | None:
    """The one culprit that the pools spell, or None once an outcome does not fit one."""
    evidence = case.evidence
    failure = evidence.of(case.whole)
    spelt, untried = case.whole, []
    for pool in pools(case.problem.size):
        seen = evidence.of(pool)
        if seen is None:
            untried.append(pool)
        elif seen.good:
            spelt &= ~pool
        elif seen.fails_like(failure := failure or seen):
            spelt &= pool
        else:
            return None
    if not spelt:
        return None
    if untried:
        for pool in untried:
            case.agenda.pools.add(pool, "probe")
        return Open(case.whole & ~evidence.cleared or case.whole)

    # A pool, or the patch alone, may fail only because it lacks a prerequisite. What makes the
    # name safe is that the whole list fails with this one patch and passes without it.
    rest = case.whole ^ spelt
    alone = case.with_needs(spelt, case.whole)
    cured, by_itself = evidence.of(rest), evidence.of(alone)
    if case.without(spelt, case.whole) != rest or (cured and not cured.good):
        return None
    if by_itself and not by_itself.fails_like(failure or by_itself):
        return None
    case.look(rest, "remove")
    case.confirm(alone, alone ^ spelt)
    whole = evidence.of(case.whole)
    if cured and by_itself and whole:
        return Turn(spelt.bit_length() - 1, rest, whole)
    return Open(case.whole & ~evidence.cleared | spelt)


def _several_culprits(case: Case) -> Open | None:
    """Try disjoint runs of what no pool cleared. Each bad run starts a search of its own."""
    doubt = case.whole
    for pool in pools(case.problem.size):
        seen = case.evidence.of(pool)
        if seen is None or seen.reach <= Reach.MISSING:
            return None  # the patches are not independent
        if seen.good:
            doubt &= ~pool
    outcomes = [case.look(run) for run in _runs(doubt)]
    return None if all(outcomes) else Open(doubt)


@lru_cache(maxsize=8)
def _runs(patches: Subset) -> list[Subset]:
    members = positions_view(patches)
    starts = members[:: ceil(len(members) / _RUNS) or 1]
    return [patches & span(*ends) for ends in pairwise([*starts, patches.bit_length()])]
