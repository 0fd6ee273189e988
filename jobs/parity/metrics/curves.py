"""The metrics of one run, whatever file they came from."""

import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from ksect.jobs import limits
from ksect.jobs.errors import KsectError
from ksect.jobs.parity.metrics.names import MAIN_LOSSES, UNNAMED, key_of
from ksect.jobs.wording import listed

Style = Literal["golden", "table", "records", "megatron", "trainer", "pairs", "pattern"]
# Files that are written to be read back, as against what a program happens to print.
DATA_STYLES: frozenset[Style] = frozenset({"golden", "table", "records"})

Values = dict[str, float]  # by name, as the file spells it


class Reading(NamedTuple):
    """What one line or record says."""

    style: Style
    step: int
    counted: bool  # the line has no step, so the lines were counted
    values: Values


@dataclass
class Series:
    """One metric. A step may have several values: from several ranks, or from a restart."""

    name: str
    counted: bool
    first: dict[int, float] = field(default_factory=dict)
    others: dict[int, set[float]] = field(default_factory=dict)

    def add(self, step: int, value: float) -> None:
        if value != value:
            value = math.nan  # one object for every NaN, so that `is` and sets see a repeat
        first = self.first.setdefault(step, value)
        if first is not value and first != value:
            self.others.setdefault(step, set()).add(value)

    def at(self, step: int) -> list[float]:
        """The distinct values at a step."""
        return [self.first[step], *self.others.get(step, ())]


@dataclass
class Curves:
    source: str  # for messages
    styles: set[Style] = field(default_factory=set)
    # By key. A metric has two series if it is logged both with steps and without.
    metrics: dict[str, list[Series]] = field(default_factory=dict)
    blank_steps: set[int] = field(default_factory=set)  # of records without any value
    size: int = 0

    def add(self, reading: Reading) -> None:
        if not reading.values:
            self.blank_steps.add(reading.step)
            return
        self.styles.add(reading.style)
        self.size += len(reading.values)
        if self.size > limits.METRIC_VALUES:
            raise KsectError(
                f"{self.source}: holds more than the limit of {limits.METRIC_VALUES:,} values; "
                "pick the metrics with a pattern"
            )
        for name, value in reading.values.items():
            self._series(name, reading.counted).add(reading.step, value)

    def _series(self, name: str, counted: bool) -> Series:
        found = self.metrics.setdefault(key_of_value(name), [])
        for series in found:
            if series.counted == counted:
                return series
        found.append(Series("loss" if name == UNNAMED else name, counted))
        return found[-1]

    def main_loss(self) -> str | None:
        return next((key for key in MAIN_LOSSES if key in self.metrics), None)

    def name_of(self, key: str) -> str:
        return self.metrics[key][0].name

    def listing(self) -> str:
        """The metrics' names, for a message."""
        return listing([self.name_of(key) for key in self.metrics])


def listing(names: list[str]) -> str:
    return listed(names, most=12)


def key_of_value(name: str) -> str:
    return UNNAMED if name == UNNAMED else key_of(name)


def save_curves(curves: Curves, path: Path) -> None:
    metrics = {
        key: [
            [one.name, one.counted, [[step, *one.at(step)] for step in one.first]] for one in series
        ]
        for key, series in curves.metrics.items()
    }
    document = {
        "source": curves.source,
        "styles": sorted(curves.styles),
        "blank_steps": sorted(curves.blank_steps),
        "metrics": metrics,
    }
    path.write_text(json.dumps(document))


def load_curves(path: Path) -> Curves:
    document = json.loads(path.read_text())
    curves = Curves(document["source"], set(document["styles"]), {}, set(document["blank_steps"]))
    for key, saved in document["metrics"].items():
        for name, counted, points in saved:
            series = Series(name, counted)
            curves.metrics.setdefault(key, []).append(series)
            for step, *values in points:
                for value in values:
                    series.add(step, value)
    return curves
