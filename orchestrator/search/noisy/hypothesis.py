"""What is still to be learnt about a chain, and the trials that would teach the most."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ksect.jobs.subsets import Subset
from ksect.orchestrator.search.noisy.evidence import Chain
from ksect.orchestrator.search.noisy.posterior import LIKELY, Posterior
from ksect.orchestrator.search.noisy.priors import Floats
from ksect.orchestrator.search.protocol import Purpose

_QUANTILES = 256  # places considered for a trial, besides the cuts already tried
_USELESS = 0.002  # a running trial is worth less than this share of the best new one
_LEAST_LIKENESS = 0.05


@dataclass
class Question:
    chain: Chain
    purpose: Purpose
    doubt: float = 1.0  # the chance that the present answer is wrong
    posterior: Posterior | None = None  # chooses the trials, unless there are `untried` cuts
    musts: Sequence[int] = ()  # cuts to try whatever the odds, each as often as it is listed
    untried: Sequence[int] = ()  # sorted cuts to bisect for the edge of a blocked stretch
    deciding: Sequence[int] = ()  # the cuts on which the answer rests
    avoid: range = range(0)  # cuts that are all but sure to be blocked
    stand_ins: dict[int, Subset] = field(default_factory=dict)  # better trials than these cuts

    def subset(self, cut: int) -> Subset:
        return self.stand_ins.get(cut) or self.chain.subset(cut)

    def trials_needed(self, goal: float) -> int:
        """About how many trials bring the doubt down to `goal`."""
        if self.untried:
            return len(self.musts) + min(len(self.untried), 4 * len(self.untried).bit_length())
        if self.posterior is None or self.doubt <= goal:
            return len(self.musts)
        places, likeness = self.posterior.crossing()
        inside = places[1:-1] + 1e-300
        entropy = max(0.0, float(inside @ np.log(self.posterior.widths / inside)))
        nats = entropy * (1 - self.posterior.flat) + math.log(self.doubt / goal)
        return len(self.musts) + math.ceil(nats / -math.log(max(likeness, _LEAST_LIKENESS)))

    @property
    def can_use_more(self) -> bool:
        return bool(self.untried or self.posterior)

    def useful(self, running: Sequence[int]) -> set[int]:
        """Those of the running cuts that can still change the answer."""
        useful = {cut for cut in running if cut in self.musts or _among(self.untried, cut)}
        if self.posterior is None or not running:
            return useful
        has_failed = any(tally.bad for tally in self.chain.tallies.values())
        if self.posterior.kind[0] == "timeout" or not has_failed:
            return set(running)  # if failures are hangs, cancelling would leave only the passes
        ends = {0, self.chain.length}  # they tell the rates
        batch = _Batch(self.posterior, running, self.avoid)
        return useful | batch.useful(running) | {*ends, *self.deciding}

    def choose(self, running: Sequence[int], count: int) -> list[int]:
        """Up to `count` cuts to try beside the running ones, best first."""
        cuts = list(self.musts)
        for cut in running:
            if cut in cuts:
                cuts.remove(cut)
        del cuts[count:]
        if self.untried:
            return cuts + _spread(self.untried, running, count - len(cuts))
        if self.posterior is None or not self.chain.length:
            return cuts
        for_ends = round((count - len(cuts)) * self._share_of_ends(self.posterior))
        cuts += self.posterior.telling_ends([*running, *cuts], for_ends)
        if len(cuts) == count:
            return cuts
        batch = _Batch(self.posterior, [*running, *cuts], self.avoid)
        return cuts + batch.extend([*running, *cuts], count - len(cuts))

    def _share_of_ends(self, posterior: Posterior) -> float:
        """Only the ends show well whether there is a step at all, and they tell the rates."""
        if posterior.flat > LIKELY:
            return 1
        if self.purpose == "confirm":
            return min(1, posterior.doubt_of_any_step / max(self.doubt, 1e-300))
        return posterior.flat


def _among(cuts: Sequence[int], cut: int) -> bool:
    return bisect_left(cuts, cut) < bisect_right(cuts, cut)


def _spread(cuts: Sequence[int], running: Sequence[int], count: int) -> list[int]:
    """Even spacing, in which each running trial stands in for the place nearest to it."""
    busy = {cut for cut in running if _among(cuts, cut)}
    count = min(len(cuts), count + len(busy))
    places = [cuts[len(cuts) * (i + 1) // (count + 1)] for i in range(count)]
    for cut in sorted(busy, key=lambda cut: cut not in places):
        places.remove(min(places, key=lambda place: abs(place - cut)))
    return places


class _Batch:
    """Chooses trials that are informative together.

    Two places for the culprit stay confusable by the product of their chances, times the
    likeness of every trial that cuts between them. Each trial goes where it takes the most off
    the sum over all pairs. A truthful test thus gets trials spread evenly, and a noisy one gets
    them bunched and repeated.
    """

    def __init__(self, posterior: Posterior, also: Sequence[int], avoid: range) -> None:
        chain = posterior.chain
        places, likeness = posterior.crossing()
        self._likeness = max(likeness, _LEAST_LIKENESS)
        mass = np.concatenate([[0], np.cumsum(places[1:-1])])
        quantiles = np.interp(np.linspace(0, mass[-1], _QUANTILES), mass, posterior.cuts)
        middles = posterior.cuts[:-1] + posterior.widths // 2
        candidates = [posterior.cuts, middles, quantiles.round(), also]
        self._cuts = np.unique(np.concatenate(candidates)).astype(int)

        # For a trial at each cut, the chance still confusable across it: in the stretches to
        # its left and to its right, and before and beyond the chain.
        self._left: Floats = np.interp(self._cuts, posterior.cuts, mass)
        self._right: Floats = mass[-1] - self._left
        self._before: Floats = np.full(len(self._cuts), places[0])
        self._beyond: Floats = np.full(len(self._cuts), places[-1])
        self._trials_up_to = np.zeros(len(self._cuts))

        self._usable = np.ones(len(self._cuts))
        for cut, tally in chain.tallies.items():
            if tally.is_blocked(posterior.kind):
                index = self._cuts.searchsorted(cut)
                if self._cuts[index] == cut:
                    self._usable[index] = 0.01 if tally.skipped else 0.3 ** tally.bad.total()
        self._usable[(avoid.start <= self._cuts) & (self._cuts < avoid.stop)] = 0

    def useful(self, running: Sequence[int]) -> set[int]:
        gains = self._gains()
        own = gains[self._cuts.searchsorted(running)]
        return {
            cut for cut, gain in zip(running, own, strict=True) if gain > _USELESS * gains.max()
        }

    def extend(self, started: Sequence[int], count: int) -> list[int]:
        for cut in started:
            self._add(int(self._cuts.searchsorted(cut)))
        chosen = []
        for _ in range(count):
            index = int(np.argmax(self._gains() * self._usable))
            chosen.append(int(self._cuts[index]))
            self._add(index)
        return chosen

    def _gains(self) -> Floats:
        # The two ways of having no step give one answer, so their pair does not count.
        return self._left * (self._right + self._beyond) + self._before * self._right

    def _add(self, index: int) -> None:
        between = np.abs(self._trials_up_to - self._trials_up_to[index])
        lost = (1 - self._likeness) * self._likeness**between
        after, until = slice(index, None), slice(None, index)
        for chances, side in (
            (self._left, after),
            (self._before, after),
            (self._right, until),
            (self._beyond, until),
        ):
            chances[side] -= lost[side] * chances[index]
        self._trials_up_to[index:] += 1
