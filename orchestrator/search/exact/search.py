"""The search for a test that gives the same verdict every time."""

from collections.abc import Sequence

from ksect.jobs.subsets import Subset
from ksect.orchestrator.search.exact.analysis import Inquiry, inquire
from ksect.orchestrator.search.exact.answer import conclude
from ksect.orchestrator.search.exact.planner import Agenda
from ksect.orchestrator.search.exact.state import Case
from ksect.orchestrator.search.protocol import Answer, Outcome, Plan, Problem


class ExactSearch:
    def __init__(self, problem: Problem) -> None:
        self._case = Case(problem)
        self._inquiry: Inquiry | None = None

    def record(self, outcome: Outcome) -> None:
        self._case.evidence.record(outcome)
        self._inquiry = None

    def plan(self, running: Sequence[Subset], slots: int) -> Plan:
        self._think()
        return self._case.agenda.plan(running, slots)

    def answer(self) -> Answer:
        return conclude(self._case, self._think())

    def in_doubt(self) -> Subset:
        inquiry = self._think()
        doubt = inquiry.open | inquiry.hidden
        for stretch in self._case.agenda.stretches:
            doubt |= stretch.patches
        for removal in inquiry.removals:
            if not removal.explanation.finding:
                doubt |= 1 << removal.turn.patch
        return doubt

    def rounds_left(self, slots: int) -> int:
        self._think()
        return self._case.agenda.rounds(max(1, slots))

    def _think(self) -> Inquiry:
        if self._inquiry is None:
            self._case.agenda = Agenda(self._case.evidence)
            self._inquiry = inquire(self._case)
        return self._inquiry
