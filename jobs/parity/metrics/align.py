"""Set two series side by side, step by step, and tell a gap from a missing value."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from itertools import chain, pairwise
from statistics import median_low
from typing import NamedTuple

from ksect.jobs.parity.metrics.curves import Curves, Series
from ksect.jobs.parity.metrics.model import MetricOptions
from ksect.jobs.parity.metrics.pairing import Pair


class Point(NamedTuple):
    step: int
    a: float | None
    b: float | None
    differs: bool


def agree(a: float, b: float, options: MetricOptions) -> bool:
    if math.isfinite(a) and math.isfinite(b):
        return abs(b - a) <= options.atol + options.rtol * abs(a)
    return a == b or (math.isnan(a) and math.isnan(b))


def nearest(ordered: list[float], value: float) -> list[float]:
    """The neighbours of `value` in a list that `in_order` sorted, the closer one first."""
    index = bisect_left(ordered, _nan_last(value), key=_nan_last)
    neighbours = ordered[max(index - 1, 0) : index + 1]
    return sorted(neighbours, key=lambda other: _nan_last(abs(other - value)))


def in_order(values: list[float]) -> list[float]:
    return sorted(values, key=_nan_last)


def _nan_last(value: float) -> tuple[bool, float]:
    return (True, 0) if math.isnan(value) else (False, value)


def align(pair: Pair, run_a: Curves, run_b: Curves, options: MetricOptions) -> list[Point]:
    """A point for every step that either series has."""
    a, b = pair.a, pair.b
    if a.counted != b.counted:
        a, b = (_on_steps_of(b, a), b) if a.counted else (a, _on_steps_of(a, b))
    ours, theirs = _Schedule(a, run_a), _Schedule(b, run_b)
    points = []
    for step in sorted(a.first.keys() | b.first.keys()):
        x, y = a.first.get(step), b.first.get(step)
        if x is None:
            differs = ours.should_have(step, theirs)
        elif y is None:
            differs = theirs.should_have(step, ours)
        elif step in a.others or step in b.others:
            matches = list(_matches(in_order(a.at(step)), in_order(b.at(step)), options))
            x, y = next((match for match in matches if not agree(*match, options)), matches[0])
            differs = not agree(x, y, options)
        else:
            differs = x != y and not agree(x, y, options)
        points.append(Point(step, x, y, differs))
    return points


def _matches(
    a: list[float], b: list[float], options: MetricOptions
) -> Iterator[tuple[float, float]]:
    """Give every value a partner. Ranks write in any order, and restarts repeat some steps."""
    if len(a) == len(b):
        yield from zip(a, b, strict=True)
    for y in b:
        near = nearest(a, y)
        yield next((x for x in near if agree(x, y, options)), near[0]), y
    for x in a:
        near = nearest(b, x)
        yield x, next((y for y in near if agree(x, y, options)), near[0])


def _on_steps_of(stepped: Series, counted: Series) -> Series:
    """The nth value that has no step belongs to the nth step of the other run."""
    steps = sorted(stepped.first)
    interval = _interval(steps) or 1
    moved = Series(counted.name, stepped.counted)
    for position, count in enumerate(sorted(counted.first)):
        if position == len(steps):
            steps.append(steps[-1] + interval)
        for value in counted.at(count):
            moved.add(steps[position], value)
    return moved


def _interval(steps: list[int]) -> int:
    return median_low(later - step for step, later in pairwise(steps)) if len(steps) > 1 else 0


class _Schedule:
    """The steps at which a run logs a metric."""

    def __init__(self, series: Series, run: Curves) -> None:
        self.steps = sorted(series.first)
        self.interval = _interval(self.steps)
        # Where the metric's line came: it was blank, or has a field that always comes with it.
        self._lines = set() if series.counted else set(run.blank_steps)
        for other in chain.from_iterable(run.metrics.values()):
            if other.counted == series.counted and other.first.keys() > series.first.keys():
                self._lines.update(other.first)
        if run.styles == {"golden"}:  # it has no lines: each metric has an interval of its own
            self._lines.clear()

    def should_have(self, step: int, other: "_Schedule") -> bool:
        """False if the run merely logs less often than the other, or was resumed later."""
        if not self.interval and (not self.steps or step > self.steps[0]):
            return True
        if step in self._lines:
            return True
        index = bisect_left(self.steps, step)
        if index == 0:
            return False
        since = step - self.steps[index - 1]
        if index == len(self.steps):
            return since >= self.interval or self.interval <= other.interval
        gap = self.steps[index] - self.steps[index - 1]
        return since % self.interval == 0 and gap % self.interval == 0
