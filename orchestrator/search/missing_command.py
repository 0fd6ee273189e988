"""A search that tries its other end when the command cannot be run at one.

Only both ends tell a command that is missing from one that a patch adds or drops.
"""

from collections.abc import Sequence
from dataclasses import replace

from ksect.jobs.subsets import Subset
from ksect.orchestrator.search.protocol import Answer, Outcome, Plan, Probe, Search


class MissingCommand:
    def __init__(self, search: Search, top: Subset, may_add_baseline: bool) -> None:
        """`top` is the end that has patches."""
        self._search, self._top, self._may_add_baseline = search, top, may_add_baseline
        # For each end that was tried: whether the command never ran there.
        self._cannot_run: dict[Subset, bool] = {}

    def record(self, outcome: Outcome) -> None:
        self._search.record(outcome)
        if (end := outcome.subset) in (0, self._top):
            self._cannot_run[end] = self._cannot_run.get(end, True) and outcome.cannot_run

    def plan(self, running: Sequence[Subset], slots: int) -> Plan:
        if self._is_missing():
            return Plan(done=True)
        plan = self._search.plan(running, slots)
        if not plan.done or list(self._cannot_run.values()) != [True]:
            return plan
        other = self._top if 0 in self._cannot_run else 0
        if other in self._cannot_run or not (other or self._may_add_baseline):
            return plan
        start = [] if other in running else [Probe(other, "whole" if other else "baseline")]
        cancel = [index for index, subset in enumerate(running) if subset != other]
        return replace(plan, start=start, cancel=cancel, done=False, needs_reference=False)

    def answer(self) -> Answer:
        return replace(self._search.answer(), command_is_missing=self._is_missing())

    def in_doubt(self) -> Subset:
        return self._search.in_doubt()

    def rounds_left(self, slots: int) -> int:
        return self._search.rounds_left(slots)

    def _is_missing(self) -> bool:
        return list(self._cannot_run.values()) == [True, True]
