"""Sums and maxima of a difference, in a form that adds up from blocks to a whole tensor."""

import math
from typing import NamedTuple


class Figures(NamedTuple):
    past_tolerance: int = 0
    max_abs: float = 0.0
    max_rel: float = 0.0
    sum_abs: float = 0.0
    squares_a: float = 0.0
    squares_b: float = 0.0
    products: float = 0.0

    def joined(self, other: "Figures") -> "Figures":
        return Figures(
            self.past_tolerance + other.past_tolerance,
            _greater(self.max_abs, other.max_abs),
            _greater(self.max_rel, other.max_rel),
            self.sum_abs + other.sum_abs,
            self.squares_a + other.squares_a,
            self.squares_b + other.squares_b,
            self.products + other.products,
        )

    @property
    def cosine(self) -> float:
        if self.max_abs == 0:
            return 1.0
        norms = math.sqrt(self.squares_a) * math.sqrt(self.squares_b)
        if not math.isfinite(norms):
            return math.nan
        return max(-1.0, min(1.0, self.products / norms)) if norms else 0.0


def _greater(x: float, y: float) -> float:
    """`max` would drop a NaN in second place."""
    return y if y > x or math.isnan(y) else x
