"""Find the first step and metric at which two runs part."""

import math
from pathlib import Path

from ksect.jobs.errors import KsectError
from ksect.jobs.parity.mapper import Mapper, in_process
from ksect.jobs.parity.metrics import pairing, summary
from ksect.jobs.parity.metrics.align import Point, align
from ksect.jobs.parity.metrics.curves import Curves, listing
from ksect.jobs.parity.metrics.model import Divergence, MetricOptions, MetricsResult
from ksect.jobs.parity.metrics.names import UNNAMED, is_compared_unasked
from ksect.jobs.parity.metrics.pairing import Pair
from ksect.jobs.parity.metrics.read import read_curves

_MOST_CURVES = 8
_MOST_SUMMARIES = 200

Aligned = list[tuple[str, list[Point]]]


def compare(a: Path, b: Path, options: MetricOptions, mapper: Mapper = in_process) -> MetricsResult:
    """A log is read from top to bottom, so there is nothing for `mapper` to spread."""
    return compare_curves(read_curves([a], options), read_curves([b], options), options)


def validate(path: Path, options: MetricOptions) -> None:
    """Raise KsectError unless the file can be the reference: no run passes if it itself fails."""
    curves = read_curves([path], options)
    _require_evidence(_aligned(_pairs(curves, curves, options)[0], curves, curves, options), curves)


def compare_curves(a: Curves, b: Curves, options: MetricOptions) -> MetricsResult:
    """Raise KsectError if the runs have nothing to compare."""
    if options.pattern and "pattern" not in a.styles | b.styles:
        raise KsectError(f"the pattern finds no step and value in {a.source} or in {b.source}")
    pairs, notes = _pairs(a, b, options)
    aligned = _aligned(pairs, a, b, options)
    _require_evidence(aligned, a, b)

    aligned.sort(key=lambda metric: _first_step(metric[1]))
    name, points = aligned[0]
    shared = _shared_steps(aligned, a, b)
    divergence = None
    if first := summary.first_difference(points):
        divergence = Divergence(step=first.step, metric=name, a=first.a, b=first.b)
        detail = _failure(divergence, aligned, b)
    else:
        names = listing(list(dict.fromkeys(name for name, _ in aligned)))
        detail = f"The runs agree on {names} at all {shared:,} shared steps."
    return MetricsResult(
        status="fail" if divergence else "pass",
        detail=detail,
        notes=[*summary.remarks(aligned), *notes],
        a=a.source,
        b=b.source,
        steps=shared,
        first_divergence=divergence,
        metrics=[
            summary.summarise(name, points, with_curve=place < _MOST_CURVES)
            for place, (name, points) in enumerate(aligned[:_MOST_SUMMARIES])
        ],
    )


def _pairs(a: Curves, b: Curves, options: MetricOptions) -> tuple[list[Pair], list[str]]:
    """What is compared, and notes on what is not."""
    pairs: list[Pair] = []
    only_in_a = []
    unused = {key: b.name_of(key) for key in b.metrics if key != UNNAMED}
    for metric in pairing.wanted_metrics(a, options):
        keys = pairing.counterparts(metric, a, b)
        is_asked_for = options.names or metric.key == a.main_loss()
        if keys or is_asked_for or not pairing.holds_fewer_fields(b, a):
            pairs += pairing.pairs_of(metric, keys, a, b)
        else:
            only_in_a.append(metric.name)
        for key in keys:
            unused.pop(key, None)

    notes = []
    only_in_b = [] if options.names else list(filter(is_compared_unasked, unused.values()))
    for side, names in (("a", only_in_a), ("b", only_in_b)):
        if names:
            notes.append(f"Not compared, because only {side} has them: {listing(names)}.")
    if any(pair.a.counted and pair.b.counted for pair in pairs):
        notes.append("Neither run gives steps, so its entries are numbered from 1.")
    if any(pair.a.counted != pair.b.counted for pair in pairs):
        notes.append("One run gives no steps, so its values take the other's steps in order.")
    if any(pair.a.others or pair.b.others for pair in pairs):
        notes.append("Some steps have several values, as from ranks or a restart; all must agree.")
    return pairs, notes


def _aligned(pairs: list[Pair], a: Curves, b: Curves, options: MetricOptions) -> Aligned:
    return [(pair.name, align(pair, a, b, options)) for pair in pairs]


def _require_evidence(aligned: Aligned, *runs: Curves) -> None:
    """A pass rests on finite values of the leading metric, a failure on steps that both have."""
    if aligned and summary.finite_values(aligned[0][1]):
        return
    differences = [point for _, points in aligned for point in points if point.differs]
    if any(point.a is not None and point.b is not None for point in differences):
        return
    a, b = runs[0], runs[-1]
    shared = _steps(a) & _steps(b) if a.metrics.keys() & b.metrics.keys() else set()
    if any(point.step in shared for point in differences):
        return
    of_metric = f" of {aligned[0][0]}" if aligned else ""
    if a is b:
        raise KsectError(f"{a.source}: has no finite value{of_metric}")
    raise KsectError(f"no finite value{of_metric} in common: {_outline(a)}; {_outline(b)}")


def _shared_steps(aligned: Aligned, a: Curves, b: Curves) -> int:
    """A step at which a field vanished is shared all the same."""
    logged = _steps(a) & _steps(b)
    points = [point for _, of_metric in aligned for point in of_metric]
    in_both = {point.step for point in points if point.a is not None and point.b is not None}
    differing = {point.step for point in points if point.differs}
    return len(in_both | (differing & logged))


def _steps(run: Curves, counted: bool = False) -> set[int]:
    series = (one for each in run.metrics.values() for one in each if one.counted == counted)
    return {step for one in series for step in one.first}


def _outline(run: Curves) -> str:
    steps = _steps(run) or _steps(run, counted=True)
    return f"{run.source} has {run.listing()} at steps {min(steps)} to {max(steps)}"


def _first_step(points: list[Point]) -> float:
    first = summary.first_difference(points)
    return first.step if first else math.inf


def _failure(divergence: Divergence, aligned: Aligned, b: Curves) -> str:
    cause = divergence.describe()
    points = aligned[0][1]
    ours = [point.step for point in points if point.a is not None]
    theirs = [point.step for point in points if point.b is not None]
    if not theirs:
        return f"{cause}: this run never logs it, only {b.listing()}."
    if divergence.step > min(ours[-1], theirs[-1]):
        return f"{cause}: it ends at step {theirs[-1]}, and in the reference at step {ours[-1]}."
    if rtol := summary.rounding_tolerance(aligned):
        return f"{cause}; every difference could be rounding, which an rtol of {rtol:g} allows."
    return f"{cause}."
