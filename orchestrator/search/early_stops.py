"""A job's search, which starts over without early stops if they may have hidden a culprit.

A patch that crashes once a culprit is out is not blamed if the whole list got past that crash. A
whole list that was stopped at its first diverging step has shown no such thing.
"""

from collections.abc import Sequence
from dataclasses import replace

from ksect.jobs import subsets
from ksect.jobs.subsets import Subset
from ksect.orchestrator.search.protocol import Answer, Outcome, Plan
from ksect.orchestrator.staging.inputs import Inputs
from ksect.orchestrator.store.history import Finished, History


class JobSearch:
    def __init__(self, inputs: Inputs, history: History) -> None:
        self._inputs, self._history = inputs, history
        self._first_answer: Answer | None = None  # set once it has started over
        self._start()

    @property
    def stops_early(self) -> bool:
        return self._first_answer is None

    def record(self, trial: Finished) -> None:
        report = trial.report
        if self.stops_early and report.diverged_first:  # whether it was stopped in time is chance
            self._search.record(Outcome(trial.subset, "bad", "mismatch"))
        elif self.stops_early or not report.stopped_early:
            outcome = Outcome(trial.subset, report.verdict, report.failure, report.signature)
            self._search.record(outcome)

    def plan(self, running: Sequence[Subset], slots: int) -> Plan:
        plan = self._search.plan(running, slots)
        if plan.done and self.stops_early and self._may_hide_a_culprit():
            self._first_answer = replace(self._search.answer(), notes=())
            self._start()
            return self._search.plan(running, slots)
        return plan

    def answer(self) -> Answer:
        """What was confirmed before starting over still stands if the search is cut short."""
        answer, first = self._search.answer(), self._first_answer
        if first and not self._search.plan([], 1).done:
            return max(answer, first, key=lambda each: len(each.culprits))
        return answer

    def in_doubt(self) -> Subset:
        return self._search.in_doubt()

    def rounds_left(self, slots: int) -> int:
        return self._search.rounds_left(slots)

    def _start(self) -> None:
        self._search = self._inputs.new_search()
        for trial in self._history.finished:
            self.record(trial)

    def _may_hide_a_culprit(self) -> bool:
        answer = self._search.answer()
        blamed = subsets.subset_of(p for finding in answer.culprits for p in finding.patches)
        whole = self._history.of(subsets.prefix(len(self._inputs.patches.ids)))
        cut_off = any(trial.report.stopped_early or trial.report.diverged_first for trial in whole)
        crashes = any(
            trial.report.verdict == "bad"
            and (trial.report.signature or trial.report.failure != "mismatch")
            for trial in self._history.finished
        )
        return bool(answer.remove & ~blamed) and cut_off and crashes
