"""Outcomes counted by subset, and lined up in chains of growing subsets."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from ksect.jobs.subsets import Subset, prefix
from ksect.jobs.verdict import Failure
from ksect.orchestrator.search.exact.evidence import Reach, reach_of
from ksect.orchestrator.search.protocol import Outcome

Kind = tuple[Failure, str]  # a failure and its signature

# A subset that has given nothing but these is taken never to give anything else.
_SKIPS_TO_BELIEVE = 2
_OTHER_FAILURES_TO_BELIEVE = 4

_CHAINS_KEPT = 64


def _reach_of_kind(kind: Kind) -> Reach:
    return reach_of(Outcome(0, "bad", *kind))


@dataclass
class Tally:
    good: int = 0
    skipped: int = 0
    bad: Counter[Kind] = field(default_factory=Counter)

    @property
    def verdicts(self) -> int:
        return self.good + self.bad.total()

    def tells_of(self, kind: Kind) -> bool:
        """A skip says nothing about `kind`, nor does another failure, which may hide it."""
        return bool(self.good or kind in self.bad)

    def counts(self, kind: Kind) -> tuple[int, int]:
        """The trials with and without `kind`."""
        return self.bad.get(kind, 0), self._without(kind) if self.good else 0

    def gets_past(self, kind: Kind) -> bool:
        return kind not in self.bad and self._without(kind) > 0

    def _without(self, kind: Kind) -> int:
        """A trial that got further before it failed did not hide `kind`."""
        others = ((other, count) for other, count in self.bad.items() if other != kind)
        return self.good + sum(
            n for other, n in others if _reach_of_kind(other) > _reach_of_kind(kind)
        )

    def is_blocked(self, kind: Kind) -> bool:
        return bool(self.skipped or self.bad) and not self.tells_of(kind)

    def retries(self) -> int:
        """How often to try a blocked subset again before believing that it stays blocked."""
        if self.bad:
            return max(0, _OTHER_FAILURES_TO_BELIEVE - self.bad.total() - self.skipped)
        return max(0, _SKIPS_TO_BELIEVE - self.skipped)


class Chain:
    """The subsets from `base` to `base | pool`. Cut `n` holds the first `n` patches of the pool.

    With `at_once` the whole pool is a single link, so that there are only cuts 0 and 1.
    """

    def __init__(self, base: Subset, pool: Subset, at_once: bool) -> None:
        self.base = base
        self.pool = pool
        self.top = base | pool
        packed = np.frombuffer(pool.to_bytes(pool.bit_length() // 8 + 1, "little"), np.uint8)
        members = np.flatnonzero(np.unpackbits(packed, bitorder="little").view(np.bool_))
        self._links = members[-1:] if at_once else members
        self.length = len(self._links)
        self.tallies: dict[int, Tally] = {}
        self.holes: dict[int, Tally] = {}  # of the top without just the patch after a cut
        self.subsets_read = 0

    def read(self, subset: Subset, tally: Tally) -> None:
        self.subsets_read += 1
        if (cut := self.cut_of(subset)) is not None:
            self.tallies[cut] = tally
            return
        hole = self.top ^ subset
        if hole & self.pool and not hole & (hole - 1) and self.length > 1:
            self.holes[int(self._links.searchsorted(hole.bit_length() - 1))] = tally

    def patch_after(self, cut: int) -> int:
        return int(self._links[cut])

    def subset(self, cut: int) -> Subset:
        return self.base | self.pool & prefix(self.patch_after(cut - 1) + 1 if cut else 0)

    def between(self, low: int, high: int) -> Subset:
        return self.subset(high) ^ self.subset(low)

    def cut_of(self, subset: Subset) -> int | None:
        cut = int(self._links.searchsorted((subset ^ self.base).bit_length()))
        return cut if self.subset(cut) == subset else None

    def at(self, cut: int) -> Tally:
        return self.tallies.get(cut) or Tally()

    def main_kind(self) -> Kind:
        """The commonest failure of the top subset; where that leaves a choice, of the chain."""
        overall: Counter[Kind] = Counter()
        for tally in self.tallies.values():
            overall.update(tally.bad)
        top = self.at(self.length).bad
        return max(overall, key=lambda kind: (top[kind], overall[kind]), default=("exit", ""))


class Evidence:
    def __init__(self) -> None:
        self._tallies: defaultdict[Subset, Tally] = defaultdict(Tally)
        self._subsets: list[Subset] = []
        self._chain = lru_cache(_CHAINS_KEPT)(Chain)
        self.outcomes = 0

    def add(self, outcome: Outcome) -> None:
        if outcome.subset not in self._tallies:
            self._subsets.append(outcome.subset)
        tally = self._tallies[outcome.subset]
        self.outcomes += 1
        if outcome.verdict == "good":
            tally.good += 1
        elif outcome.verdict == "skip":
            tally.skipped += 1
        else:
            tally.bad[outcome.failure or "exit", outcome.signature] += 1

    def of(self, subset: Subset) -> Tally:
        return self._tallies.get(subset) or Tally()

    def chain(self, base: Subset, pool: Subset, *, at_once: bool = False) -> Chain:
        """The chain with every outcome that lies on it, whichever chain it was asked for."""
        chain = self._chain(base, pool, at_once)
        for subset in self._subsets[chain.subsets_read :]:
            chain.read(subset, self._tallies[subset])
        return chain
