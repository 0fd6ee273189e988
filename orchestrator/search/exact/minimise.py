"""From the patch at which a list turns bad to the smallest subset that fails like it."""

from dataclasses import dataclass

from ksect.jobs.subsets import Subset, positions, prefix, subset_of
from ksect.orchestrator.search.exact.evidence import Seen
from ksect.orchestrator.search.exact.interval import Stretch
from ksect.orchestrator.search.exact.locate import Turn
from ksect.orchestrator.search.exact.state import Case
from ksect.orchestrator.search.protocol import Finding

_MOST_COMPANIONS = 8  # each costs a bisection


@dataclass(frozen=True)
class Explanation:
    finding: Finding | None  # once it is confirmed
    minimal: bool = False


def explain(case: Case, turn: Turn) -> Explanation:
    """Find the patch's partners and prerequisites. Until then the turn itself is the evidence."""
    alone = case.with_needs(1 << turn.patch, turn.bad.subset)
    seen = case.evidence.of(alone)
    if seen is None or _still_fails(seen, turn):
        base = case.evidence.of(alone ^ 1 << turn.patch)
        if base and not base.good:
            return Explanation(confirm_turn(case, turn))
        if not case.confirm(alone, alone ^ 1 << turn.patch):
            return Explanation(None)
        return Explanation(_finding(case, turn, alone, 1 << turn.patch), minimal=True)

    # Repeating the turn comes first: if a test lied, that shows before a long search does.
    plain = confirm_turn(case, turn)
    companions = _companions(case, turn)
    finding = None if companions is None else _minimise(case, turn, companions)
    return Explanation(finding or plain, minimal=finding is not None)


def _still_fails(seen: Seen, turn: Turn) -> bool:
    """A crash that merely comes later is no cure: other patches often change how one shows."""
    later = seen.bad and seen.failure == turn.bad.failure and seen.reach > turn.bad.reach
    return later or seen.fails_like(turn.bad)


def confirm_turn(case: Case, turn: Turn) -> Finding | None:
    if not case.confirm(turn.bad.subset, turn.good):
        return None
    needs = case.with_needs(1 << turn.patch, turn.good)
    failure = turn.bad.failure or "exit"
    return Finding((turn.patch,), tuple(positions(needs)), failure, turn.good, turn.bad.subset)


def _companions(case: Case, turn: Turn) -> list[int] | None:
    """Patches with which the turn's patch fails as it did, each found by bisection, last first."""
    companions: list[int] = []
    pool = turn.good
    while len(companions) <= _MOST_COMPANIONS:
        core = _core(case, turn, companions)
        seen = case.evidence.of(core)
        if seen is None or _still_fails(seen, turn):
            return companions
        line = case.line(pool & ~core, base=core)
        stretch = line.stretch_to(turn.bad)
        # Here a subset that does not run only lacks a prerequisite, so it bounds the stretch.
        stretch = Stretch(line, max(stretch.obstacles, default=stretch.low), stretch.high)
        if stretch.size != 1:
            if stretch.size:
                case.agenda.bisect(stretch, turn.bad.subset)
            return None
        others = case.evidence.of(_core(case, turn, [*companions, stretch.first]) ^ 1 << turn.patch)
        if others and others.fails_like(turn.bad):  # a failure of its own, repaired further on
            pool = case.without(1 << stretch.first, pool)
        else:
            companions.append(stretch.first)
            pool &= prefix(stretch.first)
    return None


def _minimise(case: Case, turn: Turn, companions: list[int]) -> Finding | None:
    """Try the core without each companion: a partner's absence cures, a prerequisite's breaks."""
    core = _core(case, turn, companions)
    lesser = {
        patch: _core(case, turn, [other for other in companions if other != patch])
        for patch in companions
    }
    outcomes: dict[int, Seen] = {}
    for patch, subset in lesser.items():
        if seen := case.evidence.of(subset):
            if _still_fails(seen, turn):
                return _minimise(case, turn, [other for other in companions if other != patch])
            outcomes[patch] = seen
    partners = [patch for patch, seen in outcomes.items() if seen.reach > turn.bad.reach]
    culprit = subset_of([turn.patch, *partners])
    # A companion leaves `lesser` with the diffs that it needs, so it must also leave alone.
    but_one = [core ^ 1 << patch for patch in (turn.patch, *companions)]
    confirmed = case.confirm(core, *but_one, *lesser.values())
    if len(outcomes) < len(companions) or not case.confirm(core & ~culprit) or not confirmed:
        return None
    return _finding(case, turn, core, culprit)


def _core(case: Case, turn: Turn, companions: list[int]) -> Subset:
    return case.with_needs(subset_of([turn.patch, *companions]), turn.bad.subset)


def _finding(case: Case, turn: Turn, core: Subset, culprit: Subset) -> Finding | None:
    """The finding, if the subsets that were confirmed gave what it claims."""
    needs = core & ~culprit
    bad, good, cured = map(case.evidence.of, (core, needs, core ^ 1 << turn.patch))
    if not (bad and _still_fails(bad, turn) and good and good.good):
        return None
    if not (cured and cured.reach > bad.reach):
        return None
    patches = tuple(positions(culprit))
    lesser = (case.evidence.of(core ^ 1 << patch) for patch in patches)
    if any(seen is None or seen.fails_like(bad) for seen in lesser):
        return None
    return Finding(patches, tuple(positions(needs)), bad.failure or "exit", needs, core)
