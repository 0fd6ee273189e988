"""What is believed before the first trial: how often subsets fail, and how many patches matter."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

# The failure rates that a subset may have; a level is an index into them. Neither end is certain,
# so that one stray outcome never rules out the truth.
RATES = np.array([0.002, 0.03, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.998])
_BASELINE_RATES = np.array([30, 16, 26, 13, 6, 3, 2, 1, 0.5, 0.5, 0.5, 1.5]) / 100

# The odds that a chain has such a patch.
_FIRST_CULPRIT_ODDS = 9.0
FURTHER_CULPRIT_ODDS = 0.25
_PARTNER_ODDS = 0.12
REPAIRED_ODDS = 0.03
# A failure that a later patch repairs shows half of the time, or always.
REPAIRED_LEVELS = int(RATES.searchsorted(0.5)), len(RATES) - 1

# Trials are chosen as if there were a culprit, but nobody is named on the strength of that.
_ODDS_FOR_NAMING = 1.0

# For the rate that a culprit brings: most fail always, or else no more than half of the time.
_CULPRIT_RATES = np.array([1, 1, 1, 1, 1, 1, 1.5, 0.6, 0.5, 0.5, 0.5, 4])
_PLAIN_RISE = 0.45  # a rise in arcsin(sqrt(rate)), as from 10% to 50%; smaller ones are rarer

_ANGLES = np.arcsin(np.sqrt(RATES))
_RISES = _ANGLES[None, :] - _ANGLES[:, None]
# The Bhattacharyya coefficient: how much one trial's outcomes at two rates overlap, from 0 to 1.
BHATTACHARYYA = np.cos(_RISES)


def _changes(plain_rise: float, steepness: int) -> Floats:
    """`[a, b]` is the chance that a culprit takes the rate from `RATES[a]` to `RATES[b]`."""
    weights: Floats = np.clip(_RISES / plain_rise, 0, 1) ** steepness * _CULPRIT_RATES
    # A row with only slight rises left sums to less than 1: such culprits cannot be seen.
    weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1)
    return weights


CHANGES = _changes(_PLAIN_RISE, 6)


@dataclass(frozen=True)
class Prior:
    with_change: Floats  # weights for the rate at cut 0 of a chain whose rate changes
    no_change: Floats  # and of one whose rate does not
    first_change: Floats

    @property
    def caution(self) -> float:
        """How much more the lack of a change weighs when a patch is to be named."""
        return max(1.0, float(self.with_change.sum() / self.no_change.sum()) / _ODDS_FOR_NAMING)


FIRST_CULPRIT = Prior(_FIRST_CULPRIT_ODDS * _BASELINE_RATES, _BASELINE_RATES, CHANGES)


def further_prior(found: Iterable[tuple[Floats, Floats]]) -> Prior:
    """A faint culprit takes many trials to rule out, so one is expected only after another."""
    rises = [float((bad - good) @ _ANGLES) for good, bad in found]
    changes = _changes(min([_PLAIN_RISE, *rises]), 10)
    return Prior(FURTHER_CULPRIT_ODDS * _BASELINE_RATES, _BASELINE_RATES, changes)


def partner_prior(baseline: Floats, with_culprit: Floats) -> Prior:
    """A chain whose base is a culprit fails from cut 0 on, unless a partner is missing."""
    return Prior(_PARTNER_ODDS * baseline, (with_culprit + baseline @ CHANGES) / 2, CHANGES)
