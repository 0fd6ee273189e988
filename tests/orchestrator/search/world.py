"""A hidden truth: which subsets of a patch list fail, and how."""

from dataclasses import dataclass

from ksect.jobs.subsets import prefix, subset_of
from ksect.jobs.verdict import LACKING, UNFINISHED
from ksect.orchestrator.search.protocol import Outcome, Problem
from tests.simulation import simulate

# In the order in which a trial meets them, so an earlier one hides a later one.
SYMPTOMS = {
    "apply": ("skip", "apply", ""),
    "build": ("skip", "build", ""),
    "declined": ("skip", "declined", ""),
    "import": ("bad", "exit", "exit 1: ImportError"),
    "lacking": ("bad", "exit", f"exit 1: {LACKING}"),
    "hidden import": ("bad", "mismatch", f"{UNFINISHED}: ImportError"),
    "assert": ("bad", "exit", "exit 1: AssertionError"),
    "segfault": ("bad", "exit", "signal SIGSEGV"),
    "timeout": ("bad", "timeout", ""),
    "mismatch": ("bad", "mismatch", ""),
}


@dataclass(frozen=True)
class Fault:
    """Shows when all of `patches` are in, unless the patch `unless` is in too.

    An earlier `unless` is a prerequisite, and a later one a repair.
    """

    patches: tuple[int, ...]
    symptom: str = "mismatch"
    unless: int | None = None

    def shows_in(self, subset):
        averted = self.unless is not None and subset >> self.unless & 1
        return not averted and all(subset >> patch & 1 for patch in self.patches)


def fault(*patches, symptom="mismatch", unless=None):
    return Fault(tuple(sorted(patches)), symptom, unless)


class World:
    def __init__(self, size, *faults):
        self.size = size
        self.whole = prefix(size)
        self.faults = sorted(faults, key=lambda fault: list(SYMPTOMS).index(fault.symptom))

    def __repr__(self):
        return f"World({self.size}, *{self.faults})"

    def __call__(self, subset):
        for fault in self.faults:
            if fault.shows_in(subset):
                return Outcome(subset, *SYMPTOMS[fault.symptom])
        return Outcome(subset, "good")

    @property
    def culprits(self):
        """The faults that the whole list has, as sets of patches."""
        return sorted(fault.patches for fault in self.faults if fault.shows_in(self.whole))

    @property
    def guilty(self):
        return subset_of(patch for patches in self.culprits for patch in patches)

    def search(self, workers=8, length=lambda outcome: 1.0, max_trials=None, **settings):
        problem = Problem(self.size, **settings)
        return simulate(problem, self, workers, length, max_trials=max_trials)


def named(run):
    return sorted(finding.patches for finding in run.answer.culprits)
