"""Give each record of one stream its step."""

from collections import defaultdict

from ksect.jobs.parity.metrics.curves import Reading, Style, Values
from ksect.jobs.parity.metrics.names import STEPS, key_of
from ksect.jobs.parity.metrics.numbers import to_step


class Clock:
    def __init__(self) -> None:
        # Where records have no step: by rank, the count so far and the metrics seen at it.
        self._counts: dict[str, int] = defaultdict(lambda: 1)
        self._seen: dict[str, set[str]] = defaultdict(set)
        # Where steps start again with each epoch: what each epoch adds to them.
        self._offsets: dict[int, int] = {}
        self._epoch_start = 0
        self._highest = 0

    def place(self, style: Style, values: Values, rank: str = "") -> Reading | None:
        """None for a record with neither step nor metric, or whose step is not a whole number."""
        names = {key_of(name): name for name in values}
        counters = [names[key] for key in STEPS if key in names]
        epoch = to_step(values[names["epoch"]]) if "epoch" in names else None
        metrics = {name: value for name, value in values.items() if name not in counters}
        proper = metrics.keys() - {names.get("epoch")}
        if counters:
            step = to_step(values[counters[0]])
            if step is None:
                return None
            return Reading(
                style, self._across_epochs(step, epoch), False, metrics if proper else {}
            )
        # Trainer's epochs are fractions, some of which are whole.
        if epoch is not None and style in ("pairs", "table"):
            return Reading(style, epoch, False, metrics if proper else {})
        if not proper:
            return None
        return Reading(style, self._count(proper, rank), True, metrics)

    def _count(self, names: set[str], rank: str) -> int:
        """A metric that comes again starts a step, so an evaluation joins the step before it."""
        if not self._seen[rank].isdisjoint(names):
            self._counts[rank] += 1
            self._seen[rank].clear()
        self._seen[rank] |= names
        return self._counts[rank]

    def _across_epochs(self, step: int, epoch: int | None) -> int:
        if epoch is None:
            return step
        if epoch not in self._offsets:
            starts_again = self._offsets and step <= self._epoch_start
            self._offsets[epoch] = self._highest + (step == 0) if starts_again else 0
            self._epoch_start = step
        step += self._offsets[epoch]
        self._highest = max(self._highest, step)
        return step
