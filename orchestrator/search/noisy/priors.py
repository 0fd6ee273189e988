"""What is believed before the first trial: how often sets fail, and how many patches matter."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

# The failure rates that a subset may have. Neither end is certain, so that one stray outcome
# never rules out the truth.
RATES = np.array([0.002, 0.03, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.998])
_BASELINE_RATES = np.array([30, 16, 26, 13, 6, 3, 2, 1, 0.5, 0.5, 0.5, 1.5]) / 100

# Odds against no such patch, for a whole chain.
_FIRST_CULPRIT_ODDS = 9.0
FURTHER_CULPRIT_ODDS = 0.25
_PARTNER_ODDS = 0.12
REPAIRED_ODDS = 0.03

# Trials are chosen as if there were a culprit, but nobody is named on the strength of that.
_ODDS_FOR_NAMING = 1.0

# For the rate that a culprit brings: most fail always, or else no more than half of the time.
_CULPRIT_RATES = np.array([1, 1, 1, 1, 1, 1, 1.5, 0.6, 0.5, 0.5, 0.5, 4])
_PLAIN_RISE = 0.45  # a rise in arcsin(sqrt(rate)), as from 10% to 50%; smaller ones are rarer

# How alike one trial at each of two rates looks, from 0 to 1: the Bhattacharyya coefficient.
_ANGLES = np.arcsin(np.sqrt(RATES))
_RISES = _ANGLES[None, :] - _ANGLES[:, None]
LIKENESS = np.cos(_RISES)


def _jumps(plain_rise: float, steepness: int) -> Floats:
    """`[a, b]` is the chance that a culprit takes the rate from `RATES[a]` to `RATES[b]`."""
    weights: Floats = np.clip(_RISES / plain_rise, 0, 1) ** steepness * _CULPRIT_RATES
    # A row with only slight rises left sums to less than 1: such culprits cannot be seen.
    weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1)
    return weights


JUMPS = _jumps(_PLAIN_RISE, 6)


@dataclass(frozen=True)
class Prior:
    with_step: Floats  # weights for the rate at the start of a chain that has a step
    without_step: Floats  # and of one that has none
    first_jump: Floats

    @property
    def caution(self) -> float:
        """How much more the lack of a step weighs when a patch is to be named."""
        return max(1.0, float(self.with_step.sum() / self.without_step.sum()) / _ODDS_FOR_NAMING)


FIRST_CULPRIT = Prior(_FIRST_CULPRIT_ODDS * _BASELINE_RATES, _BASELINE_RATES, JUMPS)


def further_prior(found: Iterable[tuple[Floats, Floats]]) -> Prior:
    """A faint culprit takes many trials to rule out, so one is expected only after another."""
    rises = [float((bad - good) @ _ANGLES) for good, bad in found]
    jumps = _jumps(min([_PLAIN_RISE, *rises]), 10)
    return Prior(FURTHER_CULPRIT_ODDS * _BASELINE_RATES, _BASELINE_RATES, jumps)


def partner_prior(baseline: Floats, with_culprit: Floats) -> Prior:
    """A chain that starts with a culprit fails from the start, unless a partner is missing."""
    return Prior(_PARTNER_ODDS * baseline, (with_culprit + baseline @ JUMPS) / 2, JUMPS)
