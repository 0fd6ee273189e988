"""A k-ary search over prefixes for the first culprit."""

from collections import Counter
from collections.abc import Sequence

from ksect.jobs.subsets import Subset, prefix, span
from ksect.orchestrator.search.protocol import Answer, Finding, Note, Outcome, Plan, Probe, Problem


class ExactSearch:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._seen: dict[Subset, Outcome] = {}
        self._times: Counter[Subset] = Counter()
        self._contradicted = False

    def record(self, outcome: Outcome) -> None:
        first = self._seen.setdefault(outcome.subset, outcome)
        self._contradicted |= first.verdict != outcome.verdict
        self._times[outcome.subset] += 1

    def plan(self, running: Sequence[Subset], slots: int) -> Plan:
        wanted = self._think(slots)[0]
        if not wanted:
            return Plan(done=True)
        cancel = []
        for index, subset in enumerate(running):
            match = next((probe for probe in wanted if probe.subset == subset), None)
            if match:
                wanted.remove(match)
            else:
                cancel.append(index)
        return Plan(wanted[: max(0, slots - len(running) + len(cancel))], cancel)

    def answer(self) -> Answer:
        return self._think(1)[1]

    def in_doubt(self) -> Subset:
        return span(*self._bounds())

    def rounds_left(self, slots: int) -> int:
        rounds, doubt = 1, self.in_doubt().bit_count()
        while doubt > 1:
            rounds, doubt = rounds + 1, -(-doubt // (slots + 1))
        return rounds

    def _bounds(self) -> tuple[int, int]:
        ends = {s.bit_length(): o.verdict for s, o in self._seen.items() if not s & (s + 1)}
        high = min((n for n in ends if n and ends[n] == "bad"), default=self._problem.size)
        return max((n for n in ends if n < high and ends[n] == "good"), default=0), high

    def _lacking(self, probe: Probe, times: int) -> list[Probe]:
        return [probe] * (times - self._times[probe.subset])

    def _think(self, slots: int) -> tuple[list[Probe], Answer]:
        times, whole = self._problem.confirmations, prefix(self._problem.size)
        if self._contradicted:
            return [], Answer("inconclusive", notes=(Note("Results differ. Set search.flaky."),))
        if 0 in self._seen and self._seen[0].verdict != "good":
            answer = Answer("baseline_fails", notes=(Note("Fix the baseline."),))
            return self._lacking(Probe(0, "baseline"), times), answer
        if whole in self._seen and self._seen[whole].verdict == "good":
            answer = Answer("no_failure", notes=(Note("The whole list passes."),))
            return self._lacking(Probe(whole, "whole"), times), answer
        wanted = self._lacking(Probe(0, "baseline"), self._problem.baseline_trials)
        wanted += self._lacking(Probe(whole, "whole"), 1)
        low, high = self._bounds()
        unsure = Answer("inconclusive", suspects=span(low, high), notes=(Note("No answer."),))
        if high - low > 1:
            cuts = [n for n in range(low + 1, high) if prefix(n) not in self._seen]
            count = min(len(cuts), max(0, slots - len(wanted)))
            picks = [cuts[len(cuts) * (i + 1) // (count + 1)] for i in range(count)]
            return wanted + [Probe(prefix(n)) for n in picks], unsure
        good, bad, rest = prefix(low), prefix(high), whole ^ 1 << low
        wanted += self._lacking(Probe(good, "confirm"), times)
        wanted += self._lacking(Probe(bad, "confirm"), times)
        removal = self._lacking(Probe(rest, "remove"), 1)
        if wanted or self._seen[bad].verdict != "bad":
            return wanted + removal, unsure
        passed = rest in self._seen and self._seen[rest].verdict == "good"
        finding = Finding((low,), (), self._seen[bad].failure or "exit", good, bad)
        return removal, Answer("found", (finding,), remove=passed << low, complete=passed)
