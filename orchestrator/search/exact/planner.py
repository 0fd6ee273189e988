"""The trials that the search wants, and how they share the workers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import ceil

from ksect.jobs.subsets import Subset
from ksect.orchestrator.search.exact.evidence import Evidence
from ksect.orchestrator.search.exact.interval import Stretch
from ksect.orchestrator.search.protocol import Plan, Probe, Purpose

_PROOF = 4  # the trials that it usually takes to confirm a culprit and its removal


class Wishes:
    """Subsets that must have been seen a number of times. Two wishes for one share its trials."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self.probes: list[Probe] = []

    def add(self, subset: Subset, purpose: Purpose, times: int = 1) -> bool:
        """Return whether it has been seen that often already."""
        lacking = times - self._evidence.times(subset)
        if lacking > 0:
            wished = sum(probe.subset == subset for probe in self.probes)
            self.probes += [Probe(subset, purpose if subset else "baseline")] * (lacking - wished)
        return lacking <= 0


@dataclass
class _Hunt:
    """A stretch, with the running trials that divide it and the workers given to it."""

    stretch: Stretch
    scope: Subset
    dividers: set[int] = field(default_factory=set)
    workers: int = 0

    def adopt(self, subset: Subset) -> bool:
        """A probe that was chosen on older knowledge is kept while it still divides."""
        index = self.stretch.divider(subset)
        base = self.stretch.line.base
        if index is None or index in self.dividers or subset & self.scope != subset:
            return False
        if base and subset & base != base:
            return False
        self.dividers.add(index)
        return True


class Agenda:
    def __init__(self, evidence: Evidence) -> None:
        self.ends = Wishes(evidence)  # the baseline and the whole list
        self.pools = Wishes(evidence)
        self.urgent = Wishes(evidence)  # before any bisection
        self.patient = Wishes(evidence)  # needed in the end, so it waits for a round with room
        self.scout: Subset | None = None  # with room: is there a culprit outside the stretches?
        # Every trial that the end of the first stretch could call for. Started only if they all
        # fit, because only then do they save a round.
        self.finale = Wishes(evidence)
        self._stretches: list[tuple[Stretch, Subset]] = []

    def bisect(self, stretch: Stretch, scope: Subset) -> None:
        """Ask for probes of `stretch`; only a subset of `scope` can say anything about it."""
        self._stretches.append((stretch, scope))

    @property
    def stretches(self) -> list[Stretch]:
        return [stretch for stretch, _ in self._stretches]

    @property
    def done(self) -> bool:
        return not (self._first(1) or self.patient.probes or self._stretches)

    def rounds(self, slots: int) -> int:
        """An estimate, which counts on one more round to confirm what is still being sought."""
        if self.pools.probes:
            return ceil(len(self.pools.probes) / slots) + ceil(
                (_PROOF + len(self.ends.probes)) / slots
            )
        first = len(self._first(slots))
        if not self._stretches:
            return ceil(max(first, len(self.patient.probes)) / slots)
        widest = max(stretch.size for stretch in self.stretches)
        after_next = _rounds(ceil(widest / (-first % slots + 1)), slots)
        return ceil(first / slots) + after_next + ceil(_PROOF / slots)

    def plan(self, running: Sequence[Subset], slots: int) -> Plan:
        if self.done:
            return Plan(cancel=range(len(running)), done=True)
        urgent = self._first(slots)
        patient = _without(self.patient.probes, urgent)
        finale = _without(self.finale.probes, urgent + patient)
        scout = [] if self.scout is None else _without([Probe(self.scout)], urgent + patient)
        hunts = [_Hunt(stretch, scope) for stretch, scope in self._stretches]

        cancel = []
        for index, subset in enumerate(running):
            divides = any(hunt.adopt(subset) for hunt in hunts)
            wished = any(_take(probes, subset) for probes in (urgent, patient, finale))
            if scout and not (divides or wished) and _covers_less(subset, scout[0].subset):
                scout = []
            elif not (divides or wished):
                cancel.append(index)

        free = max(0, slots - len(running) + len(cancel))
        if self.finale.probes and len(hunts) == 1 and len(urgent + finale + patient) <= free:
            return Plan(urgent + finale + patient, cancel)
        start = urgent[:free]
        free -= len(start)
        reserved = _fewest_workers(hunts[0], free, slots) if hunts else 0
        extras = (patient + scout)[: free - reserved]
        _share(hunts, free - len(extras))
        for hunt in hunts:
            start += map(Probe, hunt.stretch.probes(hunt.workers, hunt.dividers))
        return Plan(start + extras, cancel)

    def _first(self, slots: int) -> list[Probe]:
        ends, pools = self.ends.probes, self.pools.probes
        # The ends can share the round that confirms the pools. With so few workers that they
        # cannot, they go first, since they may show that there is nothing to search for.
        opening = pools + ends if slots >= _PROOF + 2 else ends + pools
        return opening + _without(self.urgent.probes, opening)


def _take(probes: list[Probe], subset: Subset) -> bool:
    for index, probe in enumerate(probes):
        if probe.subset == subset:
            del probes[index]
            return True
    return False


def _without(probes: list[Probe], others: list[Probe]) -> list[Probe]:
    left = list(probes)
    for other in others:
        _take(left, other.subset)
    return left


def _covers_less(subset: Subset, scout: Subset) -> bool:
    """Whether `subset` is the scout of a time when more was in doubt."""
    return subset.bit_length() == scout.bit_length() and subset & scout == subset


def _rounds(width: int, workers: int) -> int:
    rounds = 0
    while width > 1:
        rounds, width = rounds + 1, ceil(width / (workers + 1))
    return rounds


def _fewest_workers(hunt: _Hunt, free: int, slots: int) -> int:
    """How many of the free workers the hunt can do with, and take no more rounds than with all."""
    if not free:
        return 0
    widths = hunt.stretch.widths(hunt.dividers)
    rounds_after = _rounds(ceil(sum(widths) / (free + len(widths))), slots)
    widest = (slots + 1) ** rounds_after
    return min(free, sum(ceil(width / widest) - 1 for width in widths))


def _share(hunts: list[_Hunt], workers: int) -> None:
    """Each probe of a stretch says less than the one before it, so equal shares say most."""
    room = [sum(width - 1 for width in hunt.stretch.widths(hunt.dividers)) for hunt in hunts]
    for _ in range(min(workers, sum(room))):
        hungry = (hunt for hunt, most in zip(hunts, room, strict=True) if hunt.workers < most)
        min(hungry, key=lambda hunt: hunt.workers + len(hunt.dividers)).workers += 1
