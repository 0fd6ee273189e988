"""The search for a flaky test: it shares the workers among the questions still open."""

import math
from collections.abc import Sequence

from ksect.jobs.subsets import Subset, prefix
from ksect.orchestrator.search.dependencies import Dependencies
from ksect.orchestrator.search.noisy.analysis import Inquiry
from ksect.orchestrator.search.noisy.answer import answer_of, suspects_of
from ksect.orchestrator.search.noisy.evidence import Evidence
from ksect.orchestrator.search.noisy.hypothesis import Question
from ksect.orchestrator.search.protocol import Answer, Outcome, Plan, Probe, Problem, Purpose

# Trials made side by side teach less each than trials made in turn, and all of them count
# against max_trials. So spare workers get only a few times what a question seems to need,
# and one round never spends more than a fifth of the default budget.
_SPARE_FACTOR = 4
_WIDEST_ROUND = 100


class NoisySearch:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._evidence = Evidence()
        self._dependencies = Dependencies(problem.requires)
        self._latest: Inquiry | None = None

    def record(self, outcome: Outcome) -> None:
        self._evidence.add(outcome)
        self._latest = None

    def plan(self, running: Sequence[Subset], slots: int) -> Plan:
        needs = self._needs()
        if not needs:
            return self._wait_for_deciding(running)

        # Each running trial counts for the first question that has a use for it.
        busy: list[list[int]] = []
        unused = dict(enumerate(running))
        for question, _ in needs:
            cuts = {index: question.chain.cut_of(subset) for index, subset in unused.items()}
            on_chain = {index: cut for index, cut in cuts.items() if cut is not None}
            useful = question.useful(list(on_chain.values()))
            busy.append([cut for cut in on_chain.values() if cut in useful])
            unused = {index: unused[index] for index in unused if cuts[index] not in useful}
        deciding = self._deciding()
        cancel = [index for index, subset in unused.items() if subset not in deciding]

        widest = max(_WIDEST_ROUND, self._evidence.outcomes // 5)
        free = max(0, min(slots, widest) - len(running) + len(cancel))
        counts = _share(needs, [len(cuts) for cuts in busy], free)
        start = [
            self._probe(question, cut)
            for (question, _), cuts, count in zip(needs, busy, counts, strict=True)
            for cut in question.choose(cuts, count)
        ]
        return Plan(start, cancel)

    def answer(self) -> Answer:
        return answer_of(self._inquiry(), finished=not self._needs())

    def in_doubt(self) -> Subset:
        return suspects_of(self._inquiry()) if self._needs() else 0

    def rounds_left(self, slots: int) -> int:
        slots = max(1, min(slots, _WIDEST_ROUND))
        trials = sum(need for _, need in self._needs())
        splits = math.log(max(1, self.in_doubt().bit_count()), slots + 1)
        return max(math.ceil(trials / slots), math.ceil(splits) + 1) if trials else 0

    def _inquiry(self) -> Inquiry:
        if self._latest is None:
            self._latest = Inquiry(self._problem, self._evidence, self._dependencies)
        return self._latest

    def _needs(self) -> list[tuple[Question, int]]:
        """The open questions, and about how many trials each will take."""
        inquiry = self._inquiry()
        # The doubt that a settled question leaves unused goes to the others.
        spare, goal = inquiry.tolerance, math.inf
        doubts = sorted(question.doubt for question in inquiry.questions)
        for index, doubt in enumerate(doubts):
            if doubt > spare / (len(doubts) - index):
                goal = spare / (len(doubts) - index)
                break
            spare -= doubt
        needs = [(question, question.trials_needed(goal)) for question in inquiry.questions]
        return [(question, need) for question, need in needs if need]

    def _deciding(self) -> set[Subset]:
        questions = self._inquiry().questions
        return {question.chain.subset(cut) for question in questions for cut in question.deciding}

    def _wait_for_deciding(self, running: Sequence[Subset]) -> Plan:
        """Trials that end first are no fair sample: those still running may be the ones to hang."""
        deciding = self._deciding()
        if deciding.isdisjoint(running):
            return Plan(done=True)
        return Plan(cancel=[i for i, subset in enumerate(running) if subset not in deciding])

    def _probe(self, question: Question, cut: int) -> Probe:
        subset = question.subset(cut)
        purpose: Purpose = "probe"
        if not subset:
            purpose = "baseline"
        elif subset == prefix(self._problem.size):
            purpose = "whole"
        elif cut in question.deciding:
            purpose = question.purpose
        return Probe(subset, purpose)


def _share(needs: list[tuple[Question, int]], busy: list[int], free: int) -> list[int]:
    """How many new trials each question gets, so that they are settled at about the same time.

    A question that builds on a doubtful answer counts for less, since it may never arise.
    """
    claims = []
    trust = 1.0
    for index, (question, need) in enumerate(needs):
        # Trials of the rest of the list must be made anyway, and confirm a likely culprit too.
        helped = any(later.purpose == "remove" for later, _ in needs[index + 1 : index + 2])
        weight = trust * (min(1, 0.1 + question.doubt) if helped else 1)
        most = need * _SPARE_FACTOR if question.can_use_more else need
        for nth in range(busy[index], min(most, busy[index] + free)):
            urgency = math.inf if nth < len(question.musts) else weight * need / (nth + 0.5)
            claims.append((-urgency, index))
        if question.purpose != "remove":
            trust *= (1 - question.doubt) ** 2
    winners = [index for _, index in sorted(claims)[:free]]
    return [winners.count(index) for index in range(len(needs))]
