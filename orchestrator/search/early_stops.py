"""A search that starts over without early stops if they may have hidden a culprit.

A patch that crashes once a culprit is out is not blamed if the whole list got past that crash. A
whole list that was stopped at its first diverging step has shown no such thing.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ksect.jobs.subsets import Subset, subset_of
from ksect.orchestrator.search.protocol import Answer, Outcome, Plan, Search


class EarlyStops:
    def __init__(self, new_search: Callable[[], Search], whole: Subset) -> None:
        self._new_search, self._whole = new_search, whole
        self._search = new_search()
        self._outcomes: list[Outcome] = []
        self._whole_was_cut = self._saw_crash = False
        self._first_answer: Answer | None = None  # set once it has started over

    def record(self, outcome: Outcome) -> None:
        if self._first_answer:
            if not outcome.stopped_early:
                self._search.record(outcome)
            return
        self._outcomes.append(outcome)
        # Whether a trial that diverged was stopped before its crash is chance.
        diverged = Outcome(outcome.subset, "bad", "mismatch")
        self._search.record(diverged if outcome.diverged_first else outcome)
        if outcome.subset == self._whole:
            self._whole_was_cut |= outcome.stopped_early or outcome.diverged_first
        if outcome.verdict == "bad":
            self._saw_crash |= bool(outcome.signature) or outcome.failure != "mismatch"
        if self._whole_was_cut and self._saw_crash and self._search.plan([], 1).done:
            answer = self._search.answer()
            if answer.remove & ~subset_of(p for found in answer.culprits for p in found.patches):
                self._first_answer, self._search = replace(answer, notes=()), self._new_search()
                for earlier in self._outcomes:
                    self.record(earlier)

    def plan(self, running: Sequence[Subset], slots: int) -> Plan:
        plan = self._search.plan(running, slots)
        return replace(plan, stops_early=False) if self._first_answer else plan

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
