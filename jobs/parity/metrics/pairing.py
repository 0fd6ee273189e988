"""Decide which metrics are compared, and which of the other run's stands for each."""

import re
from typing import NamedTuple

from ksect.jobs.errors import KsectError
from ksect.jobs.parity.metrics.curves import DATA_STYLES, Curves, Series
from ksect.jobs.parity.metrics.model import MetricOptions
from ksect.jobs.parity.metrics.names import MAIN_LOSSES, UNNAMED, is_compared_unasked, key_of


class Wanted(NamedTuple):
    """A metric of the reference."""

    name: str
    key: str
    b_keys: tuple[str, ...]  # whichever of these the other run has is compared with it


class Pair(NamedTuple):
    name: str
    a: Series
    b: Series  # empty if the metric has vanished


def wanted_metrics(a: Curves, options: MetricOptions) -> list[Wanted]:
    """The training loss comes first. This depends on the reference alone."""
    main = a.main_loss()
    if options.names:
        names = options.names
    elif options.pattern:
        names = [name for name in re.compile(options.pattern).groupindex if _find(a, name)]
        names = [name for name in names if key_of(name) not in ("rank", "epoch")]
    else:
        keys = [key for key in a.metrics if key != UNNAMED or main == UNNAMED]
        names = list(filter(is_compared_unasked, map(a.name_of, keys)))
    if not names:
        raise KsectError(
            f"{a.source}: has no metric to compare, only {a.listing()}; name the ones you want"
        )
    wanted = {}
    for name in names:
        key = _find(a, name)
        if key is None:
            raise KsectError(f"{a.source}: has no metric {name!r}; it has {a.listing()}")
        b_keys = [key, key_of(name)]
        if key == UNNAMED and not options.names:
            b_keys.append("lm loss")
        wanted[key] = Wanted(name, key, tuple(dict.fromkeys(b_keys)))
    return sorted(wanted.values(), key=lambda metric: metric.key != main)


def _find(curves: Curves, name: str) -> str | None:
    key = key_of(name)
    if key in curves.metrics:
        return key
    return curves.main_loss() if key in MAIN_LOSSES else None


def counterparts(metric: Wanted, a: Curves, b: Curves) -> list[str]:
    """The keys in `b`. One run's `lm loss` may be the other's `loss`."""
    if keys := [key for key in metric.b_keys if key in b.metrics]:
        return keys
    main = b.main_loss()
    return [main] if main and metric.key == a.main_loss() and main not in a.metrics else []


def alike(series: list[Series], counted: bool) -> Series:
    """The series whose steps came about in the same way, or else the only one."""
    return next((one for one in series if one.counted == counted), series[0])


def pairs_of(metric: Wanted, keys: list[str], a: Curves, b: Curves) -> list[Pair]:
    ours = a.metrics[metric.key]
    if not keys:
        return [Pair(metric.name, ours[0], Series(metric.name, ours[0].counted))]
    pairs = []
    for theirs in (b.metrics[key] for key in keys):
        name = theirs[0].name if metric.key == UNNAMED else metric.name
        if len(ours) == len(theirs) == 2:
            pairs += [Pair(name, alike(ours, one.counted), one) for one in theirs]
        else:
            pairs += [Pair(name, one, other) for one in ours for other in theirs]
    return pairs


def holds_fewer_fields(b: Curves, a: Curves) -> bool:
    """Whether `b` is another kind of file, which cannot be expected to hold all that `a` does.

    A log is expected to hold everything in a reference that was written for it.
    """
    is_log_against_data = a.styles <= DATA_STYLES and not b.styles <= DATA_STYLES
    return a.styles.isdisjoint(b.styles) and not is_log_against_data
